//! Reading a batch of a stream that has a packed source, and describing its documents.

use bedplate_base::error::Result;
use bedplate_base::interrupt::Pacer;

use super::Cut;
use crate::buffers::{Buffers, Shape};
use crate::documents::{self, Boundaries, Documents};
use crate::masks::LossMasks;
use crate::reader::{PackedRows, Reader};
use crate::sources::Sources;
use crate::window::Window;

/// A batch of `shape` whose first `rows` hold tokens.
pub(crate) struct PackedBatch<'a> {
    pub sources: &'a Sources,
    pub shape: Shape,
    pub rows: usize,
}

impl PackedBatch<'_> {
    /// Fills the rows that `windows` stand for. The windows after those are a guess at later batches.
    pub fn fill(
        &self,
        windows: impl Iterator<Item = Window>,
        masks: Option<&LossMasks>,
        reader: &mut Reader,
        packed: &mut PackedRows,
        buffers: &mut Buffers<'_>,
    ) -> Result<()> {
        let (shards, rows) = (&self.sources.shards, self.rows);
        let shape = Shape { rows, ..self.shape };
        let add_pieces = |window, pieces: &mut _| self.sources.add_pieces(window, pieces);
        reader.fill_packed(shards, shape, windows, add_pieces, packed, buffers)?;
        masks.map_or(Ok(()), |masks| {
            let pieces = packed.placed(0..rows, shape.length);
            masks.apply_to_pieces(shards, pieces, reader.backend(), &mut buffers.targets)
        })
    }

    /// Each piece of a planned row is a document, and so is its padding. Other rows are searched.
    pub fn describe_documents(
        &self,
        boundaries: Boundaries,
        reader: &Reader,
        packed: &PackedRows,
        buffers: &mut Buffers<'_>,
    ) -> Result<Documents> {
        let (length, mut pacer) = (self.shape.length, Pacer::default());
        documents::describe(self.shape, buffers, |row, ids, starts| {
            pacer.step(length * size_of::<i64>())?;
            if row >= self.rows {
                return Ok(());
            }
            let (first, slots) = (packed.row(row)[0], row * length..(row + 1) * length);
            match (self.sources.cut(first.shard), boundaries.marker()) {
                (Cut::Planned(_), _) => {
                    let placed = packed.placed(row..row + 1, 0);
                    starts.extend(placed.map(|(piece, column)| column + piece.tokens));
                }
                (_, None) => reader.search_piece(&self.sources.shards, first, starts)?,
                (_, Some(marker)) => documents::find_marked(ids, slots, marker, starts),
            }
            Ok(())
        })
    }
}
