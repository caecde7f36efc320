//! The flat form of a kernel, which runs without recursion.

use bedplate_metal_language::ir::{
    Address, Atomic, Barrier, Check, Kernel, MatrixAction, MemoryId, Operand, Operation, Position,
    Register, Scalar,
};
use bedplate_metal_language::operands::{
    Operands, operands_of, operands_of_atomic, operands_of_check, operands_of_matrix,
};
use smallvec::{SmallVec, smallvec};

use crate::strict::Usage;

/// A kernel's steps. Their registers index a machine's rows, each of which may hold several
/// registers in turn.
pub struct Bytecode {
    /// For its names, memories and matrices. Its body is empty.
    pub kernel: Kernel,
    pub steps: Vec<Step>,
    /// The source of each step.
    pub positions: Vec<Position>,
    pub row_count: usize,
    /// For each memory, the size of the smallest access to it, and at most 4.
    pub cell_bytes: Vec<u32>,
    /// For each memory, whether any step but an atomic writes to it.
    pub stored_to: Vec<bool>,
    /// Whether threads that leave the outermost construct have returned from the kernel.
    pub outermost_is_exit: bool,
    /// `None` unless it is for the strict device.
    pub strict: Option<Usage>,
}

/// Control flow keeps a stack of open constructs, each with the threads that wait for it to go on.
/// When no thread is left active, the innermost construct's `resume` is the next step.
#[derive(Debug)]
pub enum Step {
    Assign {
        target: Register,
        scalar: Scalar,
        operation: Operation,
        /// The first write in the register's life, after which only these threads use it.
        declares: bool,
    },
    /// Declares a variable with no value.
    UndefRegister {
        target: Register,
        /// The variable, as the kernel numbers it.
        variable: Register,
    },
    UndefMemory(MemoryId),
    Store(Address, Operand),
    Barrier(Barrier),
    Matrix(Box<MatrixAction>),
    Atomic(Box<Atomic>),
    Check(Check),
    /// Ends the body of a loop that no thread which gets here can leave.
    Endless,
    /// Opens a branch, a loop or a block.
    Open {
        resume: usize,
    },
    /// Makes the threads for which the operand is false wait in the innermost construct.
    Test(Operand),
    /// Swaps the active threads with the waiting ones: the `else` of a branch.
    Else {
        resume: usize,
    },
    /// Goes back to the first step of a loop.
    Repeat {
        start: usize,
    },
    /// Makes every active thread wait in the construct at this depth.
    Break {
        depth: usize,
    },
    /// Closes the innermost construct, and makes its waiting threads active.
    Close,
}

impl Step {
    /// What it reads.
    pub fn operands(&mut self) -> Operands<'_> {
        match self {
            Self::Assign { operation, .. } => operands_of(operation),
            Self::Store(address, value) => smallvec![&mut address.index, value],
            Self::Matrix(action) => operands_of_matrix(action),
            Self::Atomic(atomic) => operands_of_atomic(atomic),
            Self::Check(check) => operands_of_check(check),
            Self::Test(condition) => smallvec![condition],
            _ => smallvec![],
        }
    }

    /// Every register that it reads or writes.
    pub fn registers(&mut self) -> SmallVec<[&mut Register; 4]> {
        let (operands, target) = match self {
            Self::Assign {
                target, operation, ..
            } => (operands_of(operation), Some(target)),
            Self::UndefRegister { target, .. } => (smallvec![], Some(target)),
            other => (other.operands(), None),
        };
        let read = operands.into_iter().filter_map(|operand| match operand {
            Operand::Register(register) => Some(register),
            Operand::Constant(..) => None,
        });
        read.chain(target).collect()
    }
}
