//! Atomics, which are calls of the prelude's `atomic`.

use bedplate_metal_language::ir::{Atomic, AtomicOperation, Binary, Scalar};

use super::memory::Location;
use super::state::Lowering;
use crate::codegen::instructions::{Instruction, PreludeCall};
use crate::codegen::value::Type;

impl Lowering<'_> {
    pub(super) fn atomic(&mut self, atomic: &Atomic) {
        // The numbers are those of the prelude's `Atomic`.
        let (number, operands) = match atomic.operation {
            AtomicOperation::Load => (0, None),
            AtomicOperation::Exchange(value) => (1, Some([value; 2])),
            AtomicOperation::CompareExchange { expected, desired } => {
                (2, Some([desired, expected]))
            }
            AtomicOperation::Update(operator, value) => {
                use Binary::*;
                let place = [Add, Subtract, And, Or, Xor, Min]
                    .iter()
                    .position(|&each| each == operator);
                (3 + place.unwrap_or(6) as i64, Some([value; 2]))
            }
        };
        let mut arguments = Vec::new();
        for address in [atomic.old, atomic.address] {
            let Location::Memory(place, start) = self.locate(&address) else {
                unreachable!("what an atomic accesses is never kept in registers")
            };
            arguments.push((Some(place), start));
        }
        arguments.push((None, self.graph.integer(Type::I32, number)));
        let unused = self.literal(atomic.scalar, 0);
        let operands = operands.map_or([unused; 2], |operands| {
            operands.map(|each| self.operand(each))
        });
        arguments.extend(operands.map(|value| (None, value)));
        let function = match atomic.scalar {
            Scalar::F32 => "atomic<float>",
            Scalar::I32 => "atomic<s32>",
            Scalar::U32 => "atomic<u32>",
            Scalar::I64 | Scalar::U64 => "atomic<u64>",
            _ => "atomic<u8>",
        };
        let for_each_lane = self.layout.width() > 1;
        self.available.clear();
        let call = PreludeCall {
            function,
            arguments,
            for_each_lane,
        };
        self.graph.instructions().push(Instruction::Call(call));
    }
}
