"""Plants one fault at a time in Metal source, and sees what notices it."""

import collections
import random
import re
from typing import NamedTuple

from metal_strict import Log

# Each kind of fault is a list of patterns, with what takes their place. None adds a line.
KINDS = {
    "barrier": [(r"\b(?:threadgroup|simdgroup)_barrier\([^;]*\);", ";")],
    "flags": [(r"(?<=_barrier\()mem_flags::mem_(?!none)[^)]*", "mem_flags::mem_none")],
    # The threads of a reduction all use one place.
    "unbound": [
        (r"\bthread (\w+ (?:in_thread|red_buf|\w+_rf_local)\w*\[\d+\];)", r"threadgroup \1"),
        (r"\b(float4?) (lmax4?|lsum4?|sumf) = ([^;]*);", r"threadgroup \1 \2; \2 = \3;"),
        (r"\b(\w+_ptr)(\[[^;=]*threadIdx[^;=]*\]) = \(\1\2", r"\1[0] = (\1[0]"),
        (r"\bif \((?:\(*int\)threadIdx[.xyz)% \d]*|tiisg |tid )== 0\)", "if (true)"),
    ],
    # A reduction loses a step across threads.
    "exchange": [
        (r"\bsimd_(?:sum|max|op)\((?!T )", "("),
        (r"\bsimd_shuffle_down\(([\w\[\]]+), +\d+\)", r"\1"),
    ],
}
# An index follows a name, or is the offset in one of TVM's vector accesses.
INDEX = re.compile(r"(?<=[\w\])])\[(?!\[)|(?<=\*\)\()\w+ \+ (?=\()")
DECLARATION = re.compile(r"\s*(?!return|else)(?:[\w<>]+[ *]+)+\w+$")
PAIRS = {"[": "]", "(": ")"}


class Mutant(NamedTuple):
    kind: str
    line: int
    column: int
    source: str

    def __str__(self):
        return f"{self.kind}:{self.line}:{self.column}"


def _shifted_indices(line, step):
    """A literal index is left alone: most are TVM's ``[0]`` of a scalar, too easy to catch."""
    for found in INDEX.finditer(line):
        start = found.end() - found[0].endswith("[")
        opening, depth = line[start], 0
        for end in range(start, len(line)):
            depth += (line[end] == opening) - (line[end] == PAIRS[opening])
            if depth == 0:
                break
        index = line[start + 1 : end]
        if not index.isdigit() and not DECLARATION.match(line[:start]):
            yield start, f"{line[: start + 1]}({index}) {step()} 1{line[end:]}"


def sample(source, counts, seed, spans=None):
    """At most ``counts[kind]`` of each kind, from the lines in ``spans`` or from all."""
    choices, lines = random.Random(seed), source.split("\n")
    edits = collections.defaultdict(list)
    for number, line in enumerate(lines, 1):
        if spans and not any(first <= number <= last for first, last in spans):
            continue
        line = line.partition("//")[0]
        for column, changed in _shifted_indices(line, lambda: choices.choice("+-")):
            edits["index"].append((number, column, changed))
        for kind, patterns in KINDS.items():
            for pattern, replacement in patterns:
                for found in re.finditer(pattern, line):
                    changed = line[: found.start()] + found.expand(replacement)
                    edits[kind].append((number, found.start(), changed + line[found.end() :]))
    for kind, count in counts.items():
        for number, column, changed in sorted(
            choices.sample(edits[kind], min(count, len(edits[kind])))
        ):
            text = "\n".join([*lines[: number - 1], changed, *lines[number:]])
            yield Mutant(kind, number, column + 1, text)


class Trial:
    """Runs mutants, and counts them by kind and by what noticed them."""

    def __init__(self, folder):
        self.folder, self.runs = folder, 0
        self.counts = collections.Counter()
        self.unnoticed = set()

    def _run(self, check, source):
        self.runs += 1
        log = Log(self.folder / f"{self.runs}.jsonl")
        try:
            check(source, log.device)
            is_right = True
        except AssertionError:
            is_right = False
        faults = {
            (
                each["kernel"],
                each["rule"],
                each["line"],
                each["related"] and each["related"]["line"],
            )
            for each in log.reports()
            # A mutant that does not compile is no test of a run.
            if each["thread"] is not None
        }
        return faults, is_right

    def run(self, name, check, source, mutants):
        """``check(source, device)`` runs the kernels and asserts that their result is right."""
        own_faults, is_right = self._run(check, source)
        assert is_right, name
        for mutant in mutants:
            faults, is_right = self._run(check, mutant.source)
            outcome = "reported" if faults - own_faults else "unnoticed" if is_right else "wrong"
            self.counts[mutant.kind, outcome] += 1
            if outcome == "unnoticed":
                self.unnoticed.add(f"{name}:{mutant}")

    def figures(self):
        """For each kind: those that strict reported, only gave a wrong result, and did neither."""
        outcomes = ["reported", "wrong", "unnoticed"]
        return {kind: [self.counts[kind, each] for each in outcomes] for kind, _ in self.counts}
