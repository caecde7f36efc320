//! Shadow memory: what the detector keeps about each memory that it watches.

use bedplate_base::error::Result;

use super::history::Histories;
use super::launch::{LaunchRaces, Schedule};
use super::order::Kind;
use super::pages::{PAGE_CELLS, Pages};
use super::private::PrivateSteps;
use super::reads::PendingReads;
use crate::access::Accesses;

/// The histories of one threadgroup array, or of one region of buffers.
pub struct Shadow {
    pub histories: Histories,
    /// A cell holds `1 << shift` bytes.
    pub shift: u32,
    /// For a region. Its histories are in the order of these pages.
    pub pages: Pages,
    last_saved_chunk: Option<usize>,
    /// For an array.
    pub pending: PendingReads,
    pub private: PrivateSteps,
}

impl Shadow {
    pub fn new(cells: usize, bytes: usize, shift: u32) -> Result<Self> {
        Ok(Self {
            histories: Histories::new(cells)?,
            shift,
            pages: Pages::default(),
            last_saved_chunk: None,
            pending: PendingReads::default(),
            private: PrivateSteps::new(bytes, shift)?,
        })
    }

    /// The index of a region's page, which is about to be accessed. The last page had index `last`.
    #[inline(always)]
    pub fn page_index(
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
    pub fn mark(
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
                index = self.page_index(region, kind, number, index)?;
                self.pages.list[index].marks[kind as usize] |= marks;
            }
        }
        Ok(())
    }
}
