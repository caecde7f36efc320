//! Reads a kernel's [`Usage`] from its steps.

use std::mem;

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;
use bedplate_metal_language::ir::{
    Address, AtomicOperation, Binary, Check, Kernel, MatrixAction, MemoryId, Operand, Operation,
    Space,
};

use super::order::Kind;
use super::usage::Usage;
use crate::access::FINDING_RACES;
use crate::steps::Step;

/// The memory that `step` reads or writes, and how.
pub fn access_of(step: &Step) -> Option<(MemoryId, Kind)> {
    let (address, kind): (&Address, _) = match step {
        Step::Assign {
            operation: Operation::Load(address),
            ..
        } => (address, Kind::Read),
        Step::Store(address, _) => (address, Kind::Write),
        Step::Atomic(atomic) if atomic.operation == AtomicOperation::Load => {
            (&atomic.address, Kind::AtomicRead)
        }
        Step::Atomic(atomic) => (&atomic.address, Kind::AtomicWrite),
        Step::Matrix(action) => match &**action {
            MatrixAction::Load { tile, .. } => (&tile.start, Kind::Read),
            MatrixAction::Store { tile, .. } => (&tile.start, Kind::Write),
            _ => return None,
        },
        _ => return None,
    };
    Some((address.memory, kind))
}

/// Whether `step` is an atomic addition or subtraction.
pub fn is_sum(step: &Step) -> bool {
    matches!(step, Step::Atomic(atomic)
        if matches!(atomic.operation, AtomicOperation::Update(Binary::Add | Binary::Subtract, _)))
}

/// What is known of the atomics that a value may have come from.
#[derive(Clone, Copy, Default)]
struct AtomicResult {
    is_from_buffer: bool,
    was_replaced: bool,
}

impl Usage {
    /// The steps must still have the kernel's own registers.
    pub fn of(steps: &mut [Step], kernel: &Kernel) -> Result<Self> {
        let mut memories = try_repeat((false, false), kernel.memories.len(), FINDING_RACES)?;
        let mut results = try_repeat(
            AtomicResult::default(),
            kernel.registers.len(),
            FINDING_RACES,
        )?;
        // The last atomics' result and where they left it, until a step has loaded it.
        let (mut pending, mut result_memory) = (AtomicResult::default(), None);
        let (mut depends_on_order, mut synchronises, mut sums) = (false, false, false);
        for step in steps {
            for operand in step.operands() {
                if let Operand::Register(register) = *operand {
                    depends_on_order |= results[register.0 as usize].is_from_buffer;
                    synchronises |= results[register.0 as usize].was_replaced;
                }
            }
            synchronises |= matches!(step, Step::Check(Check::Fence(..)));
            sums |= is_sum(step);
            let Some((memory, kind)) = access_of(step) else {
                continue;
            };
            let (is_read, is_written) = &mut memories[memory.0 as usize];
            *is_read |= kind != Kind::Write;
            *is_written |= kind.writes();
            match step {
                Step::Atomic(atomic) => {
                    pending.is_from_buffer |=
                        matches!(kernel.memory(memory).space, Space::Buffer { .. });
                    pending.was_replaced |= kind.writes();
                    result_memory = Some(atomic.old.memory);
                }
                Step::Assign { target, .. } if result_memory == Some(memory) => {
                    (results[target.0 as usize], result_memory) = (mem::take(&mut pending), None);
                }
                _ => {}
            }
        }
        Ok(Self {
            memories,
            depends_on_order,
            only_sums: sums && !synchronises,
        })
    }
}
