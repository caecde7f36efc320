import importlib.util
import sys

import metal_sweep
import pytest
from metal_strict import TVM_FAULTS, Log, known_faults

import bedplate

# Scheduling a product for Metal imports one file of this package, but the package's own __init__
# builds the intrinsics of every other target too, which takes most of a minute.
_intrinsics = importlib.util.find_spec("tvm.s_tir.tensor_intrin")
sys.modules.setdefault(_intrinsics.name, importlib.util.module_from_spec(_intrinsics))


@pytest.fixture(autouse=True, scope="session")
def cold_cache(tmp_path_factory):
    """One cache for this process and its children, so that the adapter is built once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEDPLATE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("BEDPLATE_METAL_DEVICE", raising=False)
        yield


@pytest.fixture(scope="session")
def adapter(cold_cache):
    bedplate.tvm.install()


@pytest.fixture(params=["native", "checked"])
def device_name(request, adapter):
    """Runs the test with each device behind `tvm.metal(0)`."""
    bedplate.tvm.install(request.param)
    return request.param


@pytest.fixture(autouse=True)
def strict_in_the_full_run(request, tmp_path_factory, monkeypatch):
    """Adds strict to a test's devices. It must report that test's known faults, and no other.

    A parameter would make TVM compile each case again, which takes longer than running it.
    """
    if "not full" in request.config.option.markexpr:
        yield
        return
    log = Log(tmp_path_factory.mktemp("strict") / "log.jsonl")
    monkeypatch.setattr(metal_sweep, "DEVICES", [*metal_sweep.DEVICES, log.device])
    yield
    # The next test may not name a device.
    if (bedplate.tvm.installed_device() or "").startswith("strict"):
        bedplate.tvm.install("checked")
    log.assert_only(known_faults(TVM_FAULTS, request.node.name))
