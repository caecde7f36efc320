//! Finds the races of one threadgroup after another.

use std::mem;
use std::sync::atomic::Ordering;

use bedplate_base::error::Result;
use bedplate_base::fork::lock;
use bedplate_base::memory::{try_push, try_repeat};
use bedplate_metal_language::ir::{Barrier, BarrierScope, FenceScope, MemoryFlags, MemoryId};

use super::group_races::{Group, GroupRaces};
use super::history::{Conflict, Histories};
use super::launch::{LaunchRaces, Schedule};
use super::order::{Event, Kind, Order};
use super::pages::{PAGE_CELLS, Pages};
use super::private::{Kept, PrivateSteps};
use super::reads::PendingReads;
use super::sweep::{Sweep, Touch};
use crate::access::{Accesses, FINDING_RACES};
use crate::grid::SIMD_WIDTH;
use crate::origin::Site;
use crate::row::Input;
use crate::threads::ThreadSet;

#[derive(Clone, Copy, Debug)]
pub struct Race {
    pub sweep: Sweep,
    pub site: Site,
    pub offset: usize,
    pub earlier: Site,
    pub earlier_kind: Kind,
    pub hazard: Hazard,
}

/// Why two accesses are in no fixed order.
#[derive(Clone, Copy, Debug)]
pub enum Hazard {
    /// No barrier lies between them.
    NoBarrier,
    /// The barrier between them does not name the memory.
    Flags,
    /// They would be ordered if the lanes of a SIMD group ran in lockstep.
    Lockstep,
    /// The earlier is by this other threadgroup.
    Groups(Group),
}

/// The histories of one threadgroup array, or of one region of buffers.
struct Shadow {
    histories: Histories,
    /// A cell holds `1 << shift` bytes.
    shift: u32,
    /// For a region. Its histories are in the order of these pages.
    pages: Pages,
    last_saved_chunk: Option<usize>,
    /// For an array.
    pending: PendingReads,
    private: PrivateSteps,
}

impl Shadow {
    /// The index of a region's page, which is about to be accessed. The last page had index `last`.
    #[inline(always)]
    fn turn_to(
        &mut self,
        (launch, region): (&LaunchRaces, usize),
        kind: Kind,
        number: usize,
        last: usize,
    ) -> Result<usize> {
        let index = match self.pages.find(number, last.wrapping_add(1)) {
            Some(index) => index,
            None => self.pages.add(number)?,
        };
        let bytes = &launch.regions[region];
        if let Schedule::Parallel(footprints) = &launch.schedule
            && kind.writes()
            && bytes.is_read()
        {
            footprints[region].save(bytes, number, &mut self.last_saved_chunk)?;
        }
        Ok(index)
    }

    /// Notes a region's cells in their pages alone. The memory is at `start` in the region.
    fn mark(
        &mut self,
        region: (&LaunchRaces, usize),
        kind: Kind,
        start: usize,
        accesses: &Accesses,
    ) -> Result<()> {
        let (shift, mut index) = (self.shift, usize::MAX);
        for part in 0..accesses.size >> shift {
            let first = ((start + accesses.base) >> shift) + part;
            let cell_at = |offset: u32| first + (offset >> shift) as usize;
            let mut rest = accesses.offsets;
            while let Some(&offset) = rest.first() {
                let (number, mut marks) = (cell_at(offset) / PAGE_CELLS, 0);
                while let [offset, later @ ..] = rest
                    && cell_at(*offset) / PAGE_CELLS == number
                {
                    marks |= 1 << (cell_at(*offset) % PAGE_CELLS);
                    rest = later;
                }
                index = self.turn_to(region, kind, number, index)?;
                self.pages.list[index].marks[kind as usize] |= marks;
            }
        }
        Ok(())
    }
}

pub struct Detector<'a> {
    launch: &'a LaunchRaces<'a>,
    /// One for each of the launch's regions, and then the arrays.
    shadows: Vec<Shadow>,
    /// For each memory that is watched, its shadow and its offset there.
    places: Vec<Option<(usize, usize)>>,
    device: Order,
    threadgroup: Order,
    conflicts: Vec<Conflict>,
    /// The distinct races of the last sweep.
    pub found: Vec<Race>,
}

impl<'a> Detector<'a> {
    /// It watches the launch's regions, among so many memories.
    pub fn new(launch: &'a LaunchRaces<'a>, memories: usize) -> Result<Self> {
        let mut detector = Self {
            launch,
            shadows: Vec::new(),
            places: try_repeat(None, memories, FINDING_RACES)?,
            device: Order::new(),
            threadgroup: Order::new(),
            conflicts: Vec::new(),
            found: Vec::new(),
        };
        for (index, region) in launch.regions.iter().enumerate() {
            for (offset, parameter) in &region.parameters {
                detector.places[parameter.memory] = Some((index, *offset));
            }
            detector.add_shadow(0, region.length, region.shift)?;
        }
        Ok(detector)
    }

    /// Watches a threadgroup array too.
    pub fn add_array(&mut self, memory: usize, bytes: u32, cell_bytes: u32) -> Result<()> {
        self.places[memory] = Some((self.shadows.len(), 0));
        self.add_shadow(
            bytes.div_ceil(cell_bytes) as usize,
            bytes as usize,
            cell_bytes.ilog2(),
        )
    }

    fn add_shadow(&mut self, cells: usize, bytes: usize, shift: u32) -> Result<()> {
        let shadow = Shadow {
            histories: Histories::new(cells)?,
            shift,
            pages: Pages::default(),
            last_saved_chunk: None,
            pending: PendingReads::default(),
            private: PrivateSteps::new(bytes, shift)?,
        };
        try_push(&mut self.shadows, shadow, FINDING_RACES)
    }

    #[inline]
    pub fn watches(&self, memory: MemoryId) -> bool {
        self.places[memory.0 as usize].is_some()
    }

    pub fn start_group(&mut self, group: Group) -> Result<()> {
        self.device.start_group();
        self.threadgroup.start_group();
        self.settle_arrays(true);
        self.settle_regions();
        match &self.launch.schedule {
            Schedule::Serial(groups) => lock(groups).start_group(group),
            _ => Ok(()),
        }
    }

    /// Call it for each group that has started, even if it was stopped.
    pub fn end_group(&mut self) -> Result<()> {
        match &self.launch.schedule {
            Schedule::Alone => {}
            Schedule::Serial(groups) => lock(groups).end_group(&self.device),
            Schedule::Parallel(footprints) => {
                for (footprints, shadow) in footprints.iter().zip(&self.shadows) {
                    if footprints.add(&shadow.pages.list)? {
                        self.launch.has_overlap.store(true, Ordering::Relaxed);
                    }
                }
            }
        }
        // The next group reuses the histories, since all that they hold is then long past.
        self.shadows
            .iter_mut()
            .for_each(|shadow| shadow.pages.clear());
        Ok(())
    }

    pub fn barrier(
        &mut self,
        Barrier { scope, flags }: Barrier,
        arriving: &ThreadSet,
        all: &ThreadSet,
    ) {
        self.device
            .barrier(scope, flags.map(|flags| flags.device), arriving, all);
        if self.shadows.len() > self.launch.regions.len() {
            self.threadgroup
                .barrier(scope, flags.map(|flags| flags.threadgroup), arriving, all);
        }
        if let (BarrierScope::Threadgroup, Some(flags)) = (scope, flags) {
            self.settle_arrays(flags.threadgroup);
            if flags.device {
                self.settle_regions();
            }
        }
    }

    /// Notes that every read so far is ordered for every thread, and perhaps every write.
    fn settle_arrays(&mut self, with_writes: bool) {
        for shadow in &mut self.shadows[self.launch.regions.len()..] {
            shadow.pending.clear();
            if with_writes {
                shadow.pending.forget_writes();
                shadow.private.open();
            }
        }
    }

    /// Notes that every access to a buffer so far is ordered for every thread.
    fn settle_regions(&mut self) {
        // Groups that run one after another compare each access with the other groups' at once.
        if !self.launch.is_serial() {
            let regions = &mut self.shadows[..self.launch.regions.len()];
            regions.iter_mut().for_each(|shadow| shadow.private.open());
        }
    }

    /// A shuffle, a reduction or a product of matrices. As on the checked device, it orders nothing
    /// in threadgroup memory.
    pub fn exchange(&mut self, arriving: &ThreadSet, all: &ThreadSet) {
        let mut regions = self.launch.regions.iter().zip(&self.shadows);
        if regions.any(|(region, shadow)| !shadow.pages.list.is_empty() && region.is_read()) {
            self.device.exchange(arriving, all);
        }
    }

    pub fn fence(&mut self, scope: FenceScope, flags: MemoryFlags, arriving: &ThreadSet) {
        if flags.device {
            self.device.fence(scope, arriving);
        }
        if flags.threadgroup {
            self.threadgroup.fence(scope, arriving);
        }
    }

    /// Records a step's accesses, before they are made, and adds their races to `found`.
    /// A plain write has `values`.
    pub fn sweep(&mut self, kind: Kind, accesses: &Accesses, values: Option<Input>) -> Result<()> {
        if kind.is_atomic() {
            self.device.atomic(kind.writes());
            self.threadgroup.atomic(kind.writes());
        }
        let Accesses {
            memory,
            step,
            size,
            base,
            ..
        } = *accesses;
        let Some((index, start)) = self.places[memory.0 as usize] else {
            return Ok(());
        };
        let sweep = Sweep {
            step,
            memory,
            kind,
            size,
        };
        let is_region = index < self.launch.regions.len();
        let order = self.order_of(index);
        order.now += 1;
        let (now, horizon) = (order.now, order.horizon());
        if !is_region {
            let pending = &mut self.shadows[index].pending;
            if kind == Kind::Read && pending.try_keep(sweep, now, accesses)? {
                return Ok(());
            } else if kind.writes() {
                pending.note_write(&accesses.span);
            }
            if pending.overlaps(&accesses.span) {
                let mut pending = mem::take(pending);
                self.close_private(index)?;
                pending
                    .iter()
                    .try_for_each(|(sweep, time, reads)| self.record(sweep, time, reads))?;
                pending.clear();
                self.shadows[index].pending = pending;
            }
        }
        let shadow = &mut self.shadows[index];
        let step = (sweep, now, horizon);
        match shadow.private.try_keep(step, (start, accesses), values)? {
            Kept::No => self.close_private(index)?,
            Kept::First if is_region => {
                return shadow.mark((self.launch, index), kind, start, accesses);
            }
            Kept::First | Kept::Again => return Ok(()),
        }
        let places = accesses.threads.iter().zip(accesses.offsets).enumerate();
        let touches = places.map(|(place, (&thread, &offset))| Touch {
            thread,
            offset: base + offset as usize,
            bits: values.map_or(0, |values| values.get(place)),
        });
        self.record(sweep, now, touches)
    }

    fn order_of(&mut self, shadow: usize) -> &mut Order {
        if shadow < self.launch.regions.len() {
            &mut self.device
        } else {
            &mut self.threadgroup
        }
    }

    /// Gives a shadow's histories the private steps, as they would have had them at the time.
    fn close_private(&mut self, shadow: usize) -> Result<()> {
        if !self.shadows[shadow].private.close() {
            return Ok(());
        }
        let log = mem::take(&mut self.shadows[shadow].private.log);
        let present = self.order_of(shadow).horizon();
        for (step, horizon, touches) in log.iter() {
            self.order_of(shadow).set_horizon(horizon);
            self.record(step.sweep, step.time, touches)?;
        }
        self.order_of(shadow).set_horizon(present);
        self.shadows[shadow].private.log = log;
        Ok(())
    }

    #[inline(always)]
    fn record(
        &mut self,
        sweep: Sweep,
        time: u64,
        touches: impl Iterator<Item = Touch>,
    ) -> Result<()> {
        let (index, start) = self.places[sweep.memory.0 as usize].expect("it is watched");
        let is_region = index < self.launch.regions.len();
        let mut groups = match &self.launch.schedule {
            Schedule::Serial(groups) if is_region => Some(lock(groups)),
            _ => None,
        };
        let mut pass = Pass {
            sweep,
            time,
            start,
            order: if is_region {
                &self.device
            } else {
                &self.threadgroup
            },
            launch: self.launch,
            region: is_region.then_some(index),
            groups: groups.as_deref_mut(),
            shadow: &mut self.shadows[index],
            page: (usize::MAX, usize::MAX),
            conflicts: &mut self.conflicts,
            races: &mut self.found,
        };
        // Neighbouring lanes that do the same to one place are one event.
        let mut touches = touches.peekable();
        while let Some(first) = touches.next() {
            let mut lanes = 1 << (first.thread % SIMD_WIDTH);
            let is_same = |next: &Touch| {
                (next.offset, next.bits) == (first.offset, first.bits)
                    && next.thread / SIMD_WIDTH == first.thread / SIMD_WIDTH
            };
            while let Some(next) = touches.next_if(is_same) {
                lanes |= 1 << (next.thread % SIMD_WIDTH);
            }
            pass.access(first, lanes)?;
        }
        Ok(())
    }
}

/// A [`Sweep`] in progress.
struct Pass<'a> {
    sweep: Sweep,
    time: u64,
    /// The memory's offset in the shadow.
    start: usize,
    order: &'a Order,
    launch: &'a LaunchRaces<'a>,
    region: Option<usize>,
    groups: Option<&'a mut GroupRaces>,
    shadow: &'a mut Shadow,
    /// The number and the index of the last page.
    page: (usize, usize),
    conflicts: &'a mut Vec<Conflict>,
    races: &'a mut Vec<Race>,
}

impl Pass<'_> {
    #[inline(always)]
    fn access(&mut self, touch: Touch, lanes: u32) -> Result<()> {
        let (
            Sweep {
                step, kind, size, ..
            },
            shift,
        ) = (self.sweep, self.shadow.shift);
        let event = Event {
            time: self.time,
            lanes,
            base: Site::new(step, touch.thread / SIMD_WIDTH * SIMD_WIDTH),
        };
        let first = (self.start + touch.offset) >> shift;
        for part in 0..size >> shift {
            let value =
                (touch.bits >> ((8 * part) << shift)) as u32 & (u32::MAX >> (32 - (8 << shift)));
            let mut cell = first + part;
            if let Some(region) = self.region {
                if self.groups.is_some() {
                    self.compare_groups((region, cell), (event.site(lanes), value), touch.offset)?;
                }
                if cell / PAGE_CELLS != self.page.0 {
                    let number = cell / PAGE_CELLS;
                    let index =
                        self.shadow
                            .turn_to((self.launch, region), kind, number, self.page.1)?;
                    self.shadow.histories.grow_to((index + 1) * PAGE_CELLS)?;
                    self.page = (number, index);
                }
                self.shadow.pages.list[self.page.1].marks[kind as usize] |=
                    1 << (cell % PAGE_CELLS);
                cell = self.page.1 * PAGE_CELLS + cell % PAGE_CELLS;
            }
            let histories = &mut self.shadow.histories;
            let is_done = match kind {
                Kind::Read => histories.try_read(cell, event, self.order),
                Kind::Write => histories.try_write(cell, event, value, self.order),
                _ => false,
            };
            if !is_done {
                histories.access(cell, (kind, event, value), self.order, self.conflicts)?;
                self.name_conflicts(touch.offset);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn compare_groups(
        &mut self,
        cell: (usize, usize),
        (site, value): (Site, u32),
        offset: usize,
    ) -> Result<()> {
        let (Some(groups), sweep) = (&mut self.groups, self.sweep) else {
            return Ok(());
        };
        groups.access(
            cell,
            (sweep.kind, site, value),
            self.order,
            |earlier_kind, earlier, group| {
                let hazard = Hazard::Groups(group);
                note(
                    self.races,
                    Race {
                        sweep,
                        site,
                        offset,
                        earlier,
                        earlier_kind,
                        hazard,
                    },
                );
            },
        )
    }

    fn name_conflicts(&mut self, offset: usize) {
        for Conflict {
            earlier,
            earlier_kind,
            earlier_site,
            later_site: site,
        } in self.conflicts.drain(..)
        {
            let lanes = 1 << (earlier_site.thread() % SIMD_WIDTH);
            let earlier = Event { lanes, ..earlier };
            let [by_barrier, by_execution] = [&self.order.barriers, &self.order.execution]
                .map(|timeline| timeline.unordered_lanes(&earlier, site.thread()) == 0);
            let in_simd_group = earlier.simd_group() == site.thread() / SIMD_WIDTH;
            // Lockstep gives no order to the lanes of one step.
            let by_lockstep = self.region.is_some() && in_simd_group && earlier.time != self.time;
            let hazard = if by_barrier && by_execution && !in_simd_group {
                Hazard::Flags
            } else if by_barrier || by_lockstep {
                Hazard::Lockstep
            } else {
                Hazard::NoBarrier
            };
            let (sweep, earlier) = (self.sweep, earlier_site);
            note(
                self.races,
                Race {
                    sweep,
                    site,
                    offset,
                    earlier,
                    earlier_kind,
                    hazard,
                },
            );
        }
    }
}

/// Adds `race`, unless there is one like it with the same step.
fn note(races: &mut Vec<Race>, race: Race) {
    let key = |race: &Race| (race.earlier.step(), mem::discriminant(&race.hazard));
    if races.iter().all(|known| key(known) != key(&race)) {
        races.push(race);
    }
}
