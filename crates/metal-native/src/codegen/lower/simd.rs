//! Operations of a whole SIMD group, which spans several chunks: shuffles and reductions go through
//! an array and a barrier, and the group's first thread does its matrix operations.

use bedplate_metal_language::ir::{
    Binary, Builtin, MATRIX_SIDE, MAX_GROUP_THREADS, Matrix, MatrixAction, SIMD_WIDTH, Scalar,
    Shuffle, Tile,
};

use super::memory::Location;
use super::state::Lowering;
use super::types::register_type;
use crate::codegen::instructions::{Fill, Instruction, Place, PreludeCall};
use crate::codegen::scratch::Scratch;
use crate::codegen::value::{LANES, Type, Value};

const WIDTH: i64 = SIMD_WIDTH as i64;
/// Whatever their type, matrices are kept as floats.
const MATRIX_BYTES: u32 = MATRIX_SIDE * MATRIX_SIDE * 4;

type Arguments = Vec<(Option<Place>, Value)>;

impl Lowering<'_> {
    pub(super) fn shuffle(&mut self, kind: Shuffle, value: Value, amount: Value) -> Value {
        let place = Place::Shared(self.next_exchange());
        let thread = self.store_for_exchange(place, value);
        let lane = self.masked(thread, WIDTH - 1);
        let within_group = self.masked(amount, WIDTH - 1);
        let source_lane = match kind {
            Shuffle::Lane => within_group,
            Shuffle::Down => self.graph.add(lane, within_group),
            Shuffle::Up => self.graph.subtract(lane, within_group),
            Shuffle::Xor => self.graph.xor(lane, within_group),
        };
        let first = self.graph.subtract(thread, lane);
        let source = self.graph.add(first, source_lane);
        let received = self.element(place, source, self.graph[value].ty);

        let width = self.graph.integer(Type::I32, WIDTH);
        let [x, y, z] = [0, 1, 2].map(|axis| self.builtin(Builtin::GroupSize(axis)));
        let plane = self.graph.multiply(x, y);
        let threads = self.graph.multiply(plane, z);
        let mut exists = self.graph.less(source, threads, true);
        for number in [amount, source_lane] {
            let is_lane = self.graph.less(number, width, false);
            exists = self.graph.and(exists, is_lane);
        }
        self.graph.select(exists, received, value)
    }

    pub(super) fn reduce(&mut self, operator: Binary, value: Value, scalar: Scalar) -> Value {
        let (offset, ty) = (self.next_exchange(), register_type(scalar));
        let identity = self.identity(operator, scalar);
        self.barrier(Some(Fill {
            offset,
            value: identity,
        }));
        let place = Place::Shared(offset);
        let thread = self.store_for_exchange(place, value);
        let first = self.masked(thread, -WIDTH);
        let folded_as = if scalar.is_float() {
            Scalar::F32
        } else {
            scalar
        };
        let mut total = self.element(place, first, ty);
        for lane in 1..WIDTH {
            let source = self.graph.add_lanes(first, [lane; LANES]);
            let received = self.element(place, source, ty);
            total = self.binary(operator, total, received, folded_as);
        }
        self.round(total, scalar)
    }

    /// What a lane that takes no part contributes to a reduction.
    fn identity(&mut self, operator: Binary, scalar: Scalar) -> Value {
        if scalar.is_float() {
            return self.graph.float(match operator {
                Binary::Add => -0.0,
                Binary::Multiply => 1.0,
                _ => f32::NAN,
            });
        }
        let ones = u64::MAX >> (64 - 8 * scalar.bytes());
        let highest = ones >> u32::from(scalar.is_signed());
        let bits = match operator {
            Binary::Multiply => 1,
            Binary::And => ones,
            Binary::Min => highest,
            Binary::Max => ones ^ highest,
            _ => 0,
        };
        self.literal(scalar, bits)
    }

    /// Two arrays take turns, because a chunk writes the next while others still read the last.
    fn next_exchange(&mut self) -> u64 {
        if self.exchanges.is_empty() {
            let bytes = u64::from(MAX_GROUP_THREADS) * 8 + 2 * Scratch::EXCHANGE_MARGIN;
            self.exchanges = (0..2)
                .map(|_| self.scratch.reserve_shared(bytes) + Scratch::EXCHANGE_MARGIN)
                .collect();
        }
        self.exchanges.rotate_left(1);
        self.exchanges[0]
    }

    /// Stores `value` where the other threads can read it, waits for them, and returns this
    /// thread's number.
    fn store_for_exchange(&mut self, place: Place, value: Value) -> Value {
        let thread = self.builtin(Builtin::ThreadIndex);
        let address = self.byte_offset(thread, true, self.graph[value].ty.bytes(), 0);
        self.store_at(place, address, value);
        self.barrier(None);
        thread
    }

    fn element(&mut self, place: Place, index: Value, ty: Type) -> Value {
        let address = self.byte_offset(index, true, ty.bytes(), 0);
        self.load_at(place, address, ty)
    }

    fn masked(&mut self, value: Value, mask: i64) -> Value {
        let mask = self.graph.integer(Type::I32, mask);
        self.graph.and(value, mask)
    }

    pub(super) fn place_matrices(&mut self) {
        for array in &self.kernel.matrices {
            self.matrix_offsets.push(self.scratch.per_simd_group);
            self.scratch.per_simd_group += u64::from(array.length) * u64::from(MATRIX_BYTES);
        }
    }

    pub(super) fn matrix(&mut self, action: &MatrixAction) {
        let (function, arguments) = match *action {
            MatrixAction::Fill {
                target,
                value,
                diagonal,
            } => {
                let name = if diagonal {
                    "matrix_diagonal"
                } else {
                    "matrix_fill"
                };
                (
                    name,
                    vec![self.matrix_address(target), (None, self.operand(value))],
                )
            }
            MatrixAction::Copy { target, source } => (
                "matrix_copy",
                vec![self.matrix_address(target), self.matrix_address(source)],
            ),
            MatrixAction::Load { target, tile } => {
                let names = [
                    "matrix_load<Half>",
                    "matrix_load<Bfloat>",
                    "matrix_load<Float>",
                ];
                (
                    self.by_element(target, names),
                    self.tile_arguments(target, tile),
                )
            }
            MatrixAction::Store { source, tile } => {
                self.available.clear();
                let names = [
                    "matrix_store<Half>",
                    "matrix_store<Bfloat>",
                    "matrix_store<Float>",
                ];
                (
                    self.by_element(source, names),
                    self.tile_arguments(source, tile),
                )
            }
            MatrixAction::Multiply {
                target,
                left,
                right,
                addend,
            } => {
                let names = [
                    "matrix_multiply<Half>",
                    "matrix_multiply<Bfloat>",
                    "matrix_multiply<Float>",
                ];
                let matrices = [target, left, right].into_iter().chain(addend);
                (
                    self.by_element(target, names),
                    matrices.map(|each| self.matrix_address(each)).collect(),
                )
            }
        };
        let for_each_lane = !self.layout.follows_thread_order();
        let call = Instruction::Call(PreludeCall {
            function,
            arguments,
            for_each_lane,
        });

        let thread = self.builtin(Builtin::ThreadIndex);
        let lane = self.masked(thread, WIDTH - 1);
        let leading = self
            .graph
            .integer(Type::I32, if for_each_lane { 1 } else { LANES as i64 });
        let leads = self.graph.less(lane, leading, true);
        match self.graph.instructions().last_mut() {
            Some(Instruction::If(condition, body))
                if *condition == leads && matches!(body.last(), Some(Instruction::Call(_))) =>
            {
                body.push(call);
            }
            _ => self
                .graph
                .instructions()
                .push(Instruction::If(leads, vec![call])),
        }
    }

    fn by_element(&self, matrix: Matrix, [half, bfloat, float]: [&'static str; 3]) -> &'static str {
        match self.kernel.matrices[matrix.array as usize].element {
            Scalar::F16 => half,
            Scalar::BF16 => bfloat,
            _ => float,
        }
    }

    fn tile_arguments(&mut self, matrix: Matrix, tile: Tile) -> Arguments {
        let Location::Memory(place, start) = self.locate(&tile.start) else {
            unreachable!("a tile is not in a thread's own memory")
        };
        let [stride, transposed] =
            [tile.stride, tile.transposed].map(|operand| (None, self.operand(operand)));
        vec![
            self.matrix_address(matrix),
            (Some(place), start),
            stride,
            transposed,
        ]
    }

    fn matrix_address(&mut self, matrix: Matrix) -> (Option<Place>, Value) {
        let thread = self.builtin(Builtin::ThreadIndex);
        let lane_bits = self.graph.integer(Type::I32, WIDTH.ilog2().into());
        let simd_group = self.graph.shift_right(thread, lane_bits, false);
        let simd_group = self.graph.resize(simd_group, Type::I64, false);
        let own = self
            .graph
            .scale(simd_group, self.scratch.per_simd_group as i64);
        let array = self.graph.add_lanes(
            own,
            [self.matrix_offsets[matrix.array as usize] as i64; LANES],
        );
        let index = self.operand(matrix.index);
        let signed = self.kernel.type_of(matrix.index).is_signed();
        let within = self.byte_offset(index, signed, MATRIX_BYTES, 0);
        (Some(Place::Matrices), self.graph.add(array, within))
    }
}
