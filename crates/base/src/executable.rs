//! Memory that holds machine code, made without the dynamic loader and its locks.

use std::io::{self, Write};
use std::os::fd::AsRawFd;

use memmap2::MmapMut;

use crate::error::{Error, Result};
use crate::writing::file::check_size_limit;
use crate::writing::unnamed;

const READ_AND_EXECUTE: libc::c_int = libc::PROT_READ | libc::PROT_EXEC;

/// Pages that can be read and run, and never again written. No file can change them.
#[derive(Debug)]
pub struct Executable(MmapMut);

impl Executable {
    /// `length` bytes as `fill` leaves them. It is given zeros, already at their final address.
    pub fn new(length: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let refused = |cause| Error::os("cannot make memory for machine code", cause);
        let mut pages = MmapMut::map_anon(length).map_err(refused)?;
        fill(&mut pages)?;
        #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
        sync_instruction_cache(&pages);
        protect(&mut pages)
            .or_else(|_| replace_with_file(&mut pages))
            .map_err(refused)?;
        Ok(Self(pages))
    }

    /// The first byte, which is at the start of a page.
    pub fn start(&self) -> *const u8 {
        self.0.as_ptr()
    }
}

/// Arm fetches instructions past its data cache. Linux sees to that only when a folio first becomes
/// executable, and a large one may also hold the neighbouring mapping.
#[cfg(all(target_arch = "aarch64", target_os = "linux"))]
fn sync_instruction_cache(pages: &[u8]) {
    use std::arch::asm;

    // SAFETY: Linux lets user code run each of these. The lines are mapped, and keep their bytes.
    unsafe {
        let cache_type: usize;
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack, preserves_flags));
        for line in pages.chunks(4 << ((cache_type >> 16) & 0xf)) {
            asm!("dc cvau, {}", in(reg) line.as_ptr(), options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        for line in pages.chunks(4 << (cache_type & 0xf)) {
            asm!("ic ivau, {}", in(reg) line.as_ptr(), options(nostack, preserves_flags));
        }
        asm!("dsb ish", "isb", options(nostack, preserves_flags));
    }
}

fn protect(pages: &mut MmapMut) -> io::Result<()> {
    // SAFETY: the pages are ours, and `Executable` gives no way to write to them.
    match unsafe { libc::mprotect(pages.as_mut_ptr().cast(), pages.len(), READ_AND_EXECUTE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For systems that let no writable page become executable, as systemd's `MemoryDenyWriteExecute`.
fn replace_with_file(pages: &mut MmapMut) -> io::Result<()> {
    check_size_limit(pages.len())?;
    let mut file = unnamed::in_memory()?;
    file.write_all(pages)?;
    let (start, flags) = (pages.as_mut_ptr(), libc::MAP_PRIVATE | libc::MAP_FIXED);
    let (length, descriptor) = (pages.len(), file.as_raw_fd());
    // SAFETY: as in `protect`. The pages are replaced by a copy that has no name to be changed by.
    match unsafe { libc::mmap(start.cast(), length, READ_AND_EXECUTE, flags, descriptor, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
