"""The strict device's rules of the language.

Each faulty line says where its rule is confirmed. A number is a section of the Metal Shading
Language Specification 4.1, and OWNER/NAME#N is a thread on GitHub that quotes Apple's compiler.
MEASURED is the list of that compiler's errors in
https://github.com/kagurasumusun/llvm-project/blob/aa10b0846e70b0843bee9de6c05eff4f3cf7ad28/docs-metal/data/measured_diagnostics_all.txt
"""

import re

import pytest
from metal_downloads import candle, candle_folder, ggml, ggml_folder
from metal_samples import VALID_CASES, module_bytes

from bedplate import metal

STRICT = "strict:report=all"
HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"

DECLARATIONS = {
    "reserved-word": [
        "struct A { float half; };",  # gfx-rs/wgpu#5072
    ],
    "unsupported-feature": [
        "struct Base {}; struct Derived : Base {};",  # 1.5.4
        "struct B { virtual void f() {} };",  # 1.5.4
        "int main() { return 0; }",  # 1.5.4
    ],
    "cpp17": [
        "template <auto N> struct C {};",  # 1.5
    ],
    "missing-address-space": [
        "void pointer(const float* p) {}",  # 4, shader-slang/slang#4129
        "struct D { int n; }; void reference(const D& d) {}",  # 4
        "template <class T> void unused(T x) { (void)(metal::float4*)x; }",  # 4
    ],
    "variable-address-space": [
        "constexpr float E = 2.7f;",  # 4.2, AdaptiveCpp/AdaptiveCpp#864
        "namespace n { constant float* table = nullptr; }",  # 4.2
        "threadgroup float shared[4];",  # 4
        "void helper() { threadgroup float s[4]; }",  # 4.4
    ],
    "dangling-return": [  # C++
        "thread int* pair(int x) { int v[2] = {x, x}; return v; }",
        "thread int& own(int x) { return x; }",
        "thread const float& temporary(float x) { return x + 1; }",
    ],
    "bfloat-conversion": [
        "template <class T> T one() { return 1.0f; }",  # 2.24, tracel-ai/cubecl#1201
    ],
}

STATEMENTS = {
    "compile": [
        "max(h, -INFINITY);",  # halide/Halide#8245
        "select(h, 2.0f, t > 1);",  # halide/Halide#8245
        "max(int(x), t);",  # 6.4 gives both arguments one type
        "simd_shuffle_down(long(t), 1);",  # 6.10.2, KhronosGroup/SPIRV-Cross#2538
        "simd_sum(ulong(t));",  # 6.10.2
        "simd_shuffle_down(b, 1);",  # huggingface/candle#1614
        "nearbyint(x);",  # 6.6 lists the math functions, and only rint
        "{ float max = 1; max(max, x); }",  # C++
        "static_cast<device int*>(a);",  # C++
        "{ float2 e = {x, x, x}; }",  # C++
        "{ float4x4 m = 1.0f; }",  # 2.24
        "{ half e = b; }",  # 2.24
        "as_type<int>(Pair{});",  # 2.23
        "{ threadgroup atomic_float f; atomic_load_explicit(&f, memory_order_relaxed); }",  # 6.16.4
    ],
    "reserved-word": [
        "{ float vertex = 1; }",  # KhronosGroup/SPIRV-Cross#517
        "{ float4 fragment; }",  # CrossGL/crosstl#1140
        "{ uint thread = t; }",  # KhronosGroup/SPIRV-Cross#2073
        "{ float new = 1; }",  # gfx-rs/naga#264
    ],
    "unsupported-feature": [
        "{ double d; }",  # 2.1
        "{ unsigned long long l; }",  # 2.1
        "{ goto end; end:; }",  # 1.5.4
        "{ float sized[t]; }",  # KhronosGroup/MoltenVK#1106
        "{ float sized[COUNT]; }",  # KhronosGroup/MoltenVK#1106
        "{ float empty[0]; }",  # MEASURED
    ],
    "cpp17": [
        "{ Box box(1); }",  # 1.5
    ],
    "address-space-conversion": [
        "{ thread float* p = a; }",  # 4
        "{ const device float* p = c; }",  # 4
        "(device float*)&x;",  # MEASURED
        "(threadgroup float*)a;",  # MEASURED
        "reinterpret_cast<thread int*>(a);",  # MEASURED
        "read(c[0]);",  # KhronosGroup/SPIRV-Cross#643
        "modf(x, a[0]);",  # KhronosGroup/SPIRV-Cross#1759
    ],
    "variable-address-space": [
        "{ static int calls; }",  # MEASURED
        "{ device float d; }",  # MEASURED
    ],
    "narrowing": [
        "{ int whole[2] = {a[0], a[1]}; }",  # tracel-ai/cubecl#1163
    ],
    "bfloat-conversion": [
        "{ bfloat n = a[t]; }",  # 2.24, tracel-ai/cubecl#1522
        "b = sqrt(b);",  # 2.24, 6.6
        "x = h + b;",  # 3.1
    ],
    "component-address": [
        "{ thread float* p = &v.x; }",  # 2.2.1
        "{ packed_float3 e; &e[0]; }",  # KhronosGroup/SPIRV-Cross#2515
        "modf(x, v.y);",  # KhronosGroup/SPIRV-Cross#1096
        "{ thread float& r = v[1]; }",  # KhronosGroup/SPIRV-Cross#2332
    ],
}

PARAMETERS = {
    "attribute-agreement": [  # 5.2.3.6
        ", uint3 size [[threads_per_threadgroup]]",
        ", ushort all [[threads_per_grid]]",
        ", uint l [[thread_index_in_simdgroup]], ushort w [[threads_per_simdgroup]]",
        ", uint p [[thread_position_in_threadgroup]], ushort i [[thread_index_in_threadgroup]]",
    ],
    "attribute": [
        ") [[max_total_threads_per_threadgroup(32)]]",  # 5.1, 5.1.3
    ],
}

SHARED = """\
constant int COUNT [[function_constant(0)]];
struct Pair { short first, second; };
template <class T> struct Box { Box(T) {} };
void read(thread const float& value) {}
"""
OPENING = "kernel void k(device float* a, constant float* c, uint t [[thread_position_in_grid]]"
LOCALS = "{ float x = 1; half h = 1; bfloat b = 1; float4 v = 1;"


def findings(load):
    """The line and the rule of each, and the whole report."""
    with pytest.raises(ValueError) as raised:
        load()
    report = str(raised.value)
    found = re.findall(r"(?:source:|line )(\d+): .* \[([\w-]+)\]$", report, re.MULTILINE)
    return {(int(line), rule) for line, rule in found}, report


def test_each_fault_is_reported_at_its_line_under_its_rule():
    def cases(table):
        return [(text, rule) for rule, texts in table.items() for text in texts]

    rows = [(text, None) for text in (HEADER + SHARED).splitlines()]
    rows += [*cases(DECLARATIONS), (OPENING, None), *cases(PARAMETERS), (LOCALS, None)]
    rows += [*cases(STATEMENTS), ("one<bfloat>(); }", None)]
    source = "\n".join(text for text, _ in rows)
    found, report = findings(lambda: metal.Library(source, device=STRICT).kernel("k"))
    expected = {(line, rule) for line, (_, rule) in enumerate(rows, 1) if rule}
    assert expected - found == set(), report
    # clang may add an error of its own at a faulty line.
    others = {
        (line, rule)
        for line, rule in found - expected
        if rule != "compile" or not rows[line - 1][1]
    }
    assert others == set(), report
    for line, _ in expected:
        assert f"{line} | {rows[line - 1][0]}" in report


VALID = """
constant float TABLE[] = {1, 2};
constant float4 BIAS = float4(1);
constant constexpr int LIMIT = 4;
typedef device float Global;
struct Cell {
    float4 value;
    uint flags : 3;
    static constant constexpr int SIZE = 4;
    Cell() thread = default;
    Cell() threadgroup = default;
    Cell(int) = delete;
    float first() const device { return value.x; }
    float first() const thread { return value.x; }
    device float* start() device { return (device float*)this; }
};
enum class Mode : int { plain };
#pragma METAL internals : enable
struct Always : true_type {};
#pragma METAL internals : disable
float read(thread const float& value) { return value; }
void add(float device* to, const Global* from, device metal::float4& all) { *to += *from + all.x; }
template <typename T> T twice(T value, float4 v) { return max(v.x, value) * 2; }
[[max_total_threads_per_threadgroup(64)]]
kernel void k(coherent(device) device float* a, device Cell* cells, constant Cell& fixed,
              device float4x4* matrices, device bfloat* b, device half* h,
              uint3 t [[thread_position_in_grid]], ushort3 size [[threads_per_threadgroup]],
              ushort lane [[thread_index_in_simdgroup]]) {
    if (t.x) { threadgroup float shared[LIMIT]; threadgroup float* part = shared; part[0] = 1; }
    Cell own = cells[0];
    cells[1] = own;
    float4 v = t.x ? fixed.value : BIAS * 2;
    device Cell& chosen = t.y ? cells[0] : cells[1];
    constant float* table = t.z ? TABLE : TABLE;
    thread float* all = (thread float*)&v;
    add(a, chosen.start(), cells->value);
    a[0] = read(v.x) + twice(v[1], v) + cells->first() + table[0] + all[1] + (t.x ? own.flags : 1);
    a[1] = *(device float*)&matrices[0][1] + b[0] + long(t.x) * 2ull;
    b[0] = t.x ? (bfloat)h[0] : 0;
    b[1] = bfloat(a[0]) * b[2] + 1;
    int packed_int = 3, whole[2] = {int(a[0]), packed_int & lane};
    if constexpr (LIMIT > 2) a[2] = [&](int n) { return whole[n]; }(0);
}
"""


def test_valid_source_that_looks_like_a_fault_is_accepted():
    metal.Library(HEADER + VALID, device=STRICT).kernel("k")


def test_a_kernel_has_the_findings_of_its_own_lines_and_instance():
    source = """kernel void good(device float* a) { *a = 1; }
        kernel void bad(device float* a, int t [[thread_position_in_grid]]) { float vertex = 1; }
        template <class T> kernel void set(device T* a) { *a = 1.0f; }
        template [[host_name("set_float")]] kernel void set<float>(device float*);
        template [[host_name("set_bfloat")]] kernel void set<bfloat>(device bfloat*);"""
    library = metal.Library(source, device=STRICT)
    library.kernel("good")
    library.kernel("set_float")
    assert findings(lambda: library.kernel("bad"))[0] == {(2, "attribute"), (2, "reserved-word")}
    assert findings(lambda: library.kernel("set_bfloat"))[0] == {(3, "bfloat-conversion")}


@pytest.mark.parametrize("case", VALID_CASES)
def test_tvms_kernels_break_no_rule(case):
    module = metal.Module.from_bytes(module_bytes(case), STRICT)
    assert [module.kernel(name) for name in module.functions]


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_ggml_and_candle_break_no_rule():
    sources = [(candle, path) for path in candle_folder().glob("*.metal")]
    sources += [(ggml, path) for path in ggml_folder().rglob("*.metal")]
    sources = [(load, path.stem) for load, path in sources if not path.stem.endswith("_common")]
    assert len(sources) > 50
    for load, name in sources:
        library = load(name, STRICT)
        names = library.kernel_names
        for kernel in {*names[:1], *names[-1:]}:
            # The verdict comes first, and this mistake then saves compiling the kernel.
            with pytest.raises(ValueError, match="has no function constant `absent`"):
                library.kernel(kernel, {"absent": 1})
