//! Metal source, through the front end and into the CPU devices. Nothing is compiled or run.

#![no_main]

use std::sync::Arc;

use bedplate::base::error::Result;
use bedplate::metal::language::{Source, ir};
use bedplate_fuzz::memory::Budget;
use bedplate_fuzz::{BYTE_ORDER_MARK, accepted};
use bedplate_metal_checked::{Policy, Program};
use bedplate_metal_native::{LaunchClass, generate_cpp};

/// The bounds in docs/limits.md: for the source, and for each operation of a kernel.
const BUDGET: Budget = Budget {
    fixed_bytes: 64 << 10,
    per_input_byte: 100,
};
const BYTES_PER_OPERATION: usize = 400;
/// The limit on `constant` tables, which a short source can reach.
const TABLE_BYTES: usize = 1 << 20;

/// Larger kernels stop at the IR: each would take the time of thousands of small ones.
const MAX_REGISTERS: usize = 2000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    if text.contains("\r\n") {
        return;
    }
    let from_windows = format!("{BYTE_ORDER_MARK}{}", text.replace('\n', "\r\n"));
    let [source, from_windows] = [&text, &from_windows].map(|text| Source::new(text).unwrap());

    // An error at the very end stops it once the tree is built, before any constant is evaluated.
    let unfinished = Source::new(format!("{text}\n\n@")).unwrap();
    accepted(BUDGET.check(text.len(), || kernel_names(&unfinished)));

    let names = kernel_names(&source);
    assert_eq!(outcome(&kernel_names(&from_windows)), outcome(&names));
    let Some(name) = accepted(names).and_then(|mut names| names.pop()) else {
        return;
    };

    let kernel = source.compile(&name);
    assert_eq!(outcome(&from_windows.compile(&name)), outcome(&kernel));
    let Some(kernel) = accepted(kernel) else {
        return;
    };
    source.signature(&name).unwrap();
    if kernel.registers.len() <= MAX_REGISTERS {
        let budget = Budget {
            fixed_bytes: BUDGET.fixed_bytes
                + TABLE_BYTES
                + BYTES_PER_OPERATION * kernel.operations as usize,
            ..BUDGET
        };
        accepted(budget.check(text.len(), || Program::compile(&source, &name)));
        let strict = Arc::new(Policy::strict(&[]).unwrap());
        accepted(Program::compile_under(strict, &source, &name));
        accepted(source.compile_then(&name, write_cpp));
    }
});

fn kernel_names(source: &Source) -> Result<Vec<String>> {
    Ok(source.kernel_names()?.map(str::to_owned).collect())
}

/// The value, or the refusal without the line that it quotes.
fn outcome<T>(result: &Result<T>) -> Result<&T, Option<&str>> {
    result
        .as_ref()
        .map_err(|error| error.message().lines().next())
}

fn write_cpp(kernel: ir::Kernel) -> Result<()> {
    // One of the two for each kernel, which halves the time.
    let class = [LaunchClass::NoAlias, LaunchClass::Unbounded][kernel.registers.len() % 2];
    generate_cpp(kernel, class).map(drop)
}
