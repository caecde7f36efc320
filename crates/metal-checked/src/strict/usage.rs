//! What a kernel does with its buffers, which decides how a launch of it is watched.

use bedplate_base::error::Result;
use bedplate_base::memory::try_repeat;
use bedplate_metal_language::Launch;
use bedplate_metal_language::ir::{
    Address, AtomicOperation, Kernel, MatrixAction, MemoryId, Operand, Operation, Space,
};

use super::PURPOSE;
use super::order::Kind;
use super::regions::{Parameter, Region, written_regions};
use crate::steps::{Bytecode, Step};

pub struct Usage {
    /// For each memory, whether it is read and whether it is written.
    memories: Vec<(bool, bool)>,
    /// Whether it uses the result of an atomic on a buffer, which depends on the order of groups.
    pub depends_on_order: bool,
}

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
        let mut memories = try_repeat((false, false), kernel.memories.len(), PURPOSE)?;
        let mut is_result = try_repeat(false, kernel.registers.len(), PURPOSE)?;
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

    /// The parts of the launch's buffers that can race.
    pub fn regions<'a>(&self, code: &Bytecode, launch: &Launch<'a>) -> Vec<Region<'a>> {
        let memories = code.kernel.memories.iter().zip(&self.memories).enumerate();
        written_regions(
            memories.filter_map(|(memory, (declared, &(is_read, is_written)))| {
                let Space::Buffer { slot, .. } = declared.space else {
                    return None;
                };
                Some(Parameter {
                    memory,
                    bytes: launch.buffers.get(slot as usize)?.bytes(),
                    cell_bytes: code.cell_bytes[memory],
                    is_read,
                    is_written,
                })
            }),
        )
    }
}
