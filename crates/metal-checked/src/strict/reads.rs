//! Reads of a threadgroup array that its histories do not know of yet.
//!
//! Most come between two barriers with no write between them, and cannot race. They are only
//! copied here. The histories learn of them if a write follows, and a barrier throws them away.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_push;

use super::access_info::{AccessInfo, ThreadAccess};
use super::deferred::{Deferred, Patterns};
use crate::access::{Accesses, FINDING_RACES};
use crate::races::spans::{cover, overlap};

const MAX_READS: usize = 1 << 18;

#[derive(Default)]
pub struct PendingReads {
    /// Covers the bytes that have been written since the last barrier that named them.
    written: Range<usize>,
    /// Covers the bytes of the reads.
    span: Range<usize>,
    steps: Vec<Deferred>,
    patterns: Patterns,
}

impl PendingReads {
    pub fn clear(&mut self) {
        self.span = 0..0;
        self.steps.clear();
        self.patterns.clear();
    }

    pub fn note_write(&mut self, span: &Range<usize>) {
        cover(&mut self.written, span);
    }

    pub fn forget_writes(&mut self) {
        self.written = 0..0;
    }

    /// Keeps these reads if they cannot race with an earlier write, and says whether it did.
    #[inline]
    pub fn try_keep(&mut self, info: AccessInfo, time: u64, reads: &Accesses) -> Result<bool> {
        let count = self.patterns.access_count() + reads.offsets.len();
        if overlap(&self.written, &reads.span) || count > MAX_READS {
            return Ok(false);
        }
        let pattern = self.patterns.add(reads)?;
        try_push(
            &mut self.steps,
            Deferred {
                info,
                time,
                pattern,
            },
            FINDING_RACES,
        )?;
        cover(&mut self.span, &reads.span);
        Ok(true)
    }

    pub fn overlaps(&self, span: &Range<usize>) -> bool {
        overlap(&self.span, span)
    }

    /// Each step's reads, with their time.
    pub fn iter(
        &self,
    ) -> impl Iterator<Item = (AccessInfo, u64, impl Iterator<Item = ThreadAccess>)> {
        self.steps.iter().map(|step| {
            (
                step.info,
                step.time,
                self.patterns.thread_accesses(&step.pattern, &[]),
            )
        })
    }
}
