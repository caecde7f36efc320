//! The checked device: an interpreter of Metal kernels that reports their faults.
//!
//! It finds out-of-bounds and misaligned accesses, uses of uninitialised values, data races and
//! divergent barriers. It has no unsafe code, so any kernel may be run with any arguments.
//!
//! One threadgroup runs at a time on each worker. Each step is done for all of the group's active
//! threads at once, so that they share the cost of decoding it. Arithmetic is done once if the
//! operands are the same in every thread, and otherwise in loops that vectorise. A step's addresses
//! are checked together, and one by one only if that fails.
//!
//! | Module | Job |
//! |---|---|
//! | `program` | [`Program`]: compiles a kernel, and spreads a launch's groups over the pool |
//! | `translate`, `writes`, `steps` | flatten the IR into bytecode |
//! | `machine` | the state of one threadgroup, and its control flow |
//! | `arithmetic`, `exponential`, `simd`, `load_store`, `matrix_ops`, `atomics` | the other steps |
//! | `row`, `memory`, `cells`, `matrices` | registers, memories and SIMD-group matrices |
//! | `access`, `transfer` | check the addresses of a step, and carry its accesses out |
//! | `threads`, `grid` | sets and positions of threads |
//! | `origin` | tracks uninitialised values |
//! | `races`, `threadgroup_races`, `buffer_races` | find races on threadgroup memory and on buffers |
//! | `strict` | the rules that only the strict device has |
//! | `fault`, `reporter`, `fault_log` | the faults and their reports, and those that a launch has met |
//! | `policy` | which faults count, and what they do to a launch |
//!
//! ```
//! use bedplate_metal_checked::Program;
//! use bedplate_metal_language::{Binding, Launch, Source};
//!
//! let source = "kernel void count(device uchar* out [[buffer(0)]],
//!                                 uint i [[thread_position_in_grid]]) { out[i] = i; }";
//! let program = Program::compile(&Source::new(source)?, "count")?;
//! let mut out = [0; 4];
//! let buffers = &[Binding::new(&mut out)];
//! let launch = Launch { buffers, scalars: &[], groups: [1; 3], threads: [4, 1, 1] };
//! program.run(&launch)?;
//!
//! let fault = program.run(&Launch { threads: [5, 1, 1], ..launch }).unwrap_err();
//! assert!(fault.message().contains("out-of-bounds write of buffer `out`"));
//! assert_eq!(out, [0, 1, 2, 3]);
//! # Ok::<(), bedplate_base::error::Error>(())
//! ```

#![forbid(unsafe_code)]

mod access;
mod arithmetic;
mod atomics;
mod buffer_races;
mod cells;
mod exponential;
mod fault;
mod fault_log;
mod grid;
mod load_store;
mod machine;
mod matrices;
mod matrix_ops;
mod memory;
mod origin;
mod policy;
mod program;
mod races;
mod reporter;
mod row;
mod simd;
mod steps;
mod strict;
mod threadgroup_races;
mod threads;
mod transfer;
mod translate;
mod writes;

#[cfg(test)]
mod tests;

pub use policy::{KernelPolicy, Policy};
pub use program::Program;

/// Tests turn the fast ways of accessing memory off, to compare them with the general ones.
#[inline(always)]
fn takes_shortcuts() -> bool {
    #[cfg(test)]
    return tests::shortcuts::TAKES_SHORTCUTS.get();
    #[cfg(not(test))]
    true
}
