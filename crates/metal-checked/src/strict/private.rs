//! Accesses to cells that only one thread has touched.
//!
//! In most kernels each thread keeps to cells of its own. While that holds nothing can race, so whole
//! steps are only copied here. The histories learn of them, in order, when it may no longer hold. The
//! group's end throws them away, as does a barrier that orders them for every thread.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_push;
use bedplate_metal_language::ir::MemoryId;

use super::access_info::{AccessInfo, ThreadAccess};
use super::deferred::{Deferred, Pattern, Patterns, try_extend};
use super::order::{BarrierTimes, Kind};
use crate::access::{Accesses, FINDING_RACES};
use crate::races::touched::Touched;
use crate::row::Input;

const MAX_ACCESSES: usize = 1 << 18;
/// Tests have few, so that short runs reach the limit.
const MAX_STEPS: usize = if cfg!(test) { 8 } else { 1 << 14 };

/// How far back a step's cells are looked for.
const MAX_SEARCH: usize = 64;

pub struct PrivateSteps {
    /// False while the histories hold an access that may still race.
    is_open: bool,
    /// A cell holds `1 << shift` bytes.
    shift: u32,
    touched: Touched,
    pub log: Log,
}

#[derive(Default)]
pub struct Log {
    steps: Vec<Step>,
    runs: Vec<Run>,
    patterns: Patterns,
    values: Vec<u32>,
}

struct Step {
    deferred: Deferred,
    barrier_times: BarrierTimes,
    run: usize,
    written: Range<usize>,
}

/// Cells that some threads have to themselves.
struct Run {
    memory: MemoryId,
    size: usize,
    pattern: Pattern,
    /// Its steps before this time would leave no trace in the histories.
    matters_from: u64,
    /// The time of its last step, if that was a read.
    last_read: Option<(u64, BarrierTimes)>,
    /// Where the values of its last write are. Empty if there was none.
    written: Range<usize>,
    has_been_read: bool,
}

/// What became of a step.
#[derive(PartialEq, Eq)]
pub enum Kept {
    No,
    /// It is the first to read its cells, or the first to write them.
    First,
    Again,
}

impl PrivateSteps {
    pub fn new(bytes: usize, shift: u32) -> Result<Self> {
        Ok(Self {
            is_open: false,
            shift,
            touched: Touched::new(bytes, shift)?,
            log: Log::default(),
        })
    }

    /// Call it when every access so far is ordered for every thread.
    pub fn open(&mut self) {
        self.is_open = crate::takes_shortcuts();
        self.touched.clear();
        self.log.clear();
    }

    /// Stops it keeping steps, and says whether the histories must now learn of some.
    #[inline]
    pub fn close(&mut self) -> bool {
        std::mem::take(&mut self.is_open) && !self.log.steps.is_empty()
    }

    /// Keeps these accesses if no other thread has touched their cells. If it does not, close it.
    /// Their memory is at `start` in its region.
    pub fn try_keep(
        &mut self,
        (info, time, barrier_times): (AccessInfo, u64, BarrierTimes),
        (start, accesses): (usize, &Accesses),
        values: Option<Input>,
    ) -> Result<Kept> {
        if !self.is_open
            || info.kind.is_atomic()
            || (info.kind == Kind::Write && info.size > size_of::<u32>())
            || values.is_some_and(|values| values.uniform.is_some())
            || !self.log.make_room()
        {
            return Ok(Kept::No);
        }
        let Some(index) = self.run_for(start, accesses)? else {
            return Ok(Kept::No);
        };
        let log = &mut self.log;
        let run = &mut log.runs[index];
        let (is_first, written) = match values {
            None => {
                run.last_read = Some((time, barrier_times));
                (!std::mem::replace(&mut run.has_been_read, true), 0..0)
            }
            Some(values) => {
                let (new, is_first) = (
                    &values.low[..accesses.offsets.len()],
                    run.written.is_empty(),
                );
                let old = &mut log.values[run.written.clone()];
                match run.last_read.take() {
                    // As in a sum: a cell that is read and then changed remembers only those two.
                    Some((read, then))
                        if then == barrier_times
                            && info.size == 1 << self.shift
                            && all_differ(old, new) =>
                    {
                        run.matters_from = read;
                        old.copy_from_slice(new);
                    }
                    _ => {
                        run.written = log.values.len()..log.values.len() + new.len();
                        try_extend(&mut log.values, new)?;
                    }
                }
                (is_first, run.written.clone())
            }
        };
        let pattern = run.pattern.clone();
        let step = Step {
            deferred: Deferred {
                info,
                time,
                pattern,
            },
            barrier_times,
            run: index,
            written,
        };
        try_push(&mut log.steps, step, FINDING_RACES)?;
        Ok(if is_first { Kept::First } else { Kept::Again })
    }

    /// The run in which the same threads have the same cells, or a new one if the cells are untouched.
    fn run_for(&mut self, start: usize, accesses: &Accesses) -> Result<Option<usize>> {
        let (log, Accesses { memory, size, .. }) = (&mut self.log, accesses.clone());
        let is_same = |run: &Run| {
            (run.memory, run.size) == (memory, size) && log.patterns.matches(&run.pattern, accesses)
        };
        if let Some(age) = log.runs.iter().rev().take(MAX_SEARCH).position(is_same) {
            return Ok(Some(log.runs.len() - 1 - age));
        }
        let in_region = Accesses {
            base: start + accesses.base,
            ..accesses.clone()
        };
        if !self.touched.add(&in_region) {
            return Ok(None);
        }
        let run = Run {
            memory,
            size,
            pattern: log.patterns.add(accesses)?,
            matters_from: 0,
            last_read: None,
            written: 0..0,
            has_been_read: false,
        };
        try_push(&mut log.runs, run, FINDING_RACES)?;
        Ok(Some(log.runs.len() - 1))
    }
}

fn all_differ(old: &[u32], new: &[u32]) -> bool {
    old.len() == new.len()
        && old
            .iter()
            .zip(new)
            .fold(true, |all, (old, new)| all & (old != new))
}

impl Step {
    fn matters(&self, runs: &[Run]) -> bool {
        self.deferred.time >= runs[self.run].matters_from
    }
}

impl Log {
    fn clear(&mut self) {
        self.steps.clear();
        self.runs.clear();
        self.patterns.clear();
        self.values.clear();
    }

    /// False if it is full.
    fn make_room(&mut self) -> bool {
        if self.steps.len() == MAX_STEPS {
            self.steps.retain(|step| step.matters(&self.runs));
            if self.steps.len() > MAX_STEPS / 2 {
                return false;
            }
        }
        self.values.len().max(self.patterns.access_count()) < MAX_ACCESSES
    }

    pub fn iter(
        &self,
    ) -> impl Iterator<Item = (&Deferred, BarrierTimes, impl Iterator<Item = ThreadAccess>)> {
        let steps = self.steps.iter().filter(|step| step.matters(&self.runs));
        steps.map(|step| {
            let values = &self.values[step.written.clone()];
            (
                &step.deferred,
                step.barrier_times,
                self.patterns
                    .thread_accesses(&step.deferred.pattern, values),
            )
        })
    }
}
