//! The Metal front end: source to a typed IR, which both CPU devices run.
//!
//! Source outside the supported subset is a `Compile` error that gives the line, the column and
//! the construct.
//!
//! | Module | Job |
//! |---|---|
//! | `source` | the entry point, [`Source`] |
//! | `outline` | where each item is, so that a kernel is compiled without the rest of its source |
//! | `lexer`, `literal`, `parser` | text to the syntax tree of `syntax`, in an `arena` |
//! | `lower` | checks the `types`, inlines calls, splits vectors and emits the IR |
//! | [`ir`], [`operands`], [`walk`] | the IR, what each of its operations reads, and walks over it |
//! | `checks` | the parts of the IR that only the strict device looks at |
//! | [`evaluate`] | what each operation computes, for constant folding and for the interpreter |
//! | `signature`, `launch` | the buffers that a kernel expects, and the [`Launch`] that binds them |
//! | `listing` | the text that a device quotes in its reports |
//! | `rules`, `finding` | the kinds of fault by name, and the report of one |
//! | `diagnostic`, [`limits`] | compile errors, and the sizes that a source may not exceed |
//!
//! ```
//! use bedplate_metal_language::{Source, ir::Scalar};
//!
//! let source = Source::new(
//!     "kernel void twice(device float* x [[buffer(0)]],
//!                        uint i [[thread_position_in_grid]]) { x[i] *= 2; }",
//! )?;
//! assert_eq!(&*source.compile("twice")?.memories[0].name, "x");
//! assert_eq!(source.signature("twice")?[0].element, Some(Scalar::F32));
//!
//! let error = Source::new("kernel void k() { goto end; }")?.compile("k").unwrap_err();
//! assert!(error.message().contains("line 1, column 19: `goto` is not supported"));
//! # Ok::<(), bedplate_base::error::Error>(())
//! ```

#![deny(unsafe_code)]

pub mod evaluate;
pub mod ir;
pub mod limits;
pub mod operands;
pub mod walk;

mod arena;
mod checks;
mod diagnostic;
mod finding;
#[allow(unsafe_code)]
mod launch;
mod lexer;
mod listing;
mod literal;
mod lower;
mod outline;
mod parser;
mod rules;
mod signature;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

pub use finding::{Finding, Witness};
pub use launch::{Binding, Launch};
pub use listing::{Listing, SourceLine, source_lines};
pub use rules::Rule;
pub use signature::{Block, Member, Parameter};
pub use source::Source;
pub use types::scalar_name;
