"""`bedplate check`, and what `doctor` says of the clang that it needs."""

import json
import os
import re
from pathlib import Path

import pytest

from bedplate import metal

SOURCE = """#include <metal_stdlib>
#include <types.h>
template <typename T> kernel void fill(device T* out) { out[0] = T::VALUE; }
template [[host_name("fill_pair")]] kernel void fill<Pair>(device Pair*);
kernel void clear(device int* out) { out[0] = ZERO; }
"""
TYPES = "struct Pair { enum { one }; int a; void operator=(int b) device { a = b; } };\n"
CLANG = {"BEDPLATE_CLANG": os.environ.get("BEDPLATE_CLANG", "")}


@pytest.fixture
def check(bedplate, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/types.h").write_text(TYPES)
    (tmp_path / "k.metal").write_text(SOURCE)
    return lambda *options: bedplate("check", "-Iinclude", *options, env=CLANG)


def test_the_errors_of_all_kernels_and_files_are_listed(check):
    done = check("missing.metal", "k.metal", "-D", "VALUE=two", "--types-only")
    assert (done.returncode, done.stdout) == (1, "")
    lines = done.stderr.splitlines()
    lines.remove(f"  instantiated at k.metal:4: {SOURCE.splitlines()[3]}")
    missing, first, first_text, second, second_text = lines
    assert "missing.metal" in missing
    assert first.startswith("k.metal:") and second.startswith("k.metal:")
    assert {first_text, second_text} == {f"  {n} | {SOURCE.splitlines()[n - 1]}" for n in (3, 5)}


MIXED = """constant int2 depth [[function_constant(3)]];
constant bool is_deep = depth.y > 1;
int count(int n) { return n ? count(n - 1) + count(n / 2) : 1; }
kernel void sound(device int* out) { out[0] = depth.x; }
kernel void recursive(device int* out) { out[0] = is_deep ? count(out[1]) : 0; }
kernel void greedy(device int* out) { threadgroup int s[9000]; s[*out] = 1; *out = s[out[1]]; }
kernel void misspelt(device int* out) { out[0] = dept; }
kernel void drawing(texture2d<float> image) {}
"""


def failed(done):
    return re.findall(r"^kernel `(\w+)` failed$", done.stderr, re.MULTILINE)


def test_each_kernel_that_does_not_compile_is_named(check, tmp_path):
    (tmp_path / "m.metal").write_text(MIXED)
    done = check("m.metal", "-C", "depth=1,2")
    assert (done.returncode, failed(done)) == (1, ["recursive", "greedy", "misspelt", "drawing"])
    for cause in ("recursi", "36000 bytes", "m.metal:7: use of undeclared", "textures"):
        assert cause in done.stderr.replace("`recursive`", "")
    assert done.stderr.endswith("\nm.metal: 4 of 5 kernels failed\n")


@pytest.mark.full
def test_constants_and_kernels_are_chosen(check, tmp_path):
    (tmp_path / "m.metal").write_text(MIXED)
    assert check("m.metal", "-k", "sound", "-k", "r*").stdout == "m.metal: 2 kernels, no errors\n"
    assert failed(check("m.metal", "-k", "r*", "-C", "3=0,2")) == ["recursive"]
    for options, status, words in (
        (["-k", "absent"], 1, "m.metal: no kernel matches absent"),
        (["-C", "width=1"], 1, "no function constant `width`"),
        (["-C", "depth=0.5,1"], 1, "does not suit its type"),
        (["-C", "depth"], 2, "-C needs KEY=VALUE"),
        (["-C", "3=1,1", "--types-only"], 2, "neither -C nor -k"),
    ):
        done = check("m.metal", *options)
        assert (done.returncode, failed(done)) == (status, []) and words in done.stderr


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("bad", "extra_runs"), [("123", 12), ("N", 130)])
def test_many_kernels_share_a_few_runs_of_clang(monkeypatch, tmp_path, bad, extra_runs):
    """Even when every one of them has an error."""
    real = Path(CLANG["BEDPLATE_CLANG"]).resolve()
    (tmp_path / "clang").write_text(f'#!/bin/sh\necho >> {tmp_path}/runs\nexec {real} "$@"\n')
    (tmp_path / "clang").chmod(0o755)
    (tmp_path / "opt").symlink_to(real.with_name(real.name.replace("clang", "opt")))
    monkeypatch.setenv("BEDPLATE_CLANG", str(tmp_path / "clang"))
    monkeypatch.setenv("BEDPLATE_CACHE_DIR", str(tmp_path / "cache"))
    instance = 'template [[host_name("k{0}")]] kernel decltype(k<0>) k<{0}>;\n'
    source = "template <int N> kernel void k(device int* x) { static_assert(N != BAD); *x = N; }\n"
    source += "".join(map(instance.format, range(512)))
    summary = "at least .*" if bad == "N" else "1"
    with pytest.raises(ValueError, match=f"\n{summary} of 512 kernels failed$") as error:
        metal.Library(source, "checked", {"BAD": bad}).compile_all()
    named = re.findall(r"`k(\d+)`", str(error.value))
    assert named == (list(map(str, range(512))) if bad == "N" else [bad])
    assert len((tmp_path / "runs").read_text()) <= max(16, os.cpu_count()) + extra_runs


@pytest.mark.full
def test_a_sound_file_passes(check):
    done = check("k.metal", "-DVALUE=one", "-DZERO")
    assert (done.returncode, done.stdout, done.stderr) == (0, "k.metal: 2 kernels, no errors\n", "")


def finding(bedplate, **variables):
    done = bedplate("doctor", "--json", "--check", "clang", env=variables)
    return json.loads(done.stdout)["checks"][0]


def test_doctor_says_how_to_install_clang(bedplate, tmp_path):
    absent, wrong = finding(bedplate, PATH=tmp_path), finding(bedplate, BEDPLATE_CLANG="./none")
    assert (absent["status"], absent["cause"]) == ("skipped", "absent")
    assert (wrong["status"], wrong["cause"]) == ("problem", "bad_variable")
    assert all("without root" in each["remedy"] for each in (absent, wrong))


def test_doctor_reports_a_clang_that_fails(bedplate, tmp_path):
    for name in ("clang", "opt"):
        (tmp_path / name).write_text("#!/bin/sh\necho out of order; exit 1\n")
        (tmp_path / name).chmod(0o755)
    found = finding(bedplate, BEDPLATE_CLANG=tmp_path / "clang")
    assert found["cause"] == "broken" and "out of order" in found["summary"]


@pytest.mark.full
def test_doctor_runs_a_kernel_through_clang(bedplate):
    assert finding(bedplate, **CLANG)["status"] == "ok"
