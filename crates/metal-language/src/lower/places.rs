//! Places: finding their parts, reading them and writing them.

use super::Lowering;
use super::builder::{constant, known_integer, offset_by, start_of};
use super::values::{MatrixValue, Number, Object, PerLane, PointerVariable, Slot, Term, Value};
use crate::diagnostic::{Result, refuse};
use crate::ir::{Action, Address, Binary, Check, Comparison, Operand, Operation, Scalar};
use crate::types::{Numeric, Type, unsigned};

fn slots_at(address: Address, numeric: Numeric) -> PerLane<Slot> {
    let slot = |lane| Slot::Memory(offset_by(address, lane * numeric.scalar.bytes()));
    (0..numeric.lanes).map(slot).collect()
}

/// The components that a name such as `xy` or `rgba` selects.
fn swizzle(name: &str) -> Option<PerLane<usize>> {
    let within = |letters: &str| name.chars().map(|letter| letters.find(letter)).collect();
    let lanes: Option<PerLane<usize>> = within("xyzw");
    lanes
        .or_else(|| within("rgba"))
        .filter(|lanes| lanes.len() <= 4)
}

impl Lowering<'_> {
    /// The same place, about to be accessed, with a number in memory split into its components.
    fn split(&mut self, term: Term) -> Term {
        let Term::Object(Object { address, target }) = &term else {
            return term;
        };
        let Type::Numeric(numeric) = target.ty else {
            return term;
        };
        self.require_aligned(*address, numeric);
        Term::Components {
            scalar: numeric.scalar,
            slots: slots_at(*address, numeric),
            writable: target.writable,
        }
    }

    /// A vector that is not packed is aligned to its size.
    fn require_aligned(&mut self, address: Address, numeric: Numeric) {
        if numeric.lanes > 1 && !numeric.packed {
            let check = Check::aligned(&self.builder.kernel, address, numeric.bytes());
            self.builder.check(check);
        }
    }

    /// The length of `term` if it is a row or a member: an array or a vector inside a larger memory.
    fn inner_length(&self, term: &Term) -> Option<u32> {
        let Term::Object(Object { address, target }) = term else {
            return None;
        };
        let whole = self.builder.kernel.memory(address.memory).space.bytes();
        match target.ty {
            _ if whole == Some(target.ty.bytes().into()) => None,
            Type::Array(_, length) => Some(length),
            Type::Numeric(numeric) => Some(numeric.lanes),
            _ => None,
        }
    }

    /// The value of a term. An array gives a pointer to its first element.
    pub(super) fn load(&mut self, term: Term) -> Result<Value> {
        Ok(match self.split(term) {
            Term::Value(value) => value,
            Term::Components { scalar, slots, .. } => {
                let read = |slot| match slot {
                    Slot::Register(register) => Operand::Register(register),
                    Slot::Memory(address) => self.builder.compute(scalar, Operation::Load(address)),
                };
                let lanes = slots.into_iter().map(read).collect();
                Value::Number(Number { scalar, lanes })
            }
            Term::Object(object) => match &object.target.ty {
                Type::Array(element, _) => {
                    Value::Pointer(object.part(Type::clone(element), object.address))
                }
                Type::Record(_) => Value::Record(object),
                other => refuse!(self.at(), "a `{other}` cannot be read"),
            },
            Term::Pointer(variable) => {
                let Some(memory) = variable.memory.get() else {
                    refuse!(
                        self.at(),
                        "this pointer is used before anything is assigned to it"
                    );
                };
                let address = Address {
                    index: Operand::Register(variable.offset),
                    ..start_of(memory)
                };
                let target = variable.target.clone();
                Value::Pointer(Object { address, target })
            }
            Term::Matrices {
                ty: Type::Matrix(element),
                first,
            } => Value::Matrix(element, MatrixValue::Stored(first)),
            Term::Matrices { ty, .. } => refuse!(self.at(), "a `{ty}` can only be indexed"),
        })
    }

    /// Converts `value` as an assignment does and writes it. Gives what was written.
    pub(super) fn store(&mut self, place: &Term, value: Value) -> Result<Value> {
        match self.split(place.clone()) {
            Term::Components {
                scalar,
                slots,
                writable: true,
            } => {
                let number = self.coerce_number(value, Numeric::new(scalar, slots.len() as u32))?;
                self.store_components(&slots, number).map(Value::Number)
            }
            Term::Object(object) if object.target.writable => {
                let Value::Record(source) = self.coerce(value, &object.target.ty)? else {
                    refuse!(self.at(), "a `{}` cannot be assigned", object.target.ty);
                };
                self.copy_bytes(&object.target.ty, object.address, source.address)?;
                Ok(Value::Record(object))
            }
            Term::Pointer(variable) => self.store_pointer(&variable, value),
            Term::Matrices { ty, first } => self.store_matrix(&ty, first, value),
            Term::Components { .. } | Term::Object(_) => refuse!(
                self.at(),
                "this is `const` or `constant`, so it cannot be assigned"
            ),
            Term::Value(value) => refuse!(
                self.at(),
                "this `{value}` is a constant or a computed value, so it cannot be assigned"
            ),
        }
    }

    fn store_components(&mut self, slots: &[Slot], mut number: Number) -> Result<Number> {
        if (1..slots.len()).any(|lane| slots[..lane].contains(&slots[lane])) {
            refuse!(
                self.at(),
                "a component is named twice on the left of an assignment"
            );
        }
        // In `v = v.yx`, the first write would otherwise change the second's value.
        for lane in 1..slots.len() {
            if matches!(number.lanes[lane], Operand::Register(source) if slots[..lane].contains(&Slot::Register(source)))
            {
                number.lanes[lane] = self.builder.snapshot(number.lanes[lane]);
            }
        }
        for (slot, lane) in slots.iter().zip(&mut number.lanes) {
            match *slot {
                Slot::Register(register) => {
                    self.builder.copy_to(register, *lane);
                    *lane = Operand::Register(register);
                }
                Slot::Memory(address) => self.builder.emit(Action::Store(address, *lane)),
            }
        }
        Ok(number)
    }

    fn store_pointer(&mut self, variable: &PointerVariable, value: Value) -> Result<Value> {
        let mut pointer = self.coerce_pointer(value, &variable.target)?;
        let memory = pointer.address.memory;
        if let Some(earlier) = variable.memory.replace(Some(memory))
            && earlier != memory
        {
            let [first, second] = [earlier, memory].map(|id| &self.builder.kernel.memory(id).name);
            refuse!(
                self.at(),
                "a pointer that may point into either `{first}` or `{second}` is not supported"
            );
        }
        let offset = self.builder.byte_offset(pointer.address);
        self.builder.copy_to(variable.offset, offset);
        pointer.address = Address {
            index: Operand::Register(variable.offset),
            ..start_of(memory)
        };
        Ok(Value::Pointer(pointer))
    }

    /// Copies every scalar of a `ty`, as integers so that no bit changes.
    fn copy_bytes(&mut self, ty: &Type, to: Address, from: Address) -> Result<()> {
        self.builder.count_operation()?;
        match ty {
            Type::Numeric(numeric) => {
                self.require_aligned(from, *numeric);
                self.require_aligned(to, *numeric);
                for offset in (0..numeric.lanes).map(|lane| lane * numeric.scalar.bytes()) {
                    let load = Operation::Load(offset_by(from, offset));
                    let bits = self.builder.compute(unsigned(numeric.scalar), load);
                    self.builder
                        .emit(Action::Store(offset_by(to, offset), bits));
                }
            }
            Type::Array(element, length) => {
                for offset in (0..*length).map(|index| index * element.bytes()) {
                    self.copy_bytes(element, offset_by(to, offset), offset_by(from, offset))?;
                }
            }
            Type::Record(record) => {
                for field in &record.fields {
                    self.copy_bytes(
                        &field.ty,
                        offset_by(to, field.offset),
                        offset_by(from, field.offset),
                    )?;
                }
            }
            Type::Void | Type::Matrix(_) => {}
        }
        Ok(())
    }

    /// The pointer `count` elements on.
    pub(super) fn advance(&mut self, pointer: Object, count: Operand) -> Result<Object> {
        let stride = pointer.target.ty.bytes();
        if stride == 0 {
            refuse!(
                self.at(),
                "a `{}` cannot be indexed or added to",
                pointer.target
            );
        }
        let address = self.builder.advanced(pointer.address, count, stride);
        Ok(Object { address, ..pointer })
    }

    /// `base[index]`.
    pub(super) fn element(&mut self, base: Term, index: Operand) -> Result<Term> {
        let lanes = match &base {
            Term::Matrices {
                ty: Type::Array(element, _),
                first,
            } => {
                let mut first = *first;
                let index = self.builder.convert(index, Scalar::I64);
                let stride = constant(Scalar::I64, element.element_count().into());
                let skipped = self.builder.binary(Binary::Multiply, index, stride);
                let before = self.builder.convert(first.index, Scalar::I64);
                first.index = self.builder.binary(Binary::Add, before, skipped);
                let ty = Type::clone(element);
                return Ok(Term::Matrices { ty, first });
            }
            _ => lane_count(&base),
        };
        let bound = self
            .inner_length(&base)
            .and_then(|length| Check::within(index, length));
        let element = match known_integer(index) {
            Some(lane) if lanes > 1 && (0..lanes as i64).contains(&lane) => {
                self.components(base, &[lane as usize])
            }
            Some(lane) if lanes > 1 => {
                refuse!(self.at(), "a vector of {lanes} has no component {lane}")
            }
            None if lanes > 1 => self.variable_component(base, index),
            _ => match self.load(base)? {
                Value::Pointer(pointer) => Ok(Term::Object(self.advance(pointer, index)?)),
                other => refuse!(self.at(), "a `{other}` cannot be indexed"),
            },
        }?;
        self.builder.check(bound);
        Ok(element)
    }

    fn variable_component(&mut self, vector: Term, index: Operand) -> Result<Term> {
        if let Term::Object(object) = &vector
            && let Type::Numeric(numeric) = object.target.ty
        {
            self.require_aligned(object.address, numeric);
            let first = object.part(
                Type::Numeric(Numeric::new(numeric.scalar, 1)),
                object.address,
            );
            return Ok(Term::Object(self.advance(first, index)?));
        }
        let value = self.load(vector)?;
        let number = self.as_number(value)?;
        let index = self.builder.convert(index, Scalar::I64);
        let mut chosen = number.lanes[0];
        for (lane, &candidate) in (0..).zip(&number.lanes).skip(1) {
            let is_this =
                self.builder
                    .compare(Comparison::Equal, index, constant(Scalar::I64, lane));
            chosen = self.builder.select(is_this, candidate, chosen);
        }
        Ok(Number::scalar(number.scalar, chosen).into())
    }

    /// `base.name`.
    pub(super) fn member(&mut self, base: Term, name: &str) -> Result<Term> {
        if let Term::Object(object) | Term::Value(Value::Record(object)) = &base
            && let Type::Record(record) = &object.target.ty
        {
            let Some(field) = record.by_name.get(name).map(|index| &record.fields[*index]) else {
                let advice = if record.name == "__TVMArgUnion" {
                    "; TVM emits this invalid Metal for a scalar argument narrower than 32 bits, so pass a 32-bit one"
                } else {
                    ""
                };
                refuse!(
                    self.at(),
                    "`{}` has no member `{name}`{advice}",
                    record.name
                );
            };
            let address = offset_by(object.address, field.offset);
            return Ok(Term::Object(object.part(field.ty.clone(), address)));
        }
        let count = lane_count(&base);
        match swizzle(name) {
            Some(lanes) if count > 1 && lanes.iter().all(|lane| *lane < count) => {
                self.components(base, &lanes)
            }
            _ => {
                let value = self.load(base)?;
                refuse!(self.at(), "`{value}` has no member `{name}`")
            }
        }
    }

    fn components(&mut self, vector: Term, lanes: &[usize]) -> Result<Term> {
        if let (Term::Object(object), &[lane]) = (&vector, lanes)
            && let Type::Numeric(numeric @ Numeric { scalar, .. }) = object.target.ty
        {
            self.require_aligned(object.address, numeric);
            let address = offset_by(object.address, lane as u32 * scalar.bytes());
            return Ok(Term::Object(
                object.part(Type::Numeric(Numeric::new(scalar, 1)), address),
            ));
        }
        match self.split(vector) {
            Term::Components {
                scalar,
                slots,
                writable,
            } => Ok(Term::Components {
                scalar,
                slots: lanes.iter().map(|lane| slots[*lane]).collect(),
                writable,
            }),
            other => {
                let value = self.load(other)?;
                let number = self.as_number(value)?;
                let lanes = lanes.iter().map(|lane| number.lanes[*lane]).collect();
                Ok(Number { lanes, ..number }.into())
            }
        }
    }
}

/// The type of what a place holds, unless that is a pointer.
pub(super) fn type_of_place(term: &Term) -> Option<Type> {
    match term {
        Term::Object(object) => Some(object.target.ty.clone()),
        Term::Components { scalar, slots, .. } => {
            Some(Type::Numeric(Numeric::new(*scalar, slots.len() as u32)))
        }
        Term::Matrices { ty, .. } => Some(ty.clone()),
        Term::Value(_) | Term::Pointer(_) => None,
    }
}

/// Zero for anything but a scalar or a vector.
fn lane_count(term: &Term) -> usize {
    match (term, type_of_place(term)) {
        (Term::Value(Value::Number(number)), _) => number.lanes.len(),
        (_, Some(Type::Numeric(numeric))) => numeric.lanes as usize,
        _ => 0,
    }
}
