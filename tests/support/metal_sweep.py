"""Compiles operators for Metal with real TVM, and compares the CPU devices with NumPy."""

import ml_dtypes
import numpy as np
import tvm
from tvm import relax, te
from tvm.s_tir import dlight

import bedplate.tvm

DEVICES = ["checked", "native"]
"""The full run adds strict, in conftest.py."""
TOLERANCES = {"float32": 2e-5, "float16": 1e-2, "bfloat16": 4e-2}
"""Relative to the largest magnitude in the answer. Integers must be exact."""


def target(simd_width=32):
    limits = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 32768}
    options = {"kind": "metal", "thread_warp_size": simd_width, "max_num_threads": 256, **limits}
    return tvm.target.Target(options, host="llvm")


def sample(shape, dtype="float32", seed=0):
    """Normal values for a float type, and values from the whole range for the others."""
    random = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return random.random(shape) < 0.5
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return random.standard_normal(shape).astype(
        ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    )


def wide(array):
    return array.astype(np.float64)


def assert_close(found, expected, device, tolerance=None):
    assert found.shape == expected.shape
    tolerance = tolerance or TOLERANCES.get(found.dtype.name)
    if tolerance is None:
        np.testing.assert_array_equal(found, expected, err_msg=device)
    else:
        bound = tolerance * np.abs(wide(expected)[np.isfinite(wide(expected))]).max()
        np.testing.assert_allclose(wide(found), wide(expected), rtol=0, atol=bound, err_msg=device)


def on_device(value):
    return tvm.runtime.tensor(value, tvm.metal(0)) if isinstance(value, np.ndarray) else value


def declared_shapes(inputs, dynamic, index_type):
    """The inputs' shapes, in which each extent that is among ``dynamic`` is a variable."""
    variables = {extent: tvm.tirx.Var(f"n{extent}", index_type) for extent in dynamic}
    return [[variables.get(extent, extent) for extent in array.shape] for array in inputs]


def run_on_devices(check, module=None):
    """``check(device)`` runs kernels and asserts that their result is right.

    The test of planted faults stands in for this function, and changes the kernels of ``module``.
    """
    for device in DEVICES:
        bedplate.tvm.install(device)
        check(device)


def machine_for(executable, device):
    """Under strict each allocation has its exact size, so that an overrun is reported."""
    allocator = "naive" if device.startswith("strict") else "pooled"
    return relax.VirtualMachine(executable, tvm.metal(0), memory_cfg=allocator)


def check_graph(function, inputs, expected, *, simd_width=32, dynamic=(), tolerance=None):
    """``function`` is made of Relax operators, and goes through TVM's default GPU pipeline."""
    shapes = declared_shapes(inputs, dynamic, "int64")
    parameters = [
        relax.Var(f"x{index}", relax.TensorType(shape, array.dtype.name))
        for index, (shape, array) in enumerate(zip(shapes, inputs, strict=True))
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(function(*parameters))
        builder.emit_func_output(result)
    metal = target(simd_width)
    bedplate.tvm.install(DEVICES[0])
    executable = tvm.compile(builder.get(), metal, relax_pipeline=relax.get_default_pipeline(metal))

    def check(device):
        found = machine_for(executable, device)["main"](*map(on_device, inputs))
        assert_close(found.numpy(), expected, device, tolerance)

    run_on_devices(check, executable.mod)


def check_module(module, arguments, expected, *, simd_width=32, tolerance=None):
    """``module`` is scheduled. ``expected`` maps the positions of its outputs to their values."""
    bedplate.tvm.install(DEVICES[0])
    library = tvm.tirx.build(module, target(simd_width))
    source = library.imports[0].inspect_source()

    def check(device):
        values = [on_device(argument) for argument in arguments]
        library(*values)
        for position, answer in expected.items():
            assert_close(values[position].numpy(), answer, device, tolerance)

    run_on_devices(check, library)
    return source


def check_compute(
    function, inputs, expected, schedule, *, simd_width=32, dynamic=(), tolerance=None
):
    """``function`` is a tensor expression, and ``schedule`` a dlight rule or ``vectorised(n)``.

    Returns the Metal source, so that a test can see that it covered what it meant to.
    """
    shapes = declared_shapes(inputs, dynamic, "int32")
    placeholders = [
        te.placeholder(shape, array.dtype.name, f"x{index}")
        for index, (shape, array) in enumerate(zip(shapes, inputs, strict=True))
    ]
    output = function(*placeholders)
    module = tvm.IRModule({"main": te.create_prim_func([*placeholders, output])})
    with target(simd_width):
        if isinstance(schedule, dlight.ScheduleRule):
            schedule = dlight.ApplyDefaultSchedule(schedule)
        module = schedule(module)
    arguments = [*inputs, np.zeros(expected.shape, str(output.dtype))]
    return check_module(
        module, arguments, {len(inputs): expected}, simd_width=simd_width, tolerance=tolerance
    )


def vectorised(lanes):
    """A schedule for one elementwise block, with ``lanes`` elements to a thread."""

    def apply(module):
        schedule = tvm.s_tir.Schedule(module)
        (block,) = schedule.get_child_blocks(schedule.get_sblock("root"))
        loop = schedule.fuse(*schedule.get_loops(block))
        groups, threads, vector = schedule.split(loop, [None, 32, lanes])
        schedule.bind(groups, "blockIdx.x")
        schedule.bind(threads, "threadIdx.x")
        if lanes > 1:
            schedule.vectorize(vector)
        return schedule.mod

    return apply
