//! What the importer knows at the instruction that it has reached.

use std::collections::{HashMap, HashSet};

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{Check, Kernel, MemoryId, Operand, Position, Statement};

use super::context::Context;
use super::memories::Memories;
use super::parts::Part;
use super::points_to::PointsTo;
use crate::llvm::Module;

pub struct Importer<'a> {
    pub module: &'a Module<'a>,
    pub context: &'a Context<'a>,
    pub memories: Memories<'a>,
    pub points_to: PointsTo<'a>,
    pub kernel: Kernel,
    /// The scalars and pointers of each of LLVM's values.
    pub values: HashMap<&'a str, Vec<Part>>,
    /// The factors of each product of two halves.
    pub half_products: HashMap<Operand, (Operand, Operand)>,
    /// For each pointer into an inner array, the checks of its indices.
    pub inner_bounds: HashMap<&'a str, Vec<Check>>,
    /// The values that are all or part of an unset variable.
    pub unset: HashSet<&'a str>,
    /// The place among the kernel's matrices of each variable that holds some.
    pub matrix_arrays: HashMap<MemoryId, u32>,
    /// What each condition that `control` negated was before.
    pub negations: HashMap<Operand, Operand>,
    pub accessed: HashSet<MemoryId>,
    /// How many nodes of the graph are being written, one inside another.
    pub open_nodes: usize,
    /// The statements of the innermost open block.
    pub out: Vec<Statement>,
    /// Of the instruction at hand, or of the last that had one.
    pub position: Position,
}

impl Importer<'_> {
    pub fn refuse<T>(&self, message: impl std::fmt::Display) -> Result<T> {
        let files = self.context.files;
        Err(files.refuse(files.line_at(self.position), message))
    }
}
