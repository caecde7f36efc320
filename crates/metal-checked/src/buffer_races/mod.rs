//! Finds races on a buffer among the threads of one group.
//!
//! The lanes of a SIMD group are in lockstep there, so a read races only with a write from another
//! SIMD group. Writes race if their values differ, unless the later thread had written the earlier
//! value too: TVM often has every lane compute and store the same thing.

mod private;

use std::mem;

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;

use crate::access::{Access, Accesses, FINDING_RACES};
use crate::fault::{Cause, Outcome, fault, race};
use crate::fault_log::FaultLog;
use crate::grid::SIMD_WIDTH;
use crate::origin::Site;
use crate::races::{Clock, Conflict, Event, same_simd_group};
use private::{MAX_CELLS, PrivateCells};

/// What one group has done to one buffer.
pub struct BufferHistory {
    /// No access splits a cell, which holds `1 << shift` bytes.
    shift: u32,
    /// Made at the first access. Until `is_shared`, it stands in for the table.
    private: Option<Box<PrivateCells>>,
    /// Whether two of the group's threads may have touched one cell.
    is_shared: bool,
    /// A hash table of a power of two slots, at most half full. Unlike the standard one it keeps
    /// neighbouring cells together, and costs nothing to clear.
    slots: Vec<Slot>,
    count: usize,
    /// Slots of other generations are free.
    generation: u64,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    generation: u64,
    cell: usize,
    history: History,
}

#[derive(Clone, Copy, Default)]
struct History {
    reads: Latest,
    /// The writes of `value`. The two masks say which SIMD groups and lanes made them.
    writes: Latest,
    value: u32,
    writing_groups: u32,
    writing_lanes: u32,
}

/// The last access, and the last from another SIMD group than that one's.
#[derive(Clone, Copy, Default)]
struct Latest([Event; 2]);

impl Latest {
    #[inline(always)]
    fn record(&mut self, access: Event) {
        if !same_simd_group(self.0[0].site.thread(), access.site.thread()) {
            self.0[1] = self.0[0];
        }
        self.0[0] = access;
    }

    /// Fails if one is from outside the SIMD group of `thread`, with no barrier since.
    #[inline(always)]
    fn require_local(&self, thread: usize, wrote: bool, clock: &Clock) -> Result<(), Conflict> {
        let conflicts = |access: &Event| {
            clock.is_recent(*access) && !same_simd_group(access.site.thread(), thread)
        };
        let conflict = self.0.into_iter().find(conflicts);
        conflict.map_or(Ok(()), |Event { site, .. }| Err(Conflict { site, wrote }))
    }
}

impl History {
    const UNTOUCHED: Self = Self {
        reads: Latest([Event::NONE; 2]),
        writes: Latest([Event::NONE; 2]),
        value: 0,
        writing_groups: 0,
        writing_lanes: 0,
    };

    #[inline(always)]
    fn write_first(&mut self, write: Event, value: u32) {
        (self.writes.0[0], self.value) = (write, value);
        (self.writing_groups, self.writing_lanes) = (group_bit(write.site), lane_bit(write.site));
    }

    #[inline(always)]
    fn read(&mut self, site: Site, clock: &Clock) -> Result<(), Conflict> {
        if self.writing_groups & group_bit(site) == 0 {
            self.writes.require_local(site.thread(), true, clock)?;
        }
        self.reads.record(clock.stamp(site));
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, site: Site, value: u32, clock: &Clock) -> Result<(), Conflict> {
        let (thread, last) = (site.thread(), self.writes.0[0]);
        if !clock.is_recent(last) || value != self.value {
            self.writes.require_local(thread, true, clock)?;
            self.reads.require_local(thread, false, clock)?;
            // The threads of one step run in rising order.
            let is_same_step = last.site.step() == site.step() && last.site.thread() < thread;
            let took_part = self.writing_lanes & lane_bit(site) != 0 && !is_same_step;
            if !took_part && !clock.precedes(last, thread) {
                let site = last.site;
                return Err(Conflict { site, wrote: true });
            }
            (self.value, self.writing_groups, self.writing_lanes) = (value, 0, 0);
        }
        self.writes.record(clock.stamp(site));
        self.writing_groups |= group_bit(site);
        self.writing_lanes |= lane_bit(site);
        Ok(())
    }
}

fn group_bit(site: Site) -> u32 {
    1 << (site.thread() / SIMD_WIDTH)
}

fn lane_bit(site: Site) -> u32 {
    1 << (site.thread() % SIMD_WIDTH)
}

impl BufferHistory {
    pub fn new(cell_bytes: u32) -> Self {
        Self {
            shift: cell_bytes.ilog2(),
            private: None,
            is_shared: false,
            slots: Vec::new(),
            count: 0,
            generation: 1,
        }
    }

    pub fn clear(&mut self) {
        self.forget_table();
        self.is_shared = false;
        if let Some(private) = &mut self.private {
            private.clear();
        }
    }

    fn forget_table(&mut self) {
        self.generation += 1;
        self.count = 0;
    }

    /// Notes a whole step of reads, or of writes of `values`, if each thread keeps to cells of its
    /// own. Otherwise it is false, and they must go to [`Self::read`] or [`Self::write`].
    pub fn add_private(
        &mut self,
        accesses: &Accesses,
        values: Option<&[u32]>,
        buffer_bytes: usize,
        clock: &Clock,
    ) -> Outcome<bool> {
        if self.is_shared || accesses.size != 1 << self.shift || !crate::takes_shortcuts() {
            return Ok(false);
        }
        let mut add = || {
            let private = match &mut self.private {
                Some(private) => private,
                empty => empty.insert(Box::new(PrivateCells::new(buffer_bytes, self.shift)?)),
            };
            private.add(accesses, values, clock)
        };
        add().map_err(|error| fault(accesses.first_site(), Cause::OutOfMemory(error)))
    }

    /// Moves the private cells to the table.
    #[cold]
    fn share(&mut self) -> Result<()> {
        self.is_shared = true;
        let Some(private) = self.private.take() else {
            return Ok(());
        };
        for cell in private.cells() {
            let (history, _) = self.history_of(cell.offset >> self.shift)?;
            history.reads.0[0] = cell.read.unwrap_or_default();
            if let Some((write, value)) = cell.write {
                history.write_first(write, value);
            }
        }
        self.private = Some(private);
        Ok(())
    }

    pub fn read(&mut self, accesses: &Accesses, clock: &Clock, faults: &FaultLog) -> Outcome {
        for access in accesses.iter() {
            for part in 0..access.size >> self.shift {
                let (history, _) = self.cell(access, part)?;
                if let Err(conflict) = history.read(access.site, clock) {
                    faults.report(race(access, false, conflict))?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        access: Access,
        bits: u64,
        clock: &Clock,
        faults: &FaultLog,
    ) -> Outcome {
        let (site, cell_bits) = (access.site, 8 << self.shift);
        for part in 0..access.size >> self.shift {
            let value = (bits >> (part * cell_bits)) as u32 & (u32::MAX >> (32 - cell_bits));
            let (history, is_new) = self.cell(access, part)?;
            if is_new {
                history.write_first(clock.stamp(site), value);
            } else if let Err(conflict) = history.write(site, value, clock) {
                faults.report(race(access, true, conflict))?;
            }
        }
        Ok(())
    }

    /// The history of one cell of `access`, and whether this is the first access to that cell.
    #[inline(always)]
    fn cell(&mut self, access: Access, part: usize) -> Outcome<(&mut History, bool)> {
        let failure = |error| fault(access.site, Cause::OutOfMemory(error));
        if !self.is_shared {
            self.share().map_err(failure)?;
        }
        self.history_of((access.offset >> self.shift) + part)
            .map_err(failure)
    }

    #[inline(always)]
    fn history_of(&mut self, cell: usize) -> Result<(&mut History, bool)> {
        if 2 * self.count == self.slots.len() {
            self.make_room()?;
        }
        let generation = self.generation;
        let index = self.find(cell);
        let slot = &mut self.slots[index];
        let is_new = slot.generation != generation;
        if is_new {
            self.count += 1;
            (slot.generation, slot.cell) = (generation, cell);
            slot.history = History::UNTOUCHED;
        }
        Ok((&mut slot.history, is_new))
    }

    /// The slot that holds `cell`, or the free one that would.
    #[inline(always)]
    fn find(&self, cell: usize) -> usize {
        const NEIGHBOURS: usize = 16;
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = ((cell / NEIGHBOURS) as u64).wrapping_mul(GOLDEN_RATIO);
        let mut index =
            (((hash >> 32) * self.slots.len() as u64) >> 32) as usize + cell % NEIGHBOURS;
        loop {
            index &= self.slots.len() - 1;
            let slot = &self.slots[index];
            if slot.generation != self.generation || slot.cell == cell {
                return index;
            }
            index += NEIGHBOURS + 1;
        }
    }

    #[cold]
    fn make_room(&mut self) -> Result<()> {
        if self.count == MAX_CELLS {
            self.forget_table();
            return Ok(());
        }
        let larger = try_repeat(Slot::default(), 256.max(4 * self.count), FINDING_RACES)?;
        for slot in mem::replace(&mut self.slots, larger) {
            if slot.generation == self.generation {
                let index = self.find(slot.cell);
                self.slots[index] = slot;
            }
        }
        Ok(())
    }
}
