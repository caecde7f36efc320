//! The scalars and pointers that LLVM's values are made of.

use bedplate_metal_language::evaluate::from_integer;
use bedplate_metal_language::ir::{MemoryId, Operand, Scalar};

/// A null pointer is this far before its memory, so that using it is out of bounds.
pub const NULL_OFFSET: i64 = -(1 << 46);
pub const NULL_TAG: u64 = 0xffff;

/// A value that is not an aggregate. LLVM's integers have no sign, so an operand may have either.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Scalar(Operand),
    Pointer(Pointer),
    /// It becomes an unwritten register if it is used.
    Undefined(Scalar),
}

/// The byte `index * scale + offset` of a memory.
#[derive(Clone, Copy, PartialEq)]
pub struct Pointer {
    /// A `U32`: the number of the memory, or [`NULL_TAG`].
    pub tag: Operand,
    /// An `I64`.
    pub index: Operand,
    pub scale: u32,
    pub offset: i64,
}

impl Pointer {
    pub fn new(tag: Operand, bytes: Operand) -> Self {
        Self {
            tag,
            index: bytes,
            scale: 1,
            offset: 0,
        }
    }

    pub fn start_of(memory: MemoryId) -> Self {
        Self::new(
            constant(Scalar::U32, memory.0.into()),
            constant(Scalar::I64, 0),
        )
    }

    pub fn plus(self, bytes: i64) -> Self {
        Self {
            offset: self.offset.wrapping_add(bytes),
            ..self
        }
    }
}

pub fn constant(scalar: Scalar, value: i64) -> Operand {
    Operand::Constant(scalar, from_integer(scalar, value))
}

/// The smallest integer type with at least `bytes`, which is at most 8.
pub fn integer(bytes: u32, is_signed: bool) -> Scalar {
    use Scalar::*;
    [[U8, I8], [U16, I16], [U32, I32], [U64, I64]][bytes.next_power_of_two().ilog2() as usize]
        [usize::from(is_signed)]
}
