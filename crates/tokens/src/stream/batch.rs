//! Reading one of a stream's batches: of windows, of packed rows, or of segments after a change.

use std::sync::atomic::Ordering;

use bedplate_base::error::{Result, bail};
use bedplate_base::interrupt::Pacer;

use super::{Batch, Reading, TokenStream};
use crate::buffers::{Buffers, Shape};
use crate::changes::Schedule;
use crate::documents::{self, Boundaries, Documents};
use crate::packing::PackedBatch;
use crate::reader::{PackedRows, Reader};
use crate::segments::SegmentReader;
use crate::state::POSITION_LIMIT;
use crate::window::Window;

impl TokenStream {
    /// Returns the position of the batch that follows.
    pub(super) fn read_batch(
        &self,
        reading: &mut Reading,
        position: u64,
        buffers: &mut Buffers<'_>,
        report: &dyn Fn(Batch) -> Result<()>,
    ) -> Result<u64> {
        let schedule = self.schedule.get();
        let schedule = schedule.as_deref();
        let end = self.end(schedule);
        if position >= self.first_unreachable(end) {
            bail!(
                IndexOutOfRange,
                "the stream has ended; seek to 0 to go through it again"
            );
        }
        let (step, end) = (
            self.step.load(Ordering::Relaxed),
            end.unwrap_or(POSITION_LIMIT - 1),
        );
        let first = position + self.rank_offset;
        let rows = end.saturating_sub(first).min(self.shape.rows as u64) as usize;

        let batch_starts = std::iter::successors(Some(first), |start| start.checked_add(step));
        let positions =
            batch_starts.flat_map(|start| start..start.saturating_add(self.shape.rows as u64));
        let positions = positions.take_while(|&position| position < end);
        let documents = match schedule {
            None => {
                let windows = positions.map(|position| {
                    let sample = reading.order.at(position);
                    self.sources.window(sample.source, sample.window)
                });
                self.read_windows(
                    &mut reading.reader,
                    &mut reading.packed,
                    rows,
                    windows,
                    buffers,
                )?
            }
            Some(schedule) if schedule.has_one_length => {
                let windows = positions.map(|it| schedule.row(it).segment(0).window());
                self.read_windows(
                    &mut reading.reader,
                    &mut reading.packed,
                    rows,
                    windows,
                    buffers,
                )?
            }
            Some(schedule) => {
                self.read_segments(schedule, &mut reading.reader, rows, positions, buffers)?
            }
        };
        report(Batch {
            position: first,
            rows,
            documents,
        })?;
        Ok(position.saturating_add(step).min(end))
    }

    /// Fills a batch from the first `rows` of `windows`, and pads it.
    fn read_windows(
        &self,
        reader: &mut Reader,
        packed: &mut PackedRows,
        rows: usize,
        windows: impl Iterator<Item = Window>,
        buffers: &mut Buffers<'_>,
    ) -> Result<Documents> {
        let batch = self.packed_batch(rows);
        if let Some(batch) = batch.as_ref().filter(|_| rows > 0) {
            batch.fill(windows, self.masks.as_ref(), reader, packed, buffers)?;
        } else if rows > 0 {
            reader.fill(
                self.shards(),
                Shape { rows, ..self.shape },
                windows,
                buffers,
            )?;
            if let Some(masks) = &self.masks {
                let (windows, backend) = reader.latest_windows(rows);
                let (length, targets) = (self.shape.length, &mut buffers.targets);
                masks.apply(self.shards(), windows, length, backend, targets)?;
            }
        }
        buffers.pad(self.shape, rows);

        match (self.boundaries.filter(|_| buffers.wants_documents()), batch) {
            (Some(boundaries), Some(batch)) => {
                batch.describe_documents(boundaries, reader, packed, buffers)
            }
            (Some(boundaries), None) => self.describe_documents(boundaries, rows, reader, buffers),
            (None, _) => Ok(Documents::default()),
        }
    }

    /// Fills a batch from the first `rows` of `positions`, where a row may have several segments.
    fn read_segments(
        &self,
        schedule: &Schedule,
        reader: &mut Reader,
        rows: usize,
        mut positions: impl Iterator<Item = u64>,
        buffers: &mut Buffers<'_>,
    ) -> Result<Documents> {
        let (length, mut pacer) = (self.shape.length, Pacer::default());
        let mut segments = Vec::new();
        for position in positions.by_ref().take(rows) {
            let row = schedule.row(position);
            if row.length != length as u64 {
                bail!(
                    InvalidArgument,
                    "position {position} comes before a change of length, so its row has {} tokens \
                     and not {length}; go on to the next epoch, or start over with a new stream",
                    row.length
                );
            }
            pacer.step(length)?;
            row.append_to(&mut segments)?;
        }
        let later = positions.flat_map(|position| {
            let mut segments = Vec::new();
            // An error is left to the batch that needs the row.
            let _ = schedule.row(position).append_to(&mut segments);
            segments
        });
        let mut reader = self.segment_reader(reader);
        reader.fill(&segments, later, buffers)?;
        buffers.pad(self.shape, rows);
        match self.boundaries.filter(|_| buffers.wants_documents()) {
            Some(boundaries) => {
                reader.describe_documents(&segments, self.shape, boundaries, buffers)
            }
            None => Ok(Documents::default()),
        }
    }

    /// `None` if all of the stream's rows are windows.
    pub(super) fn packed_batch(&self, rows: usize) -> Option<PackedBatch<'_>> {
        self.sources.is_packed().then_some(PackedBatch {
            sources: &self.sources,
            shape: self.shape,
            rows,
        })
    }

    pub(super) fn segment_reader<'a>(&'a self, reader: &'a mut Reader) -> SegmentReader<'a> {
        SegmentReader {
            shards: self.shards(),
            masks: self.masks.as_ref(),
            reader,
        }
    }

    fn describe_documents(
        &self,
        boundaries: Boundaries,
        rows: usize,
        reader: &Reader,
        buffers: &mut Buffers<'_>,
    ) -> Result<Documents> {
        let Some(marker) = boundaries.marker() else {
            return reader.describe_from_indexes(self.shards(), self.shape, rows, buffers);
        };
        let length = self.shape.length;
        let mut pacer = Pacer::default();
        documents::describe(self.shape, buffers, |row, ids, starts| {
            pacer.step(length * size_of::<i64>())?;
            if row < rows {
                documents::find_marked(ids, row * length..(row + 1) * length, marker, starts);
            }
            Ok(())
        })
    }
}
