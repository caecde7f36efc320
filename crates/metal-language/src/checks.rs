//! The parts of the IR that only the strict device looks at, and their removal for the others.

use crate::evaluate::to_integer;
use crate::ir::{
    Action, Address, Binary, Check, Kernel, Operand, Operation, SIMD_WIDTH, Scalar, Space,
    Statement, Unary,
};

impl Kernel {
    /// Removes each [`Check`], and makes each operation [plain](Operation::plain). It recurses as
    /// deep as the kernel nests.
    pub fn drop_checks(&mut self) {
        drop_checks(&mut self.body);
    }
}

fn drop_checks(statements: &mut Vec<Statement>) {
    statements.retain(|statement| !matches!(statement.action, Action::Check(_)));
    for statement in statements {
        match &mut statement.action {
            Action::Assign(_, operation) => *operation = operation.plain(),
            other => other.bodies_mut().for_each(drop_checks),
        }
    }
}

impl Operation {
    /// The operation that gives the same value, and says nothing of where Metal leaves it open.
    #[inline]
    pub fn plain(self) -> Self {
        match self {
            Self::FastUnary(operator, a) => Self::Unary(operator, a),
            Self::FastBinary(operator, a, b) | Self::Division(operator, a, b) => {
                Self::Binary(operator, a, b)
            }
            Self::Lane(a) => {
                let mask = Operand::Constant(Scalar::U32, (SIMD_WIDTH - 1).into());
                Self::Binary(Binary::And, a, mask)
            }
            other => other,
        }
    }

    /// This operation on `scalar`, as a [`Division`](Self::Division) if it is one.
    pub fn with_divisor_check(self, scalar: Scalar) -> Self {
        match self {
            Self::Binary(operator @ (Binary::Divide | Binary::Remainder), a, b)
                if scalar.is_integer() && !matches!(b, Operand::Constant(_, 1..)) =>
            {
                Self::Division(operator, a, b)
            }
            other => other,
        }
    }

    /// This operation on `scalar` as a call of the library without `precise::`.
    ///
    /// Only `float` has fast variants. Constants are left alone, since a compiler folds a call
    /// on them, and may turn a constant power into products.
    pub fn with_fast_math(self, scalar: Scalar) -> Self {
        use Unary::{Acosh, Asinh, Cosh, Sinh, Tanh};
        match self {
            _ if scalar != Scalar::F32 => self,
            Self::Unary(
                operator @ (Tanh | Sinh | Cosh | Asinh | Acosh),
                a @ Operand::Register(_),
            ) => Self::FastUnary(operator, a),
            Self::Binary(operator @ Binary::Pow, a, b @ Operand::Register(_))
            | Self::Binary(operator @ Binary::Atan2, a, b @ Operand::Register(_))
            | Self::Binary(operator @ Binary::Atan2, a @ Operand::Register(_), b) => {
                Self::FastBinary(operator, a, b)
            }
            other => other,
        }
    }
}

impl Check {
    /// That `address` is a multiple of `bytes`, unless that is certain.
    ///
    /// A thread's own memory is not checked: a compiler keeps it in registers where it can.
    pub fn aligned(kernel: &Kernel, address: Address, bytes: u32) -> Option<Self> {
        let stray_bits = match address.index {
            Operand::Constant(scalar, bits) => to_integer(scalar, bits)
                .wrapping_mul(address.scale.into())
                .wrapping_add(address.offset),
            Operand::Register(_) => address.offset | i64::from(address.scale),
        };
        let is_own = matches!(kernel.memory(address.memory).space, Space::Thread { .. });
        (!is_own && stray_bits & i64::from(bytes - 1) != 0).then_some(Self::Aligned(address, bytes))
    }

    /// That `index` is inside an array of `length` elements, unless that is certain.
    ///
    /// An array of one is not checked: it is how a struct ends in an array of any length.
    pub fn within(index: Operand, length: u32) -> Option<Self> {
        let is_inside = matches!(index, Operand::Constant(scalar, bits)
            if (0..length.into()).contains(&to_integer(scalar, bits)));
        (length > 1 && !is_inside).then_some(Self::Within(index, length))
    }
}

impl Space {
    /// The size of a memory that the kernel declares.
    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Buffer { .. } => None,
            Self::Table(contents) => Some(contents.len() as u64),
            Self::Threadgroup { bytes } | Self::Thread { bytes } => Some((*bytes).into()),
        }
    }
}
