"""Numba's parallel code on bedplate's pool.

This module runs at interpreter start-up under ``BEDPLATE_NUMBA=1``, so it imports neither Numba
nor the shared library until they are needed.
"""

import importlib
import os
import sys
from types import ModuleType

from bedplate._extras import needed_for
from bedplate._import_hooks import when_imported

__all__ = ["install", "is_active"]

_PARALLEL = "numba.np.ufunc.parallel"


def install() -> None:
    """Make Numba use bedplate's pool, in this process and in the Python children that it starts.

    Call it before any parallel function is compiled; calling it again does nothing. It raises
    ``RuntimeError``, and changes nothing, if Numba has launched another layer, is set to choose
    another, or is a version that bedplate does not recognise.
    """
    with needed_for("numba"):
        parallel = importlib.import_module(_PARALLEL)
    from bedplate.numba import _layer

    _layer.check_will_be_selected(parallel)
    _layer.register(parallel)
    os.environ["BEDPLATE_NUMBA"] = "1"


def is_active() -> bool:
    """Whether Numba runs its parallel code on bedplate's pool.

    Numba launches a layer at its first parallel call. Until then, this says whether it is set to
    launch ours. It never imports Numba, and is false until the program has.
    """
    if _PARALLEL not in sys.modules:
        return False
    from bedplate.numba import _layer

    return _layer.is_active(sys.modules[_PARALLEL])


def _install_on_import() -> None:
    """What ``bedplate-numba.pth`` calls."""

    def register(parallel: ModuleType) -> None:
        from bedplate.numba import _layer

        _layer.register(parallel)

    when_imported(_PARALLEL, register)
