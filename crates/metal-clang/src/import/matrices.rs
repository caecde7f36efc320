//! `simdgroup_matrix` as the IR's own matrices.
//!
//! In `library/simdgroup_matrix.hpp` a matrix is one byte of a variable. So a variable becomes an
//! array of matrices, and a pointer's offset is an index into that.

use std::collections::HashMap;

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Binary, Matrix, MatrixAction, MatrixArray, Memory, MemoryId, Operand, Scalar, Space,
    Tile,
};
use bedplate_metal_language::limits::MAX_MATRICES;

use super::context::malformed;
use super::parts::constant;
use super::points_to::PointsTo;
use super::state::Importer;
use crate::edits::UNSET;
use crate::llvm::{Instruction, Module, Type, Typed, Value};

/// In the order of `__matrix::type`.
const ELEMENTS: [Scalar; 3] = [Scalar::F16, Scalar::BF16, Scalar::F32];

/// The variables that hold matrices.
#[derive(Default)]
pub struct Matrices {
    pub arrays: Vec<MatrixArray>,
    /// The place of each in `arrays`.
    pub places: HashMap<MemoryId, u32>,
}

impl Matrices {
    /// `None` if the kernel does something with a matrix that the IR's cannot do.
    pub fn of<'a>(
        module: &Module<'a>,
        points_to: &PointsTo<'a>,
        memories: &[Memory],
    ) -> Option<Self> {
        let instructions = || module.blocks.iter().flat_map(|block| &block.instructions);
        let targets = |pointer: &Typed<'a>| points_to.targets(&pointer.value);
        let is_private =
            |id: &MemoryId| matches!(memories[id.0 as usize].space, Space::Thread { .. });
        let mut found = Self::default();
        for call in instructions() {
            let Some(operation) = call.detail.strip_prefix("@metal.matrix.") else {
                continue;
            };
            let matrices = match (operation, &call.operands[..]) {
                ("elements", _) => return None,
                ("load" | "store", [_, _, tile, ..]) => {
                    let tiles = targets(tile);
                    (!tiles.is_empty() && !tiles.iter().any(is_private)).then_some(1)?
                }
                ("fill", _) => 1,
                _ => usize::MAX,
            };
            for pair in call.operands.chunks_exact(2).take(matrices) {
                let [variable] = targets(&pair[0])[..] else {
                    return None;
                };
                found.add(variable, &memories[variable.0 as usize], &pair[1].value)?;
            }
        }
        let touches_bytes = |instruction: &Instruction<'a>| {
            let pointers = match (instruction.opcode, &instruction.operands[..]) {
                ("call", all) if instruction.detail.starts_with("@llvm.mem") => {
                    if found.is_whole_copy(all, points_to) {
                        &[]
                    } else {
                        all
                    }
                }
                ("store", [_, to @ ..]) => to,
                ("load" | "atomicrmw" | "cmpxchg", all) => all,
                _ => &[],
            };
            let mut reached = pointers.iter().flat_map(targets);
            reached.any(|memory| found.places.contains_key(&memory))
        };
        let count: u64 = found.arrays.iter().map(|each| u64::from(each.length)).sum();
        let fits =
            count == 0 || (count <= MAX_MATRICES.into() && !instructions().any(touches_bytes));
        fits.then_some(found)
    }

    /// Whether a `memcpy` is between matrices of one type, or a `memset` clears or declares some.
    fn is_whole_copy<'a>(&self, operands: &[Typed<'a>], points_to: &PointsTo<'a>) -> bool {
        let element = |pointer: &Typed<'a>| match points_to.targets(&pointer.value)[..] {
            [variable] => Some(self.arrays[*self.places.get(&variable)? as usize].element),
            _ => None,
        };
        let [to, from, length, _] = operands else {
            return false;
        };
        let has_source = match from.value {
            _ if from.ty == Type::Pointer => element(from) == element(to),
            Value::Local(byte) => byte.starts_with(UNSET),
            _ => matches!(from.value, Value::Bits(0)),
        };
        let is_short = matches!(length.value, Value::Bits(count) if count <= MAX_MATRICES.into());
        element(to).is_some() && has_source && is_short
    }

    fn add(&mut self, id: MemoryId, variable: &Memory, element: &Value<'_>) -> Option<()> {
        let (&Space::Thread { bytes }, &Value::Bits(element)) = (&variable.space, element) else {
            return None;
        };
        let element = *ELEMENTS.get(element as usize)?;
        let place = *self.places.entry(id).or_insert_with(|| {
            self.arrays.push(MatrixArray {
                name: variable.name.clone(),
                element,
                length: bytes,
            });
            self.arrays.len() as u32 - 1
        });
        (self.arrays[place as usize].element == element).then_some(())
    }
}

impl<'a> Importer<'a> {
    pub(super) fn matrix_call(&mut self, operation: &str, operands: &[Typed<'a>]) -> Result<()> {
        let [first, _, rest @ ..] = operands else {
            return Err(malformed());
        };
        let target = self.matrix(first)?;
        let action = match (operation, rest) {
            ("fill", [value, diagonal]) => MatrixAction::Fill {
                target,
                value: self.scalar(value, self.element_of(target))?,
                diagonal: matches!(diagonal.value, Value::Bits(1)),
            },
            ("copy", [source, _]) => MatrixAction::Copy {
                target,
                source: Some(self.matrix(source)?)
                    .filter(|&source| self.element_of(source) == self.element_of(target))
                    .ok_or_else(malformed)?,
            },
            ("load" | "store", [start, stride, transposed]) => {
                let (stride, transposed) = (
                    self.scalar(stride, Scalar::I64)?,
                    self.scalar(transposed, Scalar::Bool)?,
                );
                let place = match operation {
                    "load" => self.place(start)?,
                    _ => self.writable_place(start)?,
                };
                return self.at(place.pointer, &place.memories, &|start| {
                    let tile = Tile {
                        start,
                        stride,
                        transposed,
                    };
                    Action::Matrix(Box::new(match operation {
                        "load" => MatrixAction::Load { target, tile },
                        _ => MatrixAction::Store {
                            source: target,
                            tile,
                        },
                    }))
                });
            }
            ("multiply" | "accumulate", [left, _, right, _, addend @ ..]) => {
                MatrixAction::Multiply {
                    target,
                    left: self.matrix(left)?,
                    right: self.matrix(right)?,
                    addend: addend.first().map(|each| self.matrix(each)).transpose()?,
                }
            }
            _ => return Err(malformed()),
        };
        self.emit(Action::Matrix(Box::new(action)));
        Ok(())
    }

    pub(super) fn holds_matrices(&self, pointer: &Typed<'a>) -> bool {
        self.array_of(pointer).is_some()
    }

    /// A `memcpy` of `count` matrices, as passing one by value makes, or the `memset` of `= {}`.
    pub(super) fn copy_matrices(
        &mut self,
        to: &Typed<'a>,
        from: &Typed<'a>,
        count: u64,
    ) -> Result<()> {
        if self.is_unset(from) {
            return Ok(());
        }
        let first = self.matrix(to)?;
        let source = (from.ty == Type::Pointer)
            .then(|| self.matrix(from))
            .transpose()?;
        for step in 0..count as i64 {
            let mut at_step = |first: Matrix| Matrix {
                index: self.binary(Binary::Add, first.index, constant(Scalar::I64, step)),
                ..first
            };
            let action = match (at_step(first), source.map(at_step)) {
                (target, Some(source)) => MatrixAction::Copy { target, source },
                (target, None) => MatrixAction::Fill {
                    target,
                    value: Operand::Constant(self.element_of(target), 0),
                    diagonal: false,
                },
            };
            self.emit(Action::Matrix(Box::new(action)));
        }
        Ok(())
    }

    fn array_of(&self, pointer: &Typed<'a>) -> Option<u32> {
        let variable = *self.points_to.targets(&pointer.value).first()?;
        self.matrix_arrays.get(&variable).copied()
    }

    fn matrix(&mut self, pointer: &Typed<'a>) -> Result<Matrix> {
        let array = self.array_of(pointer).ok_or_else(malformed)?;
        let pointer = self.pointer(pointer)?;
        let index = self.byte_offset(pointer);
        Ok(Matrix { array, index })
    }

    fn element_of(&self, matrix: Matrix) -> Scalar {
        self.kernel.matrices[matrix.array as usize].element
    }
}
