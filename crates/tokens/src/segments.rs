//! Rows that are joined from several runs of tokens, as they are after a change of length.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::interrupt::Pacer;

use crate::buffers::{Buffers, Elements, Shape};
use crate::documents::{self, Boundaries, Documents};
use crate::masks::LossMasks;
use crate::packing::Piece;
use crate::reader::Reader;
use crate::shard::Shard;
use crate::window::Window;

/// Consecutive ids of one shard. The target of each is the token after it in the shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Index into the stream's shards.
    pub shard: usize,
    /// The shard's token at which it starts.
    pub start: u64,
    /// How many ids it has.
    pub length: u64,
}

impl Segment {
    pub(crate) fn window(&self) -> Window {
        Window {
            shard: self.shard,
            start: self.start,
        }
    }
}

/// Reads segments as if each were a row of its own.
pub(crate) struct SegmentReader<'a> {
    pub shards: &'a [Shard],
    pub masks: Option<&'a LossMasks>,
    pub reader: &'a mut Reader,
}

impl SegmentReader<'_> {
    /// Writes the ids and targets of `segments` end to end. `later` are expected to follow them.
    pub fn fill(
        &mut self,
        segments: &[Segment],
        mut later: impl Iterator<Item = Segment>,
        buffers: &mut Buffers<'_>,
    ) -> Result<()> {
        let (mut offset, mut left, mut pacer) = (0, segments.len(), Pacer::default());
        for group in segments.chunk_by(|one, other| one.length == other.length) {
            let shape = Shape::new(group.len(), group[0].length as usize)?;
            pacer.step(shape.tokens() * size_of::<i64>())?;
            left -= group.len();
            let ahead = later.by_ref().take(if left == 0 { usize::MAX } else { 0 });
            let ahead = ahead.take_while(|segment| segment.length == group[0].length);
            let windows = group.iter().copied().chain(ahead).map(|it| it.window());
            let part = offset..offset + shape.tokens();
            let mut buffers = Buffers {
                ids: part_of(&mut buffers.ids, part.clone()),
                targets: part_of(&mut buffers.targets, part),
                positions: None,
                cumulative_lengths: None,
            };
            self.reader
                .fill(self.shards, shape, windows, &mut buffers)?;
            if let Some(masks) = self.masks {
                let (windows, backend) = self.reader.latest_windows(shape.rows);
                masks.apply(
                    self.shards,
                    windows,
                    shape.length,
                    backend,
                    &mut buffers.targets,
                )?;
            }
            offset += shape.tokens();
        }
        Ok(())
    }

    /// Describes the documents of a batch that was filled from `segments`. Each segment starts one.
    pub fn describe_documents(
        &self,
        segments: &[Segment],
        shape: Shape,
        boundaries: Boundaries,
        buffers: &mut Buffers<'_>,
    ) -> Result<Documents> {
        let (mut segments, mut pacer) = (segments.iter(), Pacer::default());
        documents::describe(shape, buffers, |row, ids, starts| {
            pacer.step(shape.length * size_of::<i64>())?;
            let mut column = 0;
            while column < shape.length {
                let Some(segment) = segments.next() else {
                    break;
                };
                starts.push(column);
                let (first, offset) = (starts.len(), row * shape.length + column);
                self.find_documents(segment, boundaries, ids, offset, starts)?;
                starts[first..]
                    .iter_mut()
                    .for_each(|start| *start += column);
                column += segment.length as usize;
            }
            Ok(())
        })
    }

    /// Appends where documents begin in `segment`, whose ids are at `offset`, counted from there.
    pub fn find_documents(
        &self,
        segment: &Segment,
        boundaries: Boundaries,
        ids: &Elements<'_>,
        offset: usize,
        starts: &mut Vec<usize>,
    ) -> Result<()> {
        let length = segment.length as usize;
        let Some(marker) = boundaries.marker() else {
            let (piece, mut found) = (Piece::of_window(segment.window(), length), Vec::new());
            self.reader.search_piece(self.shards, piece, &mut found)?;
            starts.append(&mut found);
            return Ok(());
        };
        documents::find_marked(ids, offset..offset + length, marker, starts);
        Ok(())
    }
}

fn part_of<'a>(elements: &'a mut Elements<'_>, range: Range<usize>) -> Elements<'a> {
    match elements {
        Elements::Int32(elements) => Elements::Int32(&mut elements[range]),
        Elements::Int64(elements) => Elements::Int64(&mut elements[range]),
    }
}
