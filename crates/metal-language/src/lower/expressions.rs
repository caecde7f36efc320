//! Expressions: the dispatch, names and assignments.

use std::mem;

use super::Lowering;
use super::builder::constant;
use super::operators::Addend;
use super::places::type_of_place;
use super::values::{Number, Object, Term, Value};
use crate::diagnostic::{Result, refuse};
use crate::ir::{Action, Barrier, BarrierScope, Check, Operand, Operation, Scalar, Statement};
use crate::syntax::{Expression, ExpressionKind, Indirection, Infix, Prefix, TypeName};
use crate::types::{AddressSpace, Type};
use crate::{limits, literal};

impl<'a> Lowering<'a> {
    pub(super) fn term(&mut self, expression: &'a Expression<'a>) -> Result<Term> {
        let outer = mem::replace(&mut self.builder.at, expression.at);
        self.builder.count_operation()?;
        self.expression_depth += 1;
        if self.expression_depth > limits::MAX_EXPRESSION_DEPTH {
            refuse!(
                expression.at,
                "expressions are nested more than the limit of {} deep, with helpers inlined",
                limits::MAX_EXPRESSION_DEPTH
            );
        }
        let term = self.dispatch(&expression.kind);
        self.expression_depth -= 1;
        self.builder.at = outer;
        term.and_then(|term| self.builder.make_room().map(|()| term))
    }

    pub(super) fn value(&mut self, expression: &'a Expression<'a>) -> Result<Value> {
        let term = self.term(expression)?;
        let outer = mem::replace(&mut self.builder.at, expression.at);
        let value = self.load(term);
        self.builder.at = outer;
        value
    }

    pub(super) fn number(&mut self, expression: &'a Expression<'a>) -> Result<Number> {
        match self.value(expression)? {
            Value::Number(number) => Ok(number),
            other => refuse!(
                expression.at,
                "expected a scalar or a vector, found `{other}`"
            ),
        }
    }

    /// A scalar as a `Bool`.
    pub(super) fn condition(&mut self, expression: &'a Expression<'a>) -> Result<Operand> {
        let number = self.number(expression)?;
        if number.is_vector() {
            refuse!(
                expression.at,
                "a condition must be a scalar, found `{}`; try `any`, `all` or `select`",
                number.ty()
            );
        }
        let truth = self.builder.convert(number.lanes[0], Scalar::Bool);
        // The branch may assign to the variable that chose it.
        Ok(self.builder.snapshot(truth))
    }

    pub(super) fn as_index(&self, value: Value) -> Result<Operand> {
        match value {
            Value::Number(number) if !number.is_vector() && !number.scalar.is_float() => {
                Ok(number.lanes[0])
            }
            other => refuse!(self.at(), "expected an integer, found `{other}`"),
        }
    }

    // Each arm is one call, which keeps this frame small in the recursion.
    fn dispatch(&mut self, kind: &'a ExpressionKind<'a>) -> Result<Term> {
        let value = match kind {
            ExpressionKind::Name(name) => return self.named(name),
            ExpressionKind::Index(base, index) => return self.indexed(base, index),
            ExpressionKind::Member(base, name) => {
                return self.term(base).and_then(|base| self.member(base, name));
            }
            ExpressionKind::Prefix(Prefix::Dereference, pointer) => {
                return self.dereference(pointer);
            }
            ExpressionKind::Prefix(Prefix::AddressOf, place) => self.address_of(place),
            ExpressionKind::Prefix(operator, operand) => self.prefix(*operator, operand),
            ExpressionKind::Number(text) => {
                literal::number(text, self.at()).map(|operand| self.scalar_value(operand))
            }
            ExpressionKind::Binary(operator @ (Infix::And | Infix::Or), left, right) => {
                self.logical(*operator, left, right)
            }
            ExpressionKind::Binary(operator, left, right) => self.binary(*operator, left, right),
            ExpressionKind::Assign(operator, target, value) => {
                self.assignment(*operator, target, value)
            }
            ExpressionKind::Increment {
                operator,
                target,
                yields_old_value,
            } => self.increment(*operator, target, *yields_old_value),
            ExpressionKind::Conditional([condition, then, otherwise]) => {
                self.conditional(condition, then, otherwise)
            }
            ExpressionKind::Call((name, arguments, is_precise)) => {
                self.call(name, arguments, *is_precise)
            }
            ExpressionKind::Construct((ty, arguments)) => self.construct(ty, arguments),
            ExpressionKind::Reinterpret(ty, operand) => self
                .number(operand)
                .and_then(|number| self.reinterpret(ty, &number))
                .map(Value::Number),
            ExpressionKind::FilledMatrix(ty, value) => self.filled_matrix(ty, value),
            ExpressionKind::SizeOf(ty) => self.size_of(ty),
            ExpressionKind::List(_) => refuse!(self.at(), "a list in braces is not supported here"),
        };
        value.map(Term::Value)
    }

    pub(super) fn scalar_value(&self, operand: Operand) -> Value {
        Value::Number(Number::scalar(self.builder.type_of(operand), operand))
    }

    fn named(&self, name: &str) -> Result<Term> {
        match (self.look_up(name), literal::named(name)) {
            (Some(Term::Value(Value::Void)), _) => {
                refuse!(self.at(), "`{name}` is used in its own declaration")
            }
            (Some(term), _) => Ok(term.clone()),
            (None, Some(constant)) => Ok(Term::Value(self.scalar_value(constant))),
            (None, None) => refuse!(self.at(), "`{name}` is not declared, or is not supported"),
        }
    }

    fn indexed(&mut self, base: &'a Expression<'a>, index: &'a Expression<'a>) -> Result<Term> {
        let base = self.term(base)?;
        let index = self.value(index)?;
        self.element(base, self.as_index(index)?)
    }

    fn dereference(&mut self, pointer: &'a Expression<'a>) -> Result<Term> {
        match self.value(pointer)? {
            Value::Pointer(object) => Ok(Term::Object(object)),
            other => refuse!(self.at(), "`*` needs a pointer, found `{other}`"),
        }
    }

    fn address_of(&mut self, place: &'a Expression<'a>) -> Result<Value> {
        let term = self.term(place)?;
        if matches!(place.kind, ExpressionKind::Index(..)) {
            // A pointer to the end of an array is no fault.
            let is_bound = |last: &mut Statement| {
                last.position == place.at && matches!(last.action, Action::Check(Check::Within(..)))
            };
            self.builder.kernel.body.pop_if(is_bound);
        }
        match term {
            Term::Object(object) => Ok(Value::Pointer(object)),
            _ => refuse!(
                self.at(),
                "`&` of a pointer, a matrix, a swizzle or a computed value is not supported"
            ),
        }
    }

    fn size_of(&self, name: &TypeName<'a>) -> Result<Value> {
        match (name.indirection, self.base_type(name)?.bytes()) {
            (Indirection::None, bytes @ 1..) => {
                Ok(self.scalar_value(constant(Scalar::U64, bytes.into())))
            }
            _ => refuse!(
                name.at,
                "`sizeof` of a pointer, a matrix or `void` is not supported"
            ),
        }
    }

    fn assignment(
        &mut self,
        operator: Option<Infix>,
        target: &'a Expression<'a>,
        source: &'a Expression<'a>,
    ) -> Result<Value> {
        if operator.is_none() && matches!(source.kind, ExpressionKind::List(_)) {
            let place = self.term(target)?;
            return self.assign_from(&place, source);
        }
        let first_statement = self.builder.kernel.body.len();
        // The right side goes first, as in C++17.
        let right = match operator {
            Some(Infix::Add) => self.addend(source)?,
            _ => Addend::Value(self.value(source)?),
        };
        let place = self.term(target)?;
        self.update(&place, operator, right, first_statement)
    }

    fn update(
        &mut self,
        place: &Term,
        operator: Option<Infix>,
        right: Addend,
        first_statement: usize,
    ) -> Result<Value> {
        let reads_own_array = self.reads_own_threadgroup_array(place, first_statement);
        let value = match operator {
            Some(operator) => {
                let left = self.load(place.clone())?;
                self.combine(operator, Addend::Value(left), right)?
            }
            None => self.evaluated(right),
        };
        // TVM's prefix sums add a neighbouring lane's element to a vector in place. That works on
        // a GPU, whose lanes all read before any writes, and this gives a CPU the same order.
        if reads_own_array {
            self.builder.emit(Action::Barrier(Barrier {
                scope: BarrierScope::SimdGroup,
                flags: None,
            }));
        }
        self.store(place, value)
    }

    /// Whether `place` is a vector in a threadgroup array that is read from `first_statement` on.
    fn reads_own_threadgroup_array(&self, place: &Term, first_statement: usize) -> bool {
        let Term::Object(Object { address, target }) = place else {
            return false;
        };
        let reads_it = |statement: &Statement| matches!(statement.action, Action::Assign(_, Operation::Load(read)) if read.memory == address.memory);
        target.space == AddressSpace::Threadgroup
            && matches!(target.ty, Type::Numeric(numeric) if numeric.lanes > 1)
            && self
                .builder
                .kernel
                .body
                .iter()
                .skip(first_statement)
                .any(reads_it)
    }

    /// Stores an expression, which may be a list.
    pub(super) fn assign_from(
        &mut self,
        place: &Term,
        source: &'a Expression<'a>,
    ) -> Result<Value> {
        let value = match type_of_place(place) {
            Some(ty) => self.value_as(source, &ty)?,
            None => self.value(source)?,
        };
        self.store(place, value)
    }

    fn increment(
        &mut self,
        operator: Infix,
        target: &'a Expression<'a>,
        yields_old_value: bool,
    ) -> Result<Value> {
        let place = self.term(target)?;
        let mut old = self.load(place.clone())?;
        if yields_old_value {
            match &mut old {
                Value::Number(number) => number
                    .lanes
                    .iter_mut()
                    .for_each(|lane| *lane = self.builder.snapshot(*lane)),
                Value::Pointer(pointer) => {
                    pointer.address.index = self.builder.snapshot(pointer.address.index)
                }
                _ => {}
            }
        }
        let one = self.scalar_value(constant(Scalar::I32, 1));
        let new = self.combine(operator, Addend::Value(old.clone()), Addend::Value(one))?;
        let new = self.store(&place, new)?;
        Ok(if yields_old_value { old } else { new })
    }
}
