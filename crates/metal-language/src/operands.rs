//! What each operation of the IR reads and writes, for the passes of both CPU devices.

use std::collections::BTreeSet;

use smallvec::{SmallVec, smallvec};

use crate::ir::{
    Action, Atomic, AtomicOperation, Check, Kernel, MatrixAction, Operand, Operation, Space,
    Statement,
};

/// Mutable references to operands, so that a pass can read or replace them.
pub type Operands<'a> = SmallVec<[&'a mut Operand; 4]>;

/// The operands that `operation` reads.
pub fn operands_of(operation: &mut Operation) -> Operands<'_> {
    match operation {
        Operation::Builtin(_) => smallvec![],
        Operation::Load(address) => smallvec![&mut address.index],
        Operation::Copy(a)
        | Operation::Freeze(a)
        | Operation::Convert(a)
        | Operation::Bitcast(a)
        | Operation::Unary(_, a)
        | Operation::FastUnary(_, a)
        | Operation::Lane(a)
        | Operation::Reduce(_, a) => smallvec![a],
        Operation::Binary(_, a, b)
        | Operation::FastBinary(_, a, b)
        | Operation::Compare(_, a, b)
        | Operation::Shuffle(_, a, b) => {
            smallvec![a, b]
        }
        Operation::Select(a, b, c) | Operation::MultiplyAdd(a, b, c) => smallvec![a, b, c],
    }
}

/// The operands that `check` reads.
pub fn operands_of_check(check: &mut Check) -> Operands<'_> {
    match check {
        Check::Aligned(address, _) => smallvec![&mut address.index],
        Check::Within(index, _) => smallvec![index],
        Check::Fence(..) => smallvec![],
    }
}

/// The operands that `atomic` reads.
pub fn operands_of_atomic(atomic: &mut Atomic) -> Operands<'_> {
    let index = &mut atomic.address.index;
    match &mut atomic.operation {
        AtomicOperation::Load => smallvec![index],
        AtomicOperation::Exchange(value) | AtomicOperation::Update(_, value) => {
            smallvec![index, value]
        }
        AtomicOperation::CompareExchange { expected, desired } => {
            smallvec![index, expected, desired]
        }
    }
}

/// The operands that `action` reads, including the indices of its matrices.
pub fn operands_of_matrix(action: &mut MatrixAction) -> Operands<'_> {
    match action {
        MatrixAction::Fill { target, value, .. } => smallvec![&mut target.index, value],
        MatrixAction::Copy { target, source } => smallvec![&mut target.index, &mut source.index],
        MatrixAction::Load {
            target: matrix,
            tile,
        }
        | MatrixAction::Store {
            source: matrix,
            tile,
        } => {
            smallvec![
                &mut matrix.index,
                &mut tile.start.index,
                &mut tile.stride,
                &mut tile.transposed
            ]
        }
        MatrixAction::Multiply {
            target,
            left,
            right,
            addend,
        } => {
            let matrices = [target, left, right].into_iter().chain(addend);
            matrices.map(|matrix| &mut matrix.index).collect()
        }
    }
}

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

/// The buffer slots that `kernel` may store through, rising. It recurses as deep as the kernel nests.
pub fn written_slots(kernel: &Kernel) -> Vec<u32> {
    fn add(kernel: &Kernel, statements: &[Statement], slots: &mut BTreeSet<u32>) {
        for statement in statements {
            let address = match &statement.action {
                Action::Store(address, _) => address,
                Action::Atomic(atomic) if atomic.operation != AtomicOperation::Load => {
                    &atomic.address
                }
                Action::Matrix(action) => match &**action {
                    MatrixAction::Store { tile, .. } => &tile.start,
                    _ => continue,
                },
                other => {
                    other.bodies().for_each(|body| add(kernel, body, slots));
                    continue;
                }
            };
            if let Space::Buffer { slot, .. } = kernel.memory(address.memory).space {
                slots.insert(slot);
            }
        }
    }
    let mut slots = BTreeSet::new();
    add(kernel, &kernel.body, &mut slots);
    slots.into_iter().collect()
}
