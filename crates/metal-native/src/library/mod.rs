//! A built library in this process's memory, and the one function that it is entered by.
//!
//! On Linux we link it ourselves. `dlopen` holds a lock while a plugin's static initialiser runs,
//! which may be waiting for us, and a fork during `dlopen` or `dlclose` leaves the child's loader
//! half-changed. A kernel needs little: it has no initialisers and no variables, and calls only a
//! few functions of the C library.

#[cfg_attr(
    all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ),
    path = "elf/mod.rs"
)]
mod system;

pub use system::Library;

/// Whether [`Library`] finds the C library's functions itself, so that a build need not link it.
pub const FINDS_C_FUNCTIONS: bool = cfg!(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
));
