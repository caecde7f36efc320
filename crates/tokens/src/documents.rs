//! Finding where documents begin inside a batch, for position ids and cumulative lengths.

use std::ops::Range;

use bedplate_base::error::{Result, bail};

use crate::buffers::{Buffers, Elements, Shape};
use crate::formats::IndexKind;

/// What marks the boundaries between documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundaries {
    /// Each shard's `.idx`, `.ds.index` or table of items.
    Index,
    /// This token is the last of its document.
    EndToken(u64),
    /// This token is the first of its document, as in llm.c's shards.
    StartToken(u64),
}

impl Boundaries {
    /// `None` if an index gives the boundaries.
    pub(crate) fn marker(self) -> Option<Marker> {
        let (token, shift) = match self {
            Self::Index => return None,
            Self::EndToken(token) => (token, 1),
            Self::StartToken(token) => (token, 0),
        };
        Some(Marker { token, shift })
    }
}

/// A token that marks documents.
#[derive(Clone, Copy)]
pub(crate) struct Marker {
    pub token: u64,
    /// A document begins this many tokens after it.
    pub shift: usize,
}

/// The documents of one batch. A document that a row cuts counts as one for each piece.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Documents {
    /// How many there are: one less than the cumulative lengths written.
    pub count: usize,
    /// Tokens in the longest.
    pub max_length: usize,
}

/// Fills the positions and cumulative lengths of a batch whose ids are in place.
///
/// `find` appends, in increasing order, the columns of a row at which a document begins. It also
/// checks for an interruption, since only it knows whether a lease must be given up first.
pub(super) fn describe(
    shape: Shape,
    buffers: &mut Buffers<'_>,
    mut find: impl FnMut(usize, &Elements<'_>, &mut Vec<usize>) -> Result<()>,
) -> Result<Documents> {
    let mut documents = Documents::default();
    let mut starts = Vec::new();
    let cumulative = buffers.cumulative_lengths.as_deref_mut();
    let capacity = cumulative.as_ref().map(|lengths| lengths.len());
    let mut cumulative = cumulative.into_iter().flatten();
    if let Some(first) = cumulative.next() {
        *first = 0;
    }
    for row in 0..shape.rows {
        starts.clear();
        find(row, &buffers.ids, &mut starts)?;
        let mut start = row * shape.length;
        for column in starts.iter().chain([&shape.length]) {
            let end = row * shape.length + column;
            if end == start {
                continue;
            }
            if let Some(positions) = &mut buffers.positions {
                positions.fill_ascending(start..end);
            }
            if let Some(entry) = cumulative.next() {
                *entry = end as i32;
            }
            documents.count += 1;
            documents.max_length = documents.max_length.max(end - start);
            start = end;
        }
    }
    match capacity {
        Some(capacity) if capacity <= documents.count => bail!(
            BufferTooSmall,
            "this batch has {} cumulative lengths, but there is room for {capacity}; batch x length + 1 is always enough",
            documents.count + 1
        ),
        _ => Ok(documents),
    }
}

/// Appends each column of `row` of `ids` at which the marker begins a document.
pub(super) fn find_marked(
    ids: &Elements<'_>,
    row: Range<usize>,
    Marker { token, shift }: Marker,
    starts: &mut Vec<usize>,
) {
    fn find<Id: Copy + Eq + TryFrom<u64>>(ids: &[Id], token: u64, mut found: impl FnMut(usize)) {
        const BLOCK: usize = 32;
        let Ok(token) = Id::try_from(token) else {
            return;
        };
        for (block, ids) in ids.chunks(BLOCK).enumerate() {
            // Without an early exit this test becomes vector code, and most blocks fail it.
            if ids.iter().fold(false, |any, &id| any | (id == token)) {
                let columns = (0..ids.len()).filter(|&column| ids[column] == token);
                columns.for_each(|column| found(block * BLOCK + column));
            }
        }
    }
    let found = |column| starts.push(column + shift);
    match ids {
        Elements::Int32(ids) => find(&ids[row], token, found),
        Elements::Int64(ids) => find(&ids[row], token, found),
    }
}

/// One shard's index as a sorted list of the tokens at which documents begin.
///
/// It is searched in the file and never loaded, so its size costs no memory.
pub(super) struct IndexSearch<'a, ReadWord> {
    pub kind: IndexKind,
    /// Bytes per token.
    pub width: u64,
    /// Tokens in the shard.
    pub tokens: u64,
    /// The shard's `item_starts`.
    pub item_starts: &'a [u32],
    /// The little-endian `u64` at a byte offset of the index.
    pub read_word: ReadWord,
}

impl<ReadWord: FnMut(u64) -> Result<u64>> IndexSearch<'_, ReadWord> {
    /// Appends the column of each document that begins inside `row`, a range of the shard's tokens.
    pub fn find(&mut self, row: Range<u64>, starts: &mut Vec<usize>) -> Result<()> {
        let mut previous = row.start;
        for entry in self.entries_up_to(row.start)?..self.kind.entries() {
            let boundary = self.boundary(entry)?;
            if boundary < previous {
                bail!(
                    BadFormat,
                    "entry {entry} goes back from token {previous} to {boundary}"
                );
            }
            if boundary >= row.end {
                break;
            }
            // An empty document repeats a boundary.
            if boundary > previous {
                starts.push((boundary - row.start) as usize);
            }
            previous = boundary;
        }
        Ok(())
    }

    /// The number and the tokens of the document that holds `token`.
    pub fn document_at(&mut self, token: u64) -> Result<(u64, Range<u64>)> {
        let next = self.entries_up_to(token)?;
        let start = next.checked_sub(1).map_or(Ok(0), |it| self.boundary(it))?;
        let end = match next < self.kind.entries() {
            true => self.boundary(next)?,
            false => self.tokens,
        };
        let lists_starts = !matches!(self.kind, IndexKind::Ends { .. });
        Ok((next.saturating_sub(lists_starts.into()), start..end))
    }

    /// How many boundaries are at `token` or before it.
    fn entries_up_to(&mut self, token: u64) -> Result<u64> {
        let (mut low, mut high) = (0, self.kind.entries());
        while low < high {
            let middle = low + (high - low) / 2;
            if self.boundary(middle)? <= token {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The token that entry number `entry` stands for.
    pub fn boundary(&mut self, entry: u64) -> Result<u64> {
        let boundary = match self.kind {
            IndexKind::Ends { .. } => (self.read_word)(8 * entry)?,
            IndexKind::Sequences { offsets_at, .. } => self.sequence_start(offsets_at, entry)?,
            IndexKind::ItemOffsets {
                first, overhead, ..
            } => {
                // The table follows a `u32` count, so this word ends with the entry.
                let offset = (self.read_word)(4 * entry)? >> 32;
                offset.wrapping_sub(first + entry * overhead) / self.width
            }
            IndexKind::ItemStarts { .. } => self.item_starts[entry as usize].into(),
            IndexKind::GroupedSequences {
                offsets_at,
                sequences,
                ..
            } => match (self.read_word)(offsets_at + 8 * (sequences + entry))? {
                sequence if sequence < sequences => self.sequence_start(offsets_at, sequence)?,
                sequence if sequence == sequences => self.tokens,
                sequence => bail!(
                    BadFormat,
                    "document {entry} starts at sequence {sequence} of {sequences}"
                ),
            },
        };
        if boundary > self.tokens {
            bail!(
                BadFormat,
                "entry {entry} is at token {boundary}, but the shard has {}",
                self.tokens
            );
        }
        Ok(boundary)
    }

    fn sequence_start(&mut self, offsets_at: u64, sequence: u64) -> Result<u64> {
        let offset = (self.read_word)(offsets_at + 8 * sequence)?;
        if !offset.is_multiple_of(self.width) {
            bail!(
                BadFormat,
                "sequence {sequence} starts at byte {offset}, inside a token"
            );
        }
        Ok(offset / self.width)
    }
}
