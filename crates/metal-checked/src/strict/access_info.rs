//! The accesses of one step, as the detector takes them.

use bedplate_metal_language::ir::MemoryId;

use super::order::Kind;

/// What is the same for every access that one step makes.
#[derive(Clone, Copy, Debug)]
pub struct AccessInfo {
    pub step: usize,
    pub memory: MemoryId,
    pub kind: Kind,
    /// The bytes of each access.
    pub size: usize,
}

/// One thread's access, which is inside the memory and aligned.
#[derive(Clone, Copy)]
pub struct ThreadAccess {
    pub thread: usize,
    pub offset: usize,
    /// What a plain write stores, and otherwise 0.
    pub bits: u64,
}
