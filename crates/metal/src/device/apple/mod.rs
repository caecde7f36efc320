//! The device that runs kernels on a Mac's GPU, through Apple's Metal framework.
//!
//! It is type-checked for macOS and has never been run, so "auto" does not choose it.

#[cfg(target_os = "macos")]
mod backend;
#[cfg(target_os = "macos")]
mod batch;
#[cfg(any(target_os = "macos", test))]
mod copies;
#[cfg(target_os = "macos")]
mod gpu;
#[cfg(target_os = "macos")]
mod memory;
#[cfg(any(target_os = "macos", test))]
mod spans;

#[cfg(not(target_os = "macos"))]
pub use unsupported::{count, open};
#[cfg(target_os = "macos")]
pub use {backend::open, gpu::count};

#[cfg(not(target_os = "macos"))]
mod unsupported {
    use bedplate_base::error::{Result, bail};

    use crate::device::backend::Backend;

    /// The number of GPUs that Metal offers.
    pub fn count() -> usize {
        0
    }

    /// Always an error here.
    pub fn open(_index: usize) -> Result<Box<dyn Backend>> {
        bail!(
            Device,
            "the apple device exists only on macOS; use \"native\" or \"checked\" to run Metal \
             source on this machine's CPU"
        )
    }
}
