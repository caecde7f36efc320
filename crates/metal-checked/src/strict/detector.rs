//! Finds the races of one threadgroup after another.

use std::mem;
use std::sync::atomic::Ordering;

use bedplate_base::error::Result;
use bedplate_base::fork::lock;
use bedplate_base::memory::{try_push, try_repeat};
use bedplate_metal_language::ir::{Barrier, BarrierScope, FenceScope, MemoryFlags, MemoryId};

use super::access_info::{AccessInfo, ThreadAccess};
use super::group_races::Group;
use super::history::Conflict;
use super::launch::{LaunchRaces, Schedule};
use super::order::{Kind, Order};
use super::private::Kept;
use super::race::Race;
use super::recorder::Recorder;
use super::shadow::Shadow;
use crate::access::{Accesses, FINDING_RACES};
use crate::row::Input;
use crate::threads::ThreadSet;

pub struct Detector<'a> {
    launch: &'a LaunchRaces<'a>,
    /// One for each of the launch's regions, and then the arrays.
    shadows: Vec<Shadow>,
    /// For each memory that is watched, its shadow and its offset there.
    places: Vec<Option<(usize, usize)>>,
    device: Order,
    threadgroup: Order,
    conflicts: Vec<Conflict>,
    /// The distinct races of the last step.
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
        let shadow = Shadow::new(cells, bytes, shift)?;
        try_push(&mut self.shadows, shadow, FINDING_RACES)
    }

    #[inline]
    pub fn watches(&self, memory: MemoryId) -> bool {
        self.places[memory.0 as usize].is_some()
    }

    pub fn start_group(&mut self, group: Group) -> Result<()> {
        self.device.start_group();
        self.threadgroup.start_group();
        self.mark_arrays_ordered(true);
        self.mark_regions_ordered();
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
            self.mark_arrays_ordered(flags.threadgroup);
            if flags.device {
                self.mark_regions_ordered();
            }
        }
    }

    /// Notes that every read so far is ordered for every thread, and perhaps every write.
    fn mark_arrays_ordered(&mut self, with_writes: bool) {
        for shadow in &mut self.shadows[self.launch.regions.len()..] {
            shadow.pending.clear();
            if with_writes {
                shadow.pending.forget_writes();
                shadow.private.open();
            }
        }
    }

    /// Notes that every access to a buffer so far is ordered for every thread.
    fn mark_regions_ordered(&mut self) {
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
    pub fn check_step(
        &mut self,
        kind: Kind,
        accesses: &Accesses,
        values: Option<Input>,
    ) -> Result<()> {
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
        let info = AccessInfo {
            step,
            memory,
            kind,
            size,
        };
        let is_region = index < self.launch.regions.len();
        let order = self.order_of(index);
        order.now += 1;
        let (now, barrier_times) = (order.now, order.barrier_times());
        if !is_region {
            let pending = &mut self.shadows[index].pending;
            if kind == Kind::Read && pending.try_keep(info, now, accesses)? {
                return Ok(());
            } else if kind.writes() {
                pending.note_write(&accesses.span);
            }
            if pending.overlaps(&accesses.span) {
                let mut pending = mem::take(pending);
                self.close_private(index)?;
                pending
                    .iter()
                    .try_for_each(|(info, time, reads)| self.record(info, time, reads))?;
                pending.clear();
                self.shadows[index].pending = pending;
            }
        }
        let shadow = &mut self.shadows[index];
        let step = (info, now, barrier_times);
        match shadow.private.try_keep(step, (start, accesses), values)? {
            Kept::No => self.close_private(index)?,
            Kept::First if is_region => {
                return shadow.mark((self.launch, index), kind, start, accesses);
            }
            Kept::First | Kept::Again => return Ok(()),
        }
        let places = accesses.threads.iter().zip(accesses.offsets).enumerate();
        let accesses = places.map(|(place, (&thread, &offset))| ThreadAccess {
            thread,
            offset: base + offset as usize,
            bits: values.map_or(0, |values| values.get(place)),
        });
        self.record(info, now, accesses)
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
        let present = self.order_of(shadow).barrier_times();
        for (step, barrier_times, accesses) in log.iter() {
            self.order_of(shadow).set_barrier_times(barrier_times);
            self.record(step.info, step.time, accesses)?;
        }
        self.order_of(shadow).set_barrier_times(present);
        self.shadows[shadow].private.log = log;
        Ok(())
    }

    #[inline(always)]
    fn record(
        &mut self,
        info: AccessInfo,
        time: u64,
        accesses: impl Iterator<Item = ThreadAccess>,
    ) -> Result<()> {
        let (index, start) = self.places[info.memory.0 as usize].expect("it is watched");
        let is_region = index < self.launch.regions.len();
        let mut groups = match &self.launch.schedule {
            Schedule::Serial(groups) if is_region => Some(lock(groups)),
            _ => None,
        };
        let mut recorder = Recorder {
            info,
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
        recorder.record_all(accesses)
    }
}
