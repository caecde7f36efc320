//! One register's values across a group's threads.

use std::mem;
use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;
use bedplate_metal_language::ir::{Operand, Scalar};
use multiversion::multiversion;

use crate::origin::{Origin, any_uninitialised};
use crate::threads::Active;

/// Entries for threads that were not active when it was written are stale.
pub struct Row {
    pub scalar: Scalar,
    /// The value of every thread, if they have the same initialised one. The words are then stale.
    pub uniform: Option<u64>,
    /// The low word of each value. Words are kept apart so that loops over them vectorise.
    pub low: Box<[u32]>,
    /// Stale unless the type has 64 bits.
    pub high: Box<[u32]>,
    /// If false, every value is initialised and `origins` is stale.
    pub may_be_uninitialised: bool,
    pub origins: Box<[Origin]>,
    /// How many threads declared it. Only those threads use it later.
    pub declaring_threads: usize,
}

/// An operand's values. The fields mean what a [`Row`]'s do.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub scalar: Scalar,
    pub uniform: Option<u64>,
    pub low: &'a [u32],
    pub high: &'a [u32],
    /// `None` when all are initialised.
    pub origins: Option<&'a [Origin]>,
}

/// Whether values of this type have a high word.
#[inline(always)]
pub fn is_wide(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::I64 | Scalar::U64)
}

#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[multiversion(targets("x86_64+avx2"))]
pub fn fill(words: &mut [u32], word: u32) {
    words.fill(word);
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn of(operand: Operand, rows: &'a [Row]) -> Self {
        match operand {
            Operand::Constant(scalar, bits) => Self {
                scalar,
                uniform: Some(bits),
                low: &[],
                high: &[],
                origins: None,
            },
            Operand::Register(register) => rows[register.0 as usize].input(),
        }
    }

    #[inline(always)]
    pub fn get(&self, thread: usize) -> u64 {
        match self.uniform {
            Some(bits) => bits,
            None if is_wide(self.scalar) => join(self.low[thread], self.high[thread]),
            None => self.low[thread].into(),
        }
    }

    #[inline(always)]
    pub fn origin(&self, thread: usize) -> Origin {
        self.origins
            .map_or(Origin::INITIALISED, |origins| origins[thread])
    }

    /// The low and the high words.
    #[inline(always)]
    pub fn words(&self) -> (&'a [u32], &'a [u32]) {
        (self.low, self.high)
    }

    /// The values in `range`, numbered from 0. It must not be uniform.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        Self {
            low: &self.low[range.clone()],
            high: &self.high[range.clone()],
            origins: self.origins.map(|origins| &origins[range]),
            ..self
        }
    }

    /// The values of the threads in `span`, numbered from 0. A uniform one is repeated in `spare`.
    #[inline(always)]
    pub fn spanning(self, span: Range<usize>, spare: &'a mut Row) -> Self {
        let Some(bits) = self.uniform else {
            return self.part(span);
        };
        spare.begin(self.scalar);
        spare.fill(0..span.len(), bits);
        spare.input().part(0..span.len())
    }

    /// The values of the active threads, numbered from 0 and gathered in `spare` if need be.
    #[inline(always)]
    pub fn packed(self, active: &Active, spare: &'a mut Row) -> Self {
        let (start, threads) = (active.span().start, active.list());
        if active.is_consecutive() || self.uniform.is_some() {
            return self.spanning(start..start + threads.len(), spare);
        }
        fn pack<T: Copy>(to: &mut [T], from: &[T], threads: &[usize]) {
            for (to, &thread) in to.iter_mut().zip(threads) {
                *to = from[thread];
            }
        }
        spare.begin(self.scalar);
        pack(&mut spare.low, self.low, threads);
        if is_wide(self.scalar) {
            pack(&mut spare.high, self.high, threads);
        }
        if let Some(origins) = self.origins {
            pack(&mut spare.origins, origins, threads);
            spare.may_be_uninitialised = true;
        }
        spare.input().part(0..threads.len())
    }
}

impl Row {
    pub fn new(threads: usize) -> Result<Self> {
        const PURPOSE: &str = "the variables of a threadgroup";
        Ok(Self {
            scalar: Scalar::Bool,
            uniform: None,
            low: try_repeat(0, threads, PURPOSE)?.into(),
            high: try_repeat(0, threads, PURPOSE)?.into(),
            may_be_uninitialised: false,
            origins: try_repeat(Origin::INITIALISED, threads, PURPOSE)?.into(),
            declaring_threads: 0,
        })
    }

    #[inline(always)]
    pub fn input(&self) -> Input<'_> {
        Input {
            scalar: self.scalar,
            uniform: self.uniform,
            low: &self.low,
            high: &self.high,
            origins: self.may_be_uninitialised.then_some(&self.origins[..]),
        }
    }

    /// Resets it to receive a result: by default, one initialised value for each thread.
    #[inline(always)]
    pub fn begin(&mut self, scalar: Scalar) {
        self.scalar = scalar;
        self.uniform = None;
        self.may_be_uninitialised = false;
    }

    /// Sets one thread's value and origin. Do so for every active thread or for none.
    #[inline(always)]
    pub fn set(&mut self, thread: usize, (bits, origin): (u64, Origin)) {
        (self.low[thread], self.high[thread]) = (bits as u32, (bits >> 32) as u32);
        self.origins[thread] = origin;
        self.may_be_uninitialised |= origin != Origin::INITIALISED;
    }

    /// The low and the high words in `span`.
    #[inline(always)]
    pub fn words(&mut self, span: Range<usize>) -> (&mut [u32], &mut [u32]) {
        (&mut self.low[span.clone()], &mut self.high[span])
    }

    #[inline(always)]
    pub fn fill(&mut self, span: Range<usize>, bits: u64) {
        if is_wide(self.scalar) {
            fill(&mut self.high[span.clone()], (bits >> 32) as u32);
        }
        fill(&mut self.low[span], bits as u32);
    }

    /// Takes the type and values of `result`, which is left stale.
    #[inline(always)]
    pub fn take(&mut self, result: &mut Self) {
        self.scalar = result.scalar;
        self.may_be_uninitialised = result.may_be_uninitialised;
        if let Some(bits) = result.uniform {
            self.uniform = Some(bits);
        } else {
            self.uniform = None;
            mem::swap(&mut self.low, &mut result.low);
            if is_wide(result.scalar) {
                mem::swap(&mut self.high, &mut result.high);
            }
            if result.may_be_uninitialised {
                mem::swap(&mut self.origins, &mut result.origins);
            }
        }
    }

    /// Takes the active threads' values from `result`, and keeps those of the others.
    pub fn merge(&mut self, result: &mut Self, active: &Active) {
        if self.uniform.is_some() && self.uniform == result.uniform {
            return;
        }
        if let Some(bits) = self.uniform.take() {
            self.fill(0..self.low.len(), bits);
        }
        if let Some(bits) = result.uniform.take() {
            result.fill(active.span(), bits);
        }
        active.copy(&mut self.low, &result.low);
        if is_wide(self.scalar) {
            active.copy(&mut self.high, &result.high);
        }
        match (self.may_be_uninitialised, result.may_be_uninitialised) {
            (false, false) => return,
            (false, true) => self.origins.fill(Origin::INITIALISED),
            (true, false) => result.origins[active.span()].fill(Origin::INITIALISED),
            (true, true) => {}
        }
        active.copy(&mut self.origins, &result.origins);
        self.may_be_uninitialised = any_uninitialised(&self.origins);
    }

    /// Undoes [`Input::packed`]: gives each active thread the value at its place in their list.
    #[inline]
    pub fn unpack(&mut self, active: &Active) {
        fn unpack<T: Copy>(values: &mut [T], active: &Active) {
            if active.is_consecutive() {
                return values.copy_within(..active.list().len(), active.span().start);
            }
            for (place, &thread) in active.list().iter().enumerate().rev() {
                values[thread] = values[place];
            }
        }
        if active.span().end == active.list().len() {
            return;
        }
        unpack(&mut self.low, active);
        if is_wide(self.scalar) {
            unpack(&mut self.high, active);
        }
        if self.may_be_uninitialised {
            unpack(&mut self.origins, active);
        }
    }

    /// Gives each thread in `span` the origin that `origin_of` says, once its bits are set.
    #[inline(always)]
    pub fn set_origins(&mut self, span: Range<usize>, origin_of: impl Fn(usize) -> Origin) {
        for (origin, thread) in self.origins[span.clone()].iter_mut().zip(span.clone()) {
            *origin = origin_of(thread);
        }
        self.may_be_uninitialised = any_uninitialised(&self.origins[span.clone()]);
        if self.may_be_uninitialised
            && let Some(bits) = self.uniform.take()
        {
            self.fill(span, bits);
        }
    }
}
