//! Which accesses of one threadgroup happen before which, by Metal's rules.
//!
//! Time advances at each step that accesses shared memory or synchronises. A barrier orders a write
//! only if its flags name the memory. Any barrier orders a read before a later write, since the
//! read has its value by then.

use bedplate_metal_language::ir::{BarrierScope, FenceScope};

use crate::grid::SIMD_WIDTH;
use crate::origin::Site;
use crate::races::merge_clocks;
use crate::threads::{SIMD_GROUPS, ThreadSet, threads_of};

/// What an access does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Read, Self::Write, Self::AtomicRead, Self::AtomicWrite];

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }

    /// Whether the two race if nothing orders them.
    pub fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_atomic() && other.is_atomic())
    }
}

/// One step's access to one place, by some lanes of one SIMD group. The default is long past.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    pub time: u64,
    pub lanes: u32,
    /// The step, and lane 0 of the SIMD group.
    pub base: Site,
}

impl Event {
    #[inline(always)]
    pub fn simd_group(&self) -> usize {
        self.base.thread() / SIMD_WIDTH
    }

    /// Whether each of its threads takes part in `other`.
    #[inline(always)]
    pub fn is_among(&self, other: &Self) -> bool {
        self.lanes & !other.lanes == 0 && self.base.thread() == other.base.thread()
    }

    /// Whether one thread made both.
    #[inline(always)]
    pub fn is_by_only_thread_of(&self, other: &Self) -> bool {
        self.is_among(other) && other.lanes.is_power_of_two()
    }

    /// The lowest of `lanes`, at this step.
    pub fn site(&self, lanes: u32) -> Site {
        let thread = self.base.thread() + lanes.trailing_zeros() as usize;
        Site::new(self.base.step(), thread)
    }
}

/// The order that some set of barriers gives.
pub struct Timeline {
    /// Everything before this time is ordered for every thread.
    group: u64,
    /// The same within each SIMD group.
    simd_groups: [u64; SIMD_GROUPS],
    /// For each thread, the same for each lane of its SIMD group, from barriers that only some
    /// lanes reached. It grows to the threads that have met one.
    partial: Vec<[u64; SIMD_WIDTH]>,
}

impl Timeline {
    fn new() -> Self {
        Self {
            group: 1,
            simd_groups: [0; SIMD_GROUPS],
            partial: Vec::new(),
        }
    }

    /// Whether some thread may not be ordered after `event`.
    #[inline(always)]
    pub fn is_recent(&self, event: &Event) -> bool {
        event.time >= self.group
    }

    fn join(&mut self, now: u64, scope: BarrierScope, arriving: &ThreadSet, all: &ThreadSet) {
        if scope == BarrierScope::Threadgroup {
            self.group = now;
            return;
        }
        for (group, lanes) in arriving.simd_groups() {
            if lanes == all.0[group] {
                self.simd_groups[group] = now;
                continue;
            }
            let end = self.partial.len().max((group + 1) * SIMD_WIDTH);
            self.partial.resize(end, [0; SIMD_WIDTH]);
            merge_clocks(&mut self.partial, group, lanes, now);
        }
    }

    /// The lanes of `earlier` that are not certain to come before what `thread` does now.
    pub fn unordered_lanes(&self, earlier: &Event, thread: usize) -> u32 {
        let group = thread / SIMD_WIDTH;
        if !self.is_recent(earlier) {
            return 0;
        } else if earlier.simd_group() != group {
            return earlier.lanes;
        } else if earlier.time < self.simd_groups[group] {
            return 0;
        }
        let others = earlier.lanes & !(1 << (thread % SIMD_WIDTH));
        self.partial.get(thread).map_or(others, |known| {
            let unknown = threads_of(0, others).filter(|&lane| earlier.time >= known[lane]);
            unknown.fold(0, |lanes, lane| lanes | 1 << lane)
        })
    }

    /// A thread of each that the other is not ordered with, if there is any.
    pub fn unordered_pair(&self, earlier: &Event, later: &Event) -> Option<(Site, Site)> {
        if self.precedes_all(earlier, later) {
            return None;
        }
        threads_of(later.simd_group(), later.lanes).find_map(|thread| {
            let lanes = self.unordered_lanes(earlier, thread);
            (lanes != 0).then(|| (earlier.site(lanes), Site::new(later.base.step(), thread)))
        })
    }

    /// The lanes of `later` that come after at least one thread of `earlier`.
    pub fn lanes_after_any(&self, earlier: &Event, later: &Event) -> u32 {
        if self.precedes_all(earlier, later) {
            return later.lanes;
        } else if earlier.simd_group() != later.simd_group() {
            return 0;
        }
        let others = threads_of(later.simd_group(), later.lanes & !earlier.lanes);
        others
            .filter(|&thread| self.unordered_lanes(earlier, thread) != earlier.lanes)
            .fold(earlier.lanes, |lanes, thread| {
                lanes | 1 << (thread % SIMD_WIDTH)
            })
    }

    /// Whether a barrier of the whole threadgroup, or of their whole SIMD group, lies between.
    #[inline(always)]
    pub fn precedes_all(&self, earlier: &Event, later: &Event) -> bool {
        let group = later.simd_group();
        !self.is_recent(earlier)
            || (earlier.simd_group() == group && earlier.time < self.simd_groups[group])
    }
}

/// How far a hand-over has come: a fence, an atomic write, an atomic read, and another fence.
/// Each field is the time of the first fence. Threads and atomic objects are not matched.
#[derive(Clone, Copy, Default)]
struct Release {
    fenced: u64,
    published: u64,
    seen: u64,
}

/// All of an [`Order`] that bears on the history of a cell which only one thread touches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BarrierTimes {
    last_barrier: u64,
    memory: u64,
    execution: u64,
}

/// The order of one threadgroup's accesses to one address space.
pub struct Order {
    pub now: u64,
    /// The time of the last barrier or fence that named this memory.
    pub last_barrier: u64,
    /// What orders writes: the barriers that name this memory.
    pub memory: Timeline,
    /// What orders reads: every point at which threads wait for one another.
    pub execution: Timeline,
    /// Every barrier, whatever its flags, and those that the front end added. It names a race.
    pub barriers: Timeline,
    /// By [`FenceScope`]. A fence counts for each scope up to its own.
    releases: [Release; 3],
    has_read_atomic: bool,
    /// Whether the group has read an atomic and then passed a fence of the device's scope.
    pub has_acquired: bool,
}

impl Order {
    pub fn new() -> Self {
        Self {
            now: 1,
            last_barrier: 0,
            memory: Timeline::new(),
            execution: Timeline::new(),
            barriers: Timeline::new(),
            releases: Default::default(),
            has_read_atomic: false,
            has_acquired: false,
        }
    }

    /// Makes everything so far long past.
    pub fn start_group(&mut self) {
        self.now += 1;
        for timeline in [&mut self.memory, &mut self.execution, &mut self.barriers] {
            timeline.group = self.now;
        }
        self.releases = Default::default();
        (self.has_read_atomic, self.has_acquired) = (false, false);
    }

    #[inline]
    pub fn barrier_times(&self) -> BarrierTimes {
        BarrierTimes {
            last_barrier: self.last_barrier,
            memory: self.memory.group,
            execution: self.execution.group,
        }
    }

    /// Goes back to when a deferred access was made, or forward again.
    pub fn set_barrier_times(&mut self, barrier_times: BarrierTimes) {
        self.last_barrier = barrier_times.last_barrier;
        (self.memory.group, self.execution.group) = (barrier_times.memory, barrier_times.execution);
    }

    /// The timeline that must order an access of this kind before a later one.
    #[inline(always)]
    pub fn after(&self, kind: Kind) -> &Timeline {
        if kind.writes() {
            &self.memory
        } else {
            &self.execution
        }
    }

    /// `names_memory` is `None` for a barrier that the source does not have.
    pub fn barrier(
        &mut self,
        scope: BarrierScope,
        names_memory: Option<bool>,
        arriving: &ThreadSet,
        all: &ThreadSet,
    ) {
        self.now += 1;
        self.barriers.join(self.now, scope, arriving, all);
        if names_memory.is_some() {
            self.execution.join(self.now, scope, arriving, all);
        }
        if names_memory == Some(true) {
            self.last_barrier = self.now;
            self.memory.join(self.now, scope, arriving, all);
        }
    }

    /// The lanes of each SIMD group exchange values, for which they wait for one another.
    pub fn exchange(&mut self, arriving: &ThreadSet, all: &ThreadSet) {
        self.now += 1;
        self.execution
            .join(self.now, BarrierScope::SimdGroup, arriving, all);
    }

    /// An atomic access, to any memory.
    pub fn atomic(&mut self, writes: bool) {
        self.has_read_atomic = true;
        for release in &mut self.releases {
            if writes {
                release.published = release.fenced;
            }
            release.seen = release.published;
        }
    }

    /// A fence that names this memory.
    pub fn fence(&mut self, scope: FenceScope, arriving: &ThreadSet) {
        self.now += 1;
        self.last_barrier = self.now;
        let [in_simd_group, in_group, _] = self.releases.map(|release| release.seen);
        for timeline in [&mut self.memory, &mut self.execution, &mut self.barriers] {
            for (group, _) in arriving.simd_groups() {
                timeline.simd_groups[group] = timeline.simd_groups[group].max(in_simd_group);
            }
            if scope >= FenceScope::Threadgroup {
                timeline.group = timeline.group.max(in_group);
            }
        }
        self.has_acquired |= scope == FenceScope::Device && self.has_read_atomic;
        for release in &mut self.releases[..=scope as usize] {
            release.fenced = self.now;
        }
    }

    /// What the group did before this time is ordered for a group that has acquired.
    pub fn released(&self) -> u64 {
        self.releases[FenceScope::Device as usize].published
    }
}
