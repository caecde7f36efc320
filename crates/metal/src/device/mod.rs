//! The devices that run kernels, and choosing one by name.

mod apple;
mod backend;
mod checked;
mod memory;
mod native;
mod registry;

#[cfg(test)]
pub(crate) use backend::Backend;
pub use backend::Limits;
pub(crate) use backend::{Code, IrBackend, Pipeline, Program};
pub(crate) use memory::Memory;
pub use registry::Device;
