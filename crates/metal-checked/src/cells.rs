//! Threadgroup and thread memory, which know where they are unwritten.

use std::mem;
use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;
use multiversion::multiversion;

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
        if self.copies == 1 && accesses.size <= 4 && self.are_initialised(accesses) {
            let (words, shift) = (
                &mut values.low[first..][..accesses.offsets.len()],
                self.shift,
            );
            let bits = &self.bits[accesses.base >> shift..];
            gather(words, bits, accesses.offsets, shift);
            for part in 1..accesses.size >> shift {
                for (word, &offset) in words.iter_mut().zip(accesses.offsets) {
                    *word |= bits[(offset >> shift) as usize + part] << ((8 * part) << shift);
                }
            }
            return;
        }
        for (place, access) in (first..).zip(accesses.iter()) {
            values.set(place, self.read(access));
        }
    }

    /// Writes one of `values` at each access.
    pub fn write_all(&mut self, accesses: &Accesses, values: Input) {
        if self.copies > 1 || accesses.size > 4 || values.origins.is_some() {
            for (place, access) in accesses.iter().enumerate() {
                self.write(access, (values.get(place), values.origin(place)));
            }
            return;
        }
        let (shift, mask) = (self.shift, self.mask());
        for part in 0..accesses.size >> shift {
            let start = (accesses.base >> shift) + part;
            let bits = &mut self.bits[start..];
            let origins = &mut self.origins[start..][..bits.len()];
            for (word, &offset) in values.low.iter().zip(accesses.offsets) {
                let cell = (offset >> shift) as usize;
                bits[cell] = (word >> ((8 * part) << shift)) & mask;
                origins[cell] = Origin::INITIALISED;
            }
        }
    }

    /// Whether all that `accesses` cover of the only copy is initialised.
    #[inline(always)]
    fn are_initialised(&self, accesses: &Accesses) -> bool {
        let shift = self.shift;
        let spanned = &self.origins[accesses.span.start >> shift..accesses.span.end >> shift];
        // A scan is several times quicker for each cell than looking them up.
        if spanned.len() <= 8 * accesses.offsets.len() && !any_uninitialised(spanned) {
            return true;
        }
        (0..accesses.size >> shift).all(|part| {
            let origins = &self.origins[(accesses.base >> shift) + part..];
            let origin = |&offset: &u32| origins[(offset >> shift) as usize];
            let origins = accesses.offsets.iter().map(origin);
            origins.fold(Origin::INITIALISED, Origin::blend) == Origin::INITIALISED
        })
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

/// Reads the cell at each offset.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn gather(words: &mut [u32], cells: &[u32], offsets: &[u32], shift: u32) {
    // The compiler does not unroll a loop that checks bounds.
    const UNROLLED: usize = 8;
    let (chunks, rest) = words.as_chunks_mut::<UNROLLED>();
    let (offset_chunks, other_offsets) = offsets.as_chunks::<UNROLLED>();
    for (words, offsets) in chunks.iter_mut().zip(offset_chunks) {
        for place in 0..UNROLLED {
            words[place] = cells[(offsets[place] >> shift) as usize];
        }
    }
    for (word, offset) in rest.iter_mut().zip(other_offsets) {
        *word = cells[(offset >> shift) as usize];
    }
}
