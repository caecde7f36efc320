//! Variables and constants: where each is kept, and its first value.

use std::cell::Cell;
use std::iter::Peekable;
use std::rc::Rc;
use std::slice;

use bedplate_base::memory::ensure_room;

use super::Lowering;
use super::builder::{constant, offset_by, start_of};
use super::values::{Number, Object, PointerVariable, Slot, Target, Term, Value};
use crate::diagnostic::{PURPOSE, Result, refuse};
use crate::ir::{Action, Matrix, Operand, Scalar, Space};
use crate::limits;
use crate::syntax::{
    BaseType, Declaration, Expression, ExpressionKind, Indirection, Name, TypeName,
};
use crate::types::{AddressSpace, Type};

type Items<'a> = Peekable<slice::Iter<'a, Expression<'a>>>;

impl<'a> Lowering<'a> {
    pub(super) fn declare(&mut self, declaration: &'a Declaration<'a>) -> Result<()> {
        let Name { text: name, at } = declaration.name;
        self.builder.at = at;
        // In C the new variable already hides an outer one here. Hiding both avoids a wrong answer.
        self.bind(declaration.name, Term::Value(Value::Void))?;
        let ty = declaration.ty;
        let is_array = !declaration.extents.is_empty();
        let term = match (ty.indirection, ty.space, &declaration.initialiser) {
            (Indirection::Pointer | Indirection::Reference, ..) if is_array => {
                refuse!(
                    at,
                    "an array of pointers or references (`{name}`) is not supported"
                )
            }
            (Indirection::Reference, _, None) => {
                refuse!(at, "the reference `{name}` needs an initialiser")
            }
            (Indirection::Pointer, _, None) => self.unset_variable(ty, name)?,
            (Indirection::None, Some(AddressSpace::Threadgroup), _) => {
                self.threadgroup_variable(declaration)?
            }
            (
                Indirection::None,
                Some(space @ (AddressSpace::Device | AddressSpace::Constant)),
                _,
            ) => {
                refuse!(
                    at,
                    "a variable of a function (`{name}`) cannot be in the `{space}` address space"
                )
            }
            (_, _, Some(initialiser))
                if !is_array && !matches!(initialiser.kind, ExpressionKind::List(_)) =>
            {
                let argument = self.term(initialiser)?;
                self.variable_from(ty, name, argument)?
            }
            (Indirection::None, _, initialiser) => {
                let object_type = self.object_type(declaration)?;
                self.list_initialised_variable(declaration, object_type, *initialiser)?
            }
            _ => refuse!(
                at,
                "a pointer or a reference (`{name}`) initialised with braces is not supported"
            ),
        };
        self.frame
            .scopes
            .last_mut()
            .unwrap_or(&mut self.constants)
            .define(name, term)?;
        Ok(())
    }

    /// A variable with no initialiser, or with a list.
    fn list_initialised_variable(
        &mut self,
        declaration: &'a Declaration<'a>,
        ty: Type,
        list: Option<&'a Expression<'a>>,
    ) -> Result<Term> {
        let name = declaration.name.text;
        match (list, &ty) {
            (Some(list), Type::Numeric(_)) => {
                let value = self.value_as(list, &ty)?;
                self.variable_from(declaration.ty, name, Term::Value(value))
            }
            (Some(list), _) => {
                let Term::Object(mut object) = self.storage(name, ty)? else {
                    refuse!(list.at, "a list of matrices is not supported");
                };
                self.initialise(&object, list)?;
                object.target.writable = !declaration.ty.is_const;
                Ok(Term::Object(object))
            }
            (None, _) if declaration.ty.is_const => {
                refuse!(self.at(), "the constant `{name}` needs an initialiser")
            }
            (None, _) => {
                let term = self.storage(name, ty)?;
                self.undef(&term);
                Ok(term)
            }
        }
    }

    fn threadgroup_variable(&mut self, declaration: &'a Declaration<'a>) -> Result<Term> {
        let Name { text: name, at } = declaration.name;
        let ty = self.object_type(declaration)?;
        if !self.callers.is_empty() {
            refuse!(
                at,
                "the threadgroup variable `{name}` must be declared in the kernel, not in a helper"
            );
        }
        if declaration.initialiser.is_some() {
            refuse!(
                at,
                "the threadgroup variable `{name}` cannot have an initialiser"
            );
        }
        if ty.bytes() == 0 {
            refuse!(at, "`{ty}` in threadgroup memory is not supported");
        }
        let space = Space::Threadgroup { bytes: ty.bytes() };
        Ok(Term::Object(self.new_object(name, ty, space)?))
    }

    pub(super) fn new_object(&mut self, name: &str, ty: Type, space: Space) -> Result<Object> {
        let target = Target {
            ty,
            space: match space {
                Space::Threadgroup { .. } => AddressSpace::Threadgroup,
                Space::Thread { .. } => AddressSpace::Thread,
                Space::Table(_) | Space::Buffer { .. } => AddressSpace::Constant,
            },
            writable: true,
        };
        let address = start_of(self.builder.memory(name, space)?);
        Ok(Object { address, target })
    }

    /// Room for a thread's own variable: in registers, unless it needs an address.
    pub(super) fn storage(&mut self, name: &str, ty: Type) -> Result<Term> {
        match (&ty, ty.innermost()) {
            (_, &Type::Matrix(element)) => {
                let array = self
                    .builder
                    .matrix_array(name, element, ty.element_count())?;
                let index = constant(Scalar::I32, 0);
                let first = Matrix { array, index };
                Ok(Term::Matrices { ty, first })
            }
            (Type::Numeric(numeric), _) if !self.frame.usage.addressed.contains_key(name) => {
                let registers =
                    (0..numeric.lanes).map(|_| self.builder.register(numeric.scalar, Some(name)));
                Ok(Term::Components {
                    scalar: numeric.scalar,
                    slots: registers.map(Slot::Register).collect(),
                    writable: true,
                })
            }
            (Type::Void, _) => refuse!(self.at(), "`{name}` cannot have the type `void`"),
            _ => {
                let space = Space::Thread { bytes: ty.bytes() };
                Ok(Term::Object(self.new_object(name, ty, space)?))
            }
        }
    }

    /// A variable, or a helper's result, that holds nothing yet.
    pub(super) fn unset_variable(&mut self, ty: &TypeName<'a>, name: &str) -> Result<Term> {
        let term = match ty.indirection {
            Indirection::Pointer => self.pointer_variable(self.target(ty)?, name),
            _ => self.storage(name, self.base_type(ty)?)?,
        };
        self.undef(&term);
        Ok(term)
    }

    pub(super) fn pointer_variable(&mut self, target: Target, name: &str) -> Term {
        Term::Pointer(Rc::new(PointerVariable {
            target,
            memory: Cell::new(None),
            offset: self.builder.register(Scalar::I64, Some(name)),
        }))
    }

    pub(super) fn undef(&mut self, variable: &Term) {
        match variable {
            Term::Object(object) => self
                .builder
                .emit(Action::UndefMemory(object.address.memory)),
            Term::Pointer(pointer) => self.builder.emit(Action::UndefRegister(pointer.offset)),
            Term::Components { slots, .. } => {
                for slot in slots {
                    if let Slot::Register(register) = slot {
                        self.builder.emit(Action::UndefRegister(*register));
                    }
                }
            }
            Term::Value(_) | Term::Matrices { .. } => {}
        }
    }

    /// A variable or a parameter of the declared type, initialised from `argument`.
    pub(super) fn variable_from(
        &mut self,
        declared: &TypeName<'a>,
        name: &str,
        argument: Term,
    ) -> Result<Term> {
        if declared.indirection == Indirection::Reference {
            return self.reference_to(declared, name, argument);
        }
        let value = self.load(argument)?;
        let is_auto = matches!(declared.base, BaseType::Auto);
        let ty = match &value {
            Value::Pointer(pointer) if is_auto => {
                let mut target = pointer.target.clone();
                target.writable &=
                    !(declared.is_const && declared.indirection == Indirection::Pointer);
                return self.pointer_from(target, name, value);
            }
            _ if declared.indirection == Indirection::Pointer => {
                return self.pointer_from(self.target(declared)?, name, value);
            }
            Value::Number(number) if is_auto => Type::Numeric(number.ty()),
            Value::Record(record) if is_auto => record.target.ty.clone(),
            Value::Matrix(element, _) if is_auto => Type::Matrix(*element),
            _ => self.base_type(declared)?,
        };
        let value = self.coerce(value, &ty)?;
        if declared.is_const
            && !self.frame.usage.addressed.contains_key(name)
            && is_constant(&value)
        {
            return Ok(Term::Value(value));
        }
        let mut variable = self.storage(name, ty)?;
        self.store(&variable, value)?;
        match &mut variable {
            Term::Object(Object {
                target: Target { writable, .. },
                ..
            })
            | Term::Components { writable, .. } => *writable = !declared.is_const,
            _ => {}
        }
        Ok(variable)
    }

    fn pointer_from(&mut self, target: Target, name: &str, value: Value) -> Result<Term> {
        let mut pointer = self.coerce_pointer(value, &target)?;
        if !self.frame.usage.assigned.contains_key(name) {
            pointer.address.index = self.builder.snapshot(pointer.address.index);
            return Ok(Term::Value(Value::Pointer(pointer)));
        }
        let variable = self.pointer_variable(target, name);
        self.store(&variable, Value::Pointer(pointer))?;
        Ok(variable)
    }

    fn reference_to(
        &mut self,
        declared: &TypeName<'a>,
        name: &str,
        argument: Term,
    ) -> Result<Term> {
        if let Term::Matrices { ty, mut first } = argument.clone()
            && ty == self.base_type(declared)?
        {
            first.index = self.builder.snapshot(first.index);
            return Ok(Term::Matrices { ty, first });
        }
        let target = self.target(declared)?;
        let object = match argument {
            Term::Object(object) if object.target.ty == target.ty => object,
            // A constant reference may bind a temporary.
            other if !target.writable && target.space == AddressSpace::Thread => {
                let value = self.load(other)?;
                let space = Space::Thread {
                    bytes: target.ty.bytes(),
                };
                let temporary = self.new_object(name, target.ty.clone(), space)?;
                self.store(&Term::Object(temporary.clone()), value)?;
                temporary
            }
            _ => refuse!(
                self.at(),
                "the reference `{name}` needs a whole `{}` in {} memory",
                target.ty,
                target.space
            ),
        };
        let mut object = self.coerce_pointer(Value::Pointer(object), &target)?;
        object.address.index = self.builder.snapshot(object.address.index);
        Ok(Term::Object(object))
    }

    /// Stores an initialiser, which may be a list, into the whole of `object`.
    pub(super) fn initialise(
        &mut self,
        object: &Object,
        initialiser: &'a Expression<'a>,
    ) -> Result<()> {
        let ty = &object.target.ty;
        match (&initialiser.kind, ty) {
            (ExpressionKind::List(items), Type::Array(..) | Type::Record(_)) => {
                let mut items = items.iter().peekable();
                self.initialise_parts(object, &mut items)?;
                match items.next() {
                    Some(extra) => refuse!(extra.at, "the list has more items than `{ty}` holds"),
                    None => Ok(()),
                }
            }
            _ => {
                let value = self.value_as(initialiser, ty)?;
                self.store(&Term::Object(object.clone()), value).map(drop)
            }
        }
    }

    /// Gives each part of `object` the next of `items`, or zero when they have run out.
    fn initialise_parts(&mut self, object: &Object, items: &mut Items<'a>) -> Result<()> {
        let part =
            |ty: &Type, offset: u32| object.part(ty.clone(), offset_by(object.address, offset));
        let parts: Box<dyn Iterator<Item = Object>> = match &object.target.ty {
            Type::Array(element, length) => {
                Box::new((0..*length).map(|index| part(element, index * element.bytes())))
            }
            Type::Record(record) => {
                let count = if record.is_union { 1 } else { usize::MAX };
                Box::new(
                    record
                        .fields
                        .iter()
                        .take(count)
                        .map(|field| part(&field.ty, field.offset)),
                )
            }
            _ => {
                let zero = Value::Number(Number::scalar(Scalar::I32, constant(Scalar::I32, 0)));
                return self.store(&Term::Object(object.clone()), zero).map(drop);
            }
        };
        for part in parts {
            self.builder.count_operation()?;
            // As in C, an inner array without braces of its own takes items from the same list.
            let is_array = matches!(part.target.ty, Type::Array(..));
            match items.next_if(|item| !is_array || matches!(item.kind, ExpressionKind::List(_))) {
                Some(item) => self.initialise(&part, item)?,
                None => self.initialise_parts(&part, items)?,
            }
        }
        Ok(())
    }

    /// A variable at program scope.
    pub(super) fn define_constant(&mut self, declaration: &'a Declaration<'a>) -> Result<()> {
        let Name { text: name, at } = declaration.name;
        self.builder.at = at;
        let is_read_only = declaration
            .ty
            .space
            .map_or(declaration.ty.is_const, |space| {
                space == AddressSpace::Constant
            });
        let (true, Indirection::None, Some(initialiser)) = (
            is_read_only,
            declaration.ty.indirection,
            &declaration.initialiser,
        ) else {
            refuse!(
                at,
                "a variable at program scope (`{name}`) must be an initialised `constant`, and not a pointer"
            );
        };
        let ty = self.object_type(declaration)?;
        let term = if matches!(ty.innermost(), Type::Matrix(_)) {
            None
        } else if matches!(ty, Type::Numeric(_)) {
            let value = self.value_as(initialiser, &ty)?;
            is_constant(&value).then_some(Term::Value(value))
        } else {
            self.table(name, ty, initialiser)?
        };
        let Some(term) = term else {
            refuse!(at, "the initialiser of `{name}` must be made of constants");
        };
        if self.constants.define(name, term)? {
            refuse!(at, "`{name}` is declared twice in one scope");
        }
        Ok(())
    }

    /// Lowers the initialiser as stores, which the builder carries out. `None` if any is not constant.
    fn table(
        &mut self,
        name: &str,
        ty: Type,
        initialiser: &'a Expression<'a>,
    ) -> Result<Option<Term>> {
        self.table_bytes += ty.bytes();
        if self.table_bytes > limits::MAX_TABLE_BYTES {
            refuse!(
                self.at(),
                "`{name}` brings the constant tables over the limit of {} bytes",
                limits::MAX_TABLE_BYTES
            );
        }
        ensure_room(ty.bytes() as usize, PURPOSE)?;
        let contents = vec![0; ty.bytes() as usize];
        let mut table = self.new_object(name, ty, Space::Table(contents))?;
        self.builder.open_table = Some(table.address.memory);
        let others = self.nested(1, |lowering| lowering.initialise(&table, initialiser))?;
        self.builder.open_table = None;
        self.builder.make_room()?;
        if !others.is_empty() {
            return Ok(None);
        }
        table.target.writable = false;
        Ok(Some(Term::Object(table)))
    }
}

pub(super) fn is_constant(value: &Value) -> bool {
    matches!(value, Value::Number(number) if number.lanes.iter().all(|lane| matches!(lane, Operand::Constant(..))))
}
