//! The logical time of a threadgroup, by which `threadgroup_races` and `buffer_races` tell whether
//! a barrier orders two accesses. It advances at each barrier.

pub mod spans;
pub mod touched;

use crate::grid::SIMD_WIDTH;
use crate::origin::Site;
use crate::threads::{SIMD_GROUPS, ThreadSet, threads_of};

/// When an access happened, and which step and thread made it.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(4))]
pub struct Event {
    /// 0 for none.
    time: u64,
    pub site: Site,
}

impl Event {
    pub const NONE: Self = Self {
        time: 0,
        site: Site::new(0, 0),
    };
}

/// The parts of a clock that move at a `simdgroup_barrier` which every thread reaches. With them,
/// the clock can still judge an access that was made before such barriers.
#[derive(Clone, Copy)]
pub struct Moment {
    time: u64,
    /// Everything before this time is ordered within every SIMD group.
    simd_barrier: u64,
}

impl Moment {
    #[inline(always)]
    pub fn stamp(self, site: Site) -> Event {
        let time = self.time;
        Event { time, site }
    }
}

/// The earlier of two accesses that race.
#[derive(Clone, Copy, Debug)]
pub struct Conflict {
    pub site: Site,
    pub wrote: bool,
}

/// Decides whether one access happens before another.
pub struct Clock {
    now: Moment,
    /// Everything before this time is ordered for every thread.
    group_barrier: u64,
    /// The same within each SIMD group, from barriers that only some of the groups reached.
    simd_barriers: [u64; SIMD_GROUPS],
    /// For each thread, the same for each lane of its SIMD group, from barriers that only some
    /// lanes reached. Empty until there is one.
    partial_barriers: Vec<[u64; SIMD_WIDTH]>,
}

impl Clock {
    pub fn new() -> Self {
        Self {
            now: Moment {
                time: 1,
                simd_barrier: 0,
            },
            group_barrier: 1,
            simd_barriers: [0; SIMD_GROUPS],
            partial_barriers: Vec::new(),
        }
    }

    pub fn threadgroup_barrier(&mut self) {
        self.now.time += 1;
        self.group_barrier = self.now.time;
    }

    pub fn simdgroup_barrier(&mut self, arriving: &ThreadSet, all: &ThreadSet) {
        self.now.time += 1;
        if arriving == all {
            self.now.simd_barrier = self.now.time;
            return;
        }
        for (group, lanes) in arriving.simd_groups() {
            if lanes == all.0[group] {
                self.simd_barriers[group] = self.now.time;
                continue;
            }
            self.partial_barriers
                .resize(SIMD_GROUPS * SIMD_WIDTH, [0; SIMD_WIDTH]);
            merge_clocks(&mut self.partial_barriers, group, lanes, self.now.time);
        }
    }

    #[inline(always)]
    pub fn moment(&self) -> Moment {
        self.now
    }

    /// The time of the last threadgroup barrier.
    #[inline(always)]
    pub fn group_barrier(&self) -> u64 {
        self.group_barrier
    }

    /// An access that happens now.
    #[inline(always)]
    pub fn stamp(&self, site: Site) -> Event {
        self.now.stamp(site)
    }

    /// Whether no threadgroup barrier has followed `access`.
    #[inline(always)]
    pub fn is_recent(&self, access: Event) -> bool {
        access.time >= self.group_barrier
    }

    /// Whether `access` is certain to have happened before what `thread` does now.
    #[inline(always)]
    pub fn precedes(&self, access: Event, thread: usize) -> bool {
        self.preceded(access, thread, self.now)
    }

    /// The same for what `thread` did at `moment`.
    #[inline(always)]
    pub fn preceded(&self, access: Event, thread: usize, moment: Moment) -> bool {
        let other = access.site.thread();
        if !self.is_recent(access) || other == thread {
            return true;
        }
        let is_known = |times: &[u64; SIMD_WIDTH]| access.time < times[other % SIMD_WIDTH];
        same_simd_group(other, thread)
            && (access.time
                < moment
                    .simd_barrier
                    .max(self.simd_barriers[thread / SIMD_WIDTH])
                || self.partial_barriers.get(thread).is_some_and(is_known))
    }
}

#[inline(always)]
pub fn same_simd_group(first: usize, second: usize) -> bool {
    first / SIMD_WIDTH == second / SIMD_WIDTH
}

/// Merges the vector clocks of the `lanes` of a SIMD group that meet at a barrier at the time `now`,
/// so that order carries through a chain of barriers. `clocks` is by thread.
pub fn merge_clocks(clocks: &mut [[u64; SIMD_WIDTH]], group: usize, lanes: u32, now: u64) {
    let mut merged = [0; SIMD_WIDTH];
    for thread in threads_of(group, lanes) {
        for (merged, known) in merged.iter_mut().zip(clocks[thread]) {
            *merged = known.max(*merged);
        }
        merged[thread % SIMD_WIDTH] = now;
    }
    threads_of(group, lanes).for_each(|thread| clocks[thread] = merged);
}
