//! Shadow memory: what the detector keeps about each memory that it watches.

use bedplate_base::error::Result;

use super::history::Histories;
use super::launch::{LaunchRaces, Schedule};
use super::order::Kind;
use super::pages::{PAGE_CELLS, Pages};
use super::private::PrivateSteps;
use super::reads::PendingReads;
use crate::access::{Accesses, are_adjacent};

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
        let (shift, offsets) = (self.shift, accesses.offsets);
        let stride = short_stride(offsets, shift);
        for part in 0..accesses.size >> shift {
            let first = ((start + accesses.base) >> shift) + part;
            let cell_at = |offset: &u32| first + (offset >> shift) as usize;
            if let (Some(stride), [lowest, .., highest]) = (stride, offsets) {
                let pages = strided_marks(cell_at(lowest), cell_at(highest), stride);
                self.mark_pages(region, kind, pages)?;
            } else {
                let page_at = |offset: &u32| cell_at(offset) / PAGE_CELLS;
                let add_mark = |marks, offset| marks | 1 << (cell_at(offset) % PAGE_CELLS);
                let runs = offsets.chunk_by(|a, b| page_at(a) == page_at(b));
                let pages = runs.map(|run| (page_at(&run[0]), run.iter().fold(0, add_mark)));
                self.mark_pages(region, kind, pages)?;
            }
        }
        Ok(())
    }

    /// `pages` gives numbers, and marks to add.
    #[inline(always)]
    fn mark_pages(
        &mut self,
        region: (&LaunchRaces, usize),
        kind: Kind,
        pages: impl Iterator<Item = (usize, u16)>,
    ) -> Result<()> {
        let mut index = usize::MAX;
        for (number, marks) in pages {
            index = self.page_index(region, kind, number, index)?;
            self.pages.list[index].marks[kind as usize] |= marks;
        }
        Ok(())
    }
}

/// The cells from each offset to the next, if that is always the same and divides a page.
fn short_stride(offsets: &[u32], shift: u32) -> Option<usize> {
    let bytes = offsets.get(1)?.checked_sub(offsets[0])?;
    let cells = (bytes >> shift) as usize;
    let divides_a_page = bytes.is_power_of_two() && (1..=PAGE_CELLS).contains(&cells);
    (divides_a_page && are_adjacent(offsets, bytes)).then_some(cells)
}

/// Each page's number and marks, for every `stride`th cell from `first` to `last`.
#[inline]
fn strided_marks(first: usize, last: usize, stride: usize) -> impl Iterator<Item = (usize, u16)> {
    let whole_page = ((u32::from(u16::MAX) / ((1 << stride) - 1)) as u16) << (first % stride);
    (first / PAGE_CELLS..last / PAGE_CELLS + 1).map(move |number| {
        let before = first.saturating_sub(number * PAGE_CELLS);
        let after = ((number + 1) * PAGE_CELLS - 1).saturating_sub(last);
        (number, whole_page & u16::MAX << before & u16::MAX >> after)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strided_marks_name_exactly_the_cells_that_are_accessed() {
        for stride in [1, 2, 4, 8, 16] {
            for (first, count) in (0..40).flat_map(|first| (1..40).map(move |n| (first, n))) {
                let last = first + (count - 1) * stride;
                let marked = strided_marks(first, last, stride).flat_map(|(number, marks)| {
                    let cells = (0..PAGE_CELLS).filter(move |cell| marks >> cell & 1 != 0);
                    cells.map(move |cell| number * PAGE_CELLS + cell)
                });
                assert!(marked.eq((first..=last).step_by(stride)));
            }
        }
    }

    #[test]
    fn only_a_constant_stride_that_divides_a_page_is_short() {
        assert_eq!(short_stride(&[8, 24, 40], 2), Some(4));
        let others: [&[u32]; 6] = [&[0], &[0, 0], &[4, 0], &[0, 12], &[0, 128], &[0, 4, 12]];
        assert_eq!(others.map(|offsets| short_stride(offsets, 2)), [None; 6]);
    }
}
