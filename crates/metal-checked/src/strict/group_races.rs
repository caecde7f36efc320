//! Finds races between threadgroups that run one after another.
//!
//! Only fences order them. As within a group, several may write one value and read it back.

use bedplate_base::error::Result;
use bedplate_base::memory::try_push;

use super::order::{Kind, Order};
use super::pages::{PAGE_CELLS, Pages};
use crate::access::FINDING_RACES;
use crate::origin::Site;

/// A threadgroup's place in the grid, and its size.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    pub position: [u32; 3],
    pub size: [u32; 3],
}

#[derive(Clone, Copy, Default)]
struct GroupAccess {
    /// An index into `GroupRaces::groups`, or 0 for none.
    group: u32,
    site: Site,
    time: u64,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    /// For each [`Kind`], the latest by the first group that is not known to be ordered.
    accesses: [GroupAccess; 4],
    value: u32,
    /// The last group that wrote `value`, or 0.
    writer: u32,
    /// Whether the launch has given it more than one value.
    has_varied: bool,
}

pub struct GroupRaces {
    /// Each with the time up to which it has released its accesses. The last is running.
    groups: Vec<(Group, u64)>,
    regions: Vec<(Pages, Vec<[Cell; PAGE_CELLS]>)>,
    last_page: usize,
}

impl GroupRaces {
    pub fn new(regions: usize) -> Self {
        Self {
            groups: vec![Default::default()],
            regions: (0..regions).map(|_| Default::default()).collect(),
            last_page: 0,
        }
    }

    pub fn start_group(&mut self, group: Group) -> Result<()> {
        try_push(&mut self.groups, (group, 0), FINDING_RACES)
    }

    pub fn end_group(&mut self, order: &Order) {
        if let Some((_, released)) = self.groups.last_mut() {
            *released = order.released();
        }
    }

    /// Records an access by the running group, and tells `found` of each that it races with.
    pub fn access(
        &mut self,
        (region, cell): (usize, usize),
        (kind, site, value): (Kind, Site, u32),
        order: &Order,
        mut found: impl FnMut(Kind, Site, Group),
    ) -> Result<()> {
        let ((pages, cells), number) = (&mut self.regions[region], cell / PAGE_CELLS);
        self.last_page = match pages.find(number, self.last_page) {
            Some(index) => index,
            None => {
                try_push(cells, Default::default(), FINDING_RACES)?;
                pages.add(number)?
            }
        };
        let cell = &mut cells[self.last_page][cell % PAGE_CELLS];
        let group = self.groups.len() as u32 - 1;
        if kind == Kind::Read && cell.writer == group {
            // Whatever races with this read races with the group's own write.
            return Ok(());
        }
        let is_same = kind == Kind::Write && cell.writer != 0 && cell.value == value;
        let is_unordered = |access: GroupAccess| {
            let released = self.groups[access.group as usize].1;
            let is_fenced = order.has_acquired && access.time < released;
            access.group != 0 && access.group != group && !is_fenced
        };
        for (earlier, access) in Kind::ALL.into_iter().zip(cell.accesses) {
            let is_repeat = earlier == Kind::Write && is_same && !cell.has_varied;
            if earlier.conflicts_with(kind) && !is_repeat && is_unordered(access) {
                found(earlier, access.site, self.groups[access.group as usize].0);
            }
        }
        if !is_unordered(cell.accesses[kind as usize]) {
            let time = order.now;
            cell.accesses[kind as usize] = GroupAccess { group, site, time };
        }
        if kind == Kind::Write {
            cell.has_varied |= cell.writer != 0 && !is_same;
            (cell.value, cell.writer) = (value, group);
        }
        Ok(())
    }
}
