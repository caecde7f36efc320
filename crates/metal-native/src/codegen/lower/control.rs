//! Branches and loops: which values cross their edges, and which loops are unrolled.

use std::collections::BTreeMap;

use bedplate_base::error::Result;
use bedplate_base::memory::{ensure_room, try_collect, try_push, try_vec};
use bedplate_metal_language::ir::{Action, Comparison, Operand, Operation, Statement};
use bedplate_metal_language::walk::for_each_action;

use super::state::Lowering;
use crate::codegen::PURPOSE;
use crate::codegen::instructions::{Instruction, Loop, Move};
use crate::codegen::value::{Lanes, Level, Node, Value};

const MAX_UNROLLED_ITERATIONS: u64 = 16;
/// Memory accesses and float operations that a loop may unroll to.
const MAX_UNROLLED_WORK: u64 = 160;

/// A local that a loop changes. Its variable leaves out `pattern`, so that an index that starts
/// from the thread's position and has equal increments stays one scalar.
struct Carried {
    local: usize,
    variable: Value,
    pattern: Option<Lanes>,
}

impl Lowering<'_> {
    pub(super) fn branch(
        &mut self,
        condition: Operand,
        then: &[Statement],
        otherwise: &[Statement],
    ) -> Result<()> {
        let condition = self.operand(condition);
        if let Some(holds) = self.graph.as_integer(condition) {
            return self.nested(if holds != 0 { then } else { otherwise });
        }
        let opposite = self.graph.not(condition);
        let (if_true, if_false) = (self.arm(condition, then)?, self.arm(opposite, otherwise)?);
        let written = if_true.keys().chain(if_false.keys());
        for local in in_order(try_collect(written.copied().map(Ok), PURPOSE)?) {
            self.make_room()?;
            let after =
                |arm: &BTreeMap<_, _>| arm.get(&local).copied().or(self.locals[local].value);
            let merged = match (after(&if_true), after(&if_false)) {
                (Some(one), Some(other)) => self.graph.select(condition, one, other),
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) => continue,
            };
            self.write(local, merged);
        }
        Ok(())
    }

    /// Lowers one arm of a branch, undoes its writes, and returns those that matter afterwards.
    fn arm(
        &mut self,
        condition: Value,
        statements: &[Statement],
    ) -> Result<BTreeMap<usize, Value>> {
        let undo_start = self.undo_log.len();
        self.graph.open_scope();
        self.nested(statements)?;
        self.make_room()?;
        let mut body = self.graph.close_scope();

        let mut written = BTreeMap::new();
        while self.undo_log.len() > undo_start
            && let Some((local, before)) = self.undo_log.pop()
        {
            if let Some(value) = std::mem::replace(&mut self.locals[local].value, before)
                && self.outlives_nested(local)
            {
                ensure_room(0, PURPOSE)?;
                written.entry(local).or_insert(value);
            }
        }
        let mut moves = Vec::new();
        for value in written.values_mut() {
            if !self.graph.is_visible(*value) {
                self.make_room()?;
                let variable = self.graph.live_out_variable(*value);
                self.graph
                    .instructions()
                    .push(Instruction::Declare(variable));
                let value = std::mem::replace(value, variable);
                try_push(&mut moves, Move { variable, value }, PURPOSE)?;
            }
        }
        body.push(Instruction::Assign(moves));
        self.graph
            .instructions()
            .push(Instruction::If(condition, body));
        Ok(written)
    }

    pub(super) fn lower_loop(
        &mut self,
        head: &[Statement],
        condition: Operand,
        body: &[Statement],
    ) -> Result<()> {
        if self.unroll(head, condition, body)? {
            return Ok(());
        }
        let locals = self.locals_written(head, body)?;
        let initial_values =
            try_collect(locals.iter().map(|&local| Ok(self.read(local))), PURPOSE)?;
        let barriers_before = self.barriers;
        self.available.clear();

        self.graph.open_scope();
        let mut carried = try_vec(locals.len(), PURPOSE)?;
        let mut entering = try_vec(locals.len(), PURPOSE)?;
        for (&local, &first) in locals.iter().zip(&initial_values) {
            self.make_room()?;
            let variable = self
                .graph
                .fresh(self.graph[first].ty, Node::Variable(Level::Chunk));
            let pattern =
                Some(self.graph.lane_pattern(first)).filter(|lanes| *lanes != Lanes::default());
            let each = Carried {
                local,
                variable,
                pattern,
            };
            entering.push(Move {
                variable,
                value: self.without_pattern(&each, first),
            });
            self.write_with_pattern(&each, variable);
            carried.push(each);
        }
        self.nested(head)?;
        let condition = self.operand(condition);
        let mut leaving = self.moves_from_locals(&carried)?;
        let mut head = std::mem::take(self.graph.instructions());
        self.nested(body)?;
        let continuing = self.moves_from_locals(&carried)?;
        let mut body = self.graph.close_scope();
        try_push(&mut body, Instruction::Assign(continuing), PURPOSE)?;

        for (each, result) in carried.iter().zip(&mut leaving) {
            self.make_room()?;
            if self.barriers != barriers_before {
                self.graph.allow_group_level(each.variable);
            }
            result.variable = self.graph.live_out_variable(result.value);
            self.graph
                .instructions()
                .extend([each.variable, result.variable].map(Instruction::Declare));
            self.write_with_pattern(each, result.variable);
        }
        try_push(
            &mut head,
            Instruction::AssignActive(leaving, condition),
            PURPOSE,
        )?;
        let carried = try_collect(carried.iter().map(|each| Ok(each.variable)), PURPOSE)?;
        let loop_ = Instruction::Loop(Loop {
            carried,
            head,
            condition,
            body,
        });
        self.graph
            .instructions()
            .extend([Instruction::Assign(entering), loop_]);
        Ok(())
    }

    fn moves_from_locals(&mut self, carried: &[Carried]) -> Result<Vec<Move>> {
        let from_local = |each: &Carried| {
            self.make_room()?;
            let value = self.read(each.local);
            Ok(Move {
                variable: each.variable,
                value: self.without_pattern(each, value),
            })
        };
        try_collect(carried.iter().map(from_local), PURPOSE)
    }

    /// Only ever makes sums, which have no place in the program: it may be called in any scope.
    fn without_pattern(&mut self, carried: &Carried, value: Value) -> Value {
        let negated = carried.pattern.map(|lanes| lanes.map(i64::wrapping_neg));
        negated.map_or(value, |lanes| self.graph.add_lanes(value, lanes))
    }

    fn write_with_pattern(&mut self, carried: &Carried, value: Value) {
        let value = carried
            .pattern
            .map_or(value, |lanes| self.graph.add_lanes(value, lanes));
        self.write(carried.local, value);
    }

    fn locals_written(&self, head: &[Statement], body: &[Statement]) -> Result<Vec<usize>> {
        let (mut locals, mut memories) = (Vec::new(), Vec::new());
        let mut outcome = Ok(());
        let mut note = |action: &Action| {
            let (list, index) = match *action {
                _ if outcome.is_err() => return,
                Action::Assign(register, _) if self.outlives_nested(register.0 as usize) => {
                    (&mut locals, register.0)
                }
                Action::Store(address, _) => (&mut memories, address.memory.0),
                _ => return,
            };
            outcome = try_push(list, index as usize, PURPOSE);
        };
        for_each_action(head, &mut note);
        for_each_action(body, &mut note);
        outcome?;
        let elements = in_order(memories)
            .into_iter()
            .flat_map(|memory| self.storage[memory].locals());
        try_collect(
            in_order(locals).into_iter().chain(elements).map(Ok),
            PURPOSE,
        )
    }

    /// Peels the first iterations off a small counted loop, and says whether that was all of it.
    fn unroll(
        &mut self,
        head: &[Statement],
        condition: Operand,
        body: &[Statement],
    ) -> Result<bool> {
        let Some(iterations) = trip_count(head, condition) else {
            return Ok(false);
        };
        if iterations > MAX_UNROLLED_ITERATIONS
            || iterations.saturating_mul(self.work(body)) > MAX_UNROLLED_WORK
        {
            return Ok(false);
        }
        for iteration in 0..=iterations {
            // The head is one comparison, so it does no harm to run it again afterwards.
            self.nested(head)?;
            let holds = self.operand(condition);
            match self.graph.as_integer(holds) {
                Some(0) => return Ok(true),
                Some(_) if iteration < iterations => self.nested(body)?,
                _ => break,
            }
        }
        Ok(false)
    }

    /// The size of `statements` with every loop unrolled. Index arithmetic mostly folds away.
    fn work(&self, statements: &[Statement]) -> u64 {
        let work = |statement: &Statement| match &statement.action {
            Action::Assign(_, Operation::Load(_)) | Action::Store(..) | Action::Matrix(_) => 1,
            Action::Assign(_, Operation::Shuffle(..)) | Action::Barrier(_) | Action::Atomic(_) => {
                16
            }
            Action::Assign(_, Operation::Reduce(..)) => 64,
            Action::Assign(register, _) => {
                self.locals[register.0 as usize].scalar.is_float().into()
            }
            Action::If {
                then, otherwise, ..
            } => self.work(then).saturating_add(self.work(otherwise)),
            Action::Loop {
                head,
                condition,
                body,
            } => trip_count(head, *condition).map_or(u64::MAX, |iterations| {
                // The body is lowered once more if unrolling fails, so nested loops always multiply.
                iterations.max(2).saturating_mul(self.work(body))
            }),
            _ => 0,
        };
        let minimum = 1 + statements.len() as u64 / 32;
        statements
            .iter()
            .map(work)
            .fold(0, u64::saturating_add)
            .max(minimum)
    }

    fn nested(&mut self, statements: &[Statement]) -> Result<()> {
        self.depth += 1;
        self.statements(statements)?;
        self.depth -= 1;
        Ok(())
    }

    /// Whether the local means anything outside the lists nested in the current statement.
    fn outlives_nested(&self, local: usize) -> bool {
        self.usage
            .scope_depths
            .get(local)
            .is_none_or(|&depth| depth <= self.depth)
    }
}

fn in_order(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

/// The constant `n` of a loop whose head is `i < n`: its trip count, if it counts from zero in
/// ones.
fn trip_count(head: &[Statement], condition: Operand) -> Option<u64> {
    match head {
        [
            Statement {
                action: Action::Assign(result, comparison),
                ..
            },
        ] => match *comparison {
            Operation::Compare(Comparison::Less, counter, Operand::Constant(_, limit))
                if condition == Operand::Register(*result) && counter != condition =>
            {
                Some(limit)
            }
            _ => None,
        },
        _ => None,
    }
}
