//! The part of LLVM's textual IR that clang and opt write for a kernel.

mod lexer;
mod locations;
mod module;
mod parser;
mod types;

pub use module::{Block, Global, Instruction, Module, Typed, Value};
pub use parser::{Parser, parse};
pub use types::Type;
