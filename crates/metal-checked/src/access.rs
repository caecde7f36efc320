//! The description of accesses to memory, one by one and a step at a time.

use std::ops::Range;

use bedplate_metal_language::evaluate::to_integer;
use bedplate_metal_language::ir::{Address, MemoryId, Scalar};
use multiversion::multiversion;

use crate::arithmetic::small_limit;
use crate::origin::Site;
use crate::row::{Input, is_wide};

/// What the records of accesses are wanted for, in the error that says there is no memory.
pub const FINDING_RACES: &str = "finding races";

/// An access whose bounds and alignment have been checked.
#[derive(Clone, Copy)]
pub struct Access {
    pub memory: MemoryId,
    pub offset: usize,
    pub size: usize,
    pub site: Site,
}

/// Accesses that one step makes, in order. Their bounds and alignment have been checked.
#[derive(Clone)]
pub struct Accesses<'a> {
    pub memory: MemoryId,
    pub step: usize,
    pub size: usize,
    /// Who makes each. Never empty or falling, and only in a matrix's tile does a thread repeat.
    pub threads: &'a [usize],
    /// Each is at the byte `base + offset`.
    pub base: usize,
    pub offsets: &'a [u32],
    /// From the lowest byte to the highest.
    pub span: Range<usize>,
}

impl<'a> Accesses<'a> {
    /// `access` alone. `thread` holds just the thread that makes it.
    pub fn one(access: Access, thread: &'a [usize]) -> Self {
        Self {
            memory: access.memory,
            step: access.site.step(),
            size: access.size,
            threads: thread,
            base: access.offset,
            offsets: &[0],
            span: access.offset..access.offset + access.size,
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Access> + use<'a> {
        let (memory, step, size, base) = (self.memory, self.step, self.size, self.base);
        let pairs = self.offsets.iter().zip(self.threads);
        pairs.map(move |(&offset, &thread)| Access {
            memory,
            offset: base + offset as usize,
            size,
            site: Site::new(step, thread),
        })
    }

    pub fn first_site(&self) -> Site {
        Site::new(self.step, self.threads[0])
    }

    /// The threads, if each follows the one before.
    #[inline]
    pub fn consecutive_threads(&self) -> Option<Range<usize>> {
        let range = self.threads[0]..self.threads[self.threads.len() - 1] + 1;
        (range.len() == self.threads.len()).then_some(range)
    }
}

/// What is the same for every access that one step makes.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub memory: MemoryId,
    pub length: usize,
    /// A power of two.
    pub size: usize,
    pub writes: bool,
}

impl Bounds {
    /// The bytes that accesses from `lowest` to `highest` cover, if they are inside the memory and
    /// its first 4 GiB. `union` has every bit that any offset has, and so shows a misaligned one.
    #[inline(always)]
    pub fn span(self, lowest: i128, highest: i128, union: u32) -> Option<Range<usize>> {
        let end = highest + self.size as i128;
        let is_inside = lowest >= 0 && end <= self.length.min(u32::MAX as usize) as i128;
        (is_inside && union as usize & (self.size - 1) == 0)
            .then_some(lowest as usize..end as usize)
    }

    /// Works out the byte that each of `indices` names, and checks them all at once. `None` means
    /// that they must be checked one by one, as some are faulty or very large.
    #[inline(always)]
    pub fn check_all(
        self,
        address: Address,
        indices: Input,
        offsets: &mut [u32],
    ) -> Option<Range<usize>> {
        let (lowest, highest, union) =
            scale_indices(offsets, indices.low, address.scale, address.offset as u32);
        let are_ints = match indices.scalar {
            Scalar::I32 => true,
            scalar if is_wide(scalar) => extend_signs(indices.low, indices.high),
            scalar => lowest >= 0 && highest as u32 <= small_limit(scalar),
        };
        let byte = |index| {
            i128::from(i64::from(index) * i64::from(address.scale)) + i128::from(address.offset)
        };
        self.span(byte(lowest), byte(highest), union)
            .filter(|_| are_ints)
    }
}

/// Gives the lowest and the highest index, each taken as an `int`, and the union of the offsets.
#[multiversion(targets("x86_64+avx2"))]
fn scale_indices(offsets: &mut [u32], indices: &[u32], scale: u32, added: u32) -> (i32, i32, u32) {
    let (mut lowest, mut highest, mut union) = (i32::MAX, i32::MIN, 0);
    for (offset, &index) in offsets.iter_mut().zip(indices) {
        *offset = index.wrapping_mul(scale).wrapping_add(added);
        (lowest, highest) = (lowest.min(index as i32), highest.max(index as i32));
        union |= *offset;
    }
    (lowest, highest, union)
}

/// Whether each offset is `size` more than the one before.
#[inline(always)]
pub fn are_adjacent(offsets: &[u32], size: u32) -> bool {
    #[multiversion(targets("x86_64+avx2"))]
    fn all(offsets: &[u32], size: u32) -> bool {
        let pairs = offsets.iter().zip(&offsets[1..]);
        pairs.fold(0, |union, (first, next)| {
            union | (next.wrapping_sub(*first) ^ size)
        }) == 0
    }
    let extent = offsets[offsets.len() - 1].checked_sub(offsets[0]);
    extent == Some((offsets.len() as u32 - 1) * size) && all(offsets, size)
}

/// Whether each high word only extends the sign of its low one.
#[multiversion(targets("x86_64+avx2"))]
fn extend_signs(low: &[u32], high: &[u32]) -> bool {
    let differences = low.iter().zip(high);
    differences.fold(0, |union, (&low, &high)| {
        union | (high ^ (low as i32 >> 31) as u32)
    }) == 0
}

/// The byte that `address` names when its index has these bits.
#[inline(always)]
pub fn byte_offset(address: Address, index_type: Scalar, index: u64) -> i64 {
    let scaled = to_integer(index_type, index).wrapping_mul(address.scale.into());
    scaled.wrapping_add(address.offset)
}
