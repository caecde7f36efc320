//! What each operation of the IR reads and writes, for the passes over it.

use smallvec::{SmallVec, smallvec};

use crate::ir::{
    Action, Address, Atomic, AtomicOperation, Check, MatrixAction, Operand, Operation,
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
        | Operation::Division(_, a, b)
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
    /// What it reads before any statement inside it runs, and so not a loop's condition.
    pub fn operands(&self) -> SmallVec<[Operand; 4]> {
        let copied =
            |operands: Operands<'_>| operands.into_iter().map(|operand| *operand).collect();
        match *self {
            Self::Assign(_, mut operation) => copied(operands_of(&mut operation)),
            Self::Store(address, value) => smallvec![address.index, value],
            Self::If { condition, .. } => smallvec![condition],
            Self::Matrix(ref action) => copied(operands_of_matrix(&mut { **action })),
            Self::Atomic(ref atomic) => copied(operands_of_atomic(&mut { **atomic })),
            Self::Check(mut check) => copied(operands_of_check(&mut check)),
            Self::UndefRegister(_)
            | Self::UndefMemory(_)
            | Self::Loop { .. }
            | Self::Block { .. }
            | Self::Break(_)
            | Self::Barrier(_) => smallvec![],
        }
    }

    /// Where it stores, if it does. An atomic's old value does not count.
    pub fn stored_address(&self) -> Option<Address> {
        match self {
            Self::Store(address, _) => Some(*address),
            Self::Atomic(atomic) if atomic.operation != AtomicOperation::Load => {
                Some(atomic.address)
            }
            Self::Matrix(action) => match **action {
                MatrixAction::Store { tile, .. } => Some(tile.start),
                _ => None,
            },
            _ => None,
        }
    }
}
