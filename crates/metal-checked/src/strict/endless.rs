//! Finds loops whose way out depends on nothing that changes in them.

use std::collections::HashMap;

use bedplate_metal_language::ir::{Action, Kernel, Operand, Operation, Register, Space, Statement};
use bedplate_metal_language::operands::operands_of;

use crate::writes::for_each_write;

/// Whether a thread that gets to the end of this loop's body is certain to get there again.
pub fn is_endless(kernel: &Kernel, statement: &Statement) -> bool {
    let Action::Loop {
        head,
        condition,
        body,
    } = &statement.action
    else {
        return false;
    };
    let mut walk = Walk {
        kernel,
        writes_left: HashMap::new(),
    };
    for_each_write(std::slice::from_ref(statement), &mut |register| {
        *walk.writes_left.entry(register).or_default() += 1;
    });
    walk.has_fixed_jumps(head, true)
        && walk.is_fixed(*condition)
        && walk.has_fixed_jumps(body, true)
}

struct Walk<'a> {
    kernel: &'a Kernel,
    /// For each register, its writes in the loop that are not known to be the same in every pass.
    writes_left: HashMap<Register, u32>,
}

impl Walk<'_> {
    fn is_fixed(&self, operand: Operand) -> bool {
        let varies = |register| {
            self.writes_left
                .get(&register)
                .is_some_and(|count| *count > 0)
        };
        !matches!(operand, Operand::Register(register) if varies(register))
    }

    fn gives_fixed_value(&self, mut operation: Operation) -> bool {
        let is_pure = match operation {
            Operation::Load(address) => matches!(
                self.kernel.memory(address.memory).space,
                Space::Table(_)
                    | Space::Buffer {
                        writable: false,
                        ..
                    }
            ),
            Operation::Shuffle(..) | Operation::Reduce(..) => false,
            _ => true,
        };
        is_pure
            && operands_of(&mut operation)
                .into_iter()
                .all(|operand| self.is_fixed(*operand))
    }

    /// Whether every pass takes the same breaks. `is_certain` says that all passes get here or none.
    fn has_fixed_jumps(&mut self, statements: &[Statement], is_certain: bool) -> bool {
        statements.iter().all(|statement| match &statement.action {
            Action::Assign(register, operation) => {
                if is_certain && self.gives_fixed_value(*operation) {
                    self.writes_left
                        .entry(*register)
                        .and_modify(|count| *count -= 1);
                }
                true
            }
            Action::Break(_) => is_certain,
            Action::If {
                condition,
                then,
                otherwise,
            } => {
                let is_certain = is_certain && self.is_fixed(*condition);
                self.has_fixed_jumps(then, is_certain)
                    && self.has_fixed_jumps(otherwise, is_certain)
            }
            Action::Loop { head, body, .. } => {
                self.has_fixed_jumps(head, false) && self.has_fixed_jumps(body, false)
            }
            Action::Block { body, .. } => self.has_fixed_jumps(body, is_certain),
            _ => true,
        })
    }
}
