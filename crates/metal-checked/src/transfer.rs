//! Carries out one step's accesses: together if all are sound, and otherwise one by one.

use std::ops::Range;

use crate::access::{Accesses, Bounds};
use crate::fault::Outcome;
use crate::fault_log::FaultLog;
use crate::memory::Memory;
use crate::origin::{Origin, Site};
use crate::races::Clock;
use crate::row::{Input, Row};
use crate::strict::{Kind, Strict};

/// The accesses of one step to one memory, on their way from addresses to values.
pub struct Transfer<'a, 'm> {
    pub memory: &'a mut Memory<'m>,
    pub clock: &'a mut Clock,
    pub strict: Option<&'a mut Strict<'m>>,
    pub faults: &'a FaultLog<'m>,
    pub bounds: Bounds,
    pub step: usize,
    /// Who makes each access.
    pub threads: &'a [usize],
    /// The bytes that they cover and their offsets, if they have all been found sound.
    pub checked: Option<(Range<usize>, &'a [u32])>,
}

impl<'a> Transfer<'a, '_> {
    /// Reads into `values`, in order. `offset_of` is for accesses that have not been checked.
    #[inline(always)]
    pub fn read(mut self, values: &mut Row, offset_of: impl Fn(usize) -> i64) -> Outcome {
        match self.all() {
            Some(all) => self.read_all(&all, (values, 0)),
            None => self.read_each(values, &offset_of),
        }
    }

    #[cold]
    fn read_each(&mut self, values: &mut Row, offset_of: &dyn Fn(usize) -> i64) -> Outcome {
        for (place, &thread) in self.threads.iter().enumerate() {
            values.origins[place] = Origin::INITIALISED;
            match self.one(place, offset_of(place))? {
                Some(one) => self.read_all(&one, (values, place))?,
                None => values.set(place, (0, Origin::at(Site::new(self.step, thread)))),
            }
        }
        Ok(())
    }

    /// Writes `values`, in order. `offset_of` is for accesses that have not been checked.
    #[inline(always)]
    pub fn write(mut self, values: Input, offset_of: impl Fn(usize) -> i64) -> Outcome {
        if let Some(all) = self.all() {
            return self.write_all(&all, values);
        }
        for place in 0..self.threads.len() {
            if let Some(one) = self.one(place, offset_of(place))? {
                let value = values.part(place..place + 1);
                self.write_all(&one, value)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_all(&mut self, accesses: &Accesses, values: (&mut Row, usize)) -> Outcome {
        if let Some(strict) = &mut self.strict {
            strict.watch(Kind::Read, accesses, None, self.faults)?;
        }
        self.memory
            .read_all(accesses, values, self.clock, self.faults)
    }

    #[inline(always)]
    fn write_all(&mut self, accesses: &Accesses, values: Input) -> Outcome {
        if let Some(strict) = &mut self.strict {
            strict.watch(Kind::Write, accesses, Some(values), self.faults)?;
        }
        self.memory
            .write_all(accesses, values, self.clock, self.faults)
    }

    #[inline(always)]
    fn all(&self) -> Option<Accesses<'a>> {
        let (span, offsets) = self.checked.clone().filter(|_| crate::takes_shortcuts())?;
        Some(Accesses {
            memory: self.bounds.memory,
            step: self.step,
            size: self.bounds.size,
            threads: self.threads,
            base: 0,
            offsets,
            span,
        })
    }

    /// `None` if it is faulty, and the launch goes on.
    fn one(&mut self, place: usize, offset: i64) -> Outcome<Option<Accesses<'a>>> {
        let thread = &self.threads[place..=place];
        match self.bounds.check(offset, Site::new(self.step, thread[0])) {
            Ok(access) => Ok(Some(Accesses::one(access, thread))),
            Err(fault) => self.faults.report(fault).map(|()| None),
        }
    }
}
