//! Threadgroup and thread memory, which know where they are unwritten.

use std::mem;
use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;

use crate::access::{Access, Accesses};
use crate::origin::{Origin, Site, any_uninitialised};
use crate::row::{Input, Row};
use crate::threads::Active;

/// Memory of the kernel's own, in pieces that no access to it splits.
pub struct Cells {
    pub bytes: usize,
    /// A cell holds `1 << shift` bytes.
    pub shift: u32,
    /// One, or one for each thread. They are interleaved, cell by cell.
    copies: usize,
    bits: Vec<u32>,
    origins: Vec<Origin>,
}

impl Cells {
    pub fn new(bytes: u32, cell_bytes: u32, copies: usize) -> Result<Self> {
        const PURPOSE: &str = "the arrays of a threadgroup";
        let count = bytes.div_ceil(cell_bytes) as usize * copies;
        Ok(Self {
            bytes: bytes as usize,
            shift: cell_bytes.ilog2(),
            copies,
            bits: try_repeat(0, count, PURPOSE)?,
            origins: try_repeat(Origin::UNWRITTEN, count, PURPOSE)?,
        })
    }

    pub fn count(&self) -> usize {
        self.bits.len()
    }

    /// Makes every copy unwritten.
    pub fn undef(&mut self) {
        self.bits.fill(0);
        self.origins.fill(Origin::UNWRITTEN);
    }

    /// Makes the active threads' copies unwritten.
    pub fn undef_own(&mut self, active: &Active) {
        if active.list().len() == self.copies {
            return self.undef();
        }
        for first in (0..self.count()).step_by(self.copies) {
            active.fill(&mut self.bits[first..], 0);
            active.fill(&mut self.origins[first..], Origin::UNWRITTEN);
        }
    }

    /// The index of each cell of an access, and its place in the value in bits.
    #[inline(always)]
    pub fn parts(&self, access: Access) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (shift, copies) = (self.shift, self.copies);
        let copy = if copies == 1 { 0 } else { access.site.thread() };
        let first = (access.offset >> shift) * copies + copy;
        (0..access.size >> shift).map(move |part| (first + part * copies, (8 * part) << shift))
    }

    #[inline(always)]
    pub fn read(&self, access: Access) -> (u64, Origin) {
        let (mut bits, mut origin) = (0, Origin::INITIALISED);
        for (index, place) in self.parts(access) {
            bits |= u64::from(self.bits[index]) << place;
            origin = origin.or(self.origins[index]);
        }
        (bits, origin.read_at(access.site))
    }

    #[inline(always)]
    pub fn write(&mut self, access: Access, (bits, origin): (u64, Origin)) {
        for (index, place) in self.parts(access) {
            self.replace(index, bits >> place, origin);
        }
    }

    /// Writes the low bytes of `bits` to one cell, and says whether that leaves it as it was.
    #[inline(always)]
    pub fn replace(&mut self, index: usize, bits: u64, origin: Origin) -> bool {
        let bits = bits as u32 & self.mask();
        let old_bits = mem::replace(&mut self.bits[index], bits);
        let old_origin = mem::replace(&mut self.origins[index], origin);
        old_bits == bits && (old_origin == Origin::INITIALISED) == (origin == Origin::INITIALISED)
    }

    #[inline(always)]
    fn mask(&self) -> u32 {
        u32::MAX >> (32 - (8 << self.shift))
    }

    /// Reads into `values`, from the place `first` on.
    pub fn read_all(&self, accesses: &Accesses, values: &mut Row, first: usize) {
        if self.copies == 1 && accesses.size <= 4 && self.gather(accesses, &mut values.low[first..])
        {
            return;
        }
        for (place, access) in (first..).zip(accesses.iter()) {
            values.set(place, self.read(access));
        }
    }

    /// Reads words from the only copy, and says whether all are initialised.
    #[inline(always)]
    fn gather(&self, accesses: &Accesses, words: &mut [u32]) -> bool {
        let (shift, mut union) = (self.shift, Origin::INITIALISED);
        for part in 0..accesses.size >> shift {
            let start = (accesses.base >> shift) + part;
            let bits = &self.bits[start..];
            let origins = &self.origins[start..][..bits.len()];
            let pairs = words.iter_mut().zip(accesses.offsets);
            let mut cell = |offset: u32| {
                union = union.blend(origins[(offset >> shift) as usize]);
                bits[(offset >> shift) as usize]
            };
            if part == 0 {
                pairs.for_each(|(word, &offset)| *word = cell(offset));
            } else {
                pairs.for_each(|(word, &offset)| *word |= cell(offset) << ((8 * part) << shift));
            }
        }
        union == Origin::INITIALISED
    }

    /// For each cell of `access`: the copies of the threads in `span`, and its place in the value.
    #[inline(always)]
    fn own_parts(
        &self,
        access: Access,
        span: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let site = Site::new(0, 0);
        let parts = self.parts(Access { site, ..access });
        parts.map(move |(first, place)| (first + span.start..first + span.end, place))
    }

    /// Every thread in `span` makes `access` to its own copy.
    #[inline(always)]
    pub fn read_own(&self, access: Access, span: Range<usize>, values: &mut Row) {
        let mut is_uninitialised = false;
        let (low, high) = values.words(span.clone());
        for (cells, place) in self.own_parts(access, span.clone()) {
            is_uninitialised |= any_uninitialised(&self.origins[cells.clone()]);
            let words = if place < 32 { &mut *low } else { &mut *high };
            if place % 32 == 0 {
                words.copy_from_slice(&self.bits[cells]);
            } else {
                let pairs = words.iter_mut().zip(&self.bits[cells]);
                pairs.for_each(|(word, bits)| *word |= bits << (place % 32));
            }
        }
        if is_uninitialised {
            values.set_origins(span, |thread| {
                let site = Site::new(access.site.step(), thread);
                self.read(Access { site, ..access }).1
            });
        }
    }

    /// The same for a write, with one of `values` for each thread in `span`.
    #[inline(always)]
    pub fn write_own(&mut self, access: Access, span: Range<usize>, values: Input) {
        let mask = self.mask();
        for (cells, place) in self.own_parts(access, span) {
            let words = if place < 32 { values.low } else { values.high };
            if access.size == 1 << self.shift {
                self.bits[cells.clone()].copy_from_slice(words);
            } else {
                let pairs = self.bits[cells.clone()].iter_mut().zip(words);
                pairs.for_each(|(bits, word)| *bits = word >> (place % 32) & mask);
            }
            match values.origins {
                Some(origins) => self.origins[cells].copy_from_slice(origins),
                None => self.origins[cells].fill(Origin::INITIALISED),
            }
        }
    }
}
