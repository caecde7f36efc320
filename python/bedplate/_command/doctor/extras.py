"""The features that need other packages: whether those are installed, and work with bedplate."""

import importlib.metadata
import importlib.util
import re

from bedplate._command.doctor.finding import Finding, ok, problem, skipped
from bedplate._command.doctor.kernels import run_in_scratch
from bedplate._extras import FEATURES, how_to_install

_HOSTS = {
    "torch": "",
    "pyg": "",
    "dgl": "",
    "paddle": ", with the C++ compiler that it needs",
    "tvm": ", with the C++ compiler that it needs",
    "mlx": ", with the clang that it needs",
}
"""These take seconds to import, or build an adapter, so they are tried only when named."""


def check(feature: str, *, is_named: bool) -> Finding:
    """Find the packages of ``feature`` without importing them, and use it in a child process."""
    requirements, remedy = FEATURES[feature], how_to_install(feature)
    if missing := [_name(requirements[each]) for each in requirements if not _is_found(each)]:
        summary = f"not installed: {', '.join(missing)}"
        return skipped("absent", summary, f"if you use it, {remedy}", missing=missing)
    found = {each: _version(module, _name(each)) for module, each in requirements.items()}
    versions = {_name(each): version for each, version in found.items()}
    installed = ", ".join(
        f"{name} {version or '(no version)'}" for name, version in versions.items()
    )
    unmet = ", ".join(each for each, version in found.items() if not _meets(version, each))
    option = f"--check {feature}"
    if unmet and not is_named:
        summary = f"found {installed}, but bedplate is tested with {unmet}"
        return skipped("untested", summary, f"{remedy}; or {option} tries it", versions=versions)
    if feature in _HOSTS and not is_named:
        summary = f"found {installed}; {option} tries it{_HOSTS[feature]}"
        return ok(summary, versions=versions, tried=False)

    outcome = run_in_scratch("feature", feature)
    if not isinstance(outcome, Finding):
        return ok(f"{outcome['did']}, with {installed}", versions=versions, tried=True)
    if unmet and outcome.status == "problem":
        summary = f"found {installed}, not {unmet}, and {outcome.summary}"
        return problem("unsupported", summary, remedy, versions=versions)
    return outcome


def check_blas() -> Finding:
    """Whether ``share_blas`` can run NumPy's BLAS on the pool. If not, nothing is amiss."""
    outcome = run_in_scratch("blas")
    if isinstance(outcome, Finding):
        return outcome
    libraries = outcome["libraries"]
    left = [
        f"{each['name']} keeps its own threads: {each['reason']}"
        for each in libraries
        if not each["shared"]
    ]
    if libraries and not left:
        return ok(
            f"share_blas() put {libraries[0]['name']} on the pool, and a product was right",
            **outcome,
        )
    summary = "; ".join(left) or "NumPy loads no BLAS that bedplate can see"
    remedy = f"to share one, use NumPy's own wheel: {how_to_install('blas')}"
    return skipped("not_shareable", summary, remedy, **outcome)


def _name(requirement: str) -> str:
    return re.split(r"[\[>=]", requirement)[0]


def _is_found(module: str) -> bool:
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return False
    # Without an origin it is only a folder of that name, such as a checkout in the working folder.
    return spec is not None and spec.origin is not None


def _version(module: str, distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        # It may go by another name, such as paddlepaddle-gpu.
        others = importlib.metadata.packages_distributions().get(module)
        return importlib.metadata.version(others[0]) if others else None


def _meets(version: str | None, requirement: str) -> bool:
    bound = re.search(r"([>=])=(.+)", requirement)
    if bound is None or version is None:
        return bound is None
    have, want = ([*map(int, re.findall(r"\d+", each)[:3])] for each in (version, bound[2]))
    return have >= want if bound[1] == ">" else have == want
