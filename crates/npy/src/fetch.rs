//! Reading rows as they are stored: choosing a strategy, and handing spans to the storage engine.

use bedplate_base::cpu::PAGE;
use bedplate_base::error::{Result, try_filled, try_with_capacity};
use bedplate_base::interrupt::{self, PIECE_ITEMS};
use bedplate_storage::{Access, Backend, Cancellation, Span, Strategy};

use crate::copy::{copying_threads, touch_huge_pages};
use crate::counts;
use crate::source::{RowSource, Shard, row_of};

/// Strided slices and Fortran order expand into many ids or spans. This many are handled at once.
pub(crate) const CHUNK: usize = 1 << 15;
/// Bytes that each thread copies between pauses, counting each row as at least a cache line.
pub(crate) const PAUSE_BYTES: usize = 32 << 20;
/// Rows that cannot go straight to the output are read this many stored bytes at a time.
pub(crate) const SCRATCH_BYTES: usize = 8 << 20;
/// Spans to prefetch before each copy from a cold mapping.
const PREFETCH_SPANS: usize = 1024;
/// A larger output has its pages made ready before rows are read into it.
const MAX_UNTOUCHED_BYTES: usize = 64 << 20;

/// One call's reads. Ids are checked, and every `out` is exactly as long as its rows and not empty.
pub(crate) struct Fetcher<'a, 'set> {
    pub source: &'a RowSource,
    pub access: &'a mut Access<'set>,
    /// For copying cached rows; zero is the pool's limit.
    pub threads: usize,
    pub cancellation: &'a Cancellation,
}

impl Fetcher<'_, '_> {
    pub fn pause(&mut self) -> Result<()> {
        self.access.pause(self.cancellation)
    }

    /// How to serve the rows `ids`, which are not transposed.
    pub fn strategy_for_rows(&mut self, ids: &[i64]) -> Result<Strategy> {
        let source = self.source;
        // Each page of a long row is sampled separately, since part of the row may be cached.
        let pages = source.row_bytes.div_ceil(PAGE);
        self.strategy(ids.len() * pages, |index| {
            let (file, offset) = source.place_of(ids[index / pages]);
            (file, offset + (index % pages * PAGE) as u64)
        })
    }

    /// The rows `ids`, which are not transposed.
    pub fn rows(&mut self, strategy: Strategy, ids: &[i64], out: &mut [u8]) -> Result<()> {
        let source = self.source;
        let row_bytes = source.row_bytes;
        // The first reads land all over a new output. If they had to wait for all of its huge pages
        // to be cleared, nothing could interrupt them for a second or more.
        if out.len() > MAX_UNTOUCHED_BYTES {
            let threads = copying_threads(ids.len(), row_bytes, self.threads);
            for piece in out.chunks_mut(PAUSE_BYTES * threads) {
                self.pause()?;
                touch_huge_pages(piece, threads);
            }
        }
        if source.has_counts {
            return self.counted_rows(strategy, ids, out);
        }
        self.pause()?;
        let mut spans = try_with_capacity(ids.len(), "the list of rows to read")?;
        extend(&mut spans, ids.len(), |position| {
            let (file, offset) = source.place_of(ids[position]);
            Span {
                file,
                offset,
                length: row_bytes,
                target: position * row_bytes,
            }
        })?;
        // SAFETY: each span is a different row of the output.
        unsafe { self.fetch(strategy, spans, out) }
    }

    /// [`Fetcher::rows`] that reads each row together with its count, and checks that.
    fn counted_rows(&mut self, strategy: Strategy, ids: &[i64], out: &mut [u8]) -> Result<()> {
        let (source, row_bytes) = (self.source, self.source.row_bytes);
        let record_bytes = counts::BYTES + row_bytes;
        let at_once = (SCRATCH_BYTES / record_bytes).clamp(1, CHUNK.min(ids.len()));
        let mut records = try_filled(0, at_once * record_bytes, "rows and their counts")?;
        for (ids, out) in ids.chunks(at_once).zip(out.chunks_mut(at_once * row_bytes)) {
            self.pause()?;
            let records = &mut records[..ids.len() * record_bytes];
            // SAFETY: each span is a different record.
            unsafe { self.fetch(strategy, counts::spans(source, ids, row_bytes)?, records) }?;
            counts::check_records(source, ids, records)?;
            for (row, record) in out.chunks_mut(row_bytes).zip(records.chunks(record_bytes)) {
                row.copy_from_slice(&record[counts::BYTES..]);
            }
        }
        Ok(())
    }

    /// Checks the counts of the rows `ids`, for a call that reads only parts of them.
    pub fn check_counts(&mut self, ids: &[i64]) -> Result<()> {
        let source = self.source;
        for ids in ids.chunks(CHUNK) {
            self.pause()?;
            let spans = counts::spans(source, ids, 0)?;
            let place_of = |index: usize| (spans[index].file, spans[index].offset);
            let strategy = self.strategy(spans.len(), place_of)?;
            let mut records = try_filled(0, ids.len() * counts::BYTES, "the rows' counts")?;
            // SAFETY: each span is a different record.
            unsafe { self.fetch(strategy, spans, &mut records) }?;
            counts::check_records(source, ids, &records)?;
        }
        Ok(())
    }

    /// Consecutive rows from `first` on, which are not transposed and have no gaps between them.
    pub fn run(&mut self, first: u64, mut out: &mut [u8]) -> Result<()> {
        let source = self.source;
        let mut row = first;
        while !out.is_empty() {
            let (file, offset) = source.place_of(row as i64);
            let Shard { first_row, layout } = &source.shards[file];
            let end = first_row + layout.shape[0];
            let length = out.len().min((end - row) as usize * source.row_bytes);
            let in_file;
            (in_file, out) = out.split_at_mut(length);
            self.bytes(file, offset, in_file)?;
            row = end;
        }
        Ok(())
    }

    /// The bytes of `file` from `offset` on.
    pub fn bytes(&mut self, file: usize, offset: u64, out: &mut [u8]) -> Result<()> {
        let pages = out.len().div_ceil(PAGE);
        let strategy = self.strategy(pages, |page| (file, offset + (page * PAGE) as u64))?;
        // In pieces, because an interrupted call must wait for the reads that it has started.
        let offsets = (offset..).step_by(PAUSE_BYTES);
        for (offset, out) in offsets.zip(out.chunks_mut(PAUSE_BYTES)) {
            let piece = Span {
                file,
                offset,
                length: out.len(),
                target: 0,
            };
            // SAFETY: there is one span.
            unsafe { self.fetch(strategy, vec![piece], out) }?;
        }
        Ok(())
    }

    /// In Fortran order each element of a row lies in a different column, which is a run of one
    /// element for each row of its file.
    pub fn columns(&mut self, ids: &[i64], out: &mut [u8]) -> Result<()> {
        let source = self.source;
        let size = source.element_bytes();
        let column_count = source.row_bytes / size;
        // Sorted once here, the spans of every column come out sorted.
        let mut wanted = try_with_capacity(ids.len(), "the list of rows to read")?;
        extend(&mut wanted, ids.len(), |position| {
            (row_of(ids[position], source.rows()), position)
        })?;
        interrupt::sort_by_key(&mut wanted, |&entry| entry)?;

        let columns_per_chunk = CHUNK.div_ceil(ids.len());
        for first in (0..column_count).step_by(columns_per_chunk) {
            self.pause()?;
            let columns = first..column_count.min(first + columns_per_chunk);
            let mut spans = try_with_capacity(columns.len() * ids.len(), "the list of elements")?;
            for column in columns {
                let offset_in_row = c_position(column, &source.shape[1..]) * size;
                extend(&mut spans, wanted.len(), |index| {
                    let (row, position) = wanted[index];
                    let (file, offset) = source.place_of_element(row, column, offset_in_row);
                    Span {
                        file,
                        offset,
                        length: size,
                        target: position * source.row_bytes + offset_in_row,
                    }
                })?;
            }
            let place_of = |index: usize| (spans[index].file, spans[index].offset);
            let strategy = self.strategy(spans.len(), place_of)?;
            // SAFETY: each span is a different element of the output.
            unsafe { self.fetch(strategy, spans, out) }?;
        }
        Ok(())
    }

    /// How to serve `count` items, each of which has a byte at `place_of` its index.
    pub fn strategy(
        &mut self,
        count: usize,
        place_of: impl Fn(usize) -> (usize, u64),
    ) -> Result<Strategy> {
        let data_bytes = self.source.rows() * self.source.row_bytes as u64;
        self.access.choose_strategy(count, place_of, data_bytes)
    }

    /// Fills `out` from `spans`.
    ///
    /// # Safety
    /// No two spans overlap in `out`.
    pub unsafe fn fetch(
        &mut self,
        strategy: Strategy,
        mut spans: Vec<Span>,
        out: &mut [u8],
    ) -> Result<()> {
        let mut read = |fetcher: &mut Self, backend, spans| {
            // SAFETY: these are some or all of the caller's spans.
            let stats = unsafe { (fetcher.access).read(backend, spans, out, fetcher.cancellation) };
            stats.map(|stats| fetcher.source.counters.record(stats))
        };
        match strategy {
            Strategy::Cached => return read(self, Backend::Mapped, spans),
            Strategy::Read(backend) => return read(self, backend, spans),
            // Faults would fetch one page at a time, so the pages are asked for first.
            Strategy::ColdMapping => {}
        }
        if !spans.is_sorted_by_key(|span| span.file) {
            self.pause()?;
            interrupt::sort_by_key(&mut spans, |span| (span.file, span.offset))?;
        }
        for spans in spans.chunk_by(|one, other| one.file == other.file) {
            let file = self.access.descriptor(spans[0].file)?;
            for spans in spans.chunks(PREFETCH_SPANS) {
                let range = |span: &Span| span.offset..span.offset + span.length as u64;
                file.will_need_all(spans.iter().map(range));
                read(self, Backend::Mapped, spans.to_vec())?;
            }
            self.access.check(spans[0].file)?;
        }
        Ok(())
    }
}

/// Appends `item` of each index below `count`. It may run the host's check, so pause first.
fn extend<T>(items: &mut Vec<T>, count: usize, item: impl Fn(usize) -> T) -> Result<()> {
    interrupt::in_pieces(count, PIECE_ITEMS, |indices| {
        items.extend(indices.map(&item));
        Ok(())
    })
}

/// Where the element that is at `fortran_position` in a row of `shape` lies in C order.
fn c_position(mut fortran_position: usize, shape: &[u64]) -> usize {
    shape.iter().fold(0, |position, &length| {
        let index = fortran_position % length as usize;
        fortran_position /= length as usize;
        position * length as usize + index
    })
}
