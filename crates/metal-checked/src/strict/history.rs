//! What one threadgroup has done to each cell of a memory, and the races that an access makes.
//!
//! An access is dropped only when another that is kept would race with all that it would.
//!
//! Writes of the value that a cell has just been given are no race with that write, and a thread
//! that is ordered after any of them may read it. No order of those accesses changes a result.

use bedplate_base::error::Result;
use bedplate_base::memory::{try_push, try_repeat};

use super::order::{Event, Kind, Order};
use crate::access::FINDING_RACES;
use crate::origin::Site;

#[derive(Clone, Copy, Default)]
struct Cell {
    /// The first write of `value`.
    write: Event,
    /// Two reads since that write. If they are of two SIMD groups, any write races with one.
    read: Event,
    other_read: Event,
    /// A read of the value before, or else its write. Every write of `value` must follow it.
    previous: Event,
    previous_wrote: bool,
    value: u32,
    /// An index into `Histories::lists`, which has the other accesses. List 0 stays empty.
    list: u32,
}

/// Two accesses in no fixed order.
#[derive(Clone, Copy)]
pub struct Conflict {
    pub earlier: Event,
    pub earlier_kind: Kind,
    pub earlier_site: Site,
    pub later_site: Site,
}

pub struct Histories {
    cells: Vec<Cell>,
    lists: Vec<Vec<(Kind, Event)>>,
    free_lists: Vec<u32>,
}

impl Histories {
    pub fn new(cells: usize) -> Result<Self> {
        Ok(Self {
            cells: try_repeat(Cell::default(), cells, FINDING_RACES)?,
            lists: vec![Vec::new()],
            free_lists: Vec::new(),
        })
    }

    /// Makes it have at least so many cells.
    #[inline]
    pub fn grow_to(&mut self, cells: usize) -> Result<()> {
        (self.cells.len()..cells)
            .try_for_each(|_| try_push(&mut self.cells, Cell::default(), FINDING_RACES))
    }

    /// Records a read in the common cases that have no race, and says whether it was one.
    #[inline(always)]
    pub fn try_read(&mut self, cell: usize, read: Event, order: &Order) -> bool {
        let cell = &mut self.cells[cell];
        let is_ordered =
            order.memory.precedes_all(&cell.write, &read) || read.is_among(&cell.write);
        cell.list == 0 && is_ordered && cell.try_keep_read(read, order)
    }

    /// The same for a write.
    #[inline(always)]
    pub fn try_write(&mut self, cell: usize, write: Event, value: u32, order: &Order) -> bool {
        let cell = &mut self.cells[cell];
        let is_written = order.memory.is_recent(&cell.write);
        let is_read = order.execution.is_recent(&cell.read);
        if cell.list != 0
            || order.execution.is_recent(&cell.other_read)
            || (is_written && !cell.write.is_by_only_thread_of(&write))
            || (is_read && !cell.read.is_by_only_thread_of(&write))
        {
            return false;
        }
        if !is_written || cell.value != value {
            cell.replace_value(write, value, order);
            return true;
        }
        // A repeat adds nothing unless a barrier tells it from the first.
        cell.write.time >= order.last_barrier
    }

    /// Records any access, and adds its races to `conflicts`.
    #[inline(never)]
    pub fn access(
        &mut self,
        cell: usize,
        (kind, access, value): (Kind, Event, u32),
        order: &Order,
        conflicts: &mut Vec<Conflict>,
    ) -> Result<()> {
        let cell = &mut self.cells[cell];
        if cell.list == 0 {
            cell.list = match self.free_lists.pop() {
                Some(list) => list,
                None => {
                    try_push(&mut self.lists, Vec::new(), FINDING_RACES)?;
                    self.lists.len() as u32 - 1
                }
            };
        }
        let list = &mut self.lists[cell.list as usize];
        list.retain(|(kind, event)| order.after(*kind).is_recent(event));
        let is_repeat = kind == Kind::Write
            && cell.value == value
            && order.memory.is_recent(&cell.write)
            && list.iter().all(|(kind, _)| *kind != Kind::AtomicWrite);

        let inline = [
            (Kind::Write, cell.write),
            (Kind::Read, cell.read),
            (Kind::Read, cell.other_read),
        ];
        let earlier = inline.iter().chain(list.iter()).copied();
        let mut require_order = |(earlier_kind, earlier): (Kind, Event), later: &Event| {
            let pair = order.after(earlier_kind).unordered_pair(&earlier, later);
            conflicts.extend(pair.map(|(earlier_site, later_site)| Conflict {
                earlier,
                earlier_kind,
                earlier_site,
                later_site,
            }));
        };
        if is_repeat {
            let previous = if cell.previous_wrote {
                Kind::Write
            } else {
                Kind::Read
            };
            require_order((previous, cell.previous), &access);
        } else if !kind.writes() {
            let writes = earlier.clone().filter(|(kind, _)| *kind == Kind::Write);
            let informed = |(_, write)| order.memory.lanes_after_any(&write, &access);
            let lanes = writes
                .clone()
                .map(informed)
                .fold(access.lanes, |rest, lanes| rest & !lanes);
            if lanes != 0 {
                // If its own SIMD group wrote the value too, it relies only on lockstep.
                let mut own = writes.filter(|(_, write)| write.simd_group() == access.simd_group());
                require_order(own.next().unwrap_or(inline[0]), &Event { lanes, ..access });
            }
        }
        let is_settled = |earlier: Kind| match earlier {
            Kind::Write => is_repeat || !kind.writes(),
            Kind::Read | Kind::AtomicRead => is_repeat,
            Kind::AtomicWrite => false,
        };
        earlier
            .filter(|(earlier, _)| earlier.conflicts_with(kind) && !is_settled(*earlier))
            .for_each(|earlier| require_order(earlier, &access));

        match kind {
            Kind::Write if !is_repeat => {
                list.clear();
                cell.replace_value(access, value, order);
            }
            Kind::Read if cell.try_keep_read(access, order) => {}
            Kind::Read => {
                keep(list, kind, cell.other_read)?;
                (cell.other_read, cell.read) = (cell.read, access);
            }
            _ => keep(list, kind, access)?,
        }
        if list.is_empty() {
            try_push(
                &mut self.free_lists,
                std::mem::take(&mut cell.list),
                FINDING_RACES,
            )?;
        }
        Ok(())
    }
}

impl Cell {
    /// False if it would have to drop a read that still matters.
    #[inline(always)]
    fn try_keep_read(&mut self, read: Event, order: &Order) -> bool {
        if !order.execution.is_recent(&self.read) || self.read.is_among(&read) {
            self.read = read;
        } else if self.read.time == read.time && self.read.base == read.base {
            self.read.lanes |= read.lanes;
        } else if !order.execution.is_recent(&self.other_read) || self.other_read.is_among(&read) {
            (self.other_read, self.read) = (self.read, read);
        } else {
            return self.read.simd_group() != self.other_read.simd_group();
        }
        true
    }

    #[inline(always)]
    fn replace_value(&mut self, write: Event, value: u32, order: &Order) {
        self.previous_wrote = !order.execution.is_recent(&self.read);
        self.previous = if self.previous_wrote {
            self.write
        } else {
            self.read
        };
        (self.write, self.value) = (write, value);
        (self.read.time, self.other_read.time) = (0, 0);
    }
}

/// Adds `access` in place of the earlier ones of its kind by the same threads.
fn keep(list: &mut Vec<(Kind, Event)>, kind: Kind, access: Event) -> Result<()> {
    let mut other_groups = 0u32;
    list.retain_mut(|(earlier_kind, earlier)| {
        if *earlier_kind == kind && earlier.simd_group() == access.simd_group() {
            earlier.lanes &= !access.lanes;
        } else if *earlier_kind == kind {
            other_groups |= 1 << earlier.simd_group();
        }
        earlier.lanes != 0
    });
    // What would race with it races with one of two other SIMD groups. A write gives its thread the
    // right to read, so each is kept.
    if kind != Kind::Write && other_groups.count_ones() > 1 {
        return Ok(());
    }
    try_push(list, (kind, access), FINDING_RACES)
}
