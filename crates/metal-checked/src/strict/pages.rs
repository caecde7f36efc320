//! The pages of a region that one threadgroup has touched. Only those have histories.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use bedplate_base::error::Result;
use bedplate_base::memory::{exhausted, try_push};

use crate::access::FINDING_RACES;

/// Few, since a kernel may go down a column and touch one cell of each page.
pub const PAGE_CELLS: usize = u16::BITS as usize;

/// For each kind of access, a bit for each cell of a page.
pub type Marks = [u16; 4];

pub struct Page {
    /// Its place in the region.
    pub number: usize,
    pub marks: Marks,
}

#[derive(Default)]
pub struct Pages {
    /// In the order of their first accesses.
    pub list: Vec<Page>,
    indices: HashMap<usize, usize, BuildHasherDefault<NumberHasher>>,
}

impl Pages {
    pub fn clear(&mut self) {
        self.list.clear();
        self.indices.clear();
    }

    /// The index in `list` of a page that is there. `guess` is tried first.
    #[inline(always)]
    pub fn find(&self, number: usize, guess: usize) -> Option<usize> {
        match self.list.get(guess) {
            Some(page) if page.number == number => Some(guess),
            _ => self.indices.get(&number).copied(),
        }
    }

    /// Adds a page, and gives its index.
    pub fn add(&mut self, number: usize) -> Result<usize> {
        let (index, marks) = (self.list.len(), Marks::default());
        self.indices
            .try_reserve(1)
            .map_err(|_| exhausted(FINDING_RACES))?;
        try_push(&mut self.list, Page { number, marks }, FINDING_RACES)?;
        self.indices.insert(number, index);
        Ok(index)
    }
}

/// One multiplication, where the default hasher would cost more than the rest of an access.
#[derive(Default)]
struct NumberHasher(u64);

impl Hasher for NumberHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.0 = (self.0 ^ number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    /// The table indexes by the low bits, and a product's high bits are the well mixed ones.
    #[inline]
    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}
