//! The generator reasons about sums of thread positions. These kernels are made of nothing else.

use rand_mt::Mt;

use super::*;

const EXPRESSIONS: usize = 24;
const GROUPS: [u32; 3] = [3, 2, 1];
const TABLE_WORDS: usize = 4096;

struct Writer(Mt);

impl Writer {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.next_u32() as usize % choices.len()]
    }

    fn number(&mut self) -> &'static str {
        let usual = [
            "1", "2", "3", "4", "7", "8", "16", "24", "32", "56", "64", "100", "1024",
        ];
        let rare = [
            "0",
            "-1",
            "-8",
            "-57",
            "1073741824",
            "2147483640",
            "-2147483647",
            "16777216",
        ];
        if self.0.next_u32().is_multiple_of(6) {
            self.pick(&rare)
        } else {
            self.pick(&usual)
        }
    }

    fn expression(&mut self, depth: u32) -> String {
        if depth == 0 {
            let position = self.pick(&["t.x", "t.x", "t.y", "t.z", "g.x", "g.y", "i", "n"]);
            return format!("({}){position}", self.pick(&["int", "int", "uint", "long"]));
        }
        let (inner, number) = (self.expression(depth - 1), self.number());
        let other_depth = self.0.next_u32() % depth;
        let other = self.expression(other_depth);
        let comparison = self.pick(&["<", "<=", ">", ">=", "==", "!="]);
        match self.0.next_u32() % 12 {
            0..=2 => format!("({other} * {number} + {inner})"),
            3 => format!("({inner} {} {number})", self.pick(&["+", "-", "*"])),
            4..=6 => format!(
                "({inner} {} {number})",
                self.pick(&["/", "%", "&", "/", "%", "|", "^"])
            ),
            7 => format!(
                "({inner} {} {})",
                self.pick(&[">>", ">>", "<<"]),
                self.pick(&["1", "2", "3", "5", "30", "31"])
            ),
            8 => format!("({inner} {} {other})", self.pick(&["-", "*", "/", "%"])),
            9 => format!(
                "({inner} {comparison} {number} ? {other} : {other} + {})",
                self.number()
            ),
            10 => format!("(int)({number} {comparison} {inner})"),
            _ => format!(
                "({}){inner}",
                self.pick(&["int", "uint", "long", "ulong", "short", "uchar"])
            ),
        }
    }

    /// Stores each expression, and what it selects from a table when it is in bounds.
    fn kernel(&mut self) -> String {
        let mut source = format!(
            "kernel void main(device const uint* table [[buffer(0)]], device long* out [[buffer(1)]],
                uint3 t [[thread_position_in_threadgroup]], uint3 g [[threadgroup_position_in_grid]],
                uint i [[thread_index_in_threadgroup]]) {{
              out += ((g.y * 3 + g.x) * 128 + i) * {EXPRESSIONS};
              int n = table[g.x] % 200 - 100;\n"
        );
        for index in 0..EXPRESSIONS {
            let depth = 1 + self.0.next_u32() % 4;
            let value = self.expression(depth);
            let element = self.pick(&["table", "((device const ushort*)table)"]);
            source += &match index % 2 {
                0 => format!("out[{index}] = {value};\n"),
                _ => format!(
                    "if ({value} >= 0 && {value} < {TABLE_WORDS}) out[{index}] = {element}[{value}];\n"
                ),
            };
        }
        source + "}"
    }
}

/// `BEDPLATE_TEST_SEEDS=100` tries that many kernels.
#[test]
fn arithmetic_on_positions_is_exact_for_every_layout() {
    let sizes = [
        [128, 1, 1],
        [8, 4, 2],
        [2, 16, 1],
        [4, 2, 3],
        [21, 5, 1],
        [1, 1, 1],
    ];
    let seeds =
        std::env::var("BEDPLATE_TEST_SEEDS").map_or(sizes.len(), |count| count.parse().unwrap());
    let native = Native::new();
    let buffers = [
        random_words(0, TABLE_WORDS),
        vec![0; 6 * 128 * EXPRESSIONS * 8],
    ];
    for (seed, size) in (0..seeds as u32).zip(sizes.into_iter().cycle()) {
        agree(
            &native,
            &Writer(Mt::new(seed)).kernel(),
            &buffers,
            GROUPS,
            &[size],
        );
    }
}

#[test]
fn positions_wrap_in_a_grid_too_large_for_a_bounded_build() {
    let source =
        "kernel void main(device int* out [[buffer(0)]], uint g [[threadgroup_position_in_grid]]) {
        if (g == 2097159) out[0] = ((int)g * 1024) / 1024;
    }";
    let found = run(
        &load(&Native::new().device, source),
        &[vec![0; 4]],
        [2_097_160, 1, 1],
        [1; 3],
    );
    assert_eq!(
        words(&found[0])[0] as i32,
        2_097_159i32.wrapping_mul(1024) / 1024
    );
}

#[test]
fn wide_comparisons_are_exact_where_the_lanes_wrap() {
    let source = "kernel void main(device const long* edges [[buffer(0)]],
            device uint* out [[buffer(1)]], uint2 g [[threadgroup_position_in_grid]],
            uint2 thread_at [[thread_position_in_threadgroup]]) {
        uint t = thread_at.x;
        long rising = edges[g.x] + (long)t * 3, falling = edges[g.y] - (long)t, limit = edges[g.y];
        out[(g.y * 6 + g.x) * 16 + t] = (rising < limit) + 2 * ((ulong)rising < (ulong)limit)
            + 4 * (rising == limit) + 8 * (falling < rising) + 16 * ((ulong)limit <= (ulong)rising);
    }";
    let edges = [-7, 2, 1 << 32, i64::MAX - 10, i64::MIN + 4, i64::MIN + 12];
    let buffers = [edges.map(i64::to_le_bytes).concat(), vec![0; 36 * 16 * 4]];
    let generator = generator_of(source);
    let vectorised = generator.vectorise([16, 1, 1], LaunchClass::NoAlias);
    let (code, _) = generator.emit(&vectorised.unwrap()).unwrap();
    assert!(code.matches("= IN_HALVES(").count() >= 4, "{code}");
    for native in Native::variants() {
        agree(&native, source, &buffers, [6, 6, 1], &[[16, 1, 1]]);
    }
}

#[test]
fn wide_comparisons_stay_in_the_loop_that_changes_their_terms() {
    let source = "kernel void main(device const long* given [[buffer(0)]],
            device long* out [[buffer(1)]], uint t [[thread_position_in_threadgroup]]) {
        long limit = given[0], count = given[1], sum = 0;
        for (long j = 0; j < count; ++j) {
            if (j + (long)t < limit) { sum += 1 + j; }
            if (given[j + 2] + (long)t < limit) { sum += 100; }
            for (long k = 0; k < count; ++k) {
                if (j * 3 + k + (long)t == limit) { sum += 10000; }
            }
        }
        out[t] = sum;
    }";
    let given = [9, 3, 1, 5, -2];
    let buffers = [given.map(i64::to_le_bytes).concat(), vec![0; 16 * 8]];
    let generator = generator_of(source);
    let vectorised = generator.vectorise([16, 1, 1], LaunchClass::NoAlias);
    let (code, _) = generator.emit(&vectorised.unwrap()).unwrap();
    assert!(code.matches("= IN_HALVES(").count() >= 3, "{code}");
    for native in Native::variants() {
        agree(&native, source, &buffers, [1, 1, 1], &[[16, 1, 1]]);
    }
}

/// Each address is in bounds only because a second large number cancels the first.
#[test]
fn an_index_may_come_near_the_limits_of_its_type() {
    let source = "kernel void main(device const uint* table [[buffer(0)]], device uint* out [[buffer(1)]],
            device const uint* edges [[buffer(2)]], uint t [[thread_position_in_threadgroup]]) {
        uint top = edges[0], own_top = edges[2 + t];
        int before_bottom = edges[1], bottom = before_bottom + 8, own_bottom = ~own_top + 0x80000000u;
        out[t] = table[(long)(top + t) - (long)top];
        out[t + 16] = table[(long)(before_bottom + (int)t + 8) - (long)bottom];
        out[t + 32] = table[(long)own_top + (long)t - (long)top];
        out[t + 48] = table[(long)own_bottom + (long)t - (long)bottom];
        // These two sums wrap in the middle of a chunk, and the threads on one side carry on.
        if (t < 12) out[(long)(top + 4 + t) - (long)top + 60] = ((device const ushort*)table)[t];
        if (t >= 3) out[t + 80] = table[(long)(before_bottom + (int)t + 5) - (long)bottom];
    }";
    let edges = [u32::MAX - 15, i32::MAX as u32 - 7];
    let own_edges = (0..16).map(|thread| u32::MAX - thread % 3);
    let buffers = [
        random_words(0, 64),
        vec![0; 96 * 4],
        bytes_of(edges.into_iter().chain(own_edges)),
    ];
    agree(&Native::new(), source, &buffers, [1; 3], &[[16, 1, 1]]);
}

#[test]
fn an_unsigned_index_reaches_the_end_of_four_gibibytes() {
    let source =
        "kernel void main(device uchar* out [[buffer(0)]], device const uint* first [[buffer(1)]],
            uint t [[thread_position_in_threadgroup]]) {
        out[first[0] + t] = t + 1;
    }";
    let mut options = memmap2::MmapOptions::new();
    let mut out = options.len(1 << 32).no_reserve_swap().map_anon().unwrap();
    let mut first = bytes_of([u32::MAX - 11]);
    let launch = Launch {
        buffers: &[Binding::new(&mut out), Binding::new(&mut first)],
        scalars: &[],
        groups: [1; 3],
        threads: [24, 1, 1],
    };
    let program = load(&Native::new().device, source);
    super::launch(&program, &launch).unwrap();
    let written = [&out[out.len() - 12..], &out[..12]].concat();
    assert_eq!(written, Vec::from_iter(1..=24));
}
