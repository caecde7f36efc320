//! Walks over nested statements. They recurse as deep as a kernel nests.

use std::collections::BTreeSet;

use crate::ir::{Action, Kernel, Space, Statement};

impl Action {
    /// The lists of statements that it holds, in the order of the source.
    pub fn bodies(&self) -> impl Iterator<Item = &[Statement]> {
        let bodies = match self {
            Self::If {
                then, otherwise, ..
            } => [Some(then), Some(otherwise)],
            Self::Loop { head, body, .. } => [Some(head), Some(body)],
            Self::Block { body, .. } => [Some(body), None],
            _ => [None, None],
        };
        bodies.into_iter().flatten().map(Vec::as_slice)
    }

    /// [`Self::bodies`], to change.
    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Vec<Statement>> {
        let bodies = match self {
            Self::If {
                then, otherwise, ..
            } => [Some(then), Some(otherwise)],
            Self::Loop { head, body, .. } => [Some(head), Some(body)],
            Self::Block { body, .. } => [Some(body), None],
            _ => [None, None],
        };
        bodies.into_iter().flatten()
    }
}

/// Calls `visit` for every action, outer ones first.
pub fn for_each_action(statements: &[Statement], visit: &mut impl FnMut(&Action)) {
    for Statement { action, .. } in statements {
        visit(action);
        action
            .bodies()
            .for_each(|body| for_each_action(body, visit));
    }
}

/// The buffer slots that `kernel` may store through, rising.
pub fn written_slots(kernel: &Kernel) -> Vec<u32> {
    let mut slots = BTreeSet::new();
    for_each_action(&kernel.body, &mut |action| {
        if let Some(address) = action.stored_address()
            && let Space::Buffer { slot, .. } = kernel.memory(address.memory).space
        {
            slots.insert(slot);
        }
    });
    slots.into_iter().collect()
}
