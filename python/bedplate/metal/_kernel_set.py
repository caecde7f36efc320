"""What a Module and a Library have in common."""

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_char_p
from typing import Any

from bedplate.metal._device import find_device


class KernelSet:
    """Named kernels, with a default device."""

    def _set_device(self, device: str) -> None:
        # Resolving "auto" looks for a compiler, which merely storing or checking code should not.
        self._device = device if device == "auto" else find_device(device).name

    @property
    def device(self) -> str:
        """The name of the device that its kernels run on, which is never ``"auto"``."""
        if self._device == "auto":
            self._device = find_device().name
        return self._device

    def _device_name(self, device: str | None) -> str:
        return self.device if device is None else find_device(device).name


def no_such_kernel(owner: str, name: str, names: Sequence[str]) -> KeyError:
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return KeyError(f"the {owner} has no kernel {name!r}; it has {listed or 'none'}")


def c_list(encode: Callable[[Any, str], bytes], items: Iterable[Any], name: str) -> Any:
    """A C array of strings, which keeps them allocated."""
    encoded = [encode(each, name) for each in items]
    return (c_char_p * len(encoded))(*encoded)
