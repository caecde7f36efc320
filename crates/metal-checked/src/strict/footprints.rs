//! Tells whether threadgroups that ran in parallel touched the same cells, and undoes their writes.
//!
//! If none did, each behaved as it would alone, so the reports do not depend on timing. Otherwise
//! the launch starts again, one group after another, under `group_races`.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use bedplate_base::error::Result;
use bedplate_base::fork::lock;
use bedplate_base::memory::{try_collect, try_grow, try_repeat};

use super::order::Kind;
use super::pages::{Marks, PAGE_CELLS, Page};
use super::regions::Region;
use crate::access::FINDING_RACES;

const CHUNK_PAGES: usize = 512;

/// What all the groups that have ended did to one region.
pub struct Footprints(Vec<Mutex<Chunk>>);

/// Each list is empty until it is needed.
#[derive(Default)]
struct Chunk {
    marks: Vec<Marks>,
    /// The writable bytes from before the launch.
    saved: Vec<u8>,
}

fn chunk_bytes(region: &Region) -> usize {
    (CHUNK_PAGES * PAGE_CELLS) << region.shift
}

impl Footprints {
    pub fn new(region: &Region) -> Result<Self> {
        let chunks = (0..region.length.div_ceil(chunk_bytes(region))).map(|_| Ok(Mutex::default()));
        try_collect(chunks, FINDING_RACES).map(Self)
    }

    /// Call it before any write to `page`. `last_chunk` is the caller's memory of the last call.
    #[inline]
    pub fn save(&self, region: &Region, page: usize, last_chunk: &mut Option<usize>) -> Result<()> {
        let number = page / CHUNK_PAGES;
        if last_chunk.replace(number) == Some(number) {
            return Ok(());
        }
        let (saved, size) = (&mut lock(&self.0[number]).saved, chunk_bytes(region));
        if saved.is_empty() {
            let parts = || {
                region
                    .writable_bytes(number * size, (number + 1) * size)
                    .map(|(_, part)| part)
            };
            try_grow(saved, parts().map(<[_]>::len).sum(), FINDING_RACES)?;
            parts().for_each(|part| {
                saved.extend(part.iter().map(|byte| byte.load(Ordering::Relaxed)))
            });
        }
        Ok(())
    }

    /// Puts back the cells that groups wrote, and no others: another launch may be writing those.
    /// Every group must have ended.
    pub fn restore(&self, region: &Region) {
        let size = chunk_bytes(region);
        for (number, chunk) in self.0.iter().enumerate() {
            let (Chunk { marks, saved }, start) = (&*lock(chunk), number * size);
            let parts = region.writable_bytes(start, start + size);
            let bytes = parts.flat_map(|(first, part)| (first..).zip(part));
            for ((place, byte), saved) in bytes.zip(saved) {
                let cell = (place - start) >> region.shift;
                let written = marks.get(cell / PAGE_CELLS).map_or(0, |page| {
                    page[Kind::Write as usize] | page[Kind::AtomicWrite as usize]
                });
                if written >> (cell % PAGE_CELLS) & 1 != 0 {
                    byte.store(*saved, Ordering::Relaxed);
                }
            }
        }
    }

    /// Adds one group's pages, and says whether another group's accesses conflict with them.
    pub fn add(&self, pages: &[Page]) -> Result<bool> {
        let mut overlap = 0;
        for run in pages.chunk_by(|a, b| a.number / CHUNK_PAGES == b.number / CHUNK_PAGES) {
            let all = &mut lock(&self.0[run[0].number / CHUNK_PAGES]).marks;
            if all.is_empty() {
                *all = try_repeat(Marks::default(), CHUNK_PAGES, FINDING_RACES)?;
            }
            for page in run {
                let others = &mut all[page.number % CHUNK_PAGES];
                for own in Kind::ALL {
                    let conflicting = Kind::ALL
                        .into_iter()
                        .filter(|other| own.conflicts_with(*other));
                    let cells = conflicting.fold(0, |cells, other| cells | others[other as usize]);
                    overlap |= cells & page.marks[own as usize];
                }
                (0..others.len()).for_each(|kind| others[kind] |= page.marks[kind]);
            }
        }
        Ok(overlap != 0)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU8;

    use super::super::regions::{Parameter, written_regions};
    use super::*;

    #[test]
    fn undoing_a_launch_keeps_what_others_wrote_beside_it() {
        let bytes: Vec<_> = (0..40_000).map(|_| AtomicU8::new(1)).collect();
        let parameters = [0, 1].map(|memory| Parameter {
            memory,
            bytes: &bytes[33_000 * memory..],
            cell_bytes: 4,
            is_read: true,
            is_written: memory == 1,
        });
        let region = &written_regions(parameters.into_iter())[0];
        let (footprints, number) = (Footprints::new(region).unwrap(), 520);
        footprints.save(region, number, &mut None).unwrap();
        bytes
            .iter()
            .for_each(|byte| byte.store(2, Ordering::Relaxed));
        let marks = [0b1000, 0b1, 0, 0b10];
        footprints.add(&[Page { number, marks }]).unwrap();
        footprints.restore(region);
        let undone = (0..bytes.len()).filter(|&place| bytes[place].load(Ordering::Relaxed) == 1);
        assert!(undone.eq(33_280..33_288));
    }
}
