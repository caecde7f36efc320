//! A quick test that accesses are the first to their cells, and so can race with nothing yet.

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;

use crate::access::{Accesses, FINDING_RACES};

/// Cells this far apart share a mark.
const MAX_MARKS: usize = 1 << 18;

/// The cells of one memory that may have been touched.
pub struct Touched {
    /// A cell holds `1 << shift` bytes.
    shift: u32,
    /// A power of two of them. Only those that equal `generation` count.
    marks: Vec<u8>,
    generation: u8,
    is_clear: bool,
}

impl Touched {
    pub fn new(bytes: usize, shift: u32) -> Result<Self> {
        let count = (bytes >> shift).min(MAX_MARKS).next_power_of_two();
        Ok(Self {
            shift,
            marks: try_repeat(0, count, FINDING_RACES)?,
            generation: 1,
            is_clear: true,
        })
    }

    #[inline]
    pub fn clear(&mut self) {
        if self.is_clear {
            return;
        }
        if self.generation == u8::MAX {
            self.marks.fill(0);
            self.generation = 0;
        }
        self.generation += 1;
        self.is_clear = true;
    }

    /// Marks the cells of `accesses`. True only if none was touched before, or is touched twice.
    pub fn add(&mut self, accesses: &Accesses) -> bool {
        let (marks, shift, generation) = (&mut self.marks[..], self.shift, self.generation);
        let Some(mask) = marks.len().checked_sub(1) else {
            return false;
        };
        self.is_clear = false;
        for part in 0..accesses.size >> shift {
            let first = (accesses.base >> shift) + part;
            for &offset in accesses.offsets {
                let mark = &mut marks[(first + (offset >> shift) as usize) & mask];
                if *mark == generation {
                    return false;
                }
                *mark = generation;
            }
        }
        true
    }
}
