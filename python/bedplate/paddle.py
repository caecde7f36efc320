"""Paddle's ``save_with_output`` custom op, on our library.

`load` builds the op on first use, registers it with Paddle and returns its functions.
"""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bedplate import _adapters
from bedplate._extras import needed_for
from bedplate._locks import ProcessLock
from bedplate.save import Writer
from bedplate.save._arguments import SaveOptions, save_options

__all__ = ["Ops", "configure", "load"]


class Ops(NamedTuple):
    """The op under both its names. Each takes ``x, batch_idx, step_idx, file_path, rank_id``."""

    static_op_save_with_output: Callable[..., Any]
    """FastDeploy's name."""
    save_with_output: Callable[..., Any]
    """PaddleNLP's name."""


class _Settings(ctypes.Structure):
    _fields_ = (("options", ctypes.POINTER(SaveOptions)), ("writer", ctypes.c_void_p))


_loading = ProcessLock()
_settings_ever_used: dict[tuple[bool, bool, Writer | None], _Settings] = {}


def load() -> Ops:
    """Register the op with Paddle, building it first unless it is cached.

    Call it before loading a saved model that contains the op, and instead of importing the
    original: Paddle allows one op of each name.
    """
    return _loaded()[1]


def configure(
    *, in_place: bool = False, durable: bool = False, writer: Writer | None = None
) -> None:
    """Choose how the op saves from now on, in the whole process and in saved models too.

    ``in_place`` and ``durable`` are those of `bedplate.save_with_output`. With a ``writer`` the op
    queues its saves there; flush it before telling a reader that generation has ended.
    """
    if writer is not None and not isinstance(writer, Writer):
        raise TypeError(f"writer must be a bedplate.save.Writer, not {type(writer).__name__}")
    if writer is not None and (in_place or durable):
        raise ValueError(
            "a writer has its own options; pass in_place and durable to Writer instead"
        )
    options = save_options(in_place, durable)
    settings = _Settings(
        options=None if options is None else ctypes.pointer(options),
        writer=None if writer is None else writer._handle.value,
    )
    settings = _settings_ever_used.setdefault((bool(in_place), bool(durable), writer), settings)
    # An op on another thread may use these after they are replaced, and even while Python exits
    # and empties this module, so they are never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(settings))
    if writer is not None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(writer._handle))
    _loaded()[0].bedplate_paddle_configure(ctypes.byref(settings))


def _loaded() -> tuple[ctypes.CDLL, Ops]:
    with _loading.held():
        return _build_and_register()


@functools.cache
def _build_and_register() -> tuple[ctypes.CDLL, Ops]:
    with needed_for("paddle"):
        from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

    path = str(_build())
    adapter = ctypes.CDLL(path)
    adapter.bedplate_paddle_taken_name.restype = ctypes.c_char_p
    adapter.bedplate_paddle_configure.restype = None
    if taken := adapter.bedplate_paddle_taken_name():
        raise RuntimeError(
            f"another library has already registered the Paddle op {taken.decode()}; leave that op "
            "out of its build, or do not import it"
        )
    load_op_meta_info_and_register_op(path)
    return adapter, Ops(*map(_python_function, Ops._fields))


def _build() -> Path:
    import paddle

    libraries = Path(paddle.sysconfig.get_lib())
    include = Path(paddle.sysconfig.get_include())
    # Not linked with a run path: by now Paddle has loaded these itself.
    return _adapters.build(
        _adapters.SOURCES / "paddle_op.cpp",
        host_version=f"Paddle {paddle.__version__} ({paddle.version.commit})",
        compile_flags=[
            *("-isystem", str(include), "-isystem", str(include / "third_party")),
            "-D_GLIBCXX_USE_CXX11_ABI=1",
            "-DPADDLE_WITH_CUSTOM_KERNEL",
        ],
        link_flags=[
            *(f"-L{libraries.parent / 'base'}", f"-L{libraries}"),
            *("-Wl,--no-as-needed", "-l:libpaddle.so"),
        ],
    )


def _python_function(op_name: str) -> Callable[..., Any]:
    """A function that runs the op, or adds it to the program that is being built."""
    import paddle
    from paddle.base.layer_helper import LayerHelper

    def op(x: Any, batch_idx: Any, step_idx: Any, file_path: str, rank_id: int) -> Any:
        """Save ``x`` as `bedplate.save_with_output` does, and return a CPU copy of it."""
        if paddle.framework.in_dynamic_or_pir_mode():
            (out,) = paddle._C_ops._run_custom_op(
                op_name, x, batch_idx, step_idx, file_path, rank_id
            )
            return out
        helper = LayerHelper(op_name)
        out = helper.create_variable_for_type_inference(x.dtype)
        helper.append_op(
            type=op_name,
            inputs={"x": x, "batch_idx": batch_idx, "step_idx": step_idx},
            outputs={"out": out},
            attrs={"file_path": file_path, "rank_id": rank_id},
        )
        return out

    op.__name__ = op.__qualname__ = op_name
    # It serves both modes as it is, so to_static must not rewrite it.
    marked: Callable[..., Any] = paddle.jit.marker.unified(op)
    return marked
