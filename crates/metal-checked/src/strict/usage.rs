//! What a kernel does with its buffers, which decides how a launch of it is watched.

use bedplate_metal_language::Launch;
use bedplate_metal_language::ir::{AtomicOperation, Kernel, Space};

use super::order::Kind;
use super::regions::{Parameter, Region, written_regions};

pub struct Usage {
    /// For each memory, whether it is read and whether it is written.
    pub(super) memories: Vec<(bool, bool)>,
    /// Whether it uses the result of an atomic on a buffer, which depends on the order of groups.
    pub depends_on_order: bool,
    /// Whether it adds atomically, and has no way to order threads by atomics: no fence, and no use
    /// of the value that an atomic replaced. Only a barrier then orders a sum with its other uses.
    pub(super) only_sums: bool,
}

impl Usage {
    /// What an atomic counts as. Clearing a sum or taking it counts as a plain access, so that it
    /// races with additions. A buffer's sum may be polled, to stop early.
    pub fn kind_of(&self, operation: AtomicOperation, space: &Space) -> Kind {
        match (operation, self.only_sums) {
            (AtomicOperation::Load, true) if matches!(space, Space::Threadgroup { .. }) => {
                Kind::Read
            }
            (AtomicOperation::Load, _) => Kind::AtomicRead,
            (AtomicOperation::Exchange(_), true) => Kind::Write,
            _ => Kind::AtomicWrite,
        }
    }

    /// The parts of the launch's buffers that can race.
    pub fn regions<'a>(
        &self,
        kernel: &Kernel,
        cell_bytes: &[u32],
        launch: &Launch<'a>,
    ) -> Vec<Region<'a>> {
        let memories = kernel.memories.iter().zip(&self.memories).enumerate();
        written_regions(
            memories.filter_map(|(memory, (declared, &(is_read, is_written)))| {
                let Space::Buffer { slot, .. } = declared.space else {
                    return None;
                };
                Some(Parameter {
                    memory,
                    bytes: launch.buffers.get(slot as usize)?.bytes(),
                    cell_bytes: cell_bytes[memory],
                    is_read,
                    is_written,
                })
            }),
        )
    }
}
