//! Atomics. They order no other access, and only on the strict device can they race.

use std::sync::Mutex;

use bedplate_base::fork::{PerProcess, lock};
use bedplate_metal_language::evaluate;
use bedplate_metal_language::ir::{Address, Atomic, AtomicOperation, Operand};
use bedplate_metal_language::operands::operands_of_atomic;

use crate::access::{Accesses, Bounds, byte_offset};
use crate::fault::{Outcome, Use};
use crate::machine::Machine;
use crate::origin::{Origin, Site};
use crate::row::Input;
use crate::strict::Kind;

/// A buffer's bytes are separate atomics, so this is what makes a whole access one step.
static ATOMIC_LOCK: PerProcess<Mutex<()>> = PerProcess::new();

impl Machine<'_> {
    pub(super) fn atomic(&mut self, step: usize, atomic: &Atomic) -> Outcome {
        let (threads, target) = (self.active.list(), atomic.address.memory);
        let input = |operand| Input::of(operand, &self.rows);
        self.faults.require_initialised(
            input(atomic.address.index),
            threads,
            step,
            Use::Address(target),
        )?;
        for operand in operands_of_atomic(&mut { *atomic }) {
            self.faults
                .require_initialised(input(*operand), threads, step, Use::Stored(target))?;
        }
        let _guard = lock(ATOMIC_LOCK.get_or_init(Mutex::default));
        for &thread in threads {
            let value = |operand| input(operand).get(thread);
            let access = |address: Address| {
                let (memory, index) = (address.memory, input(address.index));
                let length = self.memories[memory.0 as usize].length();
                let writes = atomic.operation != AtomicOperation::Load;
                let bounds = Bounds {
                    memory,
                    length,
                    size: atomic.scalar.bytes() as usize,
                    writes,
                };
                bounds.check(
                    byte_offset(address, index.scalar, index.get(thread)),
                    Site::new(step, thread),
                )
            };
            let (shared, own) = (access(atomic.address), access(atomic.old)?);
            let shared = match shared {
                Ok(shared) => shared,
                Err(fault) => {
                    self.faults.report(fault)?;
                    self.memories[own.memory.0 as usize].write(own, (0, Origin::UNWRITTEN));
                    continue;
                }
            };
            if let (Some(strict), Some(usage)) = (&mut self.strict, &self.code.strict) {
                let kind = usage.kind_of(atomic.operation, &self.code.kernel.memory(target).space);
                let stored = match (kind, atomic.operation) {
                    (Kind::Write, AtomicOperation::Exchange(new)) => {
                        Some(input(Operand::Constant(atomic.scalar, value(new))))
                    }
                    _ => None,
                };
                strict.watch(
                    kind,
                    &Accesses::one(shared, &[thread]),
                    stored,
                    &self.faults,
                )?;
            }
            let memory = &mut self.memories[target.0 as usize];
            let (old, origin) = memory.read(shared);
            let new = match atomic.operation {
                AtomicOperation::Load => None,
                AtomicOperation::Exchange(new) => Some((value(new), Origin::INITIALISED)),
                AtomicOperation::Update(operator, operand) => Some((
                    evaluate::binary(operator, atomic.scalar, old, value(operand)),
                    origin,
                )),
                AtomicOperation::CompareExchange { expected, desired } => {
                    (old == value(expected)).then(|| (value(desired), origin))
                }
            };
            if let Some(new) = new {
                memory.write(shared, new);
            }
            self.memories[own.memory.0 as usize].write(own, (old, origin));
        }
        Ok(())
    }
}
