//! From LLVM's IR, with everything inlined, to ours.
//!
//! | Module | Job |
//! |---|---|
//! | `flow`, `control`, `returns`, `declarations` | the graph of blocks, and structured statements for it |
//! | `memories`, `points_to` | what the kernel can address, and which of it each pointer may |
//! | `context`, `state` | what the importer is told, and what it keeps |
//! | `parts`, `values` | registers, constants, and emitting an operation |
//! | `instructions`, `arithmetic`, `pointers`, `access` | LLVM's instructions |
//! | `calls` | LLVM's intrinsics, and the functions that the library leaves undefined |
//! | `matrices`, `variables` | `simdgroup_matrix`, and the marks that `edits` puts on variables |
//! | `checks` | what only the strict device looks at |

mod access;
mod arithmetic;
mod calls;
mod checks;
mod context;
mod control;
mod declarations;
mod flow;
mod instructions;
mod matrices;
mod memories;
mod parts;
mod pointers;
mod points_to;
mod returns;
mod state;
mod values;
mod variables;

use std::collections::{HashMap, HashSet};

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{Kernel, Position};

use crate::entry::ENTRY;
use crate::llvm;
use crate::signature::Parameter;

pub use context::{Context, malformed};
use matrices::Matrices;
use memories::Memories;
use points_to::PointsTo;
use state::Importer;

/// The kernel, and the parameters that a launch binds. It recurses as deep as the kernel is long.
///
/// `None` if it was compiled with whole matrices, and needs each lane to hold its part of them.
pub fn import(text: &str, context: &Context<'_>) -> Result<Option<(Kernel, Vec<Parameter>)>> {
    let module = llvm::parse(text, ENTRY)?;
    let flow = flow::Flow::of(&module.blocks)?;
    let mut memories = Memories::of(&module, context)?;
    let points_to = PointsTo::of(&module, &flow, &memories);
    let Some(matrices) = Matrices::of(&module, &points_to, &memories.list) else {
        return Ok(None);
    };
    let kernel = Kernel {
        name: context.name.to_owned(),
        memories: std::mem::take(&mut memories.list),
        matrices: matrices.arrays,
        ..Kernel::default()
    };
    let mut importer = Importer {
        module: &module,
        context,
        memories,
        points_to,
        kernel,
        values: HashMap::new(),
        half_products: HashMap::new(),
        inner_bounds: HashMap::new(),
        unset: HashSet::new(),
        matrix_arrays: matrices.places,
        negations: HashMap::new(),
        accessed: HashSet::new(),
        open_nodes: 0,
        out: Vec::new(),
        position: Position::default(),
    };
    importer.kernel.body = importer.body(&flow)?;
    declarations::declare(&mut importer.kernel.body, importer.kernel.registers.len());
    let Importer {
        kernel,
        memories,
        accessed,
        ..
    } = importer;
    let parameters = memories
        .parameters
        .into_iter()
        .map(|(id, parameter)| Parameter {
            is_required: parameter.is_required && accessed.contains(&id),
            ..parameter
        });
    Ok(Some((kernel, parameters.collect())))
}
