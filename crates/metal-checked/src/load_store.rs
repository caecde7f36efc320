//! Loads and stores by all the active threads.

use std::ops::Range;

use bedplate_metal_language::ir::{Address, MemoryId, Operand, Scalar};

use crate::access::{Access, Accesses, Bounds, byte_offset};
use crate::fault::{Outcome, Use};
use crate::fault_log::FaultLog;
use crate::machine::Machine;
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

/// The access that the first of the threads makes, if all have the same address and it is sound.
#[inline(always)]
fn common_access(bounds: Bounds, address: Address, index: Input, site: Site) -> Option<Access> {
    let offset = byte_offset(address, index.scalar, index.uniform?);
    let access = bounds.check(offset, site).ok();
    access.filter(|_| crate::takes_shortcuts())
}

impl Machine<'_> {
    /// Reads into `self.result`.
    pub(super) fn load(&mut self, step: usize, address: Address) -> Outcome {
        let (index, threads) = (Input::of(address.index, &self.rows), self.active.list());
        self.faults
            .require_initialised(index, threads, step, Use::Address(address.memory))?;
        let (memory, result) = (
            &mut self.memories[address.memory.0 as usize],
            &mut self.result,
        );
        let bounds = Bounds {
            memory: address.memory,
            length: memory.length(),
            size: result.scalar.bytes() as usize,
            writes: false,
        };
        let common = common_access(bounds, address, index, Site::new(step, threads[0]));
        match (memory, common) {
            (Memory::Thread(cells), Some(access)) => {
                cells.read_own(access, self.active.span(), result);
            }
            (memory @ (Memory::Buffer(_, None) | Memory::ReadOnly(_)), Some(access))
                if !self
                    .strict
                    .as_ref()
                    .is_some_and(|strict| strict.races.watches(address.memory)) =>
            {
                result.uniform = Some(memory.read(access).0);
            }
            (memory, _) => {
                let indices = index.packed(&self.active, &mut self.spares[0]);
                let offsets = &mut self.offsets[..threads.len()];
                let span = bounds.check_all(address, indices, offsets);
                let transfer = Transfer {
                    memory,
                    clock: &mut self.clock,
                    strict: self.strict.as_mut(),
                    faults: &self.faults,
                    bounds,
                    step,
                    threads,
                    checked: span.map(|span| (span, &*offsets)),
                };
                transfer.read(result, |place| {
                    byte_offset(address, index.scalar, index.get(threads[place]))
                })?;
                if common.is_some() && !result.may_be_uninitialised {
                    result.uniform = Some(result.input().get(0));
                } else {
                    result.unpack(&self.active);
                }
            }
        }
        if result.scalar == Scalar::Bool {
            result.uniform = result.uniform.map(|bits| bits.min(1));
            let words = &mut result.low[self.active.span()];
            words.iter_mut().for_each(|word| *word = 1.min(*word));
        }
        Ok(())
    }

    pub(super) fn store(&mut self, step: usize, address: Address, value: Operand) -> Outcome {
        let (index, threads) = (Input::of(address.index, &self.rows), self.active.list());
        self.faults
            .require_initialised(index, threads, step, Use::Address(address.memory))?;
        let [first_spare, second_spare, _] = &mut self.spares;
        let values = Input::of(value, &self.rows).packed(&self.active, first_spare);
        let memory = &mut self.memories[address.memory.0 as usize];
        let bounds = Bounds {
            memory: address.memory,
            length: memory.length(),
            size: values.scalar.bytes() as usize,
            writes: true,
        };
        if let Memory::Thread(cells) = memory
            && self.active.is_consecutive()
            && let Some(access) = common_access(bounds, address, index, Site::new(step, threads[0]))
        {
            cells.write_own(access, self.active.span(), values);
            return Ok(());
        }
        let indices = index.packed(&self.active, second_spare);
        let offsets = &mut self.offsets[..threads.len()];
        let span = bounds.check_all(address, indices, offsets);
        let transfer = Transfer {
            memory,
            clock: &mut self.clock,
            strict: self.strict.as_mut(),
            faults: &self.faults,
            bounds,
            step,
            threads,
            checked: span.map(|span| (span, &*offsets)),
        };
        transfer.write(values, |place| {
            byte_offset(address, index.scalar, index.get(threads[place]))
        })
    }

    pub(super) fn undef_memory(&mut self, memory: MemoryId) {
        if let Memory::Thread(cells) = &mut self.memories[memory.0 as usize] {
            cells.undef_own(&self.active);
        }
    }
}
