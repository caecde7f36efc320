"""Libraries. Each kernel costs a run of clang, so one serves several tests."""

import itertools
import re
import struct

import numpy as np
import pytest

from bedplate.metal import Buffer, Library, Stream

DEVICES = ["checked", "native"]

HEADER = """inline void put(threadgroup int* tile, uint t) {
  tile[t] = FIRST + t;
}
"""
SOURCE = """#include <metal_stdlib>
#include "put.h"
using namespace metal;
constant int2 steps [[function_constant(3)]];
struct Affine { float scale; int shift; };

template <typename T>
kernel void affine(device const T* x [[buffer(0)]], constant Affine& by [[buffer(1)]],
                   device T* y [[buffer(3)]], device const T* mask [[buffer(4)]],
                   constant uint& skip [[buffer(30)]], uint i [[thread_position_in_grid]]) {
  if (i == skip) return;
  y[i] = x[i] * by.scale + by.shift + steps.y + (mask && mask != x ? mask[i] : 0);
}
template [[host_name("affine_f32")]] kernel decltype(affine<float>) affine<float>;

kernel void where(device uint* out, uint3 i [[thread_position_in_grid]],
                  uint3 all [[threads_per_grid]], uint3 group [[threadgroup_position_in_grid]],
                  uint3 groups [[threadgroups_per_grid]], uint3 size [[threads_per_threadgroup]],
                  uint3 t [[thread_position_in_threadgroup]]) {
  out += 12 * (i.x + all.x * (i.y + all.y * i.z));
  for (int a = 0; a < 3; ++a) {
    out[a] = group[a], out[3 + a] = groups[a], out[6 + a] = size[a], out[9 + a] = t[a];
  }
}

kernel void reverse(device int* out, constant bool& waits, threadgroup int* tile [[threadgroup(1)]],
                    uint t [[thread_position_in_grid]], uint n [[threads_per_grid]]) {
  put(tile, t);
  if (waits) threadgroup_barrier(mem_flags::mem_threadgroup);
  out[t] = tile[n - 1 - t];
}
"""
BY = struct.pack("fi", 2.0, 10)
FIVE = {"threads": 5, "group_size": 4}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "include").mkdir()
    (folder / "include/put.h").write_text(HEADER)
    (folder / "main.metal").write_text(SOURCE)
    return Library.load(folder / "main.metal", "checked", {"FIRST": 7}, [folder / "include"])


def affine(library, device="checked"):
    return library.kernel("affine_f32", {"steps": (0, 100)}, device)


def slots(x, y, mask=None, by=BY, skip=np.uint32(1)):  # noqa: B008
    return [x, by, None, y, mask, *[None] * 25, skip]


def test_kernels_go_by_their_host_names(library):
    assert sorted(library.kernel_names) == ["affine_f32", "reverse", "where"]
    with pytest.raises(KeyError, match=r"no kernel 'affine'; it has .*affine_f32"):
        library.kernel("affine")


@pytest.mark.parametrize("device", DEVICES)
def test_values_offsets_and_null_pointers_in_any_slot(library, device):
    x = np.arange(7, dtype=np.float32)
    x.flags.writeable = False
    for mask, added in [(None, 0), (x[2:], 0), (x, x[:4])]:
        y = np.zeros(5, np.float32)
        affine(library, device)(*slots((x, 8), y, mask), threads=4, group_size=4)
        expected = x[2:6] * 2 + 110 + added
        assert y.tolist() == [expected[0], 0, *expected[2:], 0]


def test_a_stream_copies_values_and_keeps_offsets(library):
    x, y = Buffer.from_array(np.arange(6, dtype=np.float32)), Buffer(28)
    by = bytearray(BY)
    with Stream() as stream:
        stream.launch(affine(library), *slots((x, 4), (y, 8), by=by), **FIVE)
        by[:] = bytes(8)
        assert stream.read(y, np.float32).tolist() == [0, 0, 112, 0, 116, 118, 120]
        with pytest.raises(TypeError, match="argument 3 is the caller's own memory"):
            stream.launch(affine(library), *slots(x, np.zeros(5, np.float32)), **FIVE)


@pytest.mark.parametrize(
    ("device", "threads", "size"),
    [
        ("checked", (5, 7, 3), (2, 3, 2)),
        ("checked", (4, 6, 2), (2, 3, 2)),
        ("checked", (3, 1, 1), (64, 2, 1)),
        ("checked", (3, 0, 1), (2, 2, 2)),
        ("native", (40, 2, 1), (32, 2, 1)),
        pytest.param("native", (5, 7, 3), (2, 3, 2), marks=pytest.mark.full),
        pytest.param("native", (4, 6, 2), (2, 3, 2), marks=pytest.mark.full),
    ],
)
def test_the_last_group_along_each_axis_is_short(library, device, threads, size):
    out = np.full((*threads[::-1], 4, 3), 999, np.uint32)
    library.kernel("where", device=device)(out, threads=threads, group_size=size)
    threads, size = np.array(threads), np.array(size)
    for position in itertools.product(*map(range, threads)):
        group, within = np.divmod(position, size)
        expected = [group, -(-threads // size), np.minimum(size, threads - group * size), within]
        assert out[position[::-1]].tolist() == np.array(expected).tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_threadgroup_memory_has_the_launchs_length(library, device):
    out = np.zeros(8, np.int32)
    reverse = library.kernel("reverse", device=device)
    reverse(out, np.True_, threads=8, group_size=8, threadgroup_memory=(0, 32))
    assert out.tolist() == [*range(14, 6, -1)]
    with pytest.raises(ValueError, match=r"`tile` is threadgroup\(1\)"):
        reverse(out, np.True_, threads=8, group_size=8, threadgroup_memory=32)
    with pytest.raises(ValueError, match=r"32784 bytes of threadgroup memory.*32768"):
        reverse(out, np.True_, threads=8, group_size=8, threadgroup_memory=(0, 32784))


def test_reports_give_the_users_files_lines_and_groups(library):
    out, sizes = np.zeros(8, np.int32), {"threads": 8, "group_size": 8}
    reverse = library.kernel("reverse")
    with pytest.raises(RuntimeError, match=r"put\.h:2, group .* `tile`: element 4 of 4") as fault:
        reverse(out, np.True_, **sizes, threadgroup_memory=(0, 16))
    assert str(fault.value).endswith("\n  2 | tile[t] = FIRST + t;")
    with pytest.raises(RuntimeError, match=r"main\.metal:30, .*race.* at \S*put\.h:2 ") as fault:
        reverse(out, np.False_, **sizes, threadgroup_memory=(0, 32))
    assert "main.metal:30 | out[t] = tile[n - 1 - t];" in str(fault.value)
    with pytest.raises(RuntimeError, match=r"group \(1, 0, 0\), thread \(0, 0, 0\): out-of-b"):
        affine(library)(*slots(np.zeros(5, np.float32), np.zeros(4, np.float32)), **FIVE)


X = np.zeros(5, np.float32)


@pytest.mark.parametrize(
    ("arguments", "sizes", "exception", "message"),
    [
        (slots(X, X)[:30], FIVE, TypeError, r"`skip` is buffer\(30\), but .* only 30"),
        ([*slots(X, X), None], FIVE, ValueError, "32 arguments"),
        (slots(X, X, by=BY[:4]), FIVE, ValueError, "argument 1: it has 4 bytes, but `by` .* 8"),
        (slots(X, X, by=None), FIVE, ValueError, "argument 1: it has 0 bytes"),
        (slots(X, X, skip=1), FIVE, TypeError, "argument 30 must be .* not int"),
        (slots(X, X, skip=np.int64(1)), FIVE, TypeError, "holds int64, but `skip` .* uint32"),
        (slots(np.zeros(5), X), FIVE, TypeError, "holds float64, but `x` .* float32"),
        (slots(X[::2], X), FIVE, ValueError, "argument 0 must be C-contiguous"),
        (slots(X, X.tobytes()), FIVE, ValueError, "read-only .* the kernel writes `y`"),
        (slots((X, 24), X), FIVE, IndexError, "offset 24 lies outside its 20 bytes"),
        (slots((X, 2), X), FIVE, ValueError, "offset 2 is inside one of the float32"),
        (slots(X, X), {**FIVE, "group_size": (4, 0)}, ValueError, "4 x 0 x 1 has no threads"),
        (slots(X, X), {**FIVE, "group_size": (64, 32)}, ValueError, "more than the 1024"),
        (slots(X, X), {**FIVE, "threads": 2**32}, ValueError, "the limit is 4294967295"),
        (slots(X, X), {**FIVE, "threads": (1, 1, 1, 1)}, ValueError, "1, 2 or 3 axes"),
    ],
)
def test_arguments_are_checked_against_the_parameters(
    library, arguments, sizes, exception, message
):
    with pytest.raises(exception, match=message):
        affine(library)(*arguments, **sizes)
    assert not X.any()


def test_a_constant_must_be_declared(library):
    with pytest.raises(ValueError, match="no function constant `step`"):
        library.kernel("affine_f32", {"step": 1})


def test_a_constant_has_one_value(library):
    with pytest.raises(ValueError, match="`steps` was given more than one value"):
        library.kernel("affine_f32", {"steps": (0, 1), 3: (0, 2)})


def test_atomics_matrices_and_arrays_have_the_dtype_of_their_scalars():
    text = """#include <metal_stdlib>
    using namespace metal;
    kernel void k(device atomic_uint* sum, constant float2x2& m, device array<half2, 2>* pairs) {
      atomic_fetch_add_explicit(sum, m[1].y + pairs[0][1].y, memory_order_relaxed);
    }"""
    kernel = Library(text, "checked").kernel("k")
    arrays = [np.ones(4, dtype) for dtype in ("uint32", "float32", "float16")]
    kernel(*arrays, threads=1, group_size=1)
    assert arrays[0][0] == 3
    for slot, right in enumerate(arrays):
        with pytest.raises(TypeError, match=f"argument {slot}: .*float64.*as {right.dtype}"):
            kernel(*arrays[:slot], np.ones(4), *arrays[slot + 1 :], threads=1, group_size=1)


@pytest.mark.full
def test_a_constant_may_go_by_its_index_and_must_be_given(library):
    y = np.zeros(5, np.float32)
    library.kernel("affine_f32", {3: np.array([0, -10])})(*slots(X + 1, y), **FIVE)
    assert y.tolist() == [2, 0, 2, 2, 2]
    with pytest.raises(ValueError, match="`steps` has no value"):
        library.kernel("affine_f32")


def test_without_clang_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("BEDPLATE_CLANG", str(tmp_path / "clang"))
    with pytest.raises(FileNotFoundError, match=r"apt install .* without root"):
        Library(SOURCE)


NESTED = """template <class T> T half_of(T x) { return x >> 1; }
template <class T> kernel void halve(device T* x) { *x = half_of(*x); }
template [[host_name("of_int")]] kernel decltype(halve<int>) halve<int>;
template [[host_name("of_float")]] kernel decltype(halve<float>) halve<float>;
template [[host_name("of_half")]] kernel decltype(halve<half>) halve<half>;"""


def test_an_error_in_a_template_names_the_lines_that_instantiated_it():
    def instantiations(load):
        with pytest.raises(ValueError, match="source:1: invalid operands") as error:
            load()
        return re.findall(r"instantiated at source:(\d+)", str(error.value))

    library = Library(NESTED, "checked")
    assert instantiations(lambda: library.kernel("of_half")) == ["2", "5"]
    assert instantiations(library.check) == ["2", "4", "2", "5"]
    # These name the kernel instead of its line.
    assert instantiations(lambda: library.compile_all(names=["of_half"])) == ["2"]
    assert instantiations(lambda: library.kernel("of_half", device="strict")) == ["2"]


def test_a_path_is_not_taken_for_source(tmp_path):
    for path in ("kernels/a.metal", tmp_path / "a.h"):
        with pytest.raises(TypeError, match=r"use Library\.load"):
            Library(path)
    assert Library("kernel void f() {} // from a.metal").kernel_names == ("f",)
