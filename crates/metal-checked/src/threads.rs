//! Sets of a group's threads.

use std::ops::Range;

use bedplate_metal_language::ir::{MATRIX_SIDE, MAX_GROUP_THREADS};
use multiversion::multiversion;

use crate::grid::SIMD_WIDTH;

pub const SIMD_GROUPS: usize = MAX_GROUP_THREADS as usize / SIMD_WIDTH;

/// For each SIMD group, a bit for each of its lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadSet(pub [u32; SIMD_GROUPS]);

impl ThreadSet {
    pub fn first(count: usize) -> Self {
        let mut set = Self::default();
        (0..count).for_each(|thread| set.insert(thread));
        set
    }

    #[inline]
    pub fn insert(&mut self, thread: usize) {
        self.0[thread / SIMD_WIDTH] |= 1 << (thread % SIMD_WIDTH);
    }

    #[inline]
    pub fn contains(&self, thread: usize) -> bool {
        self.0[thread / SIMD_WIDTH] >> (thread % SIMD_WIDTH) & 1 != 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |union, lanes| union | lanes) == 0
    }

    #[inline]
    pub fn union(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|group| self.0[group] | other.0[group]))
    }

    #[inline]
    pub fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|group| self.0[group] & !other.0[group]))
    }

    /// The SIMD groups that have a thread in the set, each with its lanes.
    pub fn simd_groups(&self) -> impl Iterator<Item = (usize, u32)> + use<> {
        self.0
            .into_iter()
            .enumerate()
            .filter(|(_, lanes)| *lanes != 0)
    }

    pub fn threads(&self) -> impl Iterator<Item = usize> + use<> {
        self.simd_groups()
            .flat_map(|(group, lanes)| threads_of(group, lanes))
    }
}

/// The threads that `lanes` picks from a SIMD group, in rising order.
pub fn threads_of(group: usize, mut lanes: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros())?;
        lanes &= lanes - 1;
        Some(group * SIMD_WIDTH + lane as usize)
    })
}

/// Each thread's number, `COUNT / 1024` times over.
const fn numbers<const COUNT: usize>() -> [usize; COUNT] {
    let (mut numbers, mut place) = ([0; COUNT], 0);
    while place < COUNT {
        numbers[place] = place * MAX_GROUP_THREADS as usize / COUNT;
        place += 1;
    }
    numbers
}

static THREADS: [usize; MAX_GROUP_THREADS as usize] = numbers();

/// The thread that holds each element of a matrix, for one SIMD group after another.
pub static ELEMENT_HOLDERS: [usize; SIMD_GROUPS * (MATRIX_SIDE * MATRIX_SIDE) as usize] = numbers();

/// The threads that run the next step, in the forms that its loops want.
#[derive(Default)]
pub struct Active {
    set: ThreadSet,
    span: Range<usize>,
    /// Empty if they are consecutive.
    scattered: Vec<usize>,
}

impl Active {
    pub fn replace(&mut self, set: ThreadSet) {
        self.set = set;
        self.scattered.clear();
        let is_taken = |lanes: &u32| *lanes != 0;
        let Some(first) = set.0.iter().position(is_taken) else {
            self.span = 0..0;
            return;
        };
        let last = set.0.iter().rposition(is_taken).unwrap_or(first);
        let start = first * SIMD_WIDTH + set.0[first].trailing_zeros() as usize;
        self.span = start..last * SIMD_WIDTH + set.0[last].ilog2() as usize + 1;
        let count: u32 = set.0[first..=last]
            .iter()
            .copied()
            .map(u32::count_ones)
            .sum();
        if count as usize == self.span.len() {
            return;
        }
        for group in first..=last {
            let mut lanes = set.0[group];
            while lanes != 0 {
                let skipped = lanes.trailing_zeros();
                let start = group * SIMD_WIDTH + skipped as usize;
                let run = (lanes >> skipped).trailing_ones() as usize;
                self.scattered.extend(start..start + run);
                // Adding the run's lowest bit carries through all of it.
                lanes &= lanes.wrapping_add(1 << skipped);
            }
        }
    }

    #[inline(always)]
    pub fn set(&self) -> &ThreadSet {
        &self.set
    }

    /// In rising order.
    #[inline(always)]
    pub fn list(&self) -> &[usize] {
        if self.is_consecutive() {
            &THREADS[self.span()]
        } else {
            &self.scattered
        }
    }

    /// From the first to the last. Arithmetic covers the gaps too, which costs less than testing.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// The SIMD groups that the span touches.
    #[inline(always)]
    pub fn simd_span(&self) -> Range<usize> {
        self.span.start / SIMD_WIDTH..self.span.end.div_ceil(SIMD_WIDTH)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.span.end == 0
    }

    /// Whether the span has no gaps.
    #[inline(always)]
    pub fn is_consecutive(&self) -> bool {
        self.scattered.is_empty()
    }

    /// Those whose word is zero.
    pub fn with_zero(&self, words: &[u32]) -> ThreadSet {
        let (mut zeros, groups) = (ThreadSet::default(), self.simd_span());
        find_zeros(
            &mut zeros.0[groups.clone()],
            &words[groups.start * SIMD_WIDTH..],
        );
        ThreadSet(std::array::from_fn(|group| {
            zeros.0[group] & self.set.0[group]
        }))
    }

    /// Copies these threads' entries.
    #[inline]
    pub fn copy<T: Copy>(&self, to: &mut [T], from: &[T]) {
        if self.is_consecutive() {
            to[self.span()].copy_from_slice(&from[self.span()]);
        }
        for &thread in &self.scattered {
            to[thread] = from[thread];
        }
    }

    /// Sets these threads' entries.
    #[inline]
    pub fn fill<T: Copy>(&self, to: &mut [T], value: T) {
        if self.is_consecutive() {
            to[self.span()].fill(value);
        }
        for &thread in &self.scattered {
            to[thread] = value;
        }
    }
}

/// Sets a bit in `masks` for each word that is zero.
#[multiversion(targets("x86_64+avx2"))]
fn find_zeros(masks: &mut [u32], words: &[u32]) {
    for (mask, words) in masks.iter_mut().zip(words.chunks(SIMD_WIDTH)) {
        let bits = words
            .iter()
            .zip(0..)
            .map(|(&word, lane)| u32::from(word == 0) << lane);
        *mask = bits.fold(0_u32, |mask, bit: u32| mask | bit);
    }
}
