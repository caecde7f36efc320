//! Loads and stores by all the active threads.

use bedplate_metal_language::ir::{Address, MemoryId, Operand, Scalar};

use crate::access::{Access, Bounds, byte_offset};
use crate::fault::{Outcome, Use};
use crate::machine::Machine;
use crate::memory::Memory;
use crate::origin::Site;
use crate::row::Input;
use crate::transfer::Transfer;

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
