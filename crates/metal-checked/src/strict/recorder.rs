//! Enters a step's accesses in a shadow's histories, and classifies the races that they make.

use bedplate_base::error::Result;

use super::access_info::{AccessInfo, ThreadAccess};
use super::group_races::GroupRaces;
use super::history::Conflict;
use super::launch::LaunchRaces;
use super::order::{Event, Kind, Order};
use super::pages::PAGE_CELLS;
use super::race::{Hazard, Race};
use super::shadow::Shadow;
use crate::grid::SIMD_WIDTH;
use crate::origin::Site;

/// Takes the accesses of one step.
pub struct Recorder<'a> {
    pub info: AccessInfo,
    pub time: u64,
    /// The memory's offset in the shadow.
    pub start: usize,
    pub order: &'a Order,
    pub launch: &'a LaunchRaces<'a>,
    pub region: Option<usize>,
    pub groups: Option<&'a mut GroupRaces>,
    pub shadow: &'a mut Shadow,
    /// The number and the index of the last page.
    pub page: (usize, usize),
    pub conflicts: &'a mut Vec<Conflict>,
    pub races: &'a mut Vec<Race>,
}

impl Recorder<'_> {
    #[inline(always)]
    pub fn record_all(&mut self, accesses: impl Iterator<Item = ThreadAccess>) -> Result<()> {
        // Neighbouring lanes that do the same to one place are one event.
        let mut accesses = accesses.peekable();
        while let Some(first) = accesses.next() {
            let mut lanes = 1 << (first.thread % SIMD_WIDTH);
            let is_same = |next: &ThreadAccess| {
                (next.offset, next.bits) == (first.offset, first.bits)
                    && next.thread / SIMD_WIDTH == first.thread / SIMD_WIDTH
            };
            while let Some(next) = accesses.next_if(is_same) {
                lanes |= 1 << (next.thread % SIMD_WIDTH);
            }
            self.access(first, lanes)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn access(&mut self, access: ThreadAccess, lanes: u32) -> Result<()> {
        let (
            AccessInfo {
                step, kind, size, ..
            },
            shift,
        ) = (self.info, self.shadow.shift);
        let event = Event {
            time: self.time,
            lanes,
            base: Site::new(step, access.thread / SIMD_WIDTH * SIMD_WIDTH),
        };
        let first = (self.start + access.offset) >> shift;
        for part in 0..size >> shift {
            let value =
                (access.bits >> ((8 * part) << shift)) as u32 & (u32::MAX >> (32 - (8 << shift)));
            let mut cell = first + part;
            if let Some(region) = self.region {
                if self.groups.is_some() {
                    self.compare_groups((region, cell), (event.site(lanes), value), access.offset)?;
                }
                if cell / PAGE_CELLS != self.page.0 {
                    let number = cell / PAGE_CELLS;
                    let index =
                        self.shadow
                            .page_index((self.launch, region), kind, number, self.page.1)?;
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
                self.name_conflicts(access.offset);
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
        let (Some(groups), info) = (&mut self.groups, self.info) else {
            return Ok(());
        };
        groups.access(
            cell,
            (info.kind, site, value),
            self.order,
            |earlier_kind, earlier, group| {
                let hazard = Hazard::Groups(group);
                let race = Race {
                    info,
                    site,
                    offset,
                    earlier,
                    earlier_kind,
                    hazard,
                };
                race.add_to(self.races);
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
            let (info, earlier) = (self.info, earlier_site);
            let race = Race {
                info,
                site,
                offset,
                earlier,
                earlier_kind,
                hazard,
            };
            race.add_to(self.races);
        }
    }
}
