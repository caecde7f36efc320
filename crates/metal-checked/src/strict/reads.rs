//! Reads of a threadgroup array that its histories do not know of yet.
//!
//! Most come between two barriers with no write between them, and cannot race. They are only
//! copied here. The histories learn of them if a write follows, and a barrier throws them away.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::{try_grow, try_push};

use super::sweep::{Sweep, Touch};
use crate::access::{Accesses, FINDING_RACES};

const MAX_READS: usize = 1 << 18;

#[derive(Default)]
pub struct PendingReads {
    /// Covers the bytes that have been written since the last barrier that named them.
    written: Range<usize>,
    /// Covers the bytes of the reads.
    span: Range<usize>,
    /// Each with its time and its reads.
    sweeps: Vec<(Sweep, u64, Range<usize>)>,
    threads: Vec<u16>,
    offsets: Vec<u32>,
}

fn overlap(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start < second.end && second.start < first.end
}

fn cover(range: &mut Range<usize>, more: &Range<usize>) {
    let start = if range.end == 0 { more } else { &*range }.start;
    *range = start.min(more.start)..range.end.max(more.end);
}

impl PendingReads {
    pub fn clear(&mut self) {
        self.span = 0..0;
        self.sweeps.clear();
        self.threads.clear();
        self.offsets.clear();
    }

    pub fn note_write(&mut self, span: &Range<usize>) {
        cover(&mut self.written, span);
    }

    pub fn forget_writes(&mut self) {
        self.written = 0..0;
    }

    /// Keeps these reads if they cannot race with an earlier write, and says whether it did.
    #[inline]
    pub fn try_keep(&mut self, sweep: Sweep, time: u64, reads: &Accesses) -> Result<bool> {
        let range = self.offsets.len()..self.offsets.len() + reads.offsets.len();
        if overlap(&self.written, &reads.span) || range.end > MAX_READS {
            return Ok(false);
        }
        try_grow(&mut self.threads, range.len(), FINDING_RACES)?;
        try_grow(&mut self.offsets, range.len(), FINDING_RACES)?;
        try_push(&mut self.sweeps, (sweep, time, range), FINDING_RACES)?;
        self.threads
            .extend(reads.threads.iter().map(|&thread| thread as u16));
        self.offsets.extend(
            reads
                .offsets
                .iter()
                .map(|offset| reads.base as u32 + offset),
        );
        cover(&mut self.span, &reads.span);
        Ok(true)
    }

    pub fn overlaps(&self, span: &Range<usize>) -> bool {
        overlap(&self.span, span)
    }

    /// Each step's reads, with their time.
    pub fn iter(&self) -> impl Iterator<Item = (Sweep, u64, impl Iterator<Item = Touch>)> {
        self.sweeps.iter().map(|(sweep, time, range)| {
            let touch = |place: usize| Touch {
                thread: self.threads[place].into(),
                offset: self.offsets[place] as usize,
                bits: 0,
            };
            (*sweep, *time, range.clone().map(touch))
        })
    }
}
