//! Threads for work that blocks: reads, writes, streams and compilers.
//!
//! They are separate from the compute pool. One starts when a job finds none idle, and exits after
//! a few seconds without work. A forked child starts with none.

mod for_each;
mod queue;
mod threads;

pub use for_each::{for_each, map};
pub use queue::JobQueue;
pub use threads::{run, spawn};
