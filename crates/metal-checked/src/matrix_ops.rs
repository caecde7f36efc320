//! Operations on 8x8 matrices, done once for each SIMD group.

use std::array;
use std::ops::Range;

use bedplate_metal_language::evaluate::{to_float, to_integer};
use bedplate_metal_language::ir::{Matrix, MatrixAction, Operand, Scalar, Tile};

use crate::access::{Bounds, byte_offset};
use crate::fault::{Cause, Outcome, Use, fault};
use crate::grid::SIMD_WIDTH;
use crate::machine::Machine;
use crate::matrices::{self, ELEMENTS, Elements, SIDE};
use crate::origin::Site;
use crate::row::{Input, is_wide};
use crate::threads::{ELEMENT_HOLDERS, threads_of};
use crate::transfer::Transfer;

/// One step as one SIMD group runs it. All of its lanes take part.
#[derive(Clone, Copy)]
struct SimdStep {
    step: usize,
    group: usize,
    lanes: u32,
}

impl SimdStep {
    fn leader(self) -> Site {
        Site::new(self.step, self.group * SIMD_WIDTH)
    }

    fn threads(self) -> Range<usize> {
        let first = self.group * SIMD_WIDTH;
        first..first + self.lanes.ilog2() as usize + 1
    }
}

/// The array and the index of one SIMD group's matrix. `None` if the kernel named none that exists.
type Place = Option<(usize, usize)>;

/// Where a tile's elements are, in bytes.
#[derive(Clone, Copy)]
struct Layout {
    start: i64,
    row_bytes: i64,
    column_bytes: i64,
}

impl Layout {
    fn offset_of(self, element: usize) -> i64 {
        let down = self.row_bytes.wrapping_mul((element / SIDE) as i64);
        let across = self.column_bytes.wrapping_mul((element % SIDE) as i64);
        self.start.wrapping_add(down).wrapping_add(across)
    }

    /// As [`Bounds::check_all`].
    fn check_all(self, bounds: Bounds, offsets: &mut [u32]) -> Option<Range<usize>> {
        let down = u32::try_from(self.row_bytes).ok()?;
        let across = u32::try_from(self.column_bytes).ok()?;
        let (start, extent) = (self.start, i128::from(down) + i128::from(across));
        let last = i128::from(start) + extent * (SIDE as i128 - 1);
        let span = bounds.span(start.into(), last, start as u32 | down | across)?;
        let first_row: [u32; SIDE] = array::from_fn(|column| start as u32 + column as u32 * across);
        for (row, offsets) in offsets[..ELEMENTS].chunks_exact_mut(SIDE).enumerate() {
            for (offset, above) in offsets.iter_mut().zip(first_row) {
                *offset = above + row as u32 * down;
            }
        }
        Some(span)
    }
}

impl Machine<'_> {
    pub(super) fn matrix_action(&mut self, step: usize, action: &MatrixAction) -> Outcome {
        self.check_matrix(step, matches!(action, MatrixAction::Multiply { .. }))?;
        for group in self.active.simd_span() {
            let lanes = self.active.set().0[group];
            if lanes == 0 {
                continue;
            }
            match threads_of(group, self.all.0[group] & !lanes).next() {
                None => self.run_for_simd_group(SimdStep { step, group, lanes }, action)?,
                Some(absent) => {
                    let present = group * SIMD_WIDTH + lanes.trailing_zeros() as usize;
                    let cause = Cause::DivergentMatrix { absent };
                    self.faults.report(fault(Site::new(step, present), cause))?;
                }
            }
        }
        Ok(())
    }

    fn run_for_simd_group(&mut self, simd: SimdStep, action: &MatrixAction) -> Outcome {
        let (mut values, mut origins) = ([0.0; ELEMENTS], None);
        let target = match *action {
            MatrixAction::Fill {
                target,
                value,
                diagonal,
            } => {
                let value = to_float(self.element_type(target), self.common_value(simd, value)?.1);
                let step = if diagonal { SIDE + 1 } else { 1 };
                let elements = values.iter_mut().step_by(step);
                elements.for_each(|element| *element = value);
                target
            }
            MatrixAction::Copy { target, source } => {
                let source = self.place(simd, source)?;
                let source = self.matrix(source);
                (values, origins) = (source.values, source.origins_at(simd.leader()));
                target
            }
            MatrixAction::Load { target, tile } => {
                let scalar = self.element_type(target);
                self.tile.begin(scalar);
                self.transfer_tile(simd, tile, false)?;
                matrices::decode(&mut values, &self.tile.low, scalar);
                if self.tile.may_be_uninitialised {
                    origins = self.tile.origins.first_chunk().copied();
                }
                target
            }
            MatrixAction::Store { source, tile } => {
                let scalar = self.element_type(source);
                let source = self.place(simd, source)?;
                let source = *self.matrix(source);
                self.tile.begin(scalar);
                matrices::encode(&mut self.tile.low, &source.values, scalar);
                if let Some(origins) = source.origins_at(simd.leader()) {
                    self.tile
                        .set_origins(0..ELEMENTS, |element| origins[element]);
                }
                return self.transfer_tile(simd, tile, true);
            }
            MatrixAction::Multiply {
                target,
                left,
                right,
                addend,
            } => {
                let addend = addend.map(|addend| self.place(simd, addend)).transpose()?;
                let (left, right) = (self.place(simd, left)?, self.place(simd, right)?);
                let (left, right) = (self.matrix(left), self.matrix(right));
                let addend = addend.map(|addend| self.matrix(addend));
                if let Some(addend) = addend {
                    values = addend.values;
                }
                let scalar = self.element_type(target);
                matrices::add_product(&mut values, &left.values, &right.values, scalar);
                let mut operands = [left, right].into_iter().chain(addend);
                if operands.any(|operand| operand.origins.is_some()) {
                    let of = |operand: &Elements| operand.origins_at(simd.leader());
                    origins =
                        matrices::origins_of_product(addend.and_then(of), of(left), of(right));
                }
                target
            }
        };
        if let Some((array, index)) = self.place(simd, target)? {
            let target = &mut self.matrices.0[array][index];
            target.values = values;
            // Tested first, to spare copying the room for origins that are not there.
            if origins.is_some() || target.origins.is_some() {
                target.origins = origins;
            }
        }
        Ok(())
    }

    fn element_type(&self, matrix: Matrix) -> Scalar {
        self.code.kernel.matrices[matrix.array as usize].element
    }

    fn matrix(&self, place: Place) -> &Elements {
        place.map_or(&Elements::UNWRITTEN, |(array, index)| {
            &self.matrices.0[array][index]
        })
    }

    /// The type and bits of an operand that must be the same in every lane.
    #[inline(always)]
    fn common_value(&mut self, simd: SimdStep, operand: Operand) -> Outcome<(Scalar, u64)> {
        let input = Input::of(operand, &self.rows);
        let (scalar, bits) = (input.scalar, input.get(simd.leader().thread()));
        if input.uniform.is_none() {
            self.require_common(simd, operand)?;
        }
        Ok((scalar, bits))
    }

    fn require_common(&mut self, simd: SimdStep, operand: Operand) -> Outcome {
        let input = Input::of(operand, &self.rows);
        let vary = |words: &[u32]| {
            let words = &words[simd.threads()];
            words
                .iter()
                .fold(0, |union, word| union | (word ^ words[0]))
                != 0
        };
        if !(input.origins.is_some()
            || vary(input.low)
            || is_wide(input.scalar) && vary(input.high))
        {
            return Ok(());
        }
        for other in simd.threads() {
            self.faults
                .require_initialised(input, &[other], simd.step, Use::MatrixOperand)?;
            if input.get(other) != input.get(simd.leader().thread()) {
                let cause = Cause::UnequalOperand { other };
                return self.faults.report(fault(simd.leader(), cause));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn place(&mut self, simd: SimdStep, matrix: Matrix) -> Outcome<Place> {
        let (scalar, bits) = self.common_value(simd, matrix.index)?;
        let (array, index) = (matrix.array as usize, to_integer(scalar, bits));
        let length = self.code.kernel.matrices[array].length;
        if !(0..length.into()).contains(&index) {
            let cause = Cause::NoSuchMatrix { array, index };
            return self
                .faults
                .report(fault(simd.leader(), cause))
                .map(|()| None);
        }
        Ok(Some((array, simd.group * length as usize + index as usize)))
    }

    /// Reads a tile's elements into `self.tile`, or writes them from there.
    fn transfer_tile(&mut self, simd: SimdStep, tile: Tile, writes: bool) -> Outcome {
        let (index_type, index) = self.common_value(simd, tile.start.index)?;
        let size = self.tile.scalar.bytes();
        let line_bytes = (self.common_value(simd, tile.stride)?.1 as i64).wrapping_mul(size.into());
        let (row_bytes, column_bytes) = match self.common_value(simd, tile.transposed)?.1 {
            0 => (line_bytes, size.into()),
            _ => (size.into(), line_bytes),
        };
        let layout = Layout {
            start: byte_offset(tile.start, index_type, index),
            row_bytes,
            column_bytes,
        };
        let memory = &mut self.memories[tile.start.memory.0 as usize];
        let bounds = Bounds {
            memory: tile.start.memory,
            length: memory.length(),
            size: size as usize,
            writes,
        };
        // Metal does not say which lane holds an element. What matters to races is that one does.
        let mut threads = &ELEMENT_HOLDERS[simd.group * ELEMENTS..][..ELEMENTS];
        let in_short_group: [usize; ELEMENTS];
        if simd.lanes != u32::MAX {
            in_short_group = array::from_fn(|element| threads[element].min(simd.threads().end - 1));
            threads = &in_short_group;
        }
        let offsets = &mut self.offsets[..ELEMENTS];
        let span = layout.check_all(bounds, offsets);
        let transfer = Transfer {
            memory,
            clock: &mut self.clock,
            strict: self.strict.as_mut(),
            faults: &self.faults,
            bounds,
            step: simd.step,
            threads,
            checked: span.map(|span| (span, &*offsets)),
        };
        let offset_of = |element| layout.offset_of(element);
        if writes {
            transfer.write(self.tile.input().part(0..ELEMENTS), offset_of)
        } else {
            transfer.read(&mut self.tile, offset_of)
        }
    }
}
