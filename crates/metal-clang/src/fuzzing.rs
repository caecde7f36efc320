//! The two parsers without clang, for the fuzz target.

use std::path::Path;

use bedplate_base::error::Result;

use crate::edits;
use crate::entry::Unit;
use crate::files::{Files, Line};
use crate::import::{Context, import};
use crate::signature::Dispatch;
use crate::tokens::Tokens;

/// The C++ for all the kernels of preprocessed source.
pub fn rewrite(text: &str) -> Result<String> {
    let files = Files::new("source", text.as_bytes(), false);
    let unit = Unit::new(Tokens::new(text.to_owned(), Path::new("source"), files)?)?;
    let kernels: Vec<_> = unit.outline.entries.iter().map(|entry| entry.1).collect();
    unit.cpp(&kernels, "")
}

/// How many operations the kernel in this LLVM IR has.
pub fn operations(llvm: &str) -> Result<u32> {
    let context = Context {
        name: "kernel",
        parameters: &[("parameter", Line::default()); 8],
        dispatch: &Dispatch::default(),
        files: &Files::new("source", b"", false),
    };
    // The edits are given this text too, since they read the same language.
    drop(edits::edit(llvm));
    Ok(import(llvm, &context)?.map_or(0, |(kernel, _)| kernel.operations))
}
