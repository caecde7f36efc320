//! Memory from a device's allocator.

use std::ptr;
use std::sync::Arc;

use bedplate_base::error::{Result, bail};
use bedplate_base::interrupt::{self, PIECE_BYTES};
use bedplate_metal_language::Binding;

use crate::device::{Device, Memory};

/// Bytes that kernels and the host can both use. A clone shares them, and keeps them allocated.
#[derive(Clone)]
pub struct Buffer(Arc<dyn Memory>);

impl Buffer {
    /// `length` zeros.
    pub fn new(device: &Device, length: usize) -> Result<Self> {
        device
            .backend()
            .allocate(length)
            .map(|memory| Self(memory.into()))
    }

    /// All of its bytes.
    #[inline]
    pub fn binding(&self) -> Binding<'_> {
        self.0.binding()
    }

    /// `length` of its bytes from `offset` on.
    pub(super) fn range(&self, offset: usize, length: usize) -> Result<BufferRange> {
        let size = self.binding().bytes().len();
        if offset.checked_add(length).is_none_or(|end| end > size) {
            bail!(
                IndexOutOfRange,
                "{length} bytes at offset {offset} lie outside a buffer of {size} bytes"
            );
        }
        Ok(BufferRange {
            buffer: self.clone(),
            offset,
            length,
        })
    }
}

/// A range that lies within its buffer.
///
/// Its copies are not atomic, so each is `unsafe`: while one runs, no other thread may write the
/// bytes that it reads, or access the bytes that it writes.
///
/// The host's bytes must be valid, and may be part of the buffer. So they are not references, with
/// which the compiler would assume otherwise and turn `memmove` into `memcpy`.
pub(super) struct BufferRange {
    buffer: Buffer,
    offset: usize,
    length: usize,
}

impl BufferRange {
    pub unsafe fn fill_from(&self, source: *const [u8]) {
        assert_eq!(source.len(), self.length);
        // SAFETY: both ranges are `length` bytes of live memory, the copy allows overlap, and the
        // caller rules out races.
        unsafe { ptr::copy(source.cast(), self.start(), self.length) };
    }

    pub unsafe fn read_into(&self, target: *mut [u8]) -> Result<()> {
        assert_eq!(target.len(), self.length);
        let (from, to) = (self.start(), target.cast::<u8>());
        let overlaps = from.addr().abs_diff(to.addr()) < self.length;
        let piece = if overlaps { self.length } else { PIECE_BYTES };
        interrupt::in_pieces(self.length, piece, |part| {
            // SAFETY: as in `fill_from`.
            unsafe { ptr::copy(from.add(part.start), to.add(part.start), part.len()) };
            Ok(())
        })
    }

    pub unsafe fn copy_from(&self, source: &Self) {
        assert_eq!(source.length, self.length);
        // SAFETY: as in `fill_from`.
        unsafe { ptr::copy(source.start(), self.start(), self.length) };
    }

    fn start(&self) -> *mut u8 {
        self.buffer.binding().start().wrapping_add(self.offset)
    }
}
