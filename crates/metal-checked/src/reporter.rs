//! Naming threads, lines and memories in a report.

use bedplate_metal_language::ir::{MemoryId, Position, Space};
use bedplate_metal_language::{Listing, SourceLine};

use crate::grid::position_in;
use crate::origin::Site;
use crate::steps::Bytecode;

/// Turns the machine's numbers into the source's terms.
pub struct Reporter<'a> {
    pub code: &'a Bytecode,
    pub listing: &'a dyn Listing,
    pub group_size: [u32; 3],
}

impl Reporter<'_> {
    pub fn position(&self, site: Site) -> Position {
        self.code.positions[site.step()]
    }

    pub fn quote(&self, site: Site) -> SourceLine {
        self.listing.quote(self.position(site))
    }

    pub fn line(&self, site: Site) -> String {
        self.quote(site).location()
    }

    pub fn thread(&self, thread: usize) -> String {
        let [x, y, z] = position_in(self.group_size, thread);
        format!("thread ({x}, {y}, {z})")
    }

    pub fn memory(&self, id: MemoryId) -> String {
        let memory = self.code.kernel.memory(id);
        let kind = match memory.space {
            Space::Buffer { .. } => "buffer",
            Space::Table(_) => "constant",
            Space::Threadgroup { .. } => "threadgroup memory",
            Space::Thread { .. } => "thread memory",
        };
        format!("{kind} `{}`", memory.name)
    }
}
