//! Running launches as one command buffer.

use std::ptr::NonNull;

use bedplate_base::error::{ErrorKind, Result, error};
use bedplate_metal_language::{Binding, Launch};
use objc2::rc::autoreleasepool;
use objc2::runtime::ProtocolObject;
use objc2_metal::{
    MTLCommandBuffer, MTLCommandBufferStatus, MTLCommandEncoder, MTLCommandQueue,
    MTLComputeCommandEncoder, MTLComputePipelineState, MTLSize,
};

use super::copies::{copy, copy_if_changed};
use super::gpu::{Gpu, metal_error};
use super::memory::SharedBuffer;
use super::spans::Spans;

/// One launch of one kernel.
pub(super) struct Dispatch<'a> {
    pub name: &'a str,
    pub state: &'a ProtocolObject<dyn MTLComputePipelineState>,
    pub launch: Launch<'a>,
}

/// Runs `dispatches` in order, and waits for the GPU.
///
/// # Safety
/// As for `Pipeline::run`, for each launch.
pub(super) unsafe fn run(gpu: &Gpu, dispatches: &[Dispatch<'_>]) -> Result<()> {
    gpu.check_process()?;
    let bindings = dispatches
        .iter()
        .flat_map(|each| each.launch.buffers.iter().copied());
    // SAFETY: the caller keeps other threads from writing the bound memory.
    let staging = unsafe { Staging::new(gpu, bindings) }?;

    autoreleasepool(|_| {
        let unavailable = |what| error!(Device, "the GPU gave no {what}");
        let commands = gpu
            .queue
            .commandBuffer()
            .ok_or_else(|| unavailable("command buffer"))?;
        // Its dispatch type is serial, so each launch sees what those before it wrote.
        let encoder = commands
            .computeCommandEncoder()
            .ok_or_else(|| unavailable("encoder"))?;
        for dispatch in dispatches {
            encode(&encoder, dispatch, &staging);
        }
        encoder.endEncoding();
        commands.commit();
        commands.waitUntilCompleted();
        if commands.status() == MTLCommandBufferStatus::Completed {
            return Ok(());
        }
        let cause = commands.error().map_or_else(
            || error!(Device, "Metal gave no cause"),
            |cause| metal_error(ErrorKind::Device, &cause),
        );
        let names: Vec<_> = dispatches.iter().map(|each| each.name).collect();
        Err(cause.about(format_args!(
            "the GPU failed while running {}",
            names.join(", ")
        )))
    })?;
    // SAFETY: the GPU has finished, and the caller keeps other threads from what it wrote.
    unsafe { staging.copy_back() };
    Ok(())
}

fn encode(
    encoder: &ProtocolObject<dyn MTLComputeCommandEncoder>,
    Dispatch { state, launch, .. }: &Dispatch<'_>,
    staging: &Staging<'_>,
) {
    encoder.setComputePipelineState(state);
    for (slot, &binding) in launch.buffers.iter().enumerate() {
        let (buffer, offset) = staging.buffer_for(binding);
        // SAFETY: the offset is within the buffer, the slot was checked against the device's limit,
        // and the command buffer retains what is bound.
        unsafe { encoder.setBuffer_offset_atIndex(Some(&buffer.object), offset, slot) };
    }
    if !launch.scalars.is_empty() {
        let (start, length) = (NonNull::from(launch.scalars).cast(), launch.scalars.len());
        // SAFETY: Metal copies the bytes during the call; their length and slot were checked.
        unsafe { encoder.setBytes_length_atIndex(start, length, launch.buffers.len()) };
    }
    encoder.dispatchThreadgroups_threadsPerThreadgroup(size(launch.groups), size(launch.threads));
}

fn size(extents: [u32; 3]) -> MTLSize {
    let [width, height, depth] = extents.map(|extent| extent as usize);
    MTLSize {
        width,
        height,
        depth,
    }
}

/// Copies of the bound memory that is not this GPU's own.
struct Staging<'a> {
    gpu: &'a Gpu,
    foreign: Vec<Binding<'a>>,
    spans: Spans,
    /// One for each span.
    copies: Vec<SharedBuffer>,
}

impl<'a> Staging<'a> {
    /// # Safety
    /// Meanwhile nothing writes the bound memory that is not the GPU's.
    unsafe fn new(gpu: &'a Gpu, bindings: impl Iterator<Item = Binding<'a>>) -> Result<Self> {
        let foreign: Vec<_> = bindings
            .filter(|&each| gpu.allocations.find(each).is_none())
            .collect();
        let range =
            |each: &Binding<'_>| each.start().addr()..each.start().addr() + each.bytes().len();
        let spans = Spans::covering(foreign.iter().map(range).collect());
        let copies = spans.ranges().iter().map(|span| gpu.allocate(span.len()));
        let staging = Self {
            gpu,
            foreign,
            copies: copies.collect::<Result<_>>()?,
            spans,
        };
        for &binding in &staging.foreign {
            // SAFETY: the copies are new, and the caller promises the rest.
            unsafe { copy(binding, staging.copy_of(binding)) };
        }
        Ok(staging)
    }

    fn buffer_for(&self, binding: Binding<'_>) -> (SharedBuffer, usize) {
        if let Some(own) = self.gpu.allocations.find(binding) {
            return own;
        }
        let (span, offset) = self.spans.locate(binding.start().addr());
        (self.copies[span].clone(), offset)
    }

    /// # Safety
    /// As for `new`. The GPU is done with the copies, and nothing reads a buffer that it changed.
    unsafe fn copy_back(&self) {
        for &binding in &self.foreign {
            // SAFETY: memory that a kernel changed is writable, and the caller promises the rest.
            unsafe { copy_if_changed(self.copy_of(binding), binding) };
        }
    }

    fn copy_of(&self, binding: Binding<'_>) -> Binding<'_> {
        let (span, offset) = self.spans.locate(binding.start().addr());
        Binding::shared(&self.copies[span].binding().bytes()[offset..][..binding.bytes().len()])
    }
}
