//! What a stream queues, and how it is carried out.

use std::sync::Arc;

use bedplate_base::error::Result;
use bedplate_metal_language::Binding;
use smallvec::SmallVec;

use crate::arguments::Packed;
use crate::buffer::{Buffer, BufferRange};
use crate::kernel::Kernel;
use crate::library::Plan;

/// One step. It holds all that it needs, so the caller may free its handles meanwhile.
// Nearly all are launches, so boxing those would only add an allocation.
#[allow(clippy::large_enum_variant)]
pub(super) enum Work {
    Launch(QueuedLaunch),
    /// Each buffer has been checked to reach its offset.
    Dispatch {
        plan: Box<Plan>,
        slots: Vec<Option<(Buffer, usize)>>,
    },
    Write {
        target: BufferRange,
        bytes: Vec<u8>,
    },
    Copy {
        target: BufferRange,
        source: BufferRange,
    },
}

pub(super) struct QueuedLaunch {
    pub kernel: Arc<Kernel>,
    pub buffers: SmallVec<[Buffer; 4]>,
    pub packed: Packed,
}

impl Work {
    /// Whether `next` can go to the device in one batch with this. A launch that is still being
    /// built cannot, since it would hold up those before it.
    pub fn batches_with(&self, next: &Self) -> bool {
        let (Self::Launch(this), Self::Launch(next)) = (self, next) else {
            return false;
        };
        let device = this.kernel.device();
        device.backend().prefers_batches()
            && device == next.kernel.device()
            && next
                .kernel
                .pipelines
                .if_built(next.packed.threads)
                .is_some()
    }
}

/// Runs one copy or dispatch, or launches that [`Work::batches_with`] put together.
///
/// # Safety
/// The promises that were made when the work was queued still hold.
pub(super) unsafe fn run<'a>(batch: impl Iterator<Item = &'a Work>) -> Result<()> {
    let mut launches = SmallVec::<[(&QueuedLaunch, SmallVec<[Binding<'_>; 8]>); 1]>::new();
    for work in batch {
        match work {
            // SAFETY: promised by the caller of `Stream::write`.
            Work::Write { target, bytes } => unsafe { target.fill_from(&bytes[..]) },
            // SAFETY: promised by the caller of `Stream::copy`.
            Work::Copy { target, source } => unsafe { target.copy_from(source) },
            Work::Dispatch { plan, slots } => {
                let bind = |(buffer, offset): &'a (Buffer, usize)| {
                    Binding::shared(&buffer.binding().bytes()[*offset..])
                };
                let bindings: Vec<_> = slots.iter().map(|slot| slot.as_ref().map(bind)).collect();
                // SAFETY: `Stream::dispatch` checked the slots, and its caller promised the rest.
                unsafe { plan.run(&bindings) }?;
            }
            Work::Launch(launch) => {
                launches.push((launch, launch.buffers.iter().map(Buffer::binding).collect()));
            }
        }
    }
    let Some((first, _)) = launches.first() else {
        return Ok(());
    };
    let mut ready = SmallVec::<[_; 1]>::new();
    for (QueuedLaunch { kernel, packed, .. }, bindings) in &launches {
        let pipeline = kernel.pipelines.get(packed.threads)?;
        ready.push((pipeline, packed.launch(bindings)));
    }
    // SAFETY: `Stream::launch` checked the arguments, and its caller promised the rest.
    unsafe { first.kernel.device().backend().run_batch(&ready) }
}
