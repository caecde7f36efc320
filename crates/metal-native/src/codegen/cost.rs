//! A rough count of a chunk's instructions, to choose a layout and to keep tiny launches off the
//! pool.

use super::graph::Graph;
use super::instructions::{Access, Instruction, Loop};
use super::uniformity::{AccessShape, Levels};
use super::value::{LANES, Lanes};

/// The trip count that is assumed for every loop.
const ASSUMED_ITERATIONS: u64 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub per_chunk: u64,
    /// If so, the count is good only for comparing layouts.
    pub has_loops: bool,
}

impl Cost {
    pub fn of(graph: &Graph, levels: &Levels, instructions: &[Instruction]) -> Self {
        let mut total = Self::default();
        for instruction in instructions {
            let own = |per_chunk| Self {
                per_chunk,
                has_loops: false,
            };
            let cost = match instruction {
                Instruction::Load(access) | Instruction::Store(access) => {
                    own(access_cost(graph, levels, access))
                }
                Instruction::Call(call) => own(if call.for_each_lane { 60 } else { 40 }),
                Instruction::If(_, body) => own(2).plus(Self::of(graph, levels, body)),
                Instruction::Loop(Loop { head, body, .. }) => {
                    let iteration =
                        Self::of(graph, levels, head).plus(Self::of(graph, levels, body));
                    Self {
                        per_chunk: iteration.per_chunk.saturating_mul(ASSUMED_ITERATIONS),
                        has_loops: true,
                    }
                }
                _ => own(1),
            };
            total = total.plus(cost);
        }
        total
    }

    fn plus(self, other: Self) -> Self {
        Self {
            per_chunk: self.per_chunk.saturating_add(other.per_chunk),
            has_loops: self.has_loops || other.has_loops,
        }
    }
}

fn access_cost(graph: &Graph, levels: &Levels, access: &Access) -> u64 {
    let joined = if access.values.len() > 1 { 12 } else { 0 };
    joined
        + match levels.shape(graph, access) {
            AccessShape::Uniform | AccessShape::Contiguous => 1,
            AccessShape::FixedOffsets(pattern) => 4 + distinct(&pattern),
            AccessShape::Scattered => 3 * LANES as u64,
        }
}

fn distinct(lanes: &Lanes) -> u64 {
    (0..LANES)
        .filter(|&lane| !lanes[..lane].contains(&lanes[lane]))
        .count() as u64
}
