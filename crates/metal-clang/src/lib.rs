//! The front end for all of compute Metal: clang parses it against our standard library, and its
//! LLVM IR is imported into ours. clang is a program found at run time, and is never linked.
//!
//! | Module | Job |
//! |---|---|
//! | `source` | the entry point, [`Source`] |
//! | `toolchain`, `edits` | finding and running clang and opt, and the edits between them |
//! | `preprocess`, `tokens`, `words`, `files` | preprocessed text, and the user's files that it came from |
//! | `outline`, `attributes` | the kernels and function constants that a source declares |
//! | `rewrite`, `methods`, `casts`, `reinterpretations`, `selections`, `strings`, `swizzles` | C++ for the tokens that are not C++ |
//! | `entry`, `constants` | the generated code that calls one kernel |
//! | `library/` | our standard library for Metal |
//! | `diagnostics` | clang's errors in the user's terms |
//! | `verdict` | what Apple's compiler would refuse |
//! | `batch` | one kernel's share of the IR of many |
//! | `llvm`, `import` | reading LLVM's IR, and making ours from it |
//! | `signature` | what a compiled kernel expects of a launch |
//!
//! ```no_run
//! use bedplate_metal_clang::{Dispatch, Options, Source};
//!
//! let text = b"kernel void twice(device float* x, uint i [[thread_position_in_grid]]) { x[i] *= 2; }";
//! let source = Source::new(text, &Options::default())?;
//! let compiled = source.compile("twice", &[], &Dispatch::default())?;
//! assert_eq!(compiled.parameters[0].name, "x");
//! # Ok::<(), bedplate_base::error::Error>(())
//! ```

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod fuzzing;

mod attributes;
mod batch;
mod casts;
mod constants;
mod diagnostics;
mod edits;
mod entry;
mod files;
mod import;
mod llvm;
mod methods;
mod outline;
mod preprocess;
mod reinterpretations;
mod rewrite;
mod selections;
mod signature;
mod source;
mod strings;
mod swizzles;
mod tokens;
mod toolchain;
mod verdict;
mod words;

pub use constants::{Constant, ConstantKey, Number};
pub use preprocess::Options;
pub use signature::{Dispatch, Grid, Parameter};
pub use source::{Compiled, Source};
