"""The kernels to time: TVM's, from the test data, and a float32 twin of each half-precision one."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bedplate import metal

CORPUS = Path(__file__).parents[2] / "tests" / "data" / "metal"
TWIN = " as float32"
WORKSPACE_BYTES = 1 << 20

Arrays = dict[str, NDArray[Any]]
Plan = dict[str, Any]
"""A back end's entry in the manifest: its ``functions`` and its ``launches``."""


@dataclass(frozen=True)
class Case:
    name: str
    arguments: list[dict[str, Any]]
    reference: str
    tolerance: float
    metal_source: str
    metal_plan: Plan
    opencl_source: str | None
    opencl_plan: Plan

    def arrays(self) -> Arrays:
        """Fresh inputs, outputs and workspaces, the same at every call."""
        random = np.random.default_rng(0)
        arrays = {}
        for argument in (each for each in self.arguments if "shape" in each):
            array = aligned_zeros(argument["shape"], argument["dtype"])
            if argument["init"] == "normal":
                array[...] = random.standard_normal(array.shape, np.float32)
            elif argument["init"] == "bits":
                array[...] = random.integers(0, 1 << 32, array.shape)
            arrays[argument["name"]] = array
        for launch in self.metal_plan["launches"]:
            for name in launch["args"]:
                if isinstance(name, str) and name not in arrays:
                    arrays[name] = aligned_zeros([WORKSPACE_BYTES], "uint8")
        return arrays

    def checker(self) -> Callable[[NDArray[Any]], None]:
        """A function that raises unless it is given NumPy's answer."""
        names: dict[str, Any] = {"np": np, "erf": np.vectorize(math.erf)}
        names |= {each["name"]: each["value"] for each in self.arguments if "value" in each}
        for name, array in self.arrays().items():
            names[name] = array.astype(np.float32) if array.dtype == np.float16 else array
        expected = np.asarray(eval(self.reference, names), np.float64)
        allowed = self.tolerance * np.abs(expected).max()

        def check(found: NDArray[Any]) -> None:
            error = np.abs(found - expected).max()
            if not error <= allowed:
                raise AssertionError(f"{self.name} is off by {error}, more than {allowed}")

        return check

    def module(self, device: str) -> metal.Module:
        kinds = ("int", "uint", "float")
        functions = {
            name: metal.Function(
                ["handle" if code == 3 else f"{kinds[code]}{bits}" for code, bits, _ in types],
                entry["launch_param_tags"],
            )
            for name, entry in self.metal_plan["functions"].items()
            for types in [entry["arg_types"]]
        }
        return metal.Module.from_source(self.metal_source, functions, device=device)

    def launches(self, arrays: Arrays, device: str = "native") -> list[Callable[[], None]]:
        """One call per launch. Each returns when its kernel has finished."""
        module = self.module(device)

        def bound(launch: Plan) -> Callable[[], None]:
            kernel = module.kernel(launch["kernel"])
            values = [arrays[each] if isinstance(each, str) else each for each in launch["args"]]
            values += launch["launch"].values()
            return lambda: kernel(*values)

        return [bound(launch) for launch in self.metal_plan["launches"]]

    def twin(self) -> "Case":
        """The same schedule with every half a float."""
        widened = [
            {**each, "dtype": "float32"} if each["dtype"] == "float16" else each
            for each in self.arguments
        ]
        source = re.sub(r"(e[+-]\d+)h\b", r"\1f", self.metal_source).replace("half", "float")
        opencl = self.opencl_source and re.sub(r"(?m)^#.*$", "", self.opencl_source)
        return replace(
            self,
            name=self.name + TWIN,
            arguments=widened,
            tolerance=1e-4,
            metal_source=source,
            opencl_source=opencl and opencl.replace("half", "float"),
        )

    @property
    def is_half(self) -> bool:
        return any(each["dtype"] == "float16" for each in self.arguments)


def aligned_zeros(shape: list[int], dtype: str) -> NDArray[Any]:
    """Aligned like the buffers of TVM and of PoCL."""
    length = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(length + 128, np.uint8)
    start = -memory.ctypes.data % 128
    return memory[start : start + length].view(dtype).reshape(shape)


def cases() -> Iterator[Case]:
    """Every case but the probes, which are one group each and so would time only the launch."""
    for name, entry in json.loads((CORPUS / "manifest.json").read_text()).items():
        if name.startswith("probe_"):
            continue
        opencl = CORPUS / name / "kernel.cl"
        case = Case(
            name,
            entry["args"],
            entry["reference"],
            entry["tol_rel_to_max_abs"],
            (CORPUS / name / "kernel.metal").read_text(),
            entry["metal"],
            opencl.read_text() if opencl.exists() else None,
            entry["opencl"],
        )
        yield case
        if case.is_half:
            yield case.twin()
