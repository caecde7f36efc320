"""Mistakes with pool.hpp that must not compile."""

import subprocess

from isolation import REPOSITORY

REDUCTIONS = """
#include <bedplate/pool.hpp>
#include <functional>

template <typename Value, typename Body>
void sum(Value identity, Body body) {
  bedplate::parallel_reduce(bedplate::IndexRange(0, 9), identity, body, std::plus<>());
}

void accepted() {
  sum(0.0f, [](int) { return 0.5; });
  sum(0L, [](int) { return 1; });
  sum(short{0}, [](int) { return short{1}; });
}

void refused() {
  sum(0, [](int) { return 0.5; });
  sum(0, [](int) { return 1L << 40; });
  sum(0L, [](int, int, double value) { return value + 0.5; });
}
"""


def test_an_identity_that_would_truncate_the_result_is_refused():
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{REPOSITORY / 'include'}", "-xc++", "-"]
    done = subprocess.run(command, input=REDUCTIONS, text=True, capture_output=True)
    errors = [line for line in done.stderr.splitlines() if "error:" in line]
    assert ["would truncate" in line for line in errors] == [True] * 3, done.stderr
