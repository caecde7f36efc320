//! Edits to clang's output, before `opt` reads it.
//!
//! The optimiser takes a kernel to be free of faults, and would remove or hide those that `checked`
//! looks for. Each edit keeps one kind in sight, mostly as a call that the importer knows.
//!
//! | Module | Job |
//! |---|---|
//! | `function` | the function at hand, and where its pointers come from |
//! | `arithmetic` | shifts and divisions that C++ leaves undefined |
//! | `poison` | the same of constants, which clang has already folded |
//! | `variables` | unset variables, and indices into a thread's arrays |
//! | `copies` | reads whose value is not used, and the padding of structs |
//! | `exits` | SIMD functions in a branch that leaves a loop |

mod arithmetic;
mod copies;
mod exits;
mod function;
mod poison;
mod variables;

use function::Editor;
pub use variables::UNSET;

/// What is cached depends on these.
pub const SOURCES: &str = concat!(
    include_str!("mod.rs"),
    include_str!("arithmetic.rs"),
    include_str!("copies.rs"),
    include_str!("exits.rs"),
    include_str!("function.rs"),
    include_str!("poison.rs"),
    include_str!("variables.rs"),
);

/// `llvm` is clang's own output, in which arithmetic has no flags and each access has a line.
pub fn edit(llvm: &str) -> String {
    let llvm = &exits::keep_in_loops(&poison::replace(llvm));
    let mut editor = Editor::new(llvm);
    for line in llvm.lines() {
        let is_replaced = editor.read(line).and_then(|instruction| {
            editor.mark_elements(&instruction);
            match instruction.opcode {
                "shl" | "lshr" | "ashr" => editor.shift(&instruction),
                "sdiv" | "udiv" | "srem" | "urem" => editor.division(&instruction),
                "alloca" | "store" | "call" if editor.declares(&instruction) => {
                    editor.unset(&instruction)
                }
                "load" => editor.load(&instruction),
                "call" => editor.copy(&instruction),
                _ => None,
            }
        });
        if is_replaced.is_none() {
            editor.keep_line();
        }
    }
    editor.finish()
}
