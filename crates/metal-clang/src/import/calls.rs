//! LLVM's intrinsics, and the functions that the library labels `metal.OPERATION.TYPE`.

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Address, Binary, Builtin, Operand, Operation, Scalar, Shuffle, Space,
    UNDEFINED_CONSTANT, Unary,
};

use super::context::malformed;
use super::parts::{Part, constant};
use super::state::Importer;
use crate::llvm::{Instruction, Typed};
use crate::signature::Grid;

const UNARY: [(&str, Unary); 29] = {
    use Unary::*;
    [
        ("abs", Abs),
        ("count_ones", CountOnes),
        ("leading_zeros", LeadingZeros),
        ("trailing_zeros", TrailingZeros),
        ("floor", Floor),
        ("ceil", Ceil),
        ("trunc", Trunc),
        ("rint", Rint),
        ("round", Round),
        ("sqrt", Sqrt),
        ("rsqrt", Rsqrt),
        ("exp", Exp),
        ("exp2", Exp2),
        ("exp10", Exp10),
        ("log", Log),
        ("log2", Log2),
        ("log10", Log10),
        ("sin", Sin),
        ("cos", Cos),
        ("tan", Tan),
        ("asin", Asin),
        ("acos", Acos),
        ("atan", Atan),
        ("sinh", Sinh),
        ("cosh", Cosh),
        ("tanh", Tanh),
        ("asinh", Asinh),
        ("acosh", Acosh),
        ("atanh", Atanh),
    ]
};

const BINARY: [(&str, Binary); 12] = {
    use Binary::*;
    [
        ("add", Add),
        ("multiply", Multiply),
        ("divide", Divide),
        ("min", Min),
        ("max", Max),
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("pow", Pow),
        ("atan2", Atan2),
        ("remainder", Remainder),
        ("copy_sign", CopySign),
    ]
};

const SHUFFLES: [(&str, Shuffle); 4] = [
    ("shuffle_lane", Shuffle::Lane),
    ("shuffle_down", Shuffle::Down),
    ("shuffle_up", Shuffle::Up),
    ("shuffle_xor", Shuffle::Xor),
];

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table
        .iter()
        .find(|entry| entry.0 == name)
        .map(|entry| entry.1)
}

impl<'a> Importer<'a> {
    pub(super) fn call(&mut self, call: &Instruction<'a>) -> Result<Vec<Part>> {
        let name: Vec<_> = call.detail.split('.').collect();
        let result = match (&name[..], &call.operands[..]) {
            (["@llvm", "memcpy" | "memset", ..], [to, from, length, _]) => {
                self.copy(to, from, length).map(|()| None)?
            }
            (["@llvm", "lifetime", "start", ..], [.., variable]) => {
                if let [memory] = self.points_to.targets(&variable.value)[..]
                    && matches!(self.kernel.memory(memory).space, Space::Thread { .. })
                {
                    self.emit(Action::UndefMemory(memory));
                }
                None
            }
            (
                [
                    "@llvm",
                    "lifetime" | "invariant" | "assume" | "experimental",
                    ..,
                ],
                _,
            ) => None,
            (["@llvm", cast @ ("fptosi" | "fptoui"), "sat", ..], [value]) => {
                Some(self.cast(cast, value, &call.ty)?)
            }
            (["@llvm", "expect", ..], [value, ..]) => Some(self.operand(value)?),
            (["@metal", "barrier", scope], [flags, ..]) => {
                self.barrier(scope, flags).map(|()| None)?
            }
            (["@metal", "fence"], [flags, scope]) => self.fence(flags, scope).map(|()| None)?,
            (["@metal", "keep", _], _) => None,
            (["@metal", "never"], _) => Some(constant(Scalar::Bool, 0)),
            (["@metal", "unset", name, _], _) => Some(self.unset_value(name, call)?),
            (["@metal", "poison", _], _) => Some(self.unset_value(UNDEFINED_CONSTANT, call)?),
            (["@metal", "element", kind, name, numbers @ ..], indices) => self
                .element_access((kind, name), numbers, indices)
                .map(|()| None)?,
            (["@metal", "matrix", operation], operands) => {
                self.matrix_call(operation, operands).map(|()| None)?
            }
            (["@metal", "limit_threads"], [limit]) => {
                let Operand::Constant(_, limit) = self.scalar(limit, Scalar::U32)? else {
                    return self.refuse("max_total_threads_per_threadgroup must be a constant");
                };
                // The first is the entry's own, and any other is of a kernel that it calls.
                self.kernel.thread_limit.get_or_insert(limit as u32);
                None
            }
            (["@metal", "thread_index"], _) => Some(self.builtin(Builtin::ThreadIndex)),
            (["@metal", what], [axis]) => match self.operand(axis)? {
                Operand::Constant(_, axis @ 0..3) => Some(self.along_axis(what, axis as u8)?),
                _ => return Err(malformed()),
            },
            (["@metal", operation, ty], operands) => Some(self.operation(operation, ty, operands)?),
            _ if call.detail.starts_with("@llvm.") => {
                return self.refuse(format!(
                    "the compiler builtin `{}` is not supported",
                    &call.detail[1..]
                ));
            }
            _ if call.detail.starts_with('@') => {
                let name = function_name(call.detail);
                return self.refuse(format!(
                    "the function `{name}` is recursive, or is declared and never defined"
                ));
            }
            _ => return self.refuse("calls through a pointer are not supported"),
        };
        Ok(result.into_iter().map(Part::Scalar).collect())
    }

    fn operation(&mut self, name: &str, ty: &str, operands: &[Typed<'a>]) -> Result<Operand> {
        let is_signed = ty.starts_with('i');
        let scalar = self.scalar_type(&operands.first().ok_or_else(malformed)?.ty, is_signed)?;
        if let (Some(kind), [value, amount]) = (find(&SHUFFLES, name), operands) {
            let amount = match (kind, self.scalar(amount, Scalar::U32)?) {
                (Shuffle::Lane, lane @ (Operand::Register(_) | Operand::Constant(_, 32..))) => {
                    self.compute(Scalar::U32, Operation::Lane(lane))
                }
                (_, amount) => amount,
            };
            let shuffle = Operation::Shuffle(kind, self.scalar(value, scalar)?, amount);
            return Ok(self.compute(scalar, shuffle));
        }
        let operands = operands.iter().map(|operand| self.scalar(operand, scalar));
        let operation = match (
            name.strip_prefix("reduce_"),
            &operands.collect::<Result<Vec<_>>>()?[..],
        ) {
            (Some(name), &[value]) => {
                find(&BINARY, name).map(|operator| Operation::Reduce(operator, value))
            }
            (_, &[value]) => find(&UNARY, name).map(|operator| Operation::Unary(operator, value)),
            (_, &[left, right]) => {
                find(&BINARY, name).map(|operator| Operation::Binary(operator, left, right))
            }
            (_, &[a, b, c]) => Some(Operation::MultiplyAdd(a, b, c)),
            _ => None,
        };
        let operation = operation.ok_or_else(malformed)?;
        // The functions in `precise` have another label.
        Ok(match ty {
            "f32" => self.compute(scalar, operation.with_fast_math(scalar)),
            _ => self.compute(scalar, operation),
        })
    }

    fn builtin(&mut self, builtin: Builtin) -> Operand {
        self.compute(Scalar::U32, Operation::Builtin(builtin))
    }

    /// A field of the launch's [`Grid`], if it has one.
    pub(super) fn read_grid(&mut self, scalar: Scalar, offset: i64) -> Option<Operand> {
        let address = Address {
            memory: self.memories.grid?,
            index: constant(Scalar::I64, 0),
            scale: 1,
            offset,
        };
        Some(self.compute(scalar, Operation::Load(address)))
    }

    fn along_axis(&mut self, what: &str, axis: u8) -> Result<Operand> {
        let field =
            |this: &mut Self, start| this.read_grid(Scalar::U32, start + 4 * i64::from(axis));
        Ok(match what {
            "thread_position" => self.builtin(Builtin::ThreadPosition(axis)),
            "group_size" => self.builtin(Builtin::GroupSize(axis)),
            "dispatched_group_size" => field(self, Grid::GROUP_SIZE)
                .unwrap_or_else(|| self.builtin(Builtin::GroupSize(axis))),
            "group_count" => {
                field(self, Grid::GROUPS).unwrap_or_else(|| self.builtin(Builtin::GroupCount(axis)))
            }
            "group_position" => {
                let first = field(self, Grid::FIRST_GROUP).unwrap_or(constant(Scalar::U32, 0));
                let position = self.builtin(Builtin::GroupPosition(axis));
                self.binary(Binary::Add, first, position)
            }
            "grid_size" => match field(self, Grid::THREADS) {
                Some(threads) => threads,
                None => self.times_group_size("group_count", axis)?,
            },
            "grid_position" => {
                let first = self.times_group_size("group_position", axis)?;
                let position = self.builtin(Builtin::ThreadPosition(axis));
                self.binary(Binary::Add, first, position)
            }
            _ => return Err(malformed()),
        })
    }

    fn times_group_size(&mut self, what: &str, axis: u8) -> Result<Operand> {
        let (groups, size) = (
            self.along_axis(what, axis)?,
            self.along_axis("dispatched_group_size", axis)?,
        );
        Ok(self.binary(Binary::Multiply, groups, size))
    }
}

/// `f` for `@_ZN5outer1fEi`. Each name follows its length, and the parameters' types come last.
fn function_name(symbol: &str) -> &str {
    let symbol = symbol.trim_matches(['@', '"']);
    let Some(mangled) = symbol.strip_prefix("_Z") else {
        return symbol;
    };
    let (mut name, mut rest) = (symbol, mangled.trim_start_matches(['N', 'K', 'L']));
    loop {
        let text = rest.trim_start_matches(|each: char| each.is_ascii_digit());
        let length = rest[..rest.len() - text.len()].parse();
        let Some(next) = length.ok().and_then(|length| text.split_at_checked(length)) else {
            return name;
        };
        (name, rest) = (next.0, next.1.trim_start_matches('L'));
        if !mangled.starts_with('N') {
            return name;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::function_name;

    #[test]
    fn a_function_is_named_as_its_source_names_it() {
        for symbol in [
            "@_Z1fi",
            "@_ZL1f3Foo",
            "@_ZNK5outer1fIfEET_",
            "@_ZN1aL1fEv",
            "@f",
        ] {
            assert_eq!(function_name(symbol), "f", "{symbol}");
        }
    }
}
