//! Steps whose accesses the histories do not know of yet.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_grow;

use super::access_info::{AccessInfo, ThreadAccess};
use crate::access::{Accesses, FINDING_RACES};

/// Who makes each of a step's accesses, and where.
#[derive(Clone)]
pub struct Pattern {
    threads: Threads,
    base: usize,
    offsets: Range<usize>,
}

#[derive(Clone, Copy)]
enum Threads {
    /// Consecutive ones, from this one on.
    From(usize),
    /// They are in [`Patterns::threads`], from this index on.
    Listed(usize),
}

/// A step's accesses, with its time.
pub struct Deferred {
    pub info: AccessInfo,
    pub time: u64,
    pub pattern: Pattern,
}

/// What [`Pattern`]s refer to.
#[derive(Default)]
pub struct Patterns {
    threads: Vec<usize>,
    offsets: Vec<u32>,
}

pub fn try_extend<T: Copy>(list: &mut Vec<T>, more: &[T]) -> Result<()> {
    try_grow(list, more.len(), FINDING_RACES)?;
    list.extend_from_slice(more);
    Ok(())
}

impl Patterns {
    pub fn clear(&mut self) {
        self.threads.clear();
        self.offsets.clear();
    }

    pub fn access_count(&self) -> usize {
        self.offsets.len()
    }

    #[inline]
    pub fn add(&mut self, accesses: &Accesses) -> Result<Pattern> {
        let threads = match accesses.consecutive_threads() {
            Some(threads) => Threads::From(threads.start),
            None => {
                try_extend(&mut self.threads, accesses.threads)?;
                Threads::Listed(self.threads.len() - accesses.threads.len())
            }
        };
        let start = self.offsets.len();
        try_extend(&mut self.offsets, accesses.offsets)?;
        Ok(Pattern {
            threads,
            base: accesses.base,
            offsets: start..self.offsets.len(),
        })
    }

    /// Whether the same threads go to the same offsets.
    #[inline]
    pub fn matches(&self, pattern: &Pattern, accesses: &Accesses) -> bool {
        let offsets = &self.offsets[pattern.offsets.clone()];
        (offsets[0], pattern.base) == (accesses.offsets[0], accesses.base)
            && offsets == accesses.offsets
            && match pattern.threads {
                Threads::From(first) => {
                    accesses.consecutive_threads() == Some(first..first + offsets.len())
                }
                Threads::Listed(start) => self.threads[start..].starts_with(accesses.threads),
            }
    }

    /// `values` has what each writes, or is empty.
    pub fn thread_accesses(
        &self,
        pattern: &Pattern,
        values: &[u32],
    ) -> impl Iterator<Item = ThreadAccess> {
        let offsets = self.offsets[pattern.offsets.clone()].iter().enumerate();
        offsets.map(|(place, &offset)| ThreadAccess {
            thread: match pattern.threads {
                Threads::From(first) => first + place,
                Threads::Listed(start) => self.threads[start + place],
            },
            offset: pattern.base + offset as usize,
            bits: values.get(place).map_or(0, |&word| word.into()),
        })
    }
}
