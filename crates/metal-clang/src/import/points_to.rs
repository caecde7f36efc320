//! Which memories each value may point into.
//!
//! The IR addresses a memory that is known when it is compiled. A pointer with several is a choice
//! at run time, which these sets keep small.

use std::collections::{BTreeSet, HashMap};

use bedplate_metal_language::ir::MemoryId;

use super::flow::Flow;
use super::memories::Memories;
use crate::llvm::{Instruction, Module, Type, Typed, Value};

type Set = BTreeSet<u32>;

#[derive(Default)]
pub struct PointsTo<'a> {
    /// An aggregate has one set for all its members, and an integer has that of its origin.
    by_name: HashMap<&'a str, Set>,
    /// Of all the pointers that are stored anywhere, and so of each that is loaded.
    stored: Set,
}

impl<'a> PointsTo<'a> {
    pub fn of(module: &'a Module<'a>, flow: &Flow, memories: &Memories<'a>) -> Self {
        let starts = memories
            .by_name
            .iter()
            .map(|(&name, id)| (name, Set::from([id.0])));
        let mut sets = Self {
            by_name: starts.collect(),
            ..Self::default()
        };
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for instruction in flow
                .0
                .iter()
                .flat_map(|node| &module.blocks[node.block].instructions)
            {
                let found = sets.made_by(instruction);
                if !found.is_empty() {
                    let set = match instruction.opcode {
                        "store" => &mut sets.stored,
                        _ => sets.by_name.entry(instruction.name).or_default(),
                    };
                    has_grown |= !found.is_subset(set);
                    set.extend(found);
                }
            }
        }
        sets
    }

    /// Empty for a pointer that can only be null.
    pub fn targets(&self, value: &Value<'a>) -> Vec<MemoryId> {
        self.of_value(value).into_iter().map(MemoryId).collect()
    }

    fn of_value(&self, value: &Value<'a>) -> Set {
        match value {
            Value::Local(name) | Value::Global(name) => {
                self.by_name.get(name).cloned().unwrap_or_default()
            }
            Value::Elements(elements) => self.of_all(elements),
            Value::Expression(expression) => self.made_by(expression),
            _ => Set::new(),
        }
    }

    fn of_all(&self, operands: &[Typed<'a>]) -> Set {
        operands
            .iter()
            .flat_map(|operand| self.of_value(&operand.value))
            .collect()
    }

    fn made_by(&self, instruction: &Instruction<'a>) -> Set {
        let (first, rest) = instruction
            .operands
            .split_at(instruction.operands.len().min(1));
        match instruction.opcode {
            "load" if matches!(instruction.ty, Type::Pointer | Type::Aggregate(_)) => {
                self.stored.clone()
            }
            "load" | "call" | "icmp" | "br" | "atomicrmw" | "cmpxchg" => Set::new(),
            "getelementptr" | "store" | "sub" => self.of_all(first),
            "select" => self.of_all(rest),
            _ => self.of_all(&instruction.operands),
        }
    }
}
