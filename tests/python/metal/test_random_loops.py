"""The two CPU devices agree on seeded random loops whose conditions compare 64-bit sums.

TVM indexes with `long`, and the native device splits, shares and hoists such comparisons.
"""

import itertools
import random

import numpy as np
import pytest

from bedplate import metal

SOURCE = """kernel void k(device const long* values, device const uint* x, device uint* out,
    uint t [[thread_position_in_threadgroup]], uint g [[threadgroup_position_in_grid]]) {
  long a = values[0], b = values[1], n = values[2];
  uint i = g * 20 + t, sum = 0;
  %s
  out[i] = sum + uint(a);
}"""
FUNCTION = metal.Function(["handle"] * 3, ["blockIdx.x", "threadIdx.x"])


def body(seed):
    chance = random.Random(seed)
    pick, numbers = chance.choice, itertools.count()

    def uniform(counters):
        element = f"values[{pick([*counters, 'a'])} & 7]"
        return pick([*counters, *counters, "a", "b", "(long)g", element, "5L"])

    def total(counters, has_lane):
        terms = [f"{uniform(counters)} * {pick([1, 1, 2, -1, 3])}" for _ in range(pick([1, 2]))]
        return " + ".join(terms + has_lane * [f"(long){pick('tti')} * {pick([1, 1, 2, -1])}"])

    def condition(counters):
        kind, operator = pick(["long", "long", "ulong", "int"]), pick(["<", "<=", ">", "==", "!="])
        left, right = total(counters, True), total(counters, chance.random() < 0.2)
        return f"({kind})({left}) {operator} ({kind})({right})"

    def statement(counters, depth):
        draw, j = chance.random(), f"j{next(numbers)}"
        if depth == 0 or draw < 0.15:
            load = f"x[i * {pick([1, 2, 5])} + ({uniform(counters)} & 7)]"
            return pick([f"sum = sum * 3 + ({condition(counters)});", f"sum += {load};", "a += 1;"])
        if draw < 0.6:
            test = f"{j} < n" if draw < 0.5 else f"{j} + (long)t < b"
            return f"for (long {j} = 0; {test}; {j}++) {{ {block([*counters, j], depth - 1)} }}"
        then, otherwise = block(counters, depth - 1), statement(counters, 0)
        return f"if ({condition(counters)}) {{ {then} }} else {{ {otherwise} }}"

    def block(counters, depth):
        return "\n".join(statement(counters, depth) for _ in range(2))

    return block([], 3) + block([], 3)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 12))]
)
def test_native_and_checked_agree(seed):
    source = SOURCE % body(seed)
    values, x = np.array([2, 11, 3, -4, 7, 0, 19, 5]), np.arange(400, dtype=np.uint32)
    results = {device: np.zeros(40, np.uint32) for device in ("checked", "native")}
    for device, out in results.items():
        metal.Module.from_source(source, {"k": FUNCTION}, device).kernel("k")(values, x, out, 2, 20)
    assert len(set(results["checked"])) > 1
    np.testing.assert_array_equal(results["native"], results["checked"], err_msg=source)
