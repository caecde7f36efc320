//! Loads, stores, copies and atomics.

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Address, Atomic, AtomicOperation, Barrier, BarrierScope, Binary, Memory, MemoryId,
    Operand, Operation, Scalar, Space,
};

use super::context::malformed;
use super::parts::{Part, Pointer, constant, integer};
use super::state::Importer;
use crate::llvm::{Instruction, Type, Typed};

/// A longer copy is a loop.
const MAX_UNROLLED_COPIES: u64 = 64;

/// Bounds a search, for source that is all on one line.
const MAX_STATEMENTS_OF_A_LINE: usize = 1024;

/// A pointer, and the memories that it may point into.
pub struct Place {
    pub pointer: Pointer,
    pub memories: Vec<MemoryId>,
}

impl<'a> Importer<'a> {
    pub(super) fn place(&mut self, operand: &Typed<'a>) -> Result<Place> {
        let pointer = self.pointer(operand)?;
        let mut memories = self.points_to.targets(&operand.value);
        if let Operand::Constant(_, tag) = pointer.tag {
            memories.retain(|memory| u64::from(memory.0) == tag);
        }
        if memories.is_empty() {
            // It may be on a path that no thread takes. If one does, this is out of bounds.
            memories.push(self.scratch_memory("null"));
        }
        self.accessed.extend(&memories);
        Ok(Place { pointer, memories })
    }

    fn scratch_memory(&mut self, name: &'static str) -> MemoryId {
        *self.memories.by_name.entry(name).or_insert_with(|| {
            let memory = Memory {
                name: name.into(),
                position: self.position,
                space: Space::Thread { bytes: 8 },
            };
            self.kernel.memories.push(memory);
            MemoryId(self.kernel.memories.len() as u32 - 1)
        })
    }

    /// Emits the action for the one of `memories` that the pointer's tag names.
    pub(super) fn at(
        &mut self,
        pointer: Pointer,
        memories: &[MemoryId],
        action: &dyn Fn(Address) -> Action,
    ) -> Result<()> {
        let Pointer {
            tag,
            index,
            scale,
            offset,
        } = pointer;
        if let [memory] = *memories {
            let mut chosen = action(Address {
                memory,
                index,
                scale,
                offset,
            });
            if chosen.stored_address().is_some() && self.is_read_only(memory) {
                // Out of bounds, if a thread ever takes this way.
                let memory = self.scratch_memory("const or constant memory");
                let beyond = Address {
                    memory,
                    index: constant(Scalar::I64, 1),
                    scale: 8,
                    offset: 0,
                };
                chosen = Action::Store(beyond, constant(Scalar::U8, 0));
            }
            self.emit(chosen);
            return Ok(());
        }
        let (low, high) = memories.split_at(memories.len() / 2);
        let condition = self.compare("lt", tag, constant(Scalar::U32, high[0].0.into()))?;
        let then = self.collect(|this| this.at(pointer, low, action))?;
        let otherwise = self.collect(|this| this.at(pointer, high, action))?;
        self.emit(Action::If {
            condition,
            then,
            otherwise,
        });
        Ok(())
    }

    fn read(&mut self, pointer: Pointer, memories: &[MemoryId], scalar: Scalar) -> Result<Operand> {
        let result = self.register(scalar, None);
        self.at(pointer, memories, &|address| {
            Action::Assign(result, Operation::Load(address))
        })?;
        Ok(Operand::Register(result))
    }

    /// A place that is stored to. Casting `const` away from a buffer is refused, since its caller
    /// may have passed memory that is read-only.
    pub(super) fn writable_place(&mut self, operand: &Typed<'a>) -> Result<Place> {
        let place = self.place(operand)?;
        if place
            .memories
            .iter()
            .all(|&memory| self.is_read_only(memory))
        {
            let name = &self.kernel.memory(place.memories[0]).name;
            return self.refuse(format!(
                "this writes to `{name}`, which is declared const or constant"
            ));
        }
        Ok(place)
    }

    fn is_read_only(&self, memory: MemoryId) -> bool {
        matches!(
            self.kernel.memory(memory).space,
            Space::Table(_)
                | Space::Buffer {
                    writable: false,
                    ..
                }
        )
    }

    pub(super) fn load(
        &mut self,
        ty: &Type,
        from: &Typed<'a>,
        alignment: u64,
    ) -> Result<Vec<Part>> {
        let (Place { pointer, memories }, mut parts) = (self.place(from)?, Vec::new());
        self.check_access(from, pointer, &memories, beyond_scalar(alignment, ty));
        for (start, ty) in self.layout(ty)? {
            let scalar = self.stored_type(&ty)?;
            let mut pieces = Vec::new();
            for (offset, piece) in pieces_of(&ty, scalar, start, alignment) {
                pieces.push((
                    offset,
                    self.read(pointer.plus(offset as i64), &memories, piece)?,
                ));
            }
            let value = self.assemble(&pieces, start, scalar);
            let is_in_buffer = |&memory: &MemoryId| {
                matches!(self.kernel.memory(memory).space, Space::Buffer { .. })
            };
            parts.push(match ty {
                Type::Pointer if memories.iter().all(is_in_buffer) => {
                    return self
                        .refuse("pointers inside a buffer (argument buffers) are not supported");
                }
                Type::Pointer => Part::Pointer(self.unpack(value)),
                _ => Part::Scalar(value),
            });
        }
        Ok(parts)
    }

    pub(super) fn store(
        &mut self,
        value: &Typed<'a>,
        to: &Typed<'a>,
        alignment: u64,
    ) -> Result<()> {
        let Place { pointer, memories } = self.writable_place(to)?;
        self.check_access(to, pointer, &memories, beyond_scalar(alignment, &value.ty));
        for ((start, ty), part) in self.layout(&value.ty)?.into_iter().zip(self.parts(value)?) {
            let whole = match part {
                Part::Scalar(operand) => operand,
                Part::Pointer(pointer) => self.pack(pointer),
                Part::Undefined(_) => return Err(malformed()),
            };
            for (offset, piece) in pieces_of(&ty, self.kernel.type_of(whole), start, alignment) {
                let piece = self.assemble(&[(start, whole)], offset, piece);
                self.at(pointer.plus(offset as i64), &memories, &|address| {
                    Action::Store(address, piece)
                })?;
            }
        }
        Ok(())
    }

    /// Comes before a vector's stores. If its line has read the same threadgroup array, all lanes
    /// read before any writes, as on a GPU. TVM's prefix sums rely on that.
    pub(super) fn keep_lanes_in_step(&mut self, to: &Typed<'a>) {
        let mut arrays = self.points_to.targets(&to.value);
        arrays
            .retain(|&array| matches!(self.kernel.memory(array).space, Space::Threadgroup { .. }));
        let earlier = self.out.iter().rev().take(MAX_STATEMENTS_OF_A_LINE);
        let reads_it = earlier.take_while(|each| each.position == self.position).any(|each| {
            matches!(each.action, Action::Assign(_, Operation::Load(read)) if arrays.contains(&read.memory))
        });
        if reads_it {
            self.emit(Action::Barrier(Barrier {
                scope: BarrierScope::SimdGroup,
                flags: None,
            }));
        }
    }

    fn stored_type(&self, ty: &Type) -> Result<Scalar> {
        if *ty == Type::Pointer {
            Ok(Scalar::I64)
        } else {
            self.scalar_type(ty, true)
        }
    }

    /// `memcpy` from a pointer, or `memset` from a byte.
    pub(super) fn copy(
        &mut self,
        to: &Typed<'a>,
        from: &Typed<'a>,
        length: &Typed<'a>,
    ) -> Result<()> {
        let Operand::Constant(_, length) = self.scalar(length, Scalar::U64)? else {
            return self.refuse("a copy's length must be a constant");
        };
        if self.holds_matrices(to) {
            return self.copy_matrices(to, from, length);
        }
        if self.is_unset(from) && self.unset_memory(to, length) {
            return Ok(());
        }
        let target = self.writable_place(to)?;
        let source = if from.ty == Type::Pointer {
            Some(self.place(from)?)
        } else {
            None
        };
        self.check_access(to, target.pointer, &target.memories, to.alignment);
        if let Some(Place { pointer, memories }) = &source {
            self.check_access(from, *pointer, memories, from.alignment);
        }
        let source_alignment = source.as_ref().map_or(4, |_| from.alignment);
        let size = 1 << (to.alignment | source_alignment | length | 4).trailing_zeros();
        let scalar = integer(size, false);
        let filling = match source {
            Some(_) => constant(scalar, 0),
            None => {
                let byte = self.scalar(from, Scalar::U8)?;
                let byte = self.convert(byte, scalar);
                self.binary(Binary::Multiply, byte, constant(scalar, 0x0101_0101))
            }
        };
        let copy_one = |this: &mut Self, index: Operand| {
            let step = |this: &mut Self, pointer: Pointer| match index {
                Operand::Constant(_, index) => pointer.plus(index as i64 * i64::from(size)),
                _ => this.indexed(pointer, index, size),
            };
            let mut value = filling;
            if let Some(Place { pointer, memories }) = &source {
                let pointer = step(this, *pointer);
                value = this.read(pointer, memories, scalar)?;
            }
            let pointer = step(this, target.pointer);
            this.at(pointer, &target.memories, &|address| {
                Action::Store(address, value)
            })
        };
        let count = length / u64::from(size);
        if count <= MAX_UNROLLED_COPIES {
            return (0..count as i64)
                .try_for_each(|index| copy_one(self, constant(Scalar::I64, index)));
        }
        let counter = self.register(Scalar::I64, None);
        let (index, mut condition) = (Operand::Register(counter), constant(Scalar::Bool, 0));
        self.emit(Action::Assign(
            counter,
            Operation::Copy(constant(Scalar::I64, 0)),
        ));
        let head = self.collect(|this| {
            condition = this.compare("lt", index, constant(Scalar::I64, count as i64))?;
            Ok(())
        })?;
        let body = self.collect(|this| {
            copy_one(this, index)?;
            this.emit(Action::Assign(
                counter,
                Operation::Binary(Binary::Add, index, constant(Scalar::I64, 1)),
            ));
            Ok(())
        })?;
        self.emit(Action::Loop {
            head,
            condition,
            body,
        });
        Ok(())
    }

    pub(super) fn atomic(&mut self, instruction: &Instruction<'a>) -> Result<Vec<Part>> {
        let (target, value) = match (instruction.opcode, &instruction.operands[..]) {
            ("load", [target]) => (target, None),
            ("store", [value, target]) | (_, [target, .., value]) => (target, Some(value)),
            _ => return Err(malformed()),
        };
        let is_signed = matches!(instruction.detail, "min" | "max");
        let scalar =
            self.scalar_type(value.map_or(&instruction.ty, |value| &value.ty), is_signed)?;
        let operand = value.map(|value| self.scalar(value, scalar)).transpose()?;
        let operation = match (instruction.opcode, instruction.detail, operand) {
            (_, _, None) => AtomicOperation::Load,
            ("cmpxchg", _, Some(desired)) => AtomicOperation::CompareExchange {
                expected: self.scalar(&instruction.operands[1], scalar)?,
                desired,
            },
            ("store", _, Some(value)) | (_, "xchg", Some(value)) => {
                AtomicOperation::Exchange(value)
            }
            (_, name, Some(value)) => AtomicOperation::Update(
                match name {
                    "add" | "fadd" => Binary::Add,
                    "sub" | "fsub" => Binary::Subtract,
                    "and" => Binary::And,
                    "or" => Binary::Or,
                    "xor" => Binary::Xor,
                    "min" | "umin" => Binary::Min,
                    "max" | "umax" => Binary::Max,
                    _ => return self.refuse(format!("Metal has no atomic `{name}`")),
                },
                value,
            ),
        };
        let Place { pointer, memories } = if value.is_some() {
            self.writable_place(target)?
        } else {
            self.place(target)?
        };
        let scratch = self.scratch_memory("an atomic's result");
        let old = Address {
            memory: scratch,
            index: constant(Scalar::I64, 0),
            scale: 1,
            offset: 0,
        };
        self.at(pointer, &memories, &|address| {
            Action::Atomic(Box::new(Atomic {
                scalar,
                old,
                address,
                operation,
            }))
        })?;
        let old = self.compute(scalar, Operation::Load(old));
        let mut parts = vec![Part::Scalar(old)];
        if let AtomicOperation::CompareExchange { expected, .. } = operation {
            parts.push(Part::Scalar(self.compare("eq", old, expected)?));
        }
        Ok(parts)
    }
}

/// `alignment`, or 1 if the access to a scalar `ty` checks as much itself.
fn beyond_scalar(alignment: u64, ty: &Type) -> u64 {
    match ty {
        Type::Aggregate(_) => alignment,
        _ if alignment > ty.bytes() => alignment,
        _ => 1,
    }
}

/// The accesses that make up one of `scalar`, which holds `ty`, at `start` bytes into a value.
///
/// The IR's accesses are aligned to their size, while LLVM's may state less.
fn pieces_of(ty: &Type, scalar: Scalar, start: u64, alignment: u64) -> Vec<(u64, Scalar)> {
    let bytes = u64::from(if let Type::Integer(bits) = ty {
        bits.div_ceil(8)
    } else {
        scalar.bytes()
    });
    let size = 1 << (alignment | start | bytes).trailing_zeros();
    let piece = if size == scalar.bytes() {
        scalar
    } else {
        integer(size, false)
    };
    (start..start + bytes)
        .step_by(size as usize)
        .map(|offset| (offset, piece))
        .collect()
}
