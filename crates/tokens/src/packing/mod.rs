//! Cutting a shard into rows in other ways than by windows: by the rows that it was stored in, or
//! by its documents.
//!
//! Such a row is a list of *pieces*, and then padding. Each shard is cut by itself, so its rows do
//! not depend on the other shards.

mod batch;
mod piece;
mod plan;
mod scan;
mod shared;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use bedplate_base::blocking;
use bedplate_base::error::{Result, bail};
use bedplate_base::memory::try_push;
use xxhash_rust::xxh3::xxh3_64;

use crate::documents::Boundaries;
use crate::shard::Shard;
use crate::window::Window;
pub(crate) use batch::PackedBatch;
pub use piece::Piece;
use plan::{Plan, Planner};

const PLANNING_THREADS: usize = 8;

/// How a source's tokens become rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Windows, with a count of the shards that seem to hold rows instead.
    #[default]
    Unstated,
    /// Windows, whatever the shards look like.
    Windows,
    /// The rows that the shards were stored in, of this many tokens, or else as their arrays say.
    Rows(Option<u64>),
    /// One document in each row.
    Documents,
    /// Whole documents, put together so that little room is left.
    BestFit,
}

impl Packing {
    /// Whether rows are made of documents.
    pub fn needs_documents(self) -> bool {
        matches!(self, Self::Documents | Self::BestFit)
    }
}

/// The rows of a range of one shard's tokens.
#[derive(Clone, Debug)]
pub(crate) enum Cut {
    Windows,
    /// `rows` records of `width` tokens, one after another from token `first`.
    Stored {
        first: u64,
        width: u64,
        rows: u64,
    },
    Planned(Arc<Plan>),
}

impl Cut {
    /// Cuts the `part` of each shard as its packing says. Empty if that is by windows for all.
    pub fn all(
        shards: &[Shard],
        packings: &[Packing],
        part: impl Fn(usize) -> Range<u64> + Sync,
        length: usize,
        boundaries: Option<Boundaries>,
    ) -> Result<Vec<Self>> {
        if packings
            .iter()
            .all(|it| matches!(it, Packing::Unstated | Packing::Windows))
        {
            return Ok(Vec::new());
        }
        let boundaries = boundaries.unwrap_or(Boundaries::Index);
        blocking::map(PLANNING_THREADS, shards.len(), |number| {
            let (shard, packing) = (&shards[number], packings[number]);
            Self::new(shard, part(number), length, packing, boundaries)
        })
    }

    /// Cuts `shard` for rows of `length`. No row has a token outside `part`.
    fn new(
        shard: &Shard,
        part: Range<u64>,
        length: usize,
        packing: Packing,
        boundaries: Boundaries,
    ) -> Result<Self> {
        let cut = match packing {
            Packing::Unstated | Packing::Windows => Ok(Self::Windows),
            Packing::Rows(stated) => stored_width(shard, stated, length as u64).map(|width| {
                let first_row = part.start.div_ceil(width);
                Self::Stored {
                    first: first_row * width,
                    width,
                    rows: (part.end / width).saturating_sub(first_row),
                }
            }),
            Packing::Documents | Packing::BestFit => {
                let make = || plan(shard, &part, length, packing, boundaries);
                let settings = (part.clone(), length, packing, boundaries);
                shared::plan(shard, settings, make).map(Self::Planned)
            }
        };
        cut.map_err(|error| error.about_file(shard.path()))
    }

    /// How many rows there are; `None` for windows.
    pub fn rows(&self) -> Option<u64> {
        match self {
            Self::Windows => None,
            Self::Stored { rows, .. } => Some(*rows),
            Self::Planned(plan) => Some(plan.rows()),
        }
    }

    /// Tells one way to cut a shard from another, in a saved state; `None` for windows.
    pub fn digest(&self) -> Option<u64> {
        match self {
            Self::Windows => None,
            Self::Stored { first, width, rows } => {
                let words = [first, width, rows].map(|word| word.to_le_bytes());
                Some(xxh3_64(words.as_flattened()))
            }
            Self::Planned(plan) => Some(plan.digest()),
        }
    }

    /// Appends the pieces of row number `row`, which would be `window` if the cut were by windows.
    pub fn add_pieces(
        &self,
        window: Window,
        row: u64,
        length: usize,
        pieces: &mut Vec<Piece>,
    ) -> Result<()> {
        let mut add = |piece| try_push(pieces, piece, "the pieces of a batch");
        let whole = Piece::of_window(window, length);
        match self {
            Self::Windows => add(whole),
            Self::Stored { first, width, .. } => add(Piece {
                start: first + row * width,
                continues: *width > length as u64,
                ..whole
            }),
            Self::Planned(plan) => plan.row(row, window.shard).try_for_each(add),
        }
    }
}

fn plan(
    shard: &Shard,
    part: &Range<u64>,
    length: usize,
    packing: Packing,
    boundaries: Boundaries,
) -> Result<Plan> {
    let mut planner = Planner::new(shard.tokens(), length, packing == Packing::BestFit)?;
    scan::documents(shard, boundaries, &mut |document| {
        planner.add(document.start.max(part.start)..document.end.min(part.end))
    })?;
    planner.finish()
}

/// The tokens in each of the rows that `shard` was stored in.
fn stored_width(shard: &Shard, stated: Option<u64>, length: u64) -> Result<u64> {
    let width = match (shard.array_width, stated) {
        (Some(recorded), Some(stated)) if recorded != stated => bail!(
            InvalidArgument,
            "row_tokens is {stated}, but the array's rows have {recorded}; leave row_tokens out"
        ),
        (Some(width), _) | (None, Some(width)) => width,
        (None, None) => bail!(
            InvalidArgument,
            "it is not a 2-D array, so it does not say how long its rows are; state row_tokens, \
             or set packing to documents for one item of its index in each row"
        ),
    };
    if width != length && width != length + 1 {
        bail!(
            InvalidArgument,
            "its rows have {width} tokens, so the length must be {width} or {}, not {length}",
            width.saturating_sub(1)
        );
    }
    if !shard.tokens().is_multiple_of(width) {
        bail!(
            BadFormat,
            "its {} tokens are not a whole number of rows of {width}; check row_tokens and token_dtype",
            shard.tokens()
        );
    }
    Ok(width)
}
