//! The caller's arrays that a batch is written to.

use std::ops::Range;

use bedplate_base::error::{Result, bail};

/// The target of a padding row. PyTorch's losses ignore it by default.
pub(super) const IGNORED_TARGET: i32 = -100;

/// A row-major array of either integer type.
#[derive(Debug)]
pub enum Elements<'a> {
    /// 32-bit elements.
    Int32(&'a mut [i32]),
    /// 64-bit elements.
    Int64(&'a mut [i64]),
}

impl Elements<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Int32(elements) => elements.len(),
            Self::Int64(elements) => elements.len(),
        }
    }

    fn fill(&mut self, range: Range<usize>, value: i32) {
        match self {
            Self::Int32(elements) => elements[range].fill(value),
            Self::Int64(elements) => elements[range].fill(value.into()),
        }
    }

    /// Writes 0, 1, 2, ... to `range`, which is no longer than a row.
    pub(super) fn fill_ascending(&mut self, range: Range<usize>) {
        match self {
            Self::Int32(elements) => elements[range]
                .iter_mut()
                .zip(0..)
                .for_each(|(e, n)| *e = n),
            Self::Int64(elements) => elements[range]
                .iter_mut()
                .zip(0..)
                .for_each(|(e, n)| *e = n),
        }
    }
}

/// Where one batch goes.
#[derive(Debug)]
pub struct Buffers<'a> {
    /// Each row's tokens.
    pub ids: Elements<'a>,
    /// The token after each id.
    pub targets: Elements<'a>,
    /// Each token's position in its document, counted from 0 and from the start of its row.
    pub positions: Option<Elements<'a>>,
    /// 0, then the end of each document in the flattened batch.
    pub cumulative_lengths: Option<&'a mut [i32]>,
}

/// The size of a batch. Neither side is zero, and their product fits an `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(super) rows: usize,
    pub(super) length: usize,
}

impl Shape {
    /// `rows` rows of `length` tokens.
    #[inline]
    pub fn new(rows: usize, length: usize) -> Result<Self> {
        if rows == 0 || length == 0 {
            bail!(
                InvalidArgument,
                "batch and length must be at least 1, not {rows} and {length}"
            );
        }
        if rows.saturating_mul(length) > i32::MAX as usize {
            bail!(
                LimitExceeded,
                "a batch holds fewer than 2^31 tokens, and {rows} x {length} is more"
            );
        }
        Ok(Self { rows, length })
    }

    pub(super) fn tokens(self) -> usize {
        self.rows * self.length
    }
}

impl Buffers<'_> {
    pub(super) fn check_capacity(&self, shape: Shape) -> Result<()> {
        let arrays = [
            Some(&self.ids),
            Some(&self.targets),
            self.positions.as_ref(),
        ];
        let capacity = arrays
            .into_iter()
            .flatten()
            .map(Elements::len)
            .min()
            .unwrap_or(0);
        if capacity < shape.tokens() {
            bail!(
                BufferTooSmall,
                "a batch of {} x {} needs {} elements in each buffer, but there is room for {capacity}",
                shape.rows,
                shape.length,
                shape.tokens()
            );
        }
        Ok(())
    }

    /// Makes the rows after the first `rows` padding.
    pub(super) fn pad(&mut self, shape: Shape, rows: usize) {
        let padding = rows * shape.length..shape.tokens();
        self.ids.fill(padding.clone(), 0);
        self.targets.fill(padding, IGNORED_TARGET);
    }

    pub(super) fn wants_documents(&self) -> bool {
        self.positions.is_some() || self.cumulative_lengths.is_some()
    }
}
