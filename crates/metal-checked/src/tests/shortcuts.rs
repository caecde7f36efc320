//! The fast ways of running a step, against the general ones.

use std::cell::Cell;

use bedplate_metal_language::evaluate;
use bedplate_metal_language::ir::{Binary, Comparison, Scalar, Unary};
use rand_mt::Mt64;

use super::{kernel, run_source};
use crate::arithmetic::Arithmetic;
use crate::origin::Origin;
use crate::row::{Input, Row};

thread_local! {
    /// A launch of one group runs on the caller's thread, and so sees this.
    pub static TAKES_SHORTCUTS: Cell<bool> = const { Cell::new(true) };
}

const THREADS: usize = 75;

const SCALARS: [Scalar; 12] = {
    use Scalar::*;
    [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32]
};

struct Random(Mt64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u64() as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Often an extreme. With `is_small` it has no sign and at most 31 bits.
    fn bits(&mut self, scalar: Scalar, is_small: bool) -> u64 {
        let any = self.0.next_u64() >> self.pick(&[0, 0, 32, 40, 56, 61]);
        let top = 1 << (8 * scalar.bytes() - 1);
        let bits = self.pick(&[any, any, any, any, any, 0, 1, top, top - 1, u64::MAX]);
        match scalar {
            Scalar::Bool => bits & 1,
            _ if is_small => bits & (top - 1) & i32::MAX as u64,
            _ => evaluate::from_integer(scalar, bits as i64),
        }
    }

    fn row(&mut self, scalar: Scalar) -> Row {
        let (mut row, is_small) = (Row::new(THREADS).unwrap(), self.below(2) == 0);
        row.begin(scalar);
        for thread in 0..THREADS {
            row.set(thread, (self.bits(scalar, is_small), Origin::INITIALISED));
        }
        row.uniform = (self.below(3) == 0).then(|| self.bits(scalar, is_small));
        row
    }

    /// Compares an operation on rows of the types `from` with its definition.
    fn compare<const N: usize>(
        &mut self,
        (name, from, to): (&dyn std::fmt::Debug, [Scalar; N], Scalar),
        on_rows: impl Fn(Arithmetic, [Input; N]),
        definition: impl Fn([u64; N]) -> u64,
    ) {
        for _ in 0..24 {
            let rows = from.map(|scalar| self.row(scalar));
            let (operands, span) = (rows.each_ref().map(Row::input), self.below(9)..THREADS - 1);
            let mut spares = [to; 3].map(|scalar| self.row(scalar));
            let mut result = self.row(Scalar::U64);
            result.begin(to);
            let arithmetic = Arithmetic {
                result: &mut result,
                spares: &mut spares,
                span: span.clone(),
            };
            on_rows(arithmetic, operands);
            for thread in span {
                let values = operands.map(|operand| operand.get(thread));
                let (found, expected) = (result.input().get(thread), definition(values));
                let is_nan = |bits| to.is_float() && evaluate::to_float(to, bits).is_nan();
                assert!(
                    found == expected || is_nan(found) && is_nan(expected),
                    "{name:?} of {from:?} {values:x?} as {to:?}: {found:x}, not {expected:x}"
                );
            }
        }
    }
}

#[test]
fn rows_compute_what_the_definitions_say() {
    use {Binary::*, Comparison::*, Unary::*};
    let random = &mut Random(Mt64::new(1));
    for scalar in SCALARS {
        let (unary, binary): (&[Unary], &[Binary]) = match scalar {
            Scalar::Bool => (&[Not], &[And, Or, Xor]),
            _ if scalar.is_float() => (&[Negate, Abs, Sqrt, Rsqrt, Exp, Tanh], &[CopySign]),
            _ => (&[Not, Negate, Abs], &[And, Or, Xor, ShiftLeft, ShiftRight]),
        };
        for &operator in unary {
            random.compare(
                (&operator, [scalar], scalar),
                |rows, [a]| rows.unary(operator, a),
                |[a]| evaluate::unary(operator, scalar, a),
            );
        }
        let numeric = [Add, Subtract, Multiply, Divide, Remainder, Min, Max];
        let numeric = numeric.iter().filter(|_| scalar != Scalar::Bool);
        for &operator in binary.iter().chain(numeric) {
            random.compare(
                (&operator, [scalar; 2], scalar),
                |rows, [a, b]| rows.binary(operator, a, b),
                |[a, b]| evaluate::binary(operator, scalar, a, b),
            );
        }
        for comparison in [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual] {
            random.compare(
                (&comparison, [scalar; 2], Scalar::Bool),
                |rows, [a, b]| rows.compare(comparison, a, b),
                |[a, b]| evaluate::compare(comparison, scalar, a, b).into(),
            );
        }
        for to in SCALARS {
            random.compare(
                (&"conversion", [scalar], to),
                |rows, [a]| rows.convert(a),
                |[a]| evaluate::convert(scalar, to, a),
            );
        }
        random.compare(
            (&"selection", [Scalar::Bool, scalar, scalar], scalar),
            |rows, operands| rows.select(operands),
            |[condition, a, b]| if condition != 0 { a } else { b },
        );
        if scalar.is_float() {
            random.compare(
                (&"fma", [scalar; 3], scalar),
                |rows, operands| rows.multiply_add(operands),
                |[a, b, c]| evaluate::multiply_add(scalar, a, b, c),
            );
        }
    }
}

impl Random {
    /// An element of 256, of 4 bytes each. Most keep the threads apart and in bounds.
    fn index(&mut self) -> &'static str {
        match self.below(12) {
            0 => self.pick(&[
                "t - 1",
                "i - 3",
                "t * 3",
                "char(t * 2)",
                "long(t) << 32",
                "u",
            ]),
            1..5 => self.pick(&["t ^ 1", "t ^ 32", "t / 2", "5", "t % 32", "(x & 63)"]),
            _ => self.pick(&["t", "i", "long(t)", "uchar(t)", "t + 128", "255 - i"]),
        }
    }

    fn place(&mut self) -> String {
        let (space, array, index) = match self.below(5) {
            0 => ("device", "a", self.index()),
            1 => ("thread", "p", self.pick(&["0", "1", "2", "t % 4", "t % 5"])),
            _ => ("threadgroup", "s", self.index()),
        };
        match self.pick(&["int", "int", "int", "int", "int", "short", "uchar", "long"]) {
            "long" => format!("(({space} long*){array})[({index}) / 2]"),
            scalar => format!("*({space} {scalar}*)({array} + ({index}))"),
        }
    }

    fn statement(&mut self, depth: usize) -> String {
        let conditions = [
            "t < 32",
            "t >= 9",
            "t % 3 == 0",
            "t % 32 < 16",
            "g == 0",
            "t == 40",
        ];
        let tile = self.pick(&["0, 8", "t / 32 * 64, 8", "3, 16, 0, true", "200, 8", "8, 0"]);
        let (space, array) = self.pick(&[("threadgroup", "s"), ("device", "a")]);
        let tile = format!("({space} float*){array} + {tile}");
        match self.below(if depth < 2 { 20 } else { 16 }) {
            0..6 => format!("x += {};\n", self.place()),
            6..10 => format!("{} = {};\n", self.place(), self.pick(&["x", "x", "7", "t"])),
            10..12 if depth == 0 => "BARRIER;\n".to_owned(),
            10..14 => "SIMD_SYNC;\n".to_owned(),
            14 => format!("simdgroup_load(m, {tile});\n"),
            15 if self.below(3) == 0 => format!("simdgroup_store(m, {tile});\n"),
            15 => "u = t;\n".to_owned(),
            _ => {
                let [first, second, third] = [(); 3].map(|()| self.statement(depth + 1));
                let condition = self.pick(&conditions);
                format!("if ({condition}) {{ {first} {second} }} else {{ {third} }}\n")
            }
        }
    }
}

#[test]
fn whole_steps_find_what_single_accesses_do() {
    let random = &mut Random(Mt64::new(2));
    let (words, mut outcomes): (Vec<i32>, _) = ((0..256).collect(), String::new());
    for _ in 0..600 {
        let statements: String = (0..1 + random.below(7))
            .map(|_| random.statement(0))
            .collect();
        let body = format!(
            "threadgroup int s[256]; int p[4], i = t, x = t, u; p[0] = p[1] = p[3] = t;
             simdgroup_float8x8 m; if (t < {}) for (int k = 0; k < 256; k += 32) s[k + t] = k;
             BARRIER; {statements} BARRIER; a[t] += x;",
            random.pick(&[32, 32, 32, 31])
        );
        let (source, threads) = (kernel("", &body), random.pick(&[32, 64, 70]));
        let [fast, general] = [true, false].map(|takes_shortcuts| {
            TAKES_SHORTCUTS.set(takes_shortcuts);
            run_source(&source, [1; 3], [threads, 1, 1], &words).map_err(|error| error.to_string())
        });
        TAKES_SHORTCUTS.set(true);
        assert_eq!(fast, general, "{threads} threads of {source}");
        outcomes += &fast.err().unwrap_or("no fault".to_owned());
    }
    for (outcome, at_least) in [
        ("no fault", 100),
        ("race on threadgroup", 30),
        ("and a read by", 10),
        ("race on buffer", 10),
        ("out-of-bounds", 10),
        ("uninitialised", 10),
    ] {
        let count = outcomes.matches(outcome).count();
        assert!(count >= at_least, "{count} of {outcome:?}");
    }
}
