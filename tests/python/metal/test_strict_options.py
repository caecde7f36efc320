"""The strict device's options: limits, turning rules off, and collecting reports."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from bedplate import metal

# Line 3 reads out of bounds and discards the value, 4 writes out of bounds, and 6 races with 5.
SOURCE = """kernel void probe(device float* x, uint t [[thread_position_in_threadgroup]]) {
  threadgroup float tile[64];
  float ahead = x[t + 64]; if (t < 64) ahead = 0; %(3)s
  x[t + 64] = 1; %(4)s
  tile[t] = ahead; %(5)s
  x[t] = tile[63 - t];
}"""
TABLE = {"probe": metal.Function(["handle"], ["threadIdx.x"])}
EVERY_FAULT = [(3, "out-of-bounds"), (4, "out-of-bounds"), (6, "race")]


def source_with(comments):
    return SOURCE % {line: comments.get(int(line), "") for line in "345"}


def run(device, comments=None):
    x = np.zeros(64, np.float32)
    module = metal.Module.from_source(source_with(comments or {}), TABLE, device)
    module.kernel("probe")(x, 64)


def faults(launch, *arguments, **keywords):
    """The line and the rule of each report."""
    try:
        launch(*arguments, **keywords)
    except RuntimeError as error:
        found = re.findall(r"(\d+)(?:, column \d+)?, group .*\[([a-z-]+)\]$", str(error), re.M)
        assert found, error
        return [(int(line), rule) for line, rule in found]
    return []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", EVERY_FAULT[:1]),
        ("report=all", EVERY_FAULT),
        ("allow=out-of-bounds", EVERY_FAULT[2:]),
        ("allow=out-of-bounds@3", EVERY_FAULT[1:2]),
        ("report=all,allow=race@source:5", EVERY_FAULT[:2]),
        ("report=all,allow=race@other.metal:5,allow=race@4,allow=race@prob", EVERY_FAULT),
        ("allow=race@probe,allow=out-of-bounds@pro*", []),
    ],
)
def test_options_choose_the_faults_that_count(options, expected):
    assert faults(run, f"strict:{options}") == expected


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ({3: "// On purpose. bedplate: allow(out-of-bounds)"}, EVERY_FAULT[1:]),
        ({5: "// bedplate: allow(out-of-bounds, race)"}, EVERY_FAULT[:2]),
        ({5: "// bedplate: allow(out-of-bounds@probe)"}, EVERY_FAULT[2:]),
        ({3: "// bedplate: allow(out-of-bound)", 4: "// bedplate: allow(race)"}, EVERY_FAULT),
    ],
)
def test_comments_turn_rules_off(comments, expected):
    assert faults(run, "strict:report=all", comments) == expected


def test_checked_takes_no_notice_of_comments_and_names_no_rule():
    with pytest.raises(RuntimeError, match=r"line 3.*in 256 bytes\)\n"):
        run("checked", {3: "// bedplate: allow(out-of-bounds)"})


def test_a_value_from_an_allowed_read_still_must_not_be_used():
    source = "kernel void probe(device float* x) { x[0] = x[1]; }"
    kernel = metal.Library(source, "strict:allow=out-of-bounds").kernel("probe")
    with pytest.raises(RuntimeError, match=r"buffer `x`.*\[uninitialised\]"):
        kernel(np.zeros(1, np.float32), threads=1, group_size=1)


def test_waivers_tell_files_apart_and_every_part_of_a_grid_is_reported(tmp_path):
    (tmp_path / "store.h").write_text(
        "void store(device float* x, uint i) {\r\n"
        "  // bedplate: allow(out-of-bounds)\r\n"
        "  x[i + 100] = 1;\r\n"
        "  x[i + 200] = 1;\r\n"
        "}\r\n"
    )
    (tmp_path / "main.metal").write_text(
        '#include "store.h"\n'
        "kernel void probe(device float* x, uint i [[thread_position_in_grid]]) {\n"
        "  if (i == 0) x[9] = 1;\n"
        "  if (i == 4) x[8] = 1;\n"
        "  store(x, i);\n"
        "}\n"
    )
    device = "strict:report=all,allow=out-of-bounds@store.h:4"
    kernel = metal.Library.load(tmp_path / "main.metal", device).kernel("probe")
    found = faults(kernel, np.zeros(5, np.float32), threads=5, group_size=4)
    assert found == [(3, "out-of-bounds"), (4, "out-of-bounds")]


def test_a_log_gets_each_fault_once_and_the_launch_can_succeed(tmp_path):
    log = tmp_path / "faults.jsonl"
    for _ in range(2):
        run(f"strict:report=log,log={log}")
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(record["line"], record["rule"]) for record in records] == EVERY_FAULT
    race = records[2]
    assert race.pop("message").startswith("race on threadgroup memory `tile`")
    assert race == {
        "kernel": "probe",
        "rule": "race",
        "file": None,
        "line": 6,
        "text": "x[t] = tile[63 - t];",
        "group": [0, 0, 0],
        "thread": [0, 0, 0],
        "related": {"file": None, "line": 5, "text": "tile[t] = ahead;"},
    }


def test_a_text_log_holds_the_errors_words(tmp_path):
    log = tmp_path / "faults.json"
    with pytest.raises(RuntimeError) as raised:
        run(f"strict:log={log},format=text")
    assert log.read_text() == f"{raised.value}\n"


def test_lower_limits_refuse_a_launch_that_needs_more():
    device = metal.find_device("strict:threads=32,threadgroup_memory=256")
    assert (device.threads_per_group, device.threadgroup_bytes) == (32, 256)
    with pytest.raises(ValueError, match=r"64 .*32"):
        run(device.name)
    with pytest.raises(ValueError, match="needs 256 bytes of threadgroup memory; the device has 8"):
        run("strict:threadgroup_memory=8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("thread=1", 'no option "thread=1".*threads'),
        ("threads=2048", "use 1 to 1024"),
        ("threadgroup_memory=32k", "use 0 to 32768"),
        ("report=every", 'use "first"'),
        ("report=log", "add log=FILE"),
        ("log=x,format=xml", 'use "text"'),
        ("allow=races", 'no rule called "races".*out-of-bounds'),
        ("allow=race@", "names no place"),
        ("allow=race@k.metal", "write k.metal:LINE"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        metal.find_device(f"strict:{options}")


def test_a_log_that_cannot_be_written_fails_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        metal.find_device(f"strict:log={tmp_path}/missing/log")


def test_the_variable_takes_options_and_the_list_of_devices_leaves_strict_out(monkeypatch):
    monkeypatch.setenv("BEDPLATE_METAL_DEVICE", "strict:report=all")
    assert faults(run, "auto") == EVERY_FAULT
    assert not any("strict" in device.name for device in metal.devices())


WIDE_SHUFFLE = """#include <metal_stdlib>
using namespace metal;
kernel void probe(device float* x, uint t [[thread_position_in_threadgroup]]) {
  x[t] = simd_shuffle_xor(long(t), 1); %s
}"""


def test_a_module_gets_clangs_verdict_which_can_be_waived_or_logged(tmp_path):
    def launch(device, comment=""):
        x = np.zeros(32, np.float32)
        metal.Module.from_source(WIDE_SHUFFLE % comment, TABLE, device).kernel("probe")(x, 32)
        assert x.tolist() == [t ^ 1 for t in range(32)]

    launch("checked")
    with pytest.raises(ValueError, match=r"source:4: .*simd_shuffle_xor.*\[compile\]\n  4 \| x"):
        launch("strict")
    launch("strict", "// bedplate: allow(compile)")
    launch(f"strict:report=log,log={tmp_path}/log.json")
    record = json.loads((tmp_path / "log.json").read_text())
    assert (record["rule"], record["line"], record["group"]) == ("compile", 4, None)


def test_a_library_and_the_check_command_apply_the_language_rules(tmp_path):
    path = tmp_path / "narrow.metal"
    path.write_text("kernel void probe(device float* x) {\n int v[1] = {x[0]}; x[1] = v[0];\n}")
    with pytest.raises(ValueError, match=r"narrow.metal:2: .*\[narrowing\]"):
        metal.Library.load(path, "strict").kernel("probe")
    command = [sys.executable, "-m", "bedplate", "check", path]
    assert subprocess.run(command, capture_output=True).returncode == 0
    refused = subprocess.run([*command, "--device", "strict"], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "[narrowing]" in refused.stderr


def test_without_clang_strict_fails_and_says_how_to_get_it(tmp_path):
    script = """from bedplate import metal
metal.Module.from_source("kernel void k() {}", {"k": metal.Function([])}, "strict").kernel("k")"""
    environment = {"PATH": str(tmp_path), "BEDPLATE_CLANG": ""}
    ran = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert ran.returncode == 1
    assert "micromamba" in ran.stderr
