//! One kernel of a module, on one device.

use std::sync::Arc;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::Result;
use bedplate_base::once::OnceCell;
use bedplate_metal_language::Binding;
use smallvec::SmallVec;

use crate::arguments::{Argument, Packed};
use crate::container::{Container, Format};
use crate::device::{Code, Device};
use crate::front_end::{FrontEnd, ModuleSource};
use crate::pipelines::Pipelines;
use crate::signature::Signature;

/// A kernel that a device has accepted. It outlives its module.
pub struct Kernel {
    name: String,
    device: &'static Device,
    signature: Signature,
    pub(super) pipelines: Arc<Pipelines>,
}

impl Kernel {
    /// `whole_source` keeps the container's whole code for the other kernels that are in it.
    pub(super) fn load(
        container: &Container,
        index: usize,
        whole_source: &OnceCell<ModuleSource>,
        front_end: FrontEnd,
        device: &'static Device,
    ) -> Result<Self> {
        let function = &container.functions()[index];
        let name = &function.name;
        let limits = device.limits();
        let mut signature = Signature::from_table(function, &limits)
            .map_err(|error| error.about(format_args!("kernel {name}")))?;

        let stored = container.code_of(index)?;
        let program = match container.format() {
            Format::Metallib => device.backend().load(name, Code::metallib(stored)?)?,
            Format::Metal => {
                let own = OnceCell::new();
                let cell = if container.has_own_code(index) {
                    &own
                } else {
                    whole_source
                };
                let source = cell.get_or_try_init(|| ModuleSource::new(stored))?;
                source.load(name, front_end, device, &mut signature)?
            }
        };
        Ok(Self {
            name: name.clone(),
            device,
            signature,
            pipelines: Arc::new(Pipelines::new(name, program, &limits)?),
        })
    }

    /// Runs the kernel on this thread and the pool, and returns when it has finished.
    ///
    /// Once its group size is built, this takes no lock and allocates nothing.
    ///
    /// # Safety
    /// The number and types of the arguments and the size of the group are checked here. Only the
    /// checked device checks the kernel itself, and on that device every call is sound. On the
    /// others, the caller promises that:
    ///
    /// - with these arguments, the kernel stays inside its buffers and its own arrays, and has none
    ///   of the other faults that the checked device reports;
    /// - until the launch ends, nothing else writes the bytes that the kernel reads, or accesses
    ///   those that it writes. The apple device copies memory that is not its own, so there a
    ///   kernel reads all of each such buffer, and writes all of one that it changes.
    #[inline]
    pub unsafe fn launch(&self, arguments: &[Argument<'_>]) -> Result<()> {
        let packed = self.pack(arguments)?;
        let mut buffers = SmallVec::<[Binding<'_>; 32]>::new();
        for argument in arguments {
            match argument {
                Argument::Host(binding) => buffers.push(*binding),
                Argument::Buffer(buffer) => buffers.push(buffer.binding()),
                Argument::Integer(_) | Argument::Real(_) => break,
            }
        }
        let pipeline = self.pipelines.get(packed.threads)?;
        // SAFETY: `pack` checked the arguments, and the caller promises the rest.
        unsafe { pipeline.run(&packed.launch(&buffers)) }
    }

    /// The element type that the source declares for buffer `index`, where that is known.
    pub fn buffer_dtype(&self, index: usize) -> Option<Dtype> {
        *self.signature.elements.get(index)?
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn device(&self) -> &'static Device {
        self.device
    }

    #[inline]
    pub(super) fn pack(&self, arguments: &[Argument<'_>]) -> Result<Packed> {
        Packed::new(&self.signature, arguments, self.pipelines.thread_limit)
            .map_err(|error| error.about(format_args!("kernel {}", self.name)))
    }
}
