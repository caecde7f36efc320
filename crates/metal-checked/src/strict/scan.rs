//! Reads a kernel's [`Usage`] from its steps.

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;
use bedplate_metal_language::ir::{
    Address, AtomicOperation, Kernel, MatrixAction, MemoryId, Operand, Operation, Space,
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

impl Usage {
    /// The steps must still have the kernel's own registers.
    pub fn of(steps: &mut [Step], kernel: &Kernel) -> Result<Self> {
        let mut memories = try_repeat((false, false), kernel.memories.len(), FINDING_RACES)?;
        let mut is_result = try_repeat(false, kernel.registers.len(), FINDING_RACES)?;
        // Where the last atomic on a buffer left its result, until a step has loaded it.
        let mut result_memory = None;
        let mut depends_on_order = false;
        for step in steps {
            let reads_result = |operand: &mut Operand| matches!(*operand, Operand::Register(register) if is_result[register.0 as usize]);
            depends_on_order |= step.operands().into_iter().any(reads_result);
            let Some((memory, kind)) = access_of(step) else {
                continue;
            };
            let (is_read, is_written) = &mut memories[memory.0 as usize];
            *is_read |= kind != Kind::Write;
            *is_written |= kind.writes();
            match step {
                Step::Atomic(atomic)
                    if matches!(kernel.memory(memory).space, Space::Buffer { .. }) =>
                {
                    result_memory = Some(atomic.old.memory);
                }
                Step::Assign { target, .. } if result_memory == Some(memory) => {
                    (is_result[target.0 as usize], result_memory) = (true, None);
                }
                _ => {}
            }
        }
        Ok(Self {
            memories,
            depends_on_order,
        })
    }
}
