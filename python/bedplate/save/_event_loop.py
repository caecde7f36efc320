"""Waking asyncio tasks for their readers, through one descriptor for each event loop."""

import asyncio
import ctypes
import os
import weakref

from bedplate._calls import Handle, fallible
from bedplate._errors import check
from bedplate._library import function

_POINTER = ctypes.c_void_p
_create = fallible("bedplate_ready_set_create", _POINTER)
_descriptor = fallible("bedplate_ready_set_descriptor", _POINTER, _POINTER)
_take = fallible("bedplate_ready_set_take", _POINTER, _POINTER, ctypes.c_size_t, _POINTER)
_free = function("bedplate_ready_set_free", None, _POINTER)

_KEYS_PER_CALL = 256
_CHECK_SECONDS = 0.5
"""How often to check that the descriptor is still needed, and is still the one that is raised."""


class ReadySet:
    """A ``bedplate_ready_set`` that one event loop watches. The loop's callbacks keep it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.handle = Handle(_free)
        self._process = os.getpid()
        self._sleepers: dict[int, list[asyncio.Future[None]]] = {}
        self._keys = (ctypes.c_uint64 * _KEYS_PER_CALL)()
        self._count = ctypes.c_size_t()
        check(_create(ctypes.byref(self.handle)))
        descriptor = ctypes.c_int32()
        check(_descriptor(self.handle, ctypes.byref(descriptor)))
        self._descriptor = descriptor.value
        self._is_retired = False
        # Keeping the timer would make a cycle, and the descriptor would outlive a closed loop.
        loop.call_later(_CHECK_SECONDS, self._check)
        loop.add_reader(self._descriptor, self._dispatch)

    async def wait(self, key: int, deadline: float | None) -> None:
        """Sleep until ``key`` may be ready, or until ``deadline`` by the loop's clock."""
        woken = self.loop.create_future()
        timer = None if deadline is None else self.loop.call_at(deadline, _wake, woken)
        sleepers = self._sleepers.setdefault(key, [])
        try:
            sleepers.append(woken)
            await woken
        finally:
            if timer is not None:
                timer.cancel()
            if woken in sleepers:
                sleepers.remove(woken)
            if not sleepers:
                del self._sleepers[key]

    def _dispatch(self) -> None:
        try:
            if _take(self.handle, self._keys, _KEYS_PER_CALL, ctypes.byref(self._count)):
                self._retire()  # The host has closed the descriptor.
                return
            for key in self._keys[: self._count.value]:
                for woken in self._sleepers.get(key, ()):
                    _wake(woken)
        except BaseException:
            # Ctrl-C may have come between taking a key and waking its task.
            self._wake_all()
            raise

    def _check(self) -> None:
        if self._is_retired:
            return
        self.loop.call_later(_CHECK_SECONDS, self._check)
        # In a forked child that has taken over the loop, the descriptor is still the parent's.
        if self._sleepers and self._process == os.getpid():
            self._dispatch()
        else:
            self._retire()

    def _retire(self) -> None:
        """Leave the loop. Whoever still waits starts again with a new set."""
        _sets.pop(id(self.loop), None)
        self._is_retired = True
        self._wake_all()
        self.loop.remove_reader(self._descriptor)

    def _wake_all(self) -> None:
        for sleepers in self._sleepers.values():
            for woken in sleepers:
                _wake(woken)


# By the id of the loop, which a set keeps alive.
_sets: weakref.WeakValueDictionary[int, ReadySet] = weakref.WeakValueDictionary()


def running_set() -> ReadySet:
    """The set of the running event loop."""
    loop = asyncio.get_running_loop()
    return _sets.get(id(loop)) or _sets.setdefault(id(loop), ReadySet(loop))


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
