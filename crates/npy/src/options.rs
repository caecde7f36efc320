//! The options for opening an array.

use bedplate_storage::IoMode;

use crate::element::Element;

/// How to open an array. The default takes everything from the file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How to read.
    pub io: IoMode,
    /// Which array of a `.npz` or `.safetensors` file; `None` for its only one.
    pub member: Option<String>,
    /// The type to deliver. It is checked against the header, or stands in for one.
    pub element: Option<Element>,
    /// Checked against the header, or standing in for one. The first length may be -1, for any.
    pub shape: Option<Vec<i64>>,
    /// Look for no header: the data starts at this offset.
    pub headerless_at: Option<u64>,
    /// Deliver elements in this machine's byte order, whatever the file's.
    pub native_order: bool,
    /// The maximum number of threads that copy a large cached batch; zero for the pool's limit.
    pub threads: usize,
    /// Let others write rows and append while the array is read. A stated number of rows may then be
    /// fewer than a `.npy` file's.
    pub concurrent_writes: bool,
    /// The most memory for a cache of rows, its bookkeeping included; zero for none.
    pub cache_bytes: u64,
}

impl Options {
    /// Whether they state enough to read a file that has no header.
    pub(crate) fn has_type_and_shape(&self) -> bool {
        self.element.is_some() && self.shape.is_some()
    }
}
