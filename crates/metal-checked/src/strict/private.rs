//! Accesses to cells that only one thread has touched.
//!
//! In most kernels each thread keeps to cells of its own. While that holds nothing can race, so whole
//! steps are only copied here. The histories learn of them, in order, when it may no longer hold. The
//! group's end throws them away, as does a barrier that orders them for every thread.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_push;

use super::deferred::{Deferred, Patterns, try_extend};
use super::order::{Horizon, Kind};
use super::sweep::{Sweep, Touch};
use crate::access::{Accesses, FINDING_RACES};
use crate::races::touched::Touched;
use crate::row::Input;

const MAX_ACCESSES: usize = 1 << 18;
const MAX_STEPS: usize = 1 << 14;

/// How far back a step's cells are looked for.
const MAX_SEARCH: usize = 64;

pub struct PrivateSteps {
    /// False while the histories hold an access that may still race.
    is_open: bool,
    touched: Touched,
    pub log: Log,
}

#[derive(Default)]
pub struct Log {
    /// Each with what it wrote.
    steps: Vec<(Deferred, Horizon, Range<usize>)>,
    /// The steps that were the first to touch their cells.
    firsts: Vec<usize>,
    patterns: Patterns,
    values: Vec<u32>,
}

impl PrivateSteps {
    pub fn new(bytes: usize, shift: u32) -> Result<Self> {
        Ok(Self {
            is_open: false,
            touched: Touched::new(bytes, shift)?,
            log: Log::default(),
        })
    }

    /// Call it when every access so far is ordered for every thread.
    pub fn open(&mut self) {
        self.is_open = true;
        self.touched.clear();
        self.log.clear();
    }

    /// Stops it keeping steps, and says whether the histories must now learn of some.
    #[inline]
    pub fn close(&mut self) -> bool {
        std::mem::take(&mut self.is_open) && !self.log.steps.is_empty()
    }

    /// Keeps these accesses if no other thread has touched their cells, and says whether it did. If
    /// not, close it. Their memory is at `start` in its region.
    pub fn try_keep(
        &mut self,
        (sweep, time, horizon): (Sweep, u64, Horizon),
        (start, accesses): (usize, &Accesses),
        values: Option<Input>,
    ) -> Result<bool> {
        let log = &mut self.log;
        if !self.is_open
            || sweep.kind.is_atomic()
            || (sweep.kind == Kind::Write && sweep.size > size_of::<u32>())
            || log.steps.len() == MAX_STEPS
            || log.values.len().max(log.patterns.access_count()) >= MAX_ACCESSES
            || values.is_some_and(|values| values.uniform.is_some())
        {
            return Ok(false);
        }
        let mut firsts = log.firsts.iter().rev().take(MAX_SEARCH);
        let same = firsts.find_map(|&index| {
            let first = &log.steps[index].0;
            let is_alike = (first.sweep.memory, first.sweep.size) == (sweep.memory, sweep.size);
            (is_alike && log.patterns.matches(&first.pattern, accesses)).then_some(&first.pattern)
        });
        let in_region = Accesses {
            base: start + accesses.base,
            ..accesses.clone()
        };
        let pattern = match same.cloned() {
            Some(pattern) => pattern,
            None if self.touched.add(&in_region) => {
                try_push(&mut log.firsts, log.steps.len(), FINDING_RACES)?;
                log.patterns.add(accesses)?
            }
            None => return Ok(false),
        };
        let first_value = log.values.len();
        if let Some(values) = values {
            try_extend(&mut log.values, &values.low[..accesses.offsets.len()])?;
        }
        let step = Deferred {
            sweep,
            time,
            pattern,
        };
        let written = first_value..log.values.len();
        try_push(&mut log.steps, (step, horizon, written), FINDING_RACES)?;
        Ok(true)
    }
}

impl Log {
    fn clear(&mut self) {
        self.steps.clear();
        self.firsts.clear();
        self.patterns.clear();
        self.values.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Deferred, Horizon, impl Iterator<Item = Touch>)> {
        self.steps.iter().map(|(step, horizon, written)| {
            let values = &self.values[written.clone()];
            (step, *horizon, self.patterns.touches(&step.pattern, values))
        })
    }
}
