//! Metal source as people write it: Python's and C++'s `Library`.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use bedplate_base::error::{Result, bail};
use bedplate_base::memory::{try_collect, try_grow, try_to_string};
use bedplate_metal::{Library, Options, parse_constant};

use super::device;
use super::table::texts;
use crate::ffi::guard;
use crate::ffi::pointers::{self, Extensible, required};
use crate::ffi::status::bedplate_status;

const PURPOSE: &str = "a Metal library";

/// Metal source with any number of kernels, like Metal's MTLLibrary. It needs clang, and no
/// function table.
pub struct bedplate_metal_source(pub(super) Library);

/// Options for bedplate_metal_source_create.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_metal_source_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The file of the code. Messages name it, and `#include "..."` looks beside it. May be null.
    pub path: *const c_char,
    /// Macros, each "NAME=REPLACEMENT", or "NAME" for 1.
    pub defines: *const *const c_char,
    /// The length of `defines`.
    pub define_count: usize,
    /// Other folders where `#include` looks.
    pub include_dirs: *const *const c_char,
    /// The length of `include_dirs`.
    pub include_dir_count: usize,
}

// SAFETY: `repr(C)`, starts with its size, and has only pointer-sized plain fields.
unsafe impl Extensible for bedplate_metal_source_options {}

impl bedplate_metal_source_options {
    /// # Safety
    /// Each pointer is null or as its field describes.
    unsafe fn to_options(self) -> Result<Options> {
        let define = |text: &str| {
            let (name, value) = text.split_once('=').unwrap_or((text, "1"));
            Ok((
                try_to_string(name, PURPOSE)?,
                try_to_string(value, PURPOSE)?,
            ))
        };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let path = |start, name| pointers::path(start, name).map(Path::to_owned);
            let defines = texts(self.defines, self.define_count, "options->defines")?;
            let name = "options->include_dirs";
            let folders = pointers::slice(self.include_dirs, self.include_dir_count, name)?;
            Ok(Options {
                is_confined: false,
                path: (!self.path.is_null())
                    .then(|| path(self.path, "options->path"))
                    .transpose()?,
                defines: try_collect(defines.into_iter().map(define), PURPOSE)?,
                include_dirs: try_collect(folders.iter().map(|&each| path(each, name)), PURPOSE)?,
            })
        }
    }
}

/// Preprocesses `code`, and finds its kernels. If `code` is null, it reads `options->path`.
///
/// Without clang it returns BEDPLATE_ERROR_NOT_FOUND, and the message says how to install it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_metal_source_create(
    code: *const c_void,
    length: usize,
    options: *const bedplate_metal_source_options,
    out: Option<&mut MaybeUninit<Box<bedplate_metal_source>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises options as their fields describe.
        let mut options = unsafe { pointers::read_options(options, "options")?.to_options() }?;
        let library = if !code.is_null() {
            // SAFETY: the caller promises `length` bytes.
            let code = unsafe { pointers::slice(code.cast(), length, "code") }?;
            Library::new(code, options)?
        } else if let Some(path) = options.path.take() {
            Library::load(&path, options)?
        } else {
            bail!(NullPointer, "code and options->path are both null");
        };
        out.write(Box::new(bedplate_metal_source(library)));
        Ok(())
    })
}

/// Copies out the names of its kernels, each followed by a line feed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_metal_source_kernel_names(
    source: Option<&bedplate_metal_source>,
    buffer: *mut c_void,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    guard::status(|| {
        let mut names = Vec::new();
        for name in required(source, "source")?.0.kernel_names() {
            try_grow(&mut names, name.len() + 1, PURPOSE)?;
            names.extend(name.bytes().chain([b'\n']));
        }
        // SAFETY: the caller promises `capacity` bytes.
        unsafe { pointers::copy_out(&names, buffer.cast(), capacity, needed) }
    })
}

/// Type-checks every kernel. BEDPLATE_ERROR_COMPILE's message lists the errors.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_metal_source_check(
    source: Option<&bedplate_metal_source>,
) -> bedplate_status {
    guard::status(|| required(source, "source")?.0.check())
}

/// Compiles kernels on all CPUs, and keeps none. BEDPLATE_ERROR_COMPILE's message names each that
/// fails, with its errors.
///
/// With a `name_count` of 0 it takes every kernel. `constants` and `device` are as for
/// bedplate_metal_pipeline_create, and a function constant that is not given is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_metal_source_compile_all(
    source: Option<&bedplate_metal_source>,
    names: *const *const c_char,
    name_count: usize,
    constants: *const *const c_char,
    constant_count: usize,
    device: *const c_char,
) -> bedplate_status {
    guard::status(|| {
        let source = required(source, "source")?;
        // SAFETY: the caller promises strings.
        let (names, constants, device) = unsafe {
            (
                texts(names, name_count, "names")?,
                texts(constants, constant_count, "constants")?,
                device::find(device)?,
            )
        };
        let constants = try_collect(constants.into_iter().map(parse_constant), PURPOSE)?;
        let only = (!names.is_empty()).then_some(&names[..]);
        source.0.compile_all(only, constants, device)
    })
}

/// Frees a source. Its pipelines stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_metal_source_free(source: Option<Box<bedplate_metal_source>>) {
    guard::free(source);
}
