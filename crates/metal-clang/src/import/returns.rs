//! Restores the early returns of a kernel with barriers.
//!
//! LLVM turns `if (outside) return; rest` into `if (!outside) rest`. A barrier in `rest` would then
//! seem to be missed by threads that have ended, for which it does not wait.

use std::mem;

use bedplate_metal_language::ir::{Action, BarrierScope, Label, Statement};

/// Leaves the kernel.
pub(super) const RETURN: Label = Label(0);

/// `body` is the last that its threads run. Those that skip its barriers are made to return first.
pub(super) fn restore(body: &mut Vec<Statement>) {
    while let Some(Statement { action, position }) = body.last_mut() {
        match action {
            Action::Break(RETURN) => drop(body.pop()),
            Action::Block { label, body: inner } if has_barrier(inner) => {
                let (label, mut inner) = (*label, mem::take(inner));
                return_instead(&mut inner, label);
                body.pop();
                body.extend(inner);
            }
            Action::If {
                then, otherwise, ..
            } => {
                let (stays, leaves) = match (has_barrier(then), has_barrier(otherwise)) {
                    (false, false) => return,
                    (true, true) => return [then, otherwise].into_iter().for_each(restore),
                    (true, false) => (then, otherwise),
                    (false, true) => (otherwise, then),
                };
                let (action, position) = (Action::Break(RETURN), *position);
                if leaves.last().is_none_or(|last| last.action != action) {
                    leaves.push(Statement { action, position });
                }
                let rest = mem::take(stays);
                body.extend(rest);
            }
            _ => return,
        }
    }
}

fn has_barrier(body: &[Statement]) -> bool {
    body.iter().any(|statement| match &statement.action {
        Action::Barrier(barrier) => barrier.scope == BarrierScope::Threadgroup,
        other => other.bodies().any(has_barrier),
    })
}

/// Makes each break to `label` a return.
fn return_instead(body: &mut [Statement], label: Label) {
    for statement in body {
        match &mut statement.action {
            Action::Break(target) if *target == label => *target = RETURN,
            other => other
                .bodies_mut()
                .for_each(|body| return_instead(body, label)),
        }
    }
}
