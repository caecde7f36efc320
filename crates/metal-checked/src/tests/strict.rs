//! The strict device's rules, where a case needs a kernel, a size or options of its own.
//! tests/python/metal/test_strict_runs.py has a faulty and a corrected kernel for each rule.

use std::sync::Arc;

use bedplate_metal_language::{Binding, Launch, Source};

use super::{kernel, run_source};
use crate::{Policy, Program};

fn compile(options: &[(&str, &str)], body: &str) -> Program {
    let source = Source::new(kernel("", body)).unwrap();
    Program::compile_under(Arc::new(Policy::strict(options).unwrap()), &source, "k").unwrap()
}

/// The buffer, which starts as zeros, or the report.
fn launch(
    program: &Program,
    [groups, threads]: [u32; 2],
    length: usize,
) -> Result<Vec<i32>, String> {
    let mut words = vec![0; length];
    let launch = Launch {
        buffers: &[Binding::new(bytemuck::cast_slice_mut(&mut words))],
        scalars: &[],
        groups: [groups, 1, 1],
        threads: [threads, 1, 1],
    };
    program
        .run(&launch)
        .map_err(|error| error.message().to_owned())?;
    Ok(words)
}

fn report(options: &[(&str, &str)], body: &str, size: [u32; 2]) -> String {
    launch(&compile(options, body), size, 256).expect_err(body)
}

#[test]
fn nothing_is_forgotten_in_a_large_group() {
    let body = "if (t == 0) a[0] = 1;
        for (uint i = 64 + t; i < 70000; i += 64) a[i] = i;
        if (t == 40) a[1] = a[0];";
    let report = launch(&compile(&[], body), [1, 64], 70000).unwrap_err();
    assert!(report.contains("[race]"), "{report}");
}

#[test]
fn a_race_between_groups_has_one_report_whatever_their_timing() {
    // A group that saw another's write would leave the buffer, unless the run were undone.
    let body = "int seen = a[g / 2 * 2];
        if (seen > 1) a[1000] = 1;
        for (uint i = 0; i < 20 * (16 - g); ++i) a[100 + g] += 1;
        a[g] = seen + 1 + (a[100 + g] != 20 * (16 - g));";
    for mode in ["first", "all"] {
        let reports: Vec<_> = (0..10)
            .map(|_| report(&[("report", mode)], body, [16, 1]))
            .collect();
        let expected = "group (1, 0, 0), thread (0, 0, 0): race on buffer `a`: this read of \
            element 0 and a write by thread (0, 0, 0) of group (0, 0, 0) at line 5";
        assert!(
            reports[0].contains(expected) && !reports[0].contains("out-of-bounds"),
            "{}",
            reports[0]
        );
        assert!(reports.iter().all(|each| *each == reports[0]));
    }
}

#[test]
fn groups_with_strided_writes_race_exactly_if_they_share_a_cell() {
    for stride in [1, 2, 3, 4, 16, 32] {
        let last = 4 * stride;
        for distance in [1, stride, last - 1, last, last + 1, last + stride] {
            let body = format!("a[7 + g * {distance} + t * {stride}] = g * 8 + t;");
            let found = launch(&compile(&[], &body), [2, 5], 512);
            let races = found.is_err_and(|report| report.contains("[race-between-groups]"));
            assert_eq!(races, distance % stride == 0 && distance <= last, "{body}");
        }
    }
}

#[test]
fn groups_that_share_a_place_run_once_and_in_order() {
    let program = compile(
        &[("allow", "race-between-groups")],
        "a[0] = a[0] * 2 + g; a[9000 + g] += 1;",
    );
    for _ in 0..2 {
        let words = launch(&program, [4, 1], 9004).unwrap();
        assert_eq!((words[0], &words[9000..]), (11, &[1; 4][..]));
    }
}

#[test]
fn writes_of_one_value_race_only_with_what_came_before_them() {
    for (body, size) in [
        ("a[0] = 5; a[1 + 64 * g + t] = a[0];", [3, 64]),
        (
            "if (t == 0) a[0] = 5; simdgroup_barrier(mem_flags::mem_device); if (t == 0) a[0] = 5; a[1 + t] = a[0];",
            [1, 32],
        ),
        (
            "int x = a[0]; simdgroup_barrier(mem_flags::mem_none); a[0] = x + 5;",
            [1, 32],
        ),
    ] {
        assert_eq!(
            launch(&compile(&[], body), size, 256).unwrap()[0],
            5,
            "{body}"
        );
    }
    for (body, size, rule) in [
        (
            "if (t == 0) a[1] = a[0]; if (t % 32 == 0) a[0] = 5;",
            [1, 64],
            "[race]",
        ),
        (
            "if (t == 0) a[0] = 4; if (t % 32 == 0) a[0] = 5;",
            [1, 64],
            "[race]",
        ),
        ("if (t < 32) a[0] = 5; a[1 + t] = a[0];", [1, 64], "[race]"),
        (
            "if (g == 0) a[0] = 4; a[0] = 5;",
            [2, 1],
            "[race-between-groups]",
        ),
    ] {
        assert!(report(&[], body, size).contains(rule), "{body}");
    }
}

#[test]
fn allowing_lockstep_hides_no_race_between_simd_groups() {
    let allow = [("allow", "lockstep")];
    let body = "a[t] = t; a[64 + t] = a[t ^ 1];";
    assert_eq!(
        launch(&compile(&allow, body), [1, 64], 128).unwrap()[64..68],
        [1, 0, 3, 2]
    );
    let body = "if (t < 3 || t == 40) a[1 + t] = a[0]; if (t < 2) a[100 + t] = a[0]; if (t == 0) a[0] = 1;";
    assert!(report(&allow, body, [1, 64]).contains("by thread (40, 0, 0)"));
}

#[test]
fn a_value_whose_rule_is_off_is_the_checked_devices() {
    for (rule, body) in [
        ("fast-math", "a[t] = tanh(a[t] + 50.0f) + t;"),
        ("inactive-lane", "a[t] = simd_shuffle_down(t, 16);"),
        ("invalid-lane", "a[t] = simd_shuffle(t, 33);"),
        (
            "vector-alignment",
            "if (t == 0) *(device int2*)(a + 1 + t) = int2(1, 2);",
        ),
    ] {
        assert!(report(&[], body, [1, 20]).contains(rule));
        let expected = run_source(&kernel("", body), [1; 3], [20, 1, 1], &[0; 20]).unwrap();
        let commented = format!("{body} // bedplate: allow({rule})");
        for program in [compile(&[("allow", rule)], body), compile(&[], &commented)] {
            assert_eq!(launch(&program, [1, 20], 20).unwrap(), expected, "{rule}");
        }
    }
}

#[test]
fn a_loop_that_can_end_is_not_reported() {
    for body in [
        "while (a[t] < 3) a[t] += 1;",
        "bool more = true; while (more) { a[t] += 3; more = false; }",
        "int i = 0; while (true) { if (++i < 3) continue; a[t] = i; break; }",
        "bool done = false; for (int i = 0; true; ++i) { if (i == 3) done = true; if (done) break; a[t] += 1; }",
        "while (true) { for (int i = 0; i < 2; ++i) if (++a[t] == 3) return; }",
        "do { a[t] = 3; } while (false);",
    ] {
        assert_eq!(
            launch(&compile(&[], body), [1, 2], 2).unwrap(),
            [3, 3],
            "{body}"
        );
    }
}

#[test]
fn an_allowed_endless_loop_stops_only_its_own_group() {
    let body = "while (g == 0) a[0] = 7; a[g] = 1;";
    let program = compile(&[("allow", "endless-loop")], body);
    let words = launch(&program, [64, 1], 64).unwrap();
    assert_eq!((words[0], &words[1..]), (7, &[1; 63][..]));
}
