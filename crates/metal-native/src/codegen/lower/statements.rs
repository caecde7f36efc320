//! Statements, operations and built-in values.

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Builtin, MAX_GROUP_THREADS, Operand, Operation, Scalar, Statement,
};

use super::state::Lowering;
use crate::codegen::instructions::Instruction;
use crate::codegen::value::{Input, LANES, Range, Type, Value, ramp};

impl Lowering<'_> {
    pub(super) fn body(&mut self) -> Result<Vec<Instruction>> {
        let mut exists = self.graph.integer(Type::I32, -1);
        for axis in 0..3 {
            if self.layout.ragged[usize::from(axis)] {
                let position = self.builtin(Builtin::ThreadPosition(axis));
                let size = self.builtin(Builtin::GroupSize(axis));
                let inside = self.graph.less(position, size, true);
                exists = self.graph.and(exists, inside);
            }
        }
        self.statements(&self.kernel.body)?;
        let instructions = std::mem::take(self.graph.instructions());
        Ok(match self.graph.as_integer(exists) {
            Some(_) => instructions,
            None => vec![Instruction::If(exists, instructions)],
        })
    }

    pub(super) fn statements(&mut self, statements: &[Statement]) -> Result<()> {
        for statement in statements {
            self.make_room()?;
            match &statement.action {
                Action::Assign(register, operation) => {
                    let local = register.0 as usize;
                    let value = self.operation(*operation, self.locals[local].scalar);
                    self.write(local, value);
                }
                Action::Store(address, value) => self.store(address, *value),
                Action::UndefRegister(_) | Action::UndefMemory(_) | Action::Check(_) => {}
                Action::If {
                    condition,
                    then,
                    otherwise,
                } => {
                    self.branch(*condition, then, otherwise)?;
                }
                Action::Loop {
                    head,
                    condition,
                    body,
                } => self.lower_loop(head, *condition, body)?,
                Action::Barrier(_) => self.barrier(None),
                Action::Matrix(action) => self.matrix(action),
                Action::Atomic(atomic) => self.atomic(atomic),
                Action::Block { .. } | Action::Break(_) => unreachable!("jumps were removed"),
            }
        }
        Ok(())
    }

    fn operation(&mut self, operation: Operation, result: Scalar) -> Value {
        match operation {
            Operation::FastUnary(..)
            | Operation::FastBinary(..)
            | Operation::Division(..)
            | Operation::Lane(_) => self.operation(operation.plain(), result),
            Operation::Copy(operand) | Operation::Freeze(operand) => self.operand(operand),
            Operation::Builtin(builtin) => self.builtin(builtin),
            Operation::Load(address) => self.load(&address, result),
            Operation::Convert(operand) => {
                let value = self.operand(operand);
                self.convert(value, self.kernel.type_of(operand), result)
            }
            Operation::Bitcast(operand) => {
                let value = self.operand(operand);
                self.bitcast(value, self.kernel.type_of(operand), result)
            }
            Operation::Unary(operator, operand) => {
                let value = self.operand(operand);
                self.unary(operator, value, result)
            }
            Operation::Binary(operator, left, right) => {
                let [left, right] = [left, right].map(|operand| self.operand(operand));
                self.binary(operator, left, right, result)
            }
            Operation::Compare(comparison, left, right) => {
                let scalar = self.kernel.type_of(left);
                let [left, right] = [left, right].map(|operand| self.operand(operand));
                self.compare(comparison, left, right, scalar)
            }
            Operation::Select(condition, if_true, if_false) => {
                let [condition, if_true, if_false] =
                    [condition, if_true, if_false].map(|operand| self.operand(operand));
                self.graph.select(condition, if_true, if_false)
            }
            Operation::MultiplyAdd(left, right, addend) => {
                let operands = [left, right, addend].map(|operand| self.operand(operand));
                self.multiply_add(operands, result)
            }
            Operation::Shuffle(kind, value, amount) => {
                let [value, amount] = [value, amount].map(|operand| self.operand(operand));
                self.shuffle(kind, value, amount)
            }
            Operation::Reduce(operator, operand) => {
                let value = self.operand(operand);
                self.reduce(operator, value, result)
            }
        }
    }

    pub(super) fn builtin(&mut self, builtin: Builtin) -> Value {
        let max_groups = self.launch_class.max_groups();
        match builtin {
            Builtin::GroupPosition(axis) => self
                .graph
                .input(Input::GroupPosition(axis), Range::new(0, max_groups - 1)),
            Builtin::GroupCount(axis) => self
                .graph
                .input(Input::GroupCount(axis), Range::new(1, max_groups)),
            Builtin::GroupSize(axis) => self
                .graph
                .input(Input::GroupSize(axis), Range::new(1, MAX_GROUP_THREADS)),
            Builtin::ThreadPosition(axis) => {
                let extent = self.layout.extent[usize::from(axis)];
                let range = Range::new(0, MAX_GROUP_THREADS / extent - 1);
                let chunk = self.graph.input(Input::ChunkPosition(axis), range);
                let first = self.graph.scale(chunk, extent.into());
                self.graph
                    .add_lanes(first, self.layout.offsets(axis.into()))
            }
            Builtin::ThreadIndex if self.layout.follows_thread_order() => {
                let range = Range::new(0, MAX_GROUP_THREADS / LANES as u32 - 1);
                let chunk = self.graph.input(Input::ChunkIndex, range);
                let first = self.graph.scale(chunk, LANES as i64);
                self.graph.add_lanes(first, ramp(1))
            }
            Builtin::ThreadIndex => {
                let depth = self.builtin(Builtin::ThreadPosition(2));
                [1, 0].into_iter().fold(depth, |outer, axis| {
                    let size = self.builtin(Builtin::GroupSize(axis));
                    let position = self.builtin(Builtin::ThreadPosition(axis));
                    let before = self.graph.multiply(outer, size);
                    self.graph.add(before, position)
                })
            }
        }
    }

    pub(super) fn operand(&mut self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.read(register.0 as usize),
            Operand::Constant(scalar, bits) => self.literal(scalar, bits),
        }
    }
}
