//! Mapped files.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Advice, Mmap, MmapOptions, UncheckedAdvice};

/// The usual size of a huge page.
pub const BLOCK_BYTES: u64 = 2 << 20;

/// A whole file, read-only.
///
/// Like any mapping, it relies on other processes: they can change the bytes, and touching a part
/// that they have cut off raises SIGBUS.
pub struct Mapping(Mmap);

impl Mapping {
    /// Maps the first `length` bytes. A fault reads one page and none of its neighbours.
    pub fn new(file: &File, length: u64) -> io::Result<Self> {
        let length = usize::try_from(length).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: another process can change the bytes, which only changes what is copied out, or
        // cut the file short, which users of `bytes` prevent with a lease or check for.
        let mapping = unsafe { MmapOptions::new().len(length).map(file) }?;
        let _ = mapping.advise(Advice::Random);
        Ok(Self(mapping))
    }

    /// The file's contents.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Unmaps the pages of `range` until they are next touched, so that they can be evicted.
    pub fn release(&self, range: Range<u64>) {
        let end = range.end.min(self.0.len() as u64);
        if range.start < end {
            let (start, length) = (range.start as usize, (end - range.start) as usize);
            // SAFETY: the mapping is shared and read-only, so a touch gets the file's bytes back.
            let _ = unsafe {
                (self.0).unchecked_advise_range(UncheckedAdvice::DontNeed, start, length)
            };
        }
    }

    /// Whether the page at `offset` is cached; see [`super::can_trust_mapping`].
    pub fn is_resident(&self, offset: usize) -> bool {
        let Some(byte) = self.0.get(offset) else {
            return false;
        };
        let page = std::ptr::from_ref(byte).map_addr(|address| address & !(page_size() - 1));
        let mut state = 0u8;
        // SAFETY: `page` starts a page of this mapping, and `state` has room for one page's answer.
        let outcome = unsafe { libc::mincore(page.cast_mut().cast(), 1, (&raw mut state).cast()) };
        outcome == 0 && state & 1 == 1
    }
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Reads the block around `offset` into the page cache as one huge page, and waits for it.
///
/// No read call offers that, but since Linux 5.18 a fault in a mapping that asks for huge pages
/// does. An older kernel fetches one page or none, as any does if that page is already cached.
///
/// False if it did not try. With pages of 16 or 64 KiB, as on some Arm systems, a huge page is 32
/// or 512 MiB, and the kernel would read that much for each block.
#[cfg(target_os = "linux")]
pub fn fetch_block(file: &File, offset: u64) -> bool {
    if page_size() != crate::cpu::PAGE {
        return false;
    }
    let within = offset % BLOCK_BYTES;
    let mut whole_block = MmapOptions::new();
    whole_block
        .offset(offset - within)
        .len(BLOCK_BYTES as usize);
    // SAFETY: nothing reads the mapping. Populating it fails where a touch would raise SIGBUS.
    if let Ok(block) = unsafe { whole_block.map(file) } {
        let _ = block
            .advise(Advice::HugePage)
            // Otherwise the next block would be fetched too.
            .and_then(|()| block.advise(Advice::Random))
            .and_then(|()| block.advise_range(Advice::PopulateRead, within as usize, 1));
    }
    true
}

/// Does nothing: only Linux fetches huge pages.
#[cfg(not(target_os = "linux"))]
pub fn fetch_block(_file: &File, _offset: u64) -> bool {
    false
}
