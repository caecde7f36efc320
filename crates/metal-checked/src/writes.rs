//! The registers that statements assign.

use bedplate_metal_language::ir::{Action, Register, Statement};
use bedplate_metal_language::walk::for_each_action;

pub fn for_each_write(statements: &[Statement], visit: &mut impl FnMut(Register)) {
    for_each_action(statements, &mut |action| match *action {
        Action::Assign(register, _) => visit(register),
        // Counted twice, so that the register is never taken for one with a single value.
        Action::UndefRegister(register) => [register; 2].into_iter().for_each(&mut *visit),
        _ => {}
    });
}
