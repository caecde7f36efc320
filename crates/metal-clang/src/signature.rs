//! What a compiled kernel expects of a launch.

use bedplate_metal_language::ir::Scalar;
use bedplate_metal_language::limits::MAX_SLOTS;

/// A parameter that a launch binds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its name in the source.
    pub name: String,
    /// The `n` of `[[buffer(n)]]` or `[[threadgroup(n)]]`.
    pub slot: u32,
    /// Whether it is threadgroup memory. The fields below are for buffers.
    pub is_threadgroup: bool,
    /// Whether its type lets the kernel store through it.
    pub is_writable: bool,
    /// False if it depends on a function constant, or if the kernel never reads or writes it.
    pub is_required: bool,
    /// The component type of what it points to. `None` for a record or `void`.
    pub element: Option<Scalar>,
    /// The size of what a reference refers to, or 0 for a pointer.
    pub referenced_bytes: u32,
}

/// What a kernel is compiled to assume of its launches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dispatch {
    /// The bytes of each `[[threadgroup(n)]]`. One that is beyond the list has none.
    pub threadgroup_bytes: Vec<u32>,
    /// Whether a [`Grid`] is bound to [`Grid::SLOT`]. If not, a launch is the whole grid, and a
    /// kernel that needs a buffer's address is refused.
    pub has_grid: bool,
}

impl Dispatch {
    /// Any kernel compiles for this one.
    pub const GENERAL: Self = Self {
        threadgroup_bytes: Vec::new(),
        has_grid: true,
    };
}

/// Tells one launch of whole groups where it lies in a grid whose last groups may be short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grid {
    /// Threads in the whole grid.
    pub threads: [u32; 3],
    /// Groups in the whole grid.
    pub groups: [u32; 3],
    /// The size of a group that is not short.
    pub group_size: [u32; 3],
    /// The position of this launch's first group.
    pub first_group: [u32; 3],
    /// Where the buffer in each slot starts, or 0. A kernel may compare pointers, or align them.
    pub addresses: [u64; MAX_SLOTS as usize],
}

impl Grid {
    /// The one after those that a source can name.
    pub const SLOT: u32 = MAX_SLOTS;

    pub(crate) const THREADS: i64 = 0;
    pub(crate) const GROUPS: i64 = 12;
    pub(crate) const GROUP_SIZE: i64 = 24;
    pub(crate) const FIRST_GROUP: i64 = 36;
    pub(crate) const ADDRESSES: i64 = 48;

    /// What to bind.
    pub fn to_bytes(&self) -> Vec<u8> {
        let sizes = [self.threads, self.groups, self.group_size, self.first_group];
        let sizes = sizes.into_iter().flatten().flat_map(u32::to_le_bytes);
        sizes
            .chain(self.addresses.into_iter().flat_map(u64::to_le_bytes))
            .collect()
    }
}
