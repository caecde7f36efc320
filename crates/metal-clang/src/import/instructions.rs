//! Choosing what to do for an instruction, and those that only move values about.

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{Comparison, Operand, Operation, Scalar};
use bedplate_metal_language::limits::MAX_OPERATIONS;

use super::context::malformed;
use super::parts::{Part, Pointer, constant};
use super::state::Importer;
use crate::llvm::{Instruction, Type, Typed};

impl<'a> Importer<'a> {
    pub(super) fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Result<()> {
        if instruction.location.number > 0 {
            self.position = self.context.files.position_of(instruction.location);
        }
        if self.kernel.operations > MAX_OPERATIONS {
            return self.refuse(format!(
                "the kernel has more than the limit of {MAX_OPERATIONS} operations"
            ));
        }
        let is_elsewhere = matches!(instruction.opcode, "phi" | "br" | "ret" | "unreachable");
        if !is_elsewhere && !self.memories.by_name.contains_key(instruction.name) {
            let parts = match self.reshape_unset(instruction)? {
                Some(parts) => parts,
                None => self.evaluate(instruction)?,
            };
            self.values.insert(instruction.name, parts);
        }
        Ok(())
    }

    pub(super) fn evaluate(&mut self, instruction: &Instruction<'a>) -> Result<Vec<Part>> {
        let Instruction {
            opcode, ty, detail, ..
        } = instruction;
        let scalar = |operand| vec![Part::Scalar(operand)];
        Ok(match (*opcode, &instruction.operands[..]) {
            ("call", [to]) if *detail == "@metal.assign_vector" => {
                self.keep_lanes_in_step(to);
                Vec::new()
            }
            ("call", _) => self.call(instruction)?,
            ("alloca", _) => return self.refuse("an array's length must be a constant"),
            // Each device does a group's accesses in order, and its atomics sequentially consistently.
            ("fence", _) => Vec::new(),
            ("atomicrmw" | "cmpxchg", _) => self.atomic(instruction)?,
            ("load" | "store", _) if *detail == "atomic" => self.atomic(instruction)?,
            ("load", [from]) => self.load(ty, from, instruction.alignment)?,
            ("store", [value, to]) => self
                .store(value, to, instruction.alignment)
                .map(|()| Vec::new())?,
            ("getelementptr", [base, indices @ ..]) => {
                self.note_inner_bounds(instruction.name, ty, base, indices)?;
                vec![Part::Pointer(self.element_pointer(ty, base, indices)?)]
            }
            ("addrspacecast", [same]) => self.parts(same)?,
            ("freeze", [same]) => {
                let parts = self.parts(same)?.into_iter();
                parts.map(|part| self.freeze(part)).collect()
            }
            ("bitcast", [from]) => self.reinterpret(from, ty)?,
            ("ptrtoint", [from]) => {
                let (address, wanted) = (self.address_of(from)?, self.scalar_type(ty, false)?);
                scalar(self.convert(address, wanted))
            }
            ("inttoptr", [from]) => vec![Part::Pointer(self.pointer_at(from)?)],
            ("select", [condition, first, second]) => {
                let condition = self.scalar(condition, Scalar::Bool)?;
                let pairs = self.parts(first)?.into_iter().zip(self.parts(second)?);
                pairs
                    .map(|(first, second)| self.select(condition, first, second))
                    .collect::<Result<_>>()?
            }
            ("extractvalue", [whole]) => {
                self.unread_parts(whole)?[member(&whole.ty, &instruction.indices)?].to_vec()
            }
            ("insertvalue", [whole, inserted]) => {
                let (mut parts, inserted) =
                    (self.unread_parts(whole)?, self.unread_parts(inserted)?);
                parts.splice(member(&whole.ty, &instruction.indices)?, inserted);
                parts
            }
            ("extractelement", [vector, index]) => {
                let elements = self.parts(vector)?;
                let mut chosen = *elements.first().ok_or_else(malformed)?;
                for (place, element) in (0..).zip(elements).skip(1) {
                    chosen = self.select_at(index, place, element, chosen)?;
                }
                vec![chosen]
            }
            ("insertelement", [vector, inserted, index]) => {
                let (elements, inserted) =
                    (self.parts(vector)?, Part::Scalar(self.operand(inserted)?));
                let choose = |(place, element)| self.select_at(index, place, inserted, element);
                (0..).zip(elements).map(choose).collect::<Result<_>>()?
            }
            ("icmp", [left, right]) => scalar(self.compare_integers(detail, left, right)?),
            ("fcmp", [left, right]) => scalar(self.compare_floats(detail, left, right)?),
            (_, [only]) => scalar(self.cast(opcode, only, ty)?),
            (_, [left, right]) => scalar(self.arithmetic(opcode, left, right)?),
            _ => return self.refuse(format!("LLVM's `{opcode}` is not supported")),
        })
    }

    fn freeze(&mut self, part: Part) -> Part {
        match part {
            Part::Scalar(value) => {
                Part::Scalar(self.compute(self.kernel.type_of(value), Operation::Freeze(value)))
            }
            other => other,
        }
    }

    fn select_at(
        &mut self,
        index: &Typed<'a>,
        place: i64,
        first: Part,
        second: Part,
    ) -> Result<Part> {
        match self.scalar(index, Scalar::I64)? {
            Operand::Constant(_, bits) => Ok(if bits == place as u64 { first } else { second }),
            index => {
                let test =
                    Operation::Compare(Comparison::Equal, index, constant(Scalar::I64, place));
                let condition = self.compute(Scalar::Bool, test);
                self.select(condition, first, second)
            }
        }
    }

    fn select(&mut self, condition: Operand, first: Part, second: Part) -> Result<Part> {
        Ok(match (first, second) {
            (Part::Scalar(first), Part::Scalar(second)) => {
                Part::Scalar(self.select_operand(condition, first, second))
            }
            (Part::Pointer(first), Part::Pointer(second)) => {
                let offsets = (self.byte_offset(first), self.byte_offset(second));
                let tag = self.select_operand(condition, first.tag, second.tag);
                Part::Pointer(Pointer::new(
                    tag,
                    self.select_operand(condition, offsets.0, offsets.1),
                ))
            }
            _ => return Err(malformed()),
        })
    }

    pub(super) fn select_operand(
        &mut self,
        condition: Operand,
        first: Operand,
        second: Operand,
    ) -> Operand {
        let scalar = self.kernel.type_of(first);
        match self.convert(second, scalar) {
            second if second == first => first,
            second => self.compute(scalar, Operation::Select(condition, first, second)),
        }
    }
}

/// Which of an aggregate's scalars belong to the member that `indices` lead to.
fn member(mut ty: &Type, indices: &[u64]) -> Result<std::ops::Range<usize>> {
    let (mut start, total) = (0u64, ty.scalars());
    for &index in indices {
        let before;
        (_, before, ty) = ty.member(index).ok_or_else(malformed)?;
        start = start.saturating_add(before);
    }
    let end = start.saturating_add(ty.scalars());
    (end <= total)
        .then_some(start as usize..end as usize)
        .ok_or_else(malformed)
}
