//! The traits that each kind of device implements.
//!
//! A kernel becomes runnable in two steps, and the caller caches both: [`Backend::load`] once per
//! kernel, then [`Program::specialise`] once per group size. Backends keep no table of kernels and
//! know nothing of streams.

use std::any::Any;
use std::sync::Arc;

use bedplate_base::error::{Result, bail};
use bedplate_base::reading::memory_limit;
use bedplate_metal_checked::Policy;
use bedplate_metal_language::{Launch, Listing, Source, ir, limits};

use super::memory::{HostMemory, Memory};
use crate::container::Format;

/// What a device allows. Launches are checked against it before a device sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Argument slots: one per buffer, and one for all the scalars.
    pub slots: usize,
    /// The product of a group's three extents.
    pub threads_per_group: u32,
    /// The threadgroup memory of one group.
    pub threadgroup_bytes: usize,
    /// Threads per SIMD group.
    pub simd_width: u32,
}

impl Limits {
    /// Those of Apple's own GPUs, which the CPU devices adopt so that what passes there fits here.
    pub(crate) const APPLE_GPU: Self = Self {
        slots: limits::MAX_SLOTS as usize,
        threads_per_group: ir::MAX_GROUP_THREADS,
        threadgroup_bytes: 32768,
        simd_width: ir::SIMD_WIDTH,
    };
}

/// The code that holds a kernel.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// Metal source, which may define other kernels too. Line numbers count from its start.
    Source(&'a Source),
    /// Apple's binary format.
    #[cfg_attr(not(target_os = "macos"), allow(dead_code))]
    Metallib(&'a [u8]),
}

impl<'a> Code<'a> {
    /// Code that is labelled a metallib. Text is refused here, since no device would load it.
    pub fn metallib(binary: &'a [u8]) -> Result<Self> {
        if Format::of(binary) == Format::Metal
            && !binary.contains(&0)
            && str::from_utf8(binary).is_ok()
        {
            bail!(
                Unsupported,
                "the module is labelled a metallib but holds text, which no device will load; TVM \
                 gives that label to whatever tvm_callback_metal_compile returns, so compile \
                 without that callback, or load the text as format \"metal\""
            );
        }
        Ok(Self::Metallib(binary))
    }

    /// The source, for a device that cannot run Apple's binaries.
    pub fn source(self) -> Result<&'a Source> {
        match self {
            Self::Source(source) => Ok(source),
            Self::Metallib(_) => bail!(
                Unsupported,
                "the module is a metallib, which only the apple device can run; export it as \
                 Metal source to run it on a CPU (in TVM, compile it with no \
                 tvm_callback_metal_compile registered)"
            ),
        }
    }
}

/// Something that runs kernels. Any thread may call it, several at once.
pub trait Backend: Send + Sync {
    /// One line for people: the compiler, or the GPU's name.
    fn description(&self) -> String;

    /// What it allows.
    fn limits(&self) -> Limits {
        Limits::APPLE_GPU
    }

    /// How much memory its buffers may take in all.
    fn memory_bytes(&self) -> u64 {
        memory_limit()
    }

    /// Checks the kernel `name` in `code`. Refused source is a `Compile` error.
    fn load(&self, name: &str, code: Code<'_>) -> Result<Box<dyn Program>>;

    /// Itself, if it runs our IR.
    fn as_ir_backend(&self) -> Option<&dyn IrBackend> {
        None
    }

    /// What judges a source by Metal's own rules before the device runs it, if anything does.
    fn strict_policy(&self) -> Option<&Arc<Policy>> {
        None
    }

    /// `length` zeroed bytes that both the host and kernels can use.
    fn allocate(&self, length: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HostMemory::zeroed(length)?))
    }

    /// Whether [`Backend::run_batch`] is cheaper than the same launches one by one.
    fn prefers_batches(&self) -> bool {
        false
    }

    /// Runs launches of this device's pipelines in order, and stops at the first failure.
    ///
    /// # Safety
    /// As for [`Pipeline::run`], for each launch.
    unsafe fn run_batch(&self, batch: &[(&dyn Pipeline, Launch<'_>)]) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        batch
            .iter()
            .try_for_each(|(pipeline, launch)| unsafe { pipeline.run(launch) })
    }
}

/// A backend that takes kernels from any front end.
pub trait IrBackend: Sync {
    /// Takes `kernel`, whose positions refer to `listing`. It recurses as deep as the kernel nests.
    fn load_ir(&self, kernel: ir::Kernel, listing: Arc<dyn Listing>) -> Result<Box<dyn Program>>;
}

/// A kernel that a device has accepted.
pub trait Program: Send + Sync {
    /// The threadgroup memory that the kernel declares.
    fn threadgroup_bytes(&self) -> usize;

    /// The kernel's own limit on threads per group, where it is below the device's.
    fn thread_limit(&self) -> Option<u32> {
        None
    }

    /// Builds whatever does not depend on the group size, to make [`Program::specialise`] quick.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the kernel runnable for groups of `threads` (x, y, z), which are within the limits.
    ///
    /// It may block on a compiler. Several threads call it at once for different kernels or sizes.
    fn specialise(&self, threads: [u32; 3]) -> Result<Box<dyn Pipeline>>;
}

/// A kernel that is ready to run with one group size.
pub trait Pipeline: Any + Send + Sync {
    /// Runs every group, and returns when all have finished.
    ///
    /// Several threads may run one pipeline at once, and a forked child runs those it inherited.
    ///
    /// # Safety
    /// `launch` was checked against the kernel's signature and the device's limits, and it meets
    /// the contract of [`Kernel::launch`](crate::Kernel::launch).
    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()>;

    /// Runs a grid whose groups differ in size. Each part has a pipeline of this one's program, and
    /// the position of its first group.
    ///
    /// # Safety
    /// As for [`Pipeline::run`], for each part.
    unsafe fn run_parts(&self, parts: &[(&dyn Pipeline, Launch<'_>, [u32; 3])]) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        (parts.iter()).try_for_each(|(pipeline, launch, _)| unsafe { pipeline.run(launch) })
    }
}
