//! Writes a vectorised kernel as one C++ function.

mod control;
mod emitter;
mod memory;
mod prelude;
mod spills;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use bedplate_base::error::Result;
use bedplate_base::memory::{ensure_room, try_repeat};
use bedplate_metal_language::ir::{Kernel, Memory, Space};

use crate::codegen::PURPOSE;
use crate::codegen::interleave::Interleaving;
use crate::codegen::launch_class::LaunchClass;
use crate::codegen::scratch::Scratch;
use crate::codegen::vector_kernel::VectorKernel;
use emitter::{Block, Emitter, Kind};

/// Returns the source, and the kernel's scratch memory with the spill slots added.
pub fn emit(kernel: &Kernel, vectorised: &VectorKernel) -> Result<(String, Scratch)> {
    let VectorKernel {
        graph,
        levels,
        segments,
        layout,
        ..
    } = vectorised;
    let mut scratch = vectorised.scratch;
    scratch.keeps_frames = layout.bundle != [1; 3];
    let spill_slots = spills::assign(graph, levels, segments, &mut scratch)?;
    let mut emitter = Emitter {
        graph,
        levels,
        interleaving: Interleaving::new(graph, &vectorised.uniformity),
        launch_class: vectorised.launch_class,
        bundle: layout.bundle,
        outline_regions: vectorised.outline_regions,
        spill_slots,
        frame_stride: if scratch.keeps_frames {
            scratch.per_chunk
        } else {
            0
        },
        blocks: vec![Block::new(Kind::Group, None)],
        depths: try_repeat(None, graph.len(), PURPOSE)?,
        rows: HashMap::new(),
        names_made: 0,
        failure: None,
    };
    emitter.declare_shared_variables(segments);
    emitter.segments(segments);
    emitter.failure.map_or(Ok(()), Err)?;
    let table_bytes = |memory: &Memory| match &memory.space {
        Space::Table(bytes) => 64 + 4 * bytes.len(),
        _ => 0,
    };
    let tables: usize = kernel.memories.iter().map(table_bytes).sum();
    // The text is copied three times, and a string may double as it grows.
    ensure_room(5 * (tables + emitter.blocks[0].text_bytes()), PURPOSE)?;
    let functions = functions(
        kernel,
        vectorised.launch_class,
        &emitter.blocks[0].lines.join("\n"),
    );
    Ok((prelude::for_kernel(&functions) + &functions, scratch))
}

/// The buffers are parameters of an inner function, because only there does `__restrict` count.
fn functions(kernel: &Kernel, launch_class: LaunchClass, group: &str) -> String {
    let (mut tables, mut slots) = (String::new(), BTreeSet::new());
    for (index, memory) in kernel.memories.iter().enumerate() {
        match &memory.space {
            Space::Buffer { slot, .. } => drop(slots.insert(*slot)),
            Space::Table(bytes) => {
                let _ = write!(tables, "static const u8 table{index}[] = {{");
                for (place, byte) in bytes.iter().enumerate() {
                    let _ = write!(tables, "{}{byte}", if place == 0 { "" } else { "," });
                }
                tables.push_str("};\n");
            }
            Space::Threadgroup { .. } | Space::Thread { .. } => {}
        }
    }
    let restrict = if launch_class == LaunchClass::NoAlias {
        "__restrict "
    } else {
        ""
    };
    let parameters: String = slots
        .iter()
        .map(|slot| format!(", char *{restrict}buffer{slot}"))
        .collect();
    let arguments: String = slots
        .iter()
        .map(|slot| format!(", launch->buffers[{slot}]"))
        .collect();
    format!(
        "\n{tables}NOINLINE void run(PARAMETERS{parameters}) {{\nFOR_EACH_GROUP {{\n{group}\n}}\n}}\n\
         KERNEL {{ run(ARGUMENTS{arguments}); }}\n"
    )
}
