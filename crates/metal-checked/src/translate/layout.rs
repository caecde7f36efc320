//! The last passes over the steps: jump targets, the cells of memories, and rows for registers.

use bedplate_base::error::Result;
use bedplate_base::memory::{try_collect, try_push, try_repeat};
use bedplate_metal_language::ir::{Kernel, MatrixAction, Operation, Register};

use crate::steps::Step;
use crate::strict::{Kind, access_of};

/// What memory is wanted for, in the error that says there is none.
pub const PURPOSE: &str = "translating a kernel for the interpreter";

/// Fills in where each construct resumes and each loop starts.
pub fn link(steps: &mut [Step]) {
    // For each open construct, its latest `Open` or `Else`.
    let mut open = Vec::new();
    for index in 0..steps.len() {
        if let Step::Repeat { start } = &mut steps[index] {
            *start = open.last().map_or(0, |opening| opening + 1);
        }
        if matches!(steps[index], Step::Else { .. } | Step::Close)
            && let Some(earlier) = open.pop()
            && let Step::Open { resume } | Step::Else { resume } = &mut steps[earlier]
        {
            *resume = index;
        }
        if matches!(steps[index], Step::Open { .. } | Step::Else { .. }) {
            open.push(index);
        }
    }
}

pub fn stored_to(steps: &[Step], kernel: &Kernel) -> Result<Vec<bool>> {
    let mut stored_to = try_repeat(false, kernel.memories.len(), PURPOSE)?;
    for step in steps {
        if let Some((memory, Kind::Write)) = access_of(step) {
            stored_to[memory.0 as usize] = true;
        }
    }
    Ok(stored_to)
}

pub fn cell_bytes(steps: &[Step], kernel: &Kernel) -> Result<Vec<u32>> {
    let mut sizes = try_repeat(4, kernel.memories.len(), PURPOSE)?;
    for step in steps {
        let (address, scalar) = match step {
            Step::Assign {
                operation: Operation::Load(address),
                scalar,
                ..
            } => (address, *scalar),
            Step::Store(address, value) => (address, kernel.type_of(*value)),
            Step::Atomic(atomic) => {
                let size = &mut sizes[atomic.old.memory.0 as usize];
                *size = atomic.scalar.bytes().min(*size);
                (&atomic.address, atomic.scalar)
            }
            Step::Matrix(action) => match &**action {
                MatrixAction::Load {
                    target: matrix,
                    tile,
                }
                | MatrixAction::Store {
                    source: matrix,
                    tile,
                } => (&tile.start, kernel.matrices[matrix.array as usize].element),
                _ => continue,
            },
            _ => continue,
        };
        let size = &mut sizes[address.memory.0 as usize];
        *size = scalar.bytes().min(*size);
    }
    Ok(sizes)
}

/// Renumbers registers so that those whose live ranges do not overlap share a row.
/// Returns the number of rows.
pub fn assign_rows(steps: &mut [Step], register_count: usize) -> Result<usize> {
    let last_uses = last_uses(steps, register_count)?
        .into_iter()
        .zip(0..register_count);
    let mut by_last_use = try_collect(last_uses.map(Ok), PURPOSE)?;
    by_last_use.sort_unstable_by(|first, second| second.cmp(first));
    let mut rows = try_repeat(None, register_count, PURPOSE)?;
    let mut free = Vec::new();
    let mut row_count = 0;
    for (index, step) in steps.iter_mut().enumerate() {
        for register in step.registers() {
            *register = *rows[register.0 as usize].get_or_insert_with(|| {
                free.pop().unwrap_or_else(|| {
                    row_count += 1;
                    Register(row_count - 1)
                })
            });
        }
        while let Some((_, register)) = by_last_use.pop_if(|(last_use, _)| *last_use == index) {
            if let Some(row) = rows[register] {
                try_push(&mut free, row, PURPOSE)?;
            }
        }
    }
    Ok(row_count as usize)
}

/// For each register, the last step that needs it. One from outside a loop lasts for all of it.
fn last_uses(steps: &mut [Step], register_count: usize) -> Result<Vec<usize>> {
    let mut loop_ends = try_repeat(None, steps.len(), PURPOSE)?;
    for (index, step) in steps.iter().enumerate() {
        if let Step::Repeat { start } = step {
            loop_ends[*start - 1] = Some(index);
        }
    }
    let mut first_uses = try_repeat(None, register_count, PURPOSE)?;
    let mut last_uses = try_repeat(0, register_count, PURPOSE)?;
    // The first and last step of each loop around the present step, outermost first.
    let mut loops: Vec<(usize, usize)> = Vec::new();
    for (index, step) in steps.iter_mut().enumerate() {
        loops.pop_if(|(_, end)| *end < index);
        loops.extend(loop_ends[index].map(|end| (index, end)));
        for register in step.registers() {
            let first_use = *first_uses[register.0 as usize].get_or_insert(index);
            let entered_since = loops.iter().find(|(start, _)| *start > first_use);
            let last_use = &mut last_uses[register.0 as usize];
            *last_use = entered_since.map_or(index, |(_, end)| *end).max(*last_use);
        }
    }
    Ok(last_uses)
}
