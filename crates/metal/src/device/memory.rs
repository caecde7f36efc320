//! The memory behind a buffer.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use bedplate_base::error::{Result, error};
use bedplate_metal_language::Binding;
use bedplate_metal_language::ir::MAX_GROUP_THREADS;

/// What TVM assumes of a tensor's data, and a cache line.
const ALIGNMENT: usize = 64;

/// Spare bytes after a buffer. A Mac's buffers are whole pages, which hides small overruns such as
/// that of TVM's GEMV; here they would corrupt the heap.
const SLACK: usize = 4096;
/// TVM launches a whole group on an empty tensor, and each thread may move a `long4`.
const SLACK_IF_EMPTY: usize = MAX_GROUP_THREADS as usize * 32;

/// An allocation that both the host and a device's kernels can use. It never moves.
pub trait Memory: Send + Sync {
    /// All of its bytes.
    fn binding(&self) -> Binding<'_>;
}

/// Memory from the process's heap.
pub struct HostMemory {
    allocation: NonNull<u8>,
    layout: Layout,
    length: usize,
}

// SAFETY: the allocation is owned, and is reached only through the atomics of a `Binding`.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// `length` zeros, aligned to 64 bytes.
    pub fn zeroed(length: usize) -> Result<Self> {
        let exhausted = || error!(OutOfMemory, "cannot allocate a buffer of {length} bytes");
        let slack = if length == 0 { SLACK_IF_EMPTY } else { SLACK };
        // Aligned by hand: only an allocation with no special alignment gets `calloc`, which
        // leaves fresh pages untouched.
        let padded = length
            .checked_add(ALIGNMENT + slack)
            .ok_or_else(exhausted)?;
        let layout = Layout::array::<u8>(padded).map_err(|_| exhausted())?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self {
            allocation: allocation.ok_or_else(exhausted)?,
            layout,
            length,
        })
    }
}

impl Memory for HostMemory {
    fn binding(&self) -> Binding<'_> {
        let start = self.allocation.as_ptr();
        let padding = start.addr().next_multiple_of(ALIGNMENT) - start.addr();
        // SAFETY: the allocation has `length` bytes after the padding, and lives as long as `self`.
        unsafe { Binding::from_raw(start.add(padding), self.length) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: it came from `alloc_zeroed` with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_has_its_own_length_and_slack_after_it() {
        for (length, slack) in [(0, 32768), (1, 4096), (1280, 4096), (1 << 20, 4096)] {
            let memory = HostMemory::zeroed(length).unwrap();
            let binding = memory.binding();
            assert_eq!(binding.bytes().len(), length);
            let before = binding.start().addr() - memory.allocation.addr().get();
            assert!(before + length + slack <= memory.layout.size());
        }
    }
}
