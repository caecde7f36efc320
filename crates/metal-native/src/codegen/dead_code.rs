//! Dead code elimination: removes the instructions whose results nothing stores.

use bedplate_base::error::Result;
use bedplate_base::memory::{try_push, try_repeat};
use smallvec::SmallVec;

use super::PURPOSE;
use super::edges::Edges;
use super::graph::Graph;
use super::instructions::{Instruction, Loop};
use super::value::Value;

pub fn eliminate(graph: &Graph, instructions: &mut Vec<Instruction>) -> Result<()> {
    let mut marker = Marker {
        live: try_repeat(false, graph.len(), PURPOSE)?,
        pending: Vec::new(),
        moves: Edges::new(graph.len())?,
        constructs: Vec::new(),
    };
    marker.list(instructions, None)?;
    while let Some(value) = marker.pending.pop() {
        for operand in graph.operands(value) {
            marker.mark(operand)?;
        }
        marker.mark_moves_to(value)?;
    }
    sweep(&marker.live, instructions);
    Ok(())
}

/// The innermost branch or loop around an instruction, as an index into `Marker::constructs`.
type Inside = Option<u32>;

struct Marker {
    live: Vec<bool>,
    /// Live values whose inputs are not marked yet.
    pending: Vec<Value>,
    /// For each variable, what it is set to and where.
    moves: Edges<(Value, Inside)>,
    /// The condition of each branch and loop, and where it is. `None` once it is known to be needed.
    constructs: Vec<Option<(Value, Inside)>>,
}

impl Marker {
    /// Marks what the instructions with an effect read, and notes the moves and constructs.
    fn list(&mut self, instructions: &[Instruction], inside: Inside) -> Result<()> {
        for instruction in instructions {
            match instruction {
                Instruction::Store(_)
                | Instruction::Call(_)
                | Instruction::Barrier(_)
                | Instruction::Vote => {
                    instruction
                        .reads()
                        .into_iter()
                        .try_for_each(|value| self.mark(value))?;
                    self.mark_constructs(inside)?;
                }
                Instruction::Define(_) | Instruction::Load(_) | Instruction::Declare(_) => {}
                Instruction::If(condition, body) => {
                    self.construct(*condition, [body, &[]], inside)?
                }
                Instruction::Loop(loop_) => {
                    self.construct(loop_.condition, [&loop_.head, &loop_.body], inside)?
                }
                Instruction::Assign(moves) | Instruction::AssignActive(moves, _) => {
                    for each in moves {
                        self.moves.add(each.variable, (each.value, inside))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn construct(
        &mut self,
        condition: Value,
        lists: [&[Instruction]; 2],
        outer: Inside,
    ) -> Result<()> {
        let inside = Some(self.constructs.len() as u32);
        try_push(&mut self.constructs, Some((condition, outer)), PURPOSE)?;
        lists
            .into_iter()
            .try_for_each(|list| self.list(list, inside))
    }

    fn mark(&mut self, value: Value) -> Result<()> {
        if std::mem::replace(&mut self.live[value.index()], true) {
            return Ok(());
        }
        try_push(&mut self.pending, value, PURPOSE)
    }

    fn mark_moves_to(&mut self, variable: Value) -> Result<()> {
        // A variable is set in one or two places.
        let moves: SmallVec<[_; 2]> = self.moves.from(variable).collect();
        for (value, inside) in moves {
            self.mark(value)?;
            self.mark_constructs(inside)?;
        }
        Ok(())
    }

    fn mark_constructs(&mut self, mut inside: Inside) -> Result<()> {
        while let Some((condition, outer)) =
            inside.and_then(|index| self.constructs[index as usize].take())
        {
            self.mark(condition)?;
            inside = outer;
        }
        Ok(())
    }
}

fn sweep(live: &[bool], instructions: &mut Vec<Instruction>) {
    instructions.retain_mut(|instruction| match instruction {
        Instruction::Store(_)
        | Instruction::Call(_)
        | Instruction::Barrier(_)
        | Instruction::Vote => true,
        Instruction::Define(value) | Instruction::Declare(value) => live[value.index()],
        Instruction::Load(access) => live[access.values[0].index()],
        Instruction::Assign(moves) | Instruction::AssignActive(moves, _) => {
            moves.retain(|each| live[each.variable.index()]);
            !moves.is_empty()
        }
        Instruction::If(_, body) => {
            sweep(live, body);
            !body.is_empty()
        }
        Instruction::Loop(Loop {
            carried,
            head,
            body,
            ..
        }) => {
            carried.retain(|variable| live[variable.index()]);
            sweep(live, head);
            sweep(live, body);
            !(head.is_empty() && body.is_empty())
        }
    });
}
