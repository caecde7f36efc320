"""The devices that run kernels."""

import itertools
from ctypes import byref, c_char_p, c_size_t, c_void_p
from dataclasses import dataclass

from bedplate._calls import SizedStruct, c_string, fallible
from bedplate._errors import Status, check

_device_find = fallible("bedplate_metal_device_find", c_char_p, c_void_p)
_device_at = fallible("bedplate_metal_device_at", c_size_t, c_void_p)


class _DeviceInfo(SizedStruct):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("slots", c_size_t),
        ("threads_per_group", c_size_t),
        ("threadgroup_bytes", c_size_t),
        ("simd_width", c_size_t),
        ("memory_bytes", c_size_t),
    )


@dataclass(frozen=True)
class Device:
    """What a device is, and what it allows. Functions take a device by its ``name``."""

    name: str
    description: str
    slots: int
    """A kernel needs one per buffer, and one for all its scalars."""
    threads_per_group: int
    threadgroup_bytes: int
    simd_width: int
    memory_bytes: int = 0
    """What Metal recommends for a GPU; otherwise the machine's memory, or the cgroup's limit."""


def _device_from(info: _DeviceInfo) -> Device:
    limits = (info.slots, info.threads_per_group, info.threadgroup_bytes, info.simd_width)
    return Device(info.name.decode(), info.description.decode(), *limits, info.memory_bytes)


def find_device(name: str = "auto") -> Device:
    """The device called ``"native"``, ``"checked"``, ``"strict"``, ``"apple"`` or ``"apple:N"``.

    ``"strict:KEY=VALUE,..."`` gives that device options.
    ``"auto"`` is the one that ``BEDPLATE_METAL_DEVICE`` names, else native where there is a
    compiler, else checked.
    """
    info = _DeviceInfo()
    check(_device_find(c_string(name, "device"), byref(info)))
    return _device_from(info)


def devices() -> list[Device]:
    """The devices that work on this machine. ``"strict"`` is left out."""
    found = []
    for index in itertools.count():
        info = _DeviceInfo()
        status = _device_at(index, byref(info))
        if status == Status.INDEX_OUT_OF_RANGE:
            break
        check(status)
        found.append(_device_from(info))
    return found
