//! What a kernel does with its buffers, which decides how a launch of it is watched.

use bedplate_metal_language::Launch;
use bedplate_metal_language::ir::{Kernel, Space};

use super::regions::{Parameter, Region, written_regions};

pub struct Usage {
    /// For each memory, whether it is read and whether it is written.
    pub(super) memories: Vec<(bool, bool)>,
    /// Whether it uses the result of an atomic on a buffer, which depends on the order of groups.
    pub depends_on_order: bool,
}

impl Usage {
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
