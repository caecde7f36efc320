"""Unpatched TVM with bedplate as its Metal runtime."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi
from isolation import REPOSITORY, run_python
from metal_tvm import doubling, metal_target, run

import bedplate
from bedplate.metal import Module, find_device

METAL = tvm.metal(0)
VALUES = np.arange(100, dtype=np.float32)
SUITE_COMMANDS = """
BEDPLATE_METAL_DEVICE=native python -m pytest tvm_metal_pytest.py   # are the results right?
BEDPLATE_METAL_DEVICE=strict python -m pytest tvm_metal_pytest.py   # are the kernels valid?
"""

pytestmark = pytest.mark.usefixtures("adapter")


@pytest.fixture(scope="module")
def double(adapter):
    return tvm.compile(doubling(), target="metal")


@pytest.fixture(scope="module")
def overreach(adapter):
    return tvm.compile(doubling(reach=1), metal_target())


@pytest.fixture(scope="module")
def exported(tmp_path_factory, double, overreach):
    folder = tmp_path_factory.mktemp("exported")
    double.export_library(str(folder / "double.so"))
    overreach.export_library(str(folder / "overreach.so"))
    return folder


def test_the_device_exists_and_reports_its_attributes(device_name):
    assert METAL.exist and not tvm.metal(1).exist and tvm.runtime.enabled("metal")
    assert METAL.device_name.startswith(f"bedplate {device_name}")
    assert bedplate.tvm.installed_device() == device_name
    limits = (METAL.max_threads_per_block, METAL.warp_size, METAL.max_shared_memory_per_block)
    assert limits == (1024, 32, 32768)
    assert METAL.max_thread_dimensions == [1024] * 3
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 1 << 28 < METAL.total_global_memory == find_device(device_name).memory_bytes <= machine
    assert METAL.available_global_memory is None and METAL.compute_version is None
    assert tvm.target.Target.from_device(METAL).attrs["thread_warp_size"] == 32
    with pytest.raises(ValueError, match="there is no metal:1"):
        tvm.runtime.empty((1,), "float32", tvm.metal(1))
    for call in [tvm.metal(1).sync, tvm.metal(1).create_raw_stream]:
        with pytest.raises(ValueError, match="there is no metal:1"):
            call()


def test_tvm_is_told_the_limits_that_strict_lowers(double):
    name = "strict:threads=16,threadgroup_memory=16384"
    bedplate.tvm.install(name)
    assert bedplate.tvm.installed_device() == name
    assert (METAL.max_threads_per_block, METAL.max_shared_memory_per_block) == (16, 16384)
    assert METAL.max_thread_dimensions == [16] * 3
    assert tvm.target.Target.from_device(METAL).attrs["max_threads_per_block"] == 16
    with pytest.raises(RuntimeError, match="32 x 1 x 1 threads"):
        run(double, METAL, [VALUES], VALUES)


@pytest.mark.parametrize("length", [0, 1, 100])
def test_a_program_compiled_in_process_runs(device_name, double, length):
    assert (run(double, METAL, [VALUES[:length]], VALUES[:length]) == 2 * VALUES[:length]).all()


def test_an_exported_library_runs(device_name, exported):
    library = tvm.runtime.load_module(exported / "double.so")
    assert library.imports[0].kind == "metal"
    assert "kernel void main_kernel" in library.imports[0].inspect_source()
    assert library.imports[0].inspect_source("ptx") == ""
    assert (run(library["main"], METAL, [VALUES], VALUES) == 2 * VALUES).all()


def test_an_export_holds_the_bytes_that_tvm_alone_would_write(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")
    unaided = tvm.compile(doubling(), target="metal")
    with pytest.raises(RuntimeError, match="Metal runtime is not linked"):
        unaided.mod.imports[0]["main_kernel"]
    unaided.export_library(str(tmp_path / "unaided.so"))
    (theirs,) = Module.from_library(tmp_path / "unaided.so")
    (ours,) = Module.from_library(exported / "double.so")
    assert ours.to_bytes() == theirs.to_bytes()


def test_a_module_saved_as_a_file_is_loaded_and_launched_by_hand(device_name, double, tmp_path):
    double.mod.imports[0].write_to_file(str(tmp_path / "double.metal"))
    module = tvm.runtime.load_module(tmp_path / "double.metal")
    assert not module.implements_function("missing")
    assert not module.implements_function("__tvm_main__")
    x = tvm.runtime.tensor(VALUES, METAL)
    module["main_kernel"](x, x, 100, 4, 32)
    assert (x.numpy() == 2 * VALUES).all()
    with pytest.raises(TypeError, match=r"argument 1 .* a tensor on metal:0"):
        module["main_kernel"](x, tvm.runtime.tensor(VALUES), 100, 4, 32)
    with pytest.raises(TypeError, match="expected 5 arguments"):
        module["main_kernel"](x, x)
    with pytest.raises(RuntimeError, match="2048 x 1 x 1 threads"):
        module["main_kernel"](x, x, 100, 1, 2048)


@pytest.mark.parametrize("device", ["checked", "strict", "strict:threads=512"])
def test_a_fault_is_an_exception_from_its_own_call_that_names_the_line(device, double, overreach):
    bedplate.tvm.install(device)
    x, y = (tvm.runtime.tensor(VALUES, METAL) for _ in range(2))
    with pytest.raises(RuntimeError, match=r"main_kernel.*line \d+") as raised:
        overreach(x, y)
    line = int(re.search(r"line (\d+)", str(raised.value))[1])
    code = overreach.mod.imports[0].inspect_source().split("// Function: main_kernel\n")[1]
    assert "x_ptr[" in code.splitlines()[line - 1]
    assert (run(double, METAL, [VALUES], VALUES) == 2 * VALUES).all()


def test_views_streams_and_copies_between_tensors(device_name, double):
    stream = METAL.create_raw_stream()
    METAL.set_raw_stream(stream)
    x, y = (tvm.runtime.tensor(VALUES, METAL) for _ in range(2))
    double(x, y)
    y._create_view((10,), "float32", 40).copyto(x._create_view((10,), "float32", 4))
    METAL.sync(stream)
    METAL.free_raw_stream(stream)
    assert x.numpy()[:12].tolist() == [0, *range(20, 40, 2), 11]


def counters():
    return dict(tvm.get_global_func("metal.GetProfileCounters")(0))


def test_the_profile_counters_count_the_shared_streams_work(device_name, double):
    tvm.get_global_func("metal.ResetProfileCounters")(0)
    x, y = (tvm.runtime.tensor(VALUES, METAL) for _ in range(2))
    for _ in range(3):
        double(x, y)
    y.copyto(x)
    x.numpy()
    before = counters()
    METAL.sync()
    copies = {"cpu_to_gpu": 2, "gpu_to_gpu": 1, "gpu_to_cpu": 1, "blits": 3}
    expected = {"dispatches": 3, "syncs": before["syncs"] + 1, "flushes": 0, "free_syncs": 0}
    assert counters() == expected | copies

    stream = METAL.create_raw_stream()
    METAL.set_raw_stream(stream)
    double(x, y)
    METAL.free_raw_stream(stream)
    assert counters()["dispatches"] == 3
    tvm.get_global_func("metal.ResetGlobalState")()
    assert set(counters().values()) == {0}
    with pytest.raises(ValueError, match="there is no metal:1"):
        tvm.get_global_func("metal.GetProfileCounters")(1)


def test_resetting_the_global_state_forgets_a_failure(exported, tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\n[ ! -e {tmp_path}/broken ] && exec g++ "$@"\n')
    compiler.chmod(0o755)
    script = """
        import pathlib, sys, numpy as np, pytest, tvm, bedplate
        bedplate.tvm.install("native")
        double, device = tvm.runtime.load_module(sys.argv[1])["main"], tvm.metal(0)
        x, y = (tvm.runtime.tensor(np.ones(4, np.float32), device) for _ in "xy")
        pathlib.Path(sys.argv[2]).touch()
        double(x, y)
        tvm.get_global_func("metal.ResetGlobalState")()
        device.sync()
        assert (y.numpy() == 1).all()
        with pytest.raises(RuntimeError, match="failed"):
            double(x, y)
            device.sync()
    """
    settings = {"BEDPLATE_CXX": str(compiler)}
    run_python(script, exported / "double.so", tmp_path / "broken", env=settings)


def test_tvm_can_time_a_kernel(device_name, double, capfd):
    x, y = (tvm.runtime.tensor(VALUES, METAL) for _ in range(2))
    assert double.jit().time_evaluator("main", METAL, number=2)(x, y).mean > 0
    assert tvm.get_global_func("runtime.timer.metal") and "timer" not in capfd.readouterr().err
    assert (y.numpy() == 2 * VALUES).all()


def compiled_by(callback):
    tvm.register_global_func("tvm_callback_metal_compile", callback)
    try:
        return tvm.compile(doubling(), metal_target())
    finally:
        tvm_ffi.remove_global_func("tvm_callback_metal_compile")


def test_source_from_a_compile_callback_is_refused_with_its_cause(device_name):
    with pytest.raises(RuntimeError, match=r"holds text.*tvm_callback_metal_compile"):
        run(compiled_by(lambda source, _: source), METAL, [VALUES], VALUES)


def test_a_metallib_from_a_compile_callback_is_exported_and_not_run(device_name, tmp_path):
    compiled = compiled_by(lambda *_: b"MTLB\0binary")
    compiled.export_library(str(tmp_path / "binary.so"))
    assert Module.from_library(tmp_path / "binary.so")[0].code == b"MTLB\0binary"
    assert "kernel void" in compiled.mod.imports[0].inspect_source()
    with pytest.raises(RuntimeError, match="metallib, which only the apple device can run"):
        run(compiled, METAL, [VALUES], VALUES)


@pytest.mark.full
def test_another_metal_runtime_is_not_replaced():
    run_python("""
        import pytest, tvm, bedplate
        tvm.register_global_func("device_api.metal", tvm.get_global_func("device_api.cpu"))
        with pytest.raises(RuntimeError, match="a Metal runtime of its own"):
            bedplate.tvm.install()
        assert bedplate.tvm.installed_device() is None
    """)


def test_threads_share_the_device(device_name, double):
    def doubled(offset):
        return run(double, METAL, [VALUES + offset], VALUES)[-1]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(doubled, range(40))) == [2 * (99 + each) for each in range(40)]


def test_no_python_runs_between_tvm_and_a_launch(device_name, double):
    main, x = double["main"], tvm.runtime.tensor(VALUES, METAL)
    y, events = tvm.runtime.tensor(VALUES, METAL), []
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_filename)))
    main(x, y)
    sys.setprofile(None)
    assert not [file for event, file in events if event == "call" and "tvm_ffi" not in file]
    assert (y.numpy() == 2 * VALUES).all()


@pytest.mark.parametrize(
    ("package", "version"), [(tvm, "0.28.0"), (tvm, "0.2.7"), (tvm_ffi, "0.1.9")]
)
def test_another_version_is_refused(monkeypatch, package, version):
    monkeypatch.setattr(package, "__version__", version)
    with pytest.raises(RuntimeError, match=f"made for TVM 0.27 .*{version}.* pip install"):
        bedplate.tvm.install()


def test_a_process_exits_cleanly_with_live_modules_and_queued_launches(exported):
    script = """
        import sys, numpy as np, tvm, bedplate
        assert not tvm.metal(0).exist and "bedplate._library" not in sys.modules
        bedplate.tvm.install()
        library = tvm.runtime.load_module(sys.argv[1])
        x, y = (tvm.runtime.tensor(np.ones(2**22, np.float32), tvm.metal(0)) for _ in "xy")
        for _ in range(1000):
            library["main"](x, y)
    """
    run_python(script, exported / "double.so")


def test_the_variable_runs_an_unchanged_suite(tmp_path):
    # The package's own entry point, for when it is on the path without being installed.
    declared = (REPOSITORY / "pyproject.toml").read_text().split('"tvm.backends"]\n')[1]
    information = tmp_path / "bedplate-0.dist-info"
    information.mkdir()
    (information / "METADATA").write_text("Name: bedplate\nVersion: 0\n")
    entry = declared.splitlines()[0].replace('"', "")
    (information / "entry_points.txt").write_text(f"[tvm.backends]\n{entry}\n")
    shutil.copy(REPOSITORY / "examples" / "tvm_metal_pytest.py", tmp_path)
    search = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", SUITE_COMMANDS],
        env={**os.environ, "PATH": search},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.count("1 passed") == 2, done.stdout + done.stderr


def test_a_cpp_host_gets_the_device_from_cmake(exported, tmp_path):
    example = REPOSITORY / "examples" / "tvm_metal_host"
    settings = {
        "CMAKE_PREFIX_PATH": Path(bedplate.__file__).parent,
        "CMAKE_CXX_FLAGS": "-Wall -Wextra -Werror",
        "bedplate_TVM_ROOT": Path(tvm.__file__).parents[1],
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-GNinja", "-S", example, "-B", tmp_path, *definitions], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    def host(library, device):
        environment = {**os.environ, "BEDPLATE_METAL_DEVICE": device}
        command = [tmp_path / "host", exported / library]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = host("double.so", "")
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["2", "4", "6", "8"], "")
    faulty = host("overreach.so", "checked")
    assert faulty.returncode == 1 and re.search(r"main_kernel.*line \d+", faulty.stderr)


def test_a_handler_ends_a_long_launch_only_by_raising(exported):
    script = """
        import sys, numpy as np, pytest, tvm, bedplate, interrupts
        bedplate.tvm.install("checked")
        double = tvm.runtime.load_module(sys.argv[1])["main"]
        def third_raises():
            # Signals that wait for the launch's end would run the handler only once.
            calls.append(None)
            if len(calls) == 3:
                raise KeyboardInterrupt
        with pytest.raises(KeyboardInterrupt):
            for power in range(14, 28):
                ones, calls = np.ones(1 << power, np.float32), []
                x, y = (tvm.runtime.tensor(ones, tvm.metal(0)) for _ in range(2))
                with interrupts.alarm(third_raises, every=0.02):
                    double(x, y)
        assert (y.numpy() == 2).all()
    """
    run_python(script, exported / "double.so")
