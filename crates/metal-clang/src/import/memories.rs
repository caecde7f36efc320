//! What a kernel can address: its parameters, its variables, and the globals that it names.

use std::collections::HashMap;

use bedplate_base::error::{Result, bail};
use bedplate_metal_language::ir::{Memory, MemoryId, Position, Scalar, Space};
use bedplate_metal_language::limits::{MAX_TABLE_BYTES, MAX_THREAD_BYTES};

use super::context::{Context, malformed};
use crate::llvm::{Global, Instruction, Module, Type, Typed, Value};
use crate::signature::{Grid, Parameter};

const THREADGROUP_ADDRESS_SPACE: u32 = 3;

/// In the order of `scalar_number` in `library/entry.hpp`.
const SCALARS: [Scalar; 12] = {
    use Scalar::*;
    [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32]
};

#[derive(Default)]
pub struct Memories<'a> {
    pub list: Vec<Memory>,
    /// By the name of the global, or of the instruction that gives its start.
    pub by_name: HashMap<&'a str, MemoryId>,
    /// Why each other global that the kernel names cannot be used.
    pub unusable: HashMap<&'a str, String>,
    pub parameters: Vec<(MemoryId, Parameter)>,
    pub grid: Option<MemoryId>,
    thread_bytes: u64,
    table_bytes: u64,
}

impl<'a> Memories<'a> {
    pub fn of(module: &'a Module<'a>, context: &Context<'_>) -> Result<Self> {
        let mut memories = Self::default();
        for instruction in module.blocks.iter().flat_map(|block| &block.instructions) {
            let position = context.files.position_of(instruction.location);
            match (instruction.opcode, instruction.detail) {
                ("alloca", _) if instruction.operands.is_empty() => {
                    let bytes = instruction.ty.bytes();
                    memories.thread_bytes = memories.thread_bytes.saturating_add(bytes);
                    let space = Space::Thread {
                        bytes: bytes as u32,
                    };
                    memories.add(
                        instruction.name,
                        local_name(instruction.name),
                        position,
                        space,
                    );
                }
                (_, "@metal.buffer" | "@metal.threadgroup_memory") => {
                    memories.add_parameter(instruction, context)?
                }
                _ => memories.add_globals(module, &instruction.operands, position)?,
            }
        }
        if memories.thread_bytes > MAX_THREAD_BYTES.into() {
            bail!(
                Compile,
                "a thread's arrays have {} bytes, more than the limit of {MAX_THREAD_BYTES}",
                memories.thread_bytes
            );
        }
        if context.dispatch.has_grid {
            let space = Space::Buffer {
                slot: Grid::SLOT,
                writable: false,
            };
            memories.grid = Some(memories.add("grid", "grid", Position::default(), space));
        }
        Ok(memories)
    }

    fn add(&mut self, key: &'a str, name: &str, position: Position, space: Space) -> MemoryId {
        let id = MemoryId(self.list.len() as u32);
        self.list.push(Memory {
            name: name.into(),
            position,
            space,
        });
        self.by_name.insert(key, id);
        id
    }

    fn add_parameter(&mut self, call: &Instruction<'a>, context: &Context<'_>) -> Result<()> {
        let number = |index: usize| match call.operands.get(index).map(|operand| &operand.value) {
            Some(Value::Bits(bits)) => *bits as u32,
            _ => 0,
        };
        let &(name, line) = context
            .parameters
            .get(number(0) as usize)
            .ok_or_else(malformed)?;
        let parameter = Parameter {
            name: name.to_owned(),
            slot: Some(number(1))
                .filter(|&slot| slot < Grid::SLOT)
                .ok_or_else(malformed)?,
            is_threadgroup: call.detail != "@metal.buffer",
            is_writable: number(2) != 0,
            is_required: number(5) != 0 || call.detail != "@metal.buffer",
            element: SCALARS.get((number(3) as usize).wrapping_sub(1)).copied(),
            referenced_bytes: number(4),
        };
        let Parameter {
            slot,
            is_writable: writable,
            ..
        } = parameter;
        let space = if parameter.is_threadgroup {
            let bytes = context
                .dispatch
                .threadgroup_bytes
                .get(slot as usize)
                .copied()
                .unwrap_or(0);
            Space::Threadgroup { bytes }
        } else {
            Space::Buffer { slot, writable }
        };
        let id = self.add(call.name, name, context.files.position_of(line), space);
        self.parameters.push((id, parameter));
        Ok(())
    }

    fn add_globals(
        &mut self,
        module: &'a Module<'a>,
        operands: &[Typed<'a>],
        position: Position,
    ) -> Result<()> {
        for operand in operands {
            match &operand.value {
                Value::Elements(inner) => self.add_globals(module, inner, position)?,
                Value::Expression(inner) => self.add_globals(module, &inner.operands, position)?,
                Value::Global(key)
                    if !self.by_name.contains_key(key) && !self.unusable.contains_key(key) =>
                {
                    let name = global_name(key);
                    match self.space_of(module.globals.get(key))? {
                        Ok(space) => drop(self.add(key, name, position, space)),
                        Err(reason) => {
                            drop(self.unusable.insert(key, format!("`{name}` {reason}")))
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn space_of(&mut self, global: Option<&Global<'_>>) -> Result<Result<Space, &'static str>> {
        let Some(Global {
            ty,
            address_space,
            is_constant,
            initialiser,
        }) = global
        else {
            return Ok(Err(
                "is a function, and pointers to functions are not supported",
            ));
        };
        if *address_space == THREADGROUP_ADDRESS_SPACE {
            return Ok(Ok(Space::Threadgroup {
                bytes: u32::try_from(ty.bytes()).unwrap_or(u32::MAX),
            }));
        }
        let (Some(value), true) = (initialiser, is_constant) else {
            return Ok(Err(
                "has no value: it is a function constant that was not given, or depends on one, or its initialiser calls a function that is not constexpr, or it is a global that is not constant",
            ));
        };
        self.table_bytes = self.table_bytes.saturating_add(ty.bytes());
        if self.table_bytes > MAX_TABLE_BYTES.into() {
            bail!(
                Compile,
                "the kernel's constant tables have more than the limit of {MAX_TABLE_BYTES} bytes"
            );
        }
        let mut table = vec![0; ty.bytes() as usize];
        let filled = fill(&mut table, ty, value);
        Ok(filled
            .map(|()| Space::Table(table))
            .ok_or("is a table of pointers, which is not supported"))
    }
}

fn fill(out: &mut [u8], ty: &Type, value: &Value<'_>) -> Option<()> {
    match value {
        Value::Zero | Value::Undefined => {}
        Value::Bits(bits) => {
            let size = ty.bytes() as usize;
            out.get_mut(..size)?
                .copy_from_slice(bits.to_le_bytes().get(..size)?);
        }
        Value::Elements(elements) => {
            for (index, element) in (0..).zip(elements) {
                fill(
                    out.get_mut(ty.member(index)?.0 as usize..)?,
                    &element.ty,
                    &element.value,
                )?;
            }
        }
        _ => return None,
    }
    Some(())
}

/// `%sums.i.i` is the variable `sums`.
fn local_name(name: &str) -> &str {
    name.trim_matches(['%', '"'])
        .split('.')
        .next()
        .unwrap_or_default()
}

/// The last name in a mangled one, where each is preceded by its length.
fn global_name(name: &str) -> &str {
    let name = name.trim_matches(['@', '"']);
    let ends = [
        name.len(),
        name.rfind('_').unwrap_or(0),
        name.trim_end_matches('E').len(),
    ];
    let ending_at = |end: usize| {
        let length_fits = |&start: &usize| {
            name.get(..start)
                .is_some_and(|before| before.ends_with(&(end - start).to_string()))
        };
        (0..end)
            .rev()
            .find(length_fits)
            .and_then(|start| name.get(start..end))
    };
    let demangled = name
        .starts_with("_Z")
        .then(|| ends.into_iter().find_map(ending_at));
    demangled
        .flatten()
        .unwrap_or_else(|| name.rsplit('.').next().unwrap_or(name))
}
