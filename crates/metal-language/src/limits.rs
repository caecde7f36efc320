//! What a source may not exceed. Each is far above what TVM emits.

use crate::ir;

/// Bytes of source.
pub(crate) const MAX_SOURCE_BYTES: usize = 8 << 20;
/// Characters in a name.
pub(crate) const MAX_NAME_BYTES: usize = 4096;
/// Operators, calls and brackets inside one another, through the helpers that they call.
pub(crate) const MAX_EXPRESSION_DEPTH: u32 = 512;
/// Blocks, branches and helper calls inside one another. A loop counts as three.
pub(crate) const MAX_STATEMENT_DEPTH: u32 = ir::MAX_DEPTH as u32;
/// Arrays and records inside one another.
pub(crate) const MAX_TYPE_DEPTH: u32 = 32;
/// The size of one type.
pub(crate) const MAX_TYPE_BYTES: u32 = 16 << 20;
/// Operations in a kernel once its helpers are inlined and its vectors split.
pub const MAX_OPERATIONS: u32 = 2_000_000;
/// All the arrays and records of one thread.
pub const MAX_THREAD_BYTES: u32 = 256 << 10;
/// All the `constant` tables of one source.
pub const MAX_TABLE_BYTES: u32 = 1 << 20;
/// All the 8x8 matrices of one SIMD group.
pub const MAX_MATRICES: u32 = 4096;
/// Buffer slots, as on Apple's GPUs.
pub const MAX_SLOTS: u32 = 31;
