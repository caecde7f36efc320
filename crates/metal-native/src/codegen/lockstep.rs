//! Keeps accesses to buffers in the order that a GPU's lanes make them.
//!
//! There, every lane of a SIMD group finishes one access before any starts the next, and TVM's
//! attention relies on it. Here a chunk runs on to the next barrier before another starts, so a
//! barrier goes between any two accesses to a buffer that `conflicts` found, if one of them is a
//! write.

use super::graph::Graph;
use super::instructions::{self, Instruction, Loop, Place};
use super::value::Value;

/// Each access is compared with those since the last barrier, so there must be few.
const MAX_PENDING: usize = 256;

#[derive(Clone, Copy, PartialEq)]
struct PendingAccess {
    place: Place,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Read,
    Write { address: Value, bytes: u32 },
    Call { writes: bool },
}

pub fn insert_barriers(graph: &Graph, conflicting: &[Place], instructions: &mut Vec<Instruction>) {
    if !conflicting.is_empty() {
        let mut inserter = BarrierInserter {
            graph,
            conflicting,
            pending: Vec::new(),
            barriers: 0,
        };
        inserter.list(instructions);
    }
}

struct BarrierInserter<'a> {
    graph: &'a Graph,
    conflicting: &'a [Place],
    /// Since the last barrier, which holds for all threads even inside a branch.
    pending: Vec<PendingAccess>,
    barriers: usize,
}

impl BarrierInserter<'_> {
    fn list(&mut self, instructions: &mut Vec<Instruction>) {
        for mut instruction in std::mem::take(instructions) {
            // Before a loop rather than in it, where it would run in every iteration.
            if !matches!(instruction, Instruction::If(..)) && self.needs_barrier(&instruction) {
                instructions.push(Instruction::Barrier(None));
                self.pass_barrier();
            }
            match &mut instruction {
                Instruction::Barrier(_) => self.pass_barrier(),
                Instruction::If(_, body) => self.list(body),
                Instruction::Loop(loop_) => self.visit_loop(loop_),
                other => {
                    let as_pending = self.as_pending(other);
                    let new = as_pending.filter(|as_pending| !self.pending.contains(as_pending));
                    self.pending.extend(new);
                }
            }
            instructions.push(instruction);
        }
    }

    fn visit_loop(&mut self, loop_: &mut Loop) {
        let barriers_before = self.barriers;
        self.list(&mut loop_.head);
        self.list(&mut loop_.body);
        // With a barrier anywhere in it, the whole group makes each iteration, and leaves,
        // together.
        if self.barriers != barriers_before {
            self.pending.clear();
        } else if (loop_.head.iter().chain(&loop_.body))
            .any(|instruction| self.needs_barrier(instruction))
        {
            loop_.body.insert(0, Instruction::Barrier(None));
            self.pass_barrier();
        }
    }

    fn pass_barrier(&mut self) {
        self.pending.clear();
        self.barriers += 1;
    }

    /// Whether `instruction`, or one inside it, has to follow a pending access of another thread.
    fn needs_barrier(&self, instruction: &Instruction) -> bool {
        let mut is_needed = self.pending.len() >= MAX_PENDING;
        instructions::walk(std::slice::from_ref(instruction), &mut |instruction| {
            if let Some(later) = self.as_pending(instruction) {
                let conflicts = |earlier: &PendingAccess| self.conflict(*earlier, later);
                is_needed = is_needed || self.pending.iter().any(conflicts);
            }
        });
        is_needed
    }

    fn as_pending(&self, instruction: &Instruction) -> Option<PendingAccess> {
        let buffer_use = instruction.buffer_use()?;
        let kind = match (buffer_use.access, buffer_use.writes) {
            (None, writes) => Kind::Call { writes },
            (Some(_), false) => Kind::Read,
            (Some(access), true) => Kind::Write {
                address: access.address,
                bytes: self.graph.access_bytes(access),
            },
        };
        let place = buffer_use.place;
        (self.conflicting.contains(&place)).then_some(PendingAccess { place, kind })
    }

    fn conflict(&self, earlier: PendingAccess, later: PendingAccess) -> bool {
        let writes = |kind| !matches!(kind, Kind::Read | Kind::Call { writes: false });
        match (earlier.kind, later.kind) {
            _ if !earlier.place.may_overlap(later.place) => false,
            (Kind::Call { .. }, Kind::Call { .. }) => false,
            (one, other) if earlier.place == later.place && self.are_disjoint(one, other) => false,
            (one, other) => writes(one) || writes(other),
        }
    }

    /// True for two writes that one thread makes to different bytes, such as the components of a
    /// vector. If another thread's differing value meets either, that is a race in any order.
    fn are_disjoint(&self, one: Kind, other: Kind) -> bool {
        let span = |kind| match kind {
            Kind::Write { address, bytes } => {
                Some((self.graph.as_linear(address), i64::from(bytes)))
            }
            _ => None,
        };
        let (Some(((terms, lanes), bytes)), Some(((other_terms, other_lanes), other_bytes))) =
            (span(one), span(other))
        else {
            return false;
        };
        let overlaps = |(start, other_start): (i64, i64)| {
            (1 - other_bytes..bytes).contains(&other_start.wrapping_sub(start))
        };
        terms == other_terms && !lanes.into_iter().zip(other_lanes).any(overlaps)
    }
}
