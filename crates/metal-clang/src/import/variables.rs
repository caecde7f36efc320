//! The marks that `edits` puts on a thread's variables: unset values, and accesses to arrays that
//! the optimiser may since have taken apart.

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Address, Memory, MemoryId, Operand, Operation, Scalar, Space,
};

use super::context::malformed;
use super::parts::{Part, constant, integer};
use super::state::Importer;
use crate::llvm::{Instruction, Type, Typed, Value};

impl<'a> Importer<'a> {
    /// The value of the variable `name` where it is declared.
    pub(super) fn unset_value(&mut self, name: &str, call: &Instruction<'a>) -> Result<Operand> {
        let name = self.name_in_source(name);
        let register = self.register(self.scalar_type(&call.ty, true)?, Some(name));
        self.emit(Action::UndefRegister(register));
        self.unset.insert(call.name);
        Ok(Operand::Register(register))
    }

    /// clang adds a number to a name that its function has used before. The line at hand tells.
    fn name_in_source<'n>(&self, name: &'n str) -> &'n str {
        let stem = name.trim_end_matches(|each: char| each.is_ascii_digit());
        if stem == name {
            return name;
        }
        let line = self.context.files.line_at(self.position);
        let text = self.context.files.excerpt(line);
        let words = text.split(|each: char| !each.is_alphanumeric() && each != '_');
        let found = words.filter(|word| word.len() >= stem.len() && name.starts_with(word));
        &name[..found.map(str::len).max().unwrap_or(name.len())]
    }

    pub(super) fn is_unset(&self, operand: &Typed<'a>) -> bool {
        matches!(operand.value, Value::Local(name) if self.unset.contains(name))
    }

    /// The result of an instruction by which the optimiser reshapes an unset variable, if it is one.
    pub(super) fn reshape_unset(
        &mut self,
        instruction: &Instruction<'a>,
    ) -> Result<Option<Vec<Part>>> {
        let Instruction { name, opcode, .. } = *instruction;
        let Some(first) = instruction
            .operands
            .first()
            .filter(|first| self.is_unset(first))
        else {
            return Ok(None);
        };
        let value = match opcode {
            // Room is made for one component or bit field. Devices know whole values to be unset,
            // and not bits, so the rest must not spoil it.
            "and" if name.contains("insert.mask") || name.contains("bf.clear") => first.ty.clone(),
            "inttoptr" => Type::Pointer,
            "zext" | "mul" | "bitcast" | "trunc" | "lshr" => {
                self.unset.insert(name);
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let zero = Typed {
            ty: value,
            value: Value::Zero,
            alignment: 1,
        };
        self.parts(&zero).map(Some)
    }

    /// Does the work of a `memset` to an unset byte, if it is of a whole variable.
    pub(super) fn unset_memory(&mut self, variable: &Typed<'a>, length: u64) -> bool {
        let [memory] = self.points_to.targets(&variable.value)[..] else {
            return false;
        };
        let space = &self.kernel.memory(memory).space;
        let is_whole = matches!(*space, Space::Thread { bytes } if u64::from(bytes) == length);
        if is_whole {
            self.emit(Action::UndefMemory(memory));
        }
        is_whole
    }

    /// Repeats an access whose indices have become constants that are out of bounds, since the
    /// optimiser drops such a one. `numbers` are as in `edits::variables`.
    pub(super) fn element_access(
        &mut self,
        (kind, name): (&str, &str),
        numbers: &[&str],
        indices: &[Typed<'a>],
    ) -> Result<()> {
        let numbers: Option<Vec<i64>> = numbers.iter().map(|each| each.parse().ok()).collect();
        let Some(&[bytes, size, mut offset, ref strides @ ..]) = numbers.as_deref() else {
            return Err(malformed());
        };
        for (index, &stride) in indices.iter().zip(strides) {
            let Value::Bits(index) = index.value else {
                return Ok(());
            };
            offset = offset.wrapping_add(stride.wrapping_mul(index as i64));
        }
        if (0..=bytes.saturating_sub(size)).contains(&offset) {
            return Ok(());
        }
        let name = self.name_in_source(name);
        let bytes = u16::try_from(bytes).unwrap_or(u16::MAX).into();
        let space = Space::Thread { bytes };
        let is_same = |each: &Memory| *each.name == *name && each.space == space;
        let memories = &mut self.kernel.memories;
        let memory = memories.iter().position(is_same).unwrap_or_else(|| {
            memories.push(Memory {
                name: name.into(),
                position: self.position,
                space: space.clone(),
            });
            memories.len() - 1
        });
        let scalar = integer(1 << (size | offset | 4).trailing_zeros(), true);
        let address = Address {
            memory: MemoryId(memory as u32),
            index: constant(Scalar::I64, 0),
            scale: 1,
            // The first piece that is outside.
            offset: if offset < 0 {
                offset
            } else {
                offset.max(bytes.into())
            },
        };
        match kind {
            "read" => drop(self.compute(scalar, Operation::Load(address))),
            _ => self.emit(Action::Store(address, constant(scalar, 0))),
        }
        Ok(())
    }
}
