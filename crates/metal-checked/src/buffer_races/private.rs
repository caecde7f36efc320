//! Accesses to cells of a buffer that only one thread has touched.
//!
//! In most kernels each thread keeps to cells of its own. While that holds nothing can race, and it
//! is enough to note whole steps. The cells get their histories only when it may no longer hold.

use bedplate_base::error::Result;
use bedplate_base::memory::{try_grow, try_push};

use crate::access::{Accesses, FINDING_RACES};
use crate::origin::Site;
use crate::races::touched::Touched;
use crate::races::{Clock, Event, Moment};

/// Once a group has touched this many cells of one buffer, their history is cleared.
pub const MAX_CELLS: usize = 1 << 16;

/// How far back a step's cells are looked for.
const MAX_SEARCH: usize = 64;

pub struct PrivateCells {
    touched: Touched,
    runs: Vec<Run>,
    /// The cells of one run after another's, and what was last written to each.
    offsets: Vec<u32>,
    values: Vec<u32>,
}

/// One cell for each of some consecutive threads.
struct Run {
    first_thread: usize,
    start: usize,
    count: usize,
    /// The time and step of the last read, and of the last write.
    read: Option<(Moment, usize)>,
    write: Option<(Moment, usize)>,
}

/// What its thread has done to one cell.
pub struct PrivateCell {
    pub offset: usize,
    pub read: Option<Event>,
    pub write: Option<(Event, u32)>,
}

impl PrivateCells {
    pub fn new(bytes: usize, shift: u32) -> Result<Self> {
        Ok(Self {
            touched: Touched::new(bytes, shift)?,
            runs: Vec::new(),
            offsets: Vec::new(),
            values: Vec::new(),
        })
    }

    pub fn clear(&mut self) {
        self.touched.clear();
        self.runs.clear();
        self.offsets.clear();
        self.values.clear();
    }

    /// Notes reads of one cell each, or writes of `values`. False if it cannot, and has not.
    pub fn add(
        &mut self,
        accesses: &Accesses,
        values: Option<&[u32]>,
        clock: &Clock,
    ) -> Result<bool> {
        let Some(index) = self.run_for(accesses)? else {
            return Ok(false);
        };
        let (run, now) = (&mut self.runs[index], Some((clock.moment(), accesses.step)));
        match values {
            None => run.read = now,
            Some(values) => {
                run.write = now;
                self.values[run.start..][..run.count].copy_from_slice(values);
            }
        }
        Ok(true)
    }

    /// The run in which the same threads have the same cells, or a new one if the cells are untouched.
    fn run_for(&mut self, accesses: &Accesses) -> Result<Option<usize>> {
        let (Some(threads), 0) = (accesses.consecutive_threads(), accesses.base) else {
            return Ok(None);
        };
        let (start, count) = (self.offsets.len(), threads.len());
        let is_same = |run: &Run| {
            self.offsets[run.start] == accesses.offsets[0]
                && run.first_thread == threads.start
                && self.offsets[run.start..][..run.count] == *accesses.offsets
        };
        let mut recent = self.runs.iter().rev().take(MAX_SEARCH);
        if let Some(age) = recent.position(is_same) {
            return Ok(Some(self.runs.len() - 1 - age));
        }
        if start + count >= MAX_CELLS || !self.touched.add(accesses) {
            return Ok(None);
        }
        try_grow(&mut self.offsets, count, FINDING_RACES)?;
        try_grow(&mut self.values, count, FINDING_RACES)?;
        self.offsets.extend_from_slice(accesses.offsets);
        self.values.resize(start + count, 0);
        let run = Run {
            first_thread: threads.start,
            start,
            count,
            read: None,
            write: None,
        };
        try_push(&mut self.runs, run, FINDING_RACES)?;
        Ok(Some(self.runs.len() - 1))
    }

    pub fn cells(&self) -> impl Iterator<Item = PrivateCell> {
        self.runs.iter().flat_map(move |run| {
            (0..run.count).map(move |place| {
                let event = |(moment, step): (Moment, usize)| {
                    moment.stamp(Site::new(step, run.first_thread + place))
                };
                let value = self.values[run.start + place];
                PrivateCell {
                    offset: self.offsets[run.start + place] as usize,
                    read: run.read.map(event),
                    write: run.write.map(|write| (event(write), value)),
                }
            })
        })
    }
}
