//! The original data loader.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use bedplate_base::error::{Result, bail};
use bedplate_tokens::{CxxLibrary, Engine, LoaderOptions, Shape, TokenLoader};

use super::{bedplate_token_buffers, bedplate_token_format, bedplate_token_stats};
use crate::ffi::dtype::bedplate_dtype;
use crate::ffi::guard;
use crate::ffi::io::bedplate_io;
use crate::ffi::pointers::{self, Extensible, required};
use crate::ffi::status::bedplate_status;

/// Batches from one token file, sampled with replacement or walked in order.
pub struct bedplate_token_loader(TokenLoader);

/// The generator of random starts: one of the BEDPLATE_TOKEN_ENGINE_ numbers.
pub type bedplate_token_engine = i32;

/// std::mt19937_64.
pub const BEDPLATE_TOKEN_ENGINE_MT19937_64: bedplate_token_engine = 0;
/// std::mt19937, which takes the seed modulo 2^32.
pub const BEDPLATE_TOKEN_ENGINE_MT19937: bedplate_token_engine = 1;

/// Whose std::uniform_int_distribution to follow: one of the BEDPLATE_CXX_LIBRARY_ numbers.
pub type bedplate_cxx_library = i32;

/// libstdc++ on Linux, and libc++ elsewhere.
pub const BEDPLATE_CXX_LIBRARY_PLATFORM: bedplate_cxx_library = 0;
/// GCC's libstdc++.
pub const BEDPLATE_CXX_LIBRARY_LIBSTDCXX: bedplate_cxx_library = 1;
/// LLVM's libc++.
pub const BEDPLATE_CXX_LIBRARY_LIBCXX: bedplate_cxx_library = 2;

/// Options of bedplate_token_loader_create.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_token_loader_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// A token that is not below this is an error; 0 checks nothing.
    pub vocab_size: u64,
    /// The generator of random starts.
    pub engine: bedplate_token_engine,
    /// The rule that turns its output into a start.
    pub cxx_library: bedplate_cxx_library,
    /// The type of a raw file's tokens, by default uint16. A file that records another is refused.
    pub token_dtype: bedplate_dtype,
    /// How the file's format is decided.
    pub format: bedplate_token_format,
    /// How the file is read.
    pub io: bedplate_io,
    /// The most threads that fill one batch; 0 chooses from its size.
    pub threads: u32,
}

// SAFETY: `repr(C)`, starts with its size, has no padding, and holds only integers.
unsafe impl Extensible for bedplate_token_loader_options {}

fn convert(options: &bedplate_token_loader_options) -> Result<LoaderOptions> {
    Ok(LoaderOptions {
        engine: match options.engine {
            BEDPLATE_TOKEN_ENGINE_MT19937_64 => Engine::Mt19937_64,
            BEDPLATE_TOKEN_ENGINE_MT19937 => Engine::Mt19937,
            other => bail!(
                InvalidArgument,
                "engine is {other}; pass one of the BEDPLATE_TOKEN_ENGINE_ numbers"
            ),
        },
        library: match options.cxx_library {
            BEDPLATE_CXX_LIBRARY_PLATFORM => CxxLibrary::default(),
            BEDPLATE_CXX_LIBRARY_LIBSTDCXX => CxxLibrary::Libstdcxx,
            BEDPLATE_CXX_LIBRARY_LIBCXX => CxxLibrary::Libcxx,
            other => bail!(
                InvalidArgument,
                "cxx_library is {other}; pass one of the BEDPLATE_CXX_LIBRARY_ numbers"
            ),
        },
        hint: super::format_hint(options.token_dtype, options.format)?,
        reading: super::read_options(options.io, options.threads, options.vocab_size)?,
    })
}

/// Opens a token file, or a folder's shards. One must hold more than `context_length` tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_loader_create(
    path: *const c_char,
    context_length: usize,
    seed: u64,
    options: *const bedplate_token_loader_options,
    out: Option<&mut MaybeUninit<Box<bedplate_token_loader>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises a string and an option struct.
        let (path, options) = unsafe {
            (
                pointers::path(path, "path")?,
                pointers::read_options(options, "options")?,
            )
        };
        let loader = TokenLoader::open(path, context_length, seed, &convert(&options)?)?;
        out.write(Box::new(bedplate_token_loader(loader)));
        Ok(())
    })
}

/// Closes the file.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_loader_free(loader: Option<Box<bedplate_token_loader>>) {
    guard::free(loader);
}

/// How many tokens the file holds; 0 for a null loader.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_loader_token_count(loader: Option<&bedplate_token_loader>) -> u64 {
    guard::value_or(0, || Ok(required(loader, "loader")?.0.tokens()))
}

/// Counts its files that have a loss mask beside them, which only a stream can apply.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_loader_count_masks(
    loader: Option<&bedplate_token_loader>,
    out: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    guard::status(|| {
        required(out, "out")?.write(required(loader, "loader")?.0.count_masks()?);
        Ok(())
    })
}

/// Writes `batch` rows of `length` tokens that start uniformly at random.
///
/// A call that fails leaves the generator where it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_loader_next_batch(
    loader: Option<&bedplate_token_loader>,
    batch: usize,
    length: usize,
    buffers: *const bedplate_token_buffers,
) -> bedplate_status {
    guard::status(|| {
        // SAFETY: the caller promises the struct and its arrays.
        let mut buffers = unsafe { super::buffers(buffers) }?;
        required(loader, "loader")?
            .0
            .next_batch(Shape::new(batch, length)?, &mut buffers)
    })
}

/// As bedplate_token_stream_undo, for bedplate_token_loader_next_batch.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_loader_undo(loader: Option<&bedplate_token_loader>) -> i32 {
    guard::value_or(0, || Ok(required(loader, "loader")?.0.undo().into()))
}

/// Writes batch `index` of a walk through the file. It does not use the generator.
///
/// Row b starts at ((index * batch + b) * length) mod (tokens - length - 1), or at 0 where that
/// modulus is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_loader_seq_batch(
    loader: Option<&bedplate_token_loader>,
    index: i64,
    batch: usize,
    length: usize,
    buffers: *const bedplate_token_buffers,
) -> bedplate_status {
    guard::status(|| {
        // SAFETY: the caller promises the struct and its arrays.
        let mut buffers = unsafe { super::buffers(buffers) }?;
        required(loader, "loader")?
            .0
            .seq_batch(index, Shape::new(batch, length)?, &mut buffers)
    })
}

/// Reports how the rows so far were read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_loader_get_stats(
    loader: Option<&bedplate_token_loader>,
    out: *mut bedplate_token_stats,
) -> bedplate_status {
    guard::status(|| {
        let stats = required(loader, "loader")?.0.stats();
        // SAFETY: the caller promises a report struct.
        unsafe { pointers::write_report(out, stats.into(), "out") }
    })
}
