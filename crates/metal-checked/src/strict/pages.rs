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
    /// Empty while `list` is in rising order, as it is for a kernel that goes through its buffer.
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
            _ if !self.indices.is_empty() => self.indices.get(&number).copied(),
            _ if self.would_rise_with(number) => None,
            _ => (self.list.binary_search_by_key(&number, |page| page.number)).ok(),
        }
    }

    /// Adds a page, and gives its index.
    #[inline]
    pub fn add(&mut self, number: usize) -> Result<usize> {
        let (index, marks) = (self.list.len(), Marks::default());
        let needs_indices = !self.indices.is_empty() || !self.would_rise_with(number);
        try_push(&mut self.list, Page { number, marks }, FINDING_RACES)?;
        if needs_indices {
            let unindexed = self.indices.len()..self.list.len();
            self.indices
                .try_reserve(unindexed.len())
                .map_err(|_| exhausted(FINDING_RACES))?;
            (self.indices).extend(unindexed.map(|index| (self.list[index].number, index)));
        }
        Ok(index)
    }

    #[inline(always)]
    fn would_rise_with(&self, number: usize) -> bool {
        self.list.last().is_none_or(|last| last.number < number)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_found_before_and_after_they_stop_rising() {
        let (mut pages, numbers) = (Pages::default(), [3, 5, 9, 4, 10, 1]);
        for count in 1..=numbers.len() {
            assert_eq!(pages.add(numbers[count - 1]).unwrap(), count - 1);
            for number in 0..12 {
                let index = numbers[..count].iter().position(|&each| each == number);
                assert_eq!(pages.find(number, usize::MAX), index);
            }
        }
    }
}
