//! A GPU as a backend.

use std::any::Any;
use std::sync::Arc;

use bedplate_base::error::{ErrorKind, Result, bail, error};
use bedplate_metal_language::{Binding, Launch};
use objc2::rc::{Retained, autoreleasepool};
use objc2_foundation::{NSError, NSString};
use objc2_metal::{MTLComputePipelineState, MTLDevice, MTLLibrary};

use super::batch::{self, Dispatch};
use super::gpu::{Gpu, metal_error, saturated};
use super::memory::{Object, SharedBuffer};
use crate::device::backend::{Backend, Code, Limits, Pipeline, Program};
use crate::device::memory::Memory;

/// The GPU at `index` in Metal's list.
pub fn open(index: usize) -> Result<Box<dyn Backend>> {
    Ok(Box::new(AppleDevice(Arc::new(Gpu::open(index)?))))
}

struct AppleDevice(Arc<Gpu>);

impl Backend for AppleDevice {
    fn description(&self) -> String {
        self.0.name.clone()
    }

    fn limits(&self) -> Limits {
        self.0.limits
    }

    fn memory_bytes(&self) -> u64 {
        self.0.device.recommendedMaxWorkingSetSize()
    }

    fn load(&self, name: &str, code: Code<'_>) -> Result<Box<dyn Program>> {
        let gpu = &self.0;
        gpu.check_process()?;
        autoreleasepool(|_| {
            let refused = |cause: Retained<NSError>| {
                metal_error(ErrorKind::Compile, &cause).about(format_args!("kernel {name}"))
            };
            let library = gpu.library(code).map_err(refused)?;
            let Some(function) = library.newFunctionWithName(&NSString::from_str(name)) else {
                bail!(
                    Compile,
                    "kernel {name}: the code defines no kernel of that name"
                );
            };
            let state = gpu
                .device
                .newComputePipelineStateWithFunction_error(&function);
            Ok(Box::new(GpuKernel {
                name: name.to_owned(),
                state: state.map_err(refused)?,
                gpu: Arc::clone(gpu),
            }) as Box<dyn Program>)
        })
    }

    fn allocate(&self, length: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(GpuMemory::zeroed(&self.0, length)?))
    }

    fn prefers_batches(&self) -> bool {
        true
    }

    unsafe fn run_batch(&self, launches: &[(&dyn Pipeline, Launch<'_>)]) -> Result<()> {
        let dispatches = launches.iter().map(|(pipeline, launch)| {
            let kernel: &GpuKernel = (*pipeline as &dyn Any).downcast_ref()?;
            Some(kernel.dispatch(launch))
        });
        let dispatches: Vec<_> = dispatches.collect::<Option<_>>().ok_or_else(|| {
            error!(
                Internal,
                "the apple device was given another device's kernel"
            )
        })?;
        // SAFETY: the caller's promises are passed on.
        unsafe { batch::run(&self.0, &dispatches) }
    }
}

/// Both the program and its pipelines: Metal's pipeline state serves every group size.
#[derive(Clone)]
struct GpuKernel {
    name: String,
    state: Object<dyn MTLComputePipelineState>,
    gpu: Arc<Gpu>,
}

impl GpuKernel {
    fn dispatch<'a>(&'a self, launch: &Launch<'a>) -> Dispatch<'a> {
        Dispatch {
            name: &self.name,
            state: &self.state,
            launch: *launch,
        }
    }
}

impl Program for GpuKernel {
    fn threadgroup_bytes(&self) -> usize {
        self.state.staticThreadgroupMemoryLength()
    }

    fn thread_limit(&self) -> Option<u32> {
        Some(saturated(self.state.maxTotalThreadsPerThreadgroup()))
    }

    fn specialise(&self, _threads: [u32; 3]) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(self.clone()))
    }
}

impl Pipeline for GpuKernel {
    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        unsafe { batch::run(&self.gpu, &[self.dispatch(launch)]) }
    }
}

/// A buffer that is listed in its GPU's allocations.
struct GpuMemory {
    buffer: SharedBuffer,
    gpu: Arc<Gpu>,
}

impl GpuMemory {
    fn zeroed(gpu: &Arc<Gpu>, length: usize) -> Result<Self> {
        let buffer = gpu.allocate(length)?;
        gpu.allocations.insert(&buffer);
        let gpu = Arc::clone(gpu);
        Ok(Self { buffer, gpu })
    }
}

impl Memory for GpuMemory {
    fn binding(&self) -> Binding<'_> {
        self.buffer.binding()
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        // A forked child leaves it listed, and so never asks Metal to free it.
        if self.gpu.check_process().is_ok() {
            self.gpu.allocations.remove(&self.buffer);
        }
    }
}
