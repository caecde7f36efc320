"""The packages that optional features need. A test keeps this equal to pyproject.toml."""

import contextlib
import sys
from collections.abc import Iterator

_TORCH = {"torch": "torch>=2.3"}
_ML_DTYPES = {"ml_dtypes": "ml_dtypes>=0.5"}

EXTRAS = {
    "numba": {"numba": "numba>=0.58"},
    "blas": {"numpy": "numpy>=2.2.6"},
    "threadpoolctl": {"threadpoolctl": "threadpoolctl>=3.2"},
    "ml-dtypes": _ML_DTYPES,
    "tokenize": {
        "tokenizers": "tokenizers>=0.20",
        "huggingface_hub": "huggingface_hub>=0.25",
        "pyarrow": "pyarrow>=16",
        **({"backports.zstd": "backports.zstd>=1"} if sys.version_info < (3, 14) else {}),
    },
    "torch": _TORCH,
    "pyg": {**_TORCH, "torch_geometric": "torch_geometric>=2.8"},
    "paddle": {"paddle": "paddlepaddle>=3.3", "setuptools": "setuptools"},
    "tvm": {
        "tvm": "apache-tvm==0.27.0.post1",
        "tvm_ffi": "apache-tvm-ffi==0.1.14.post0",
        **_ML_DTYPES,
    },
    "mlx": {"mlx.core": "mlx[cpu]>=0.32.5"},
}
"""For each extra, the requirement that supplies each module."""

FEATURES = {**EXTRAS, "dgl": {**_TORCH, "dgl": "dgl>=2.3"}}
"""DGL has no extra, since PyPI lacks its recent releases."""


def how_to_install(feature: str) -> str:
    """The remedy for a package of ``feature`` that is missing or unsuitable."""
    if feature in EXTRAS:
        return f"run pip install 'bedplate[{feature}]'"
    return "install DGL 2.3 or later from conda-forge or DGL's own site, since PyPI lacks it"


@contextlib.contextmanager
def needed_for(feature: str) -> Iterator[None]:
    """Adds the remedy to a failure to find one of the packages of ``feature``."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not any(f"{module}.".startswith(f"{error.name}.") for module in FEATURES[feature]):
            raise
        raise ModuleNotFoundError(f"{error}; {how_to_install(feature)}", name=error.name) from None
