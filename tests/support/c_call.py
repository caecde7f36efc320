"""One call of any export, with valid arguments but for the changes asked for."""

import ctypes
import functools
import mmap

from c_header import Header, pointee
from c_rules import MAKER_CHANGES, MAKERS, NULL, OK, Handle, Rule, rule_for

import bedplate

HEADER = Header()
STATUS_NAMES = {0: OK} | {
    number: name.removeprefix("BEDPLATE_ERROR_")
    for name, number in HEADER.constants.items()
    if name.startswith("BEDPLATE_ERROR_")
}
UNWRITTEN = b"\xaa"
SHARED = ("bedplate_metal_source", "bedplate_metal_pipeline")
"""Handles that no call changes, and that take a run of clang to make."""

_library = ctypes.CDLL(bedplate.library_path())
_mprotect = ctypes.CDLL(None).mprotect
_mappings = []


def export(name):
    result, parameters = HEADER.functions[name]
    return ctypes.CFUNCTYPE(*map(HEADER.ctype, [result, *parameters.values()]))((name, _library))


def guarded(contents):
    """The address of a lasting copy of `contents`. Touching the byte after it ends the process."""
    padded_size = -(-len(contents) // mmap.PAGESIZE) * mmap.PAGESIZE
    mapping = mmap.mmap(-1, padded_size + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    _mappings.append(mapping)
    mapping[padded_size - len(contents) : padded_size] = contents
    end = ctypes.addressof(ctypes.c_char.from_buffer(mapping, padded_size))
    assert _mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return end - len(contents)


def is_input(c_type):
    return c_type.startswith("const ")


def is_result_place(c_type):
    target = pointee(c_type)
    return target in ("size_t", "int32_t", "uint64_t") or (
        target and pointee(target) in HEADER.handles
    )


def rule_of(function, path, c_type):
    """The rule for `argument` or `argument.field`. With no valid value, its type gives one."""
    target = pointee(c_type)
    if target in HEADER.handles:
        return Rule(Handle(target), OK if function.endswith("_free") else NULL)
    if rule := rule_for(f"{function}.{path}"):
        return rule
    if target in HEADER.structs or is_result_place(c_type):
        return Rule(None, OK if path == "options" else NULL)
    raise LookupError(f"c_rules.py has no rule for {function}.{path}")


class Call:
    """Makes the call. `changes` maps `argument` or `argument.field` to a value.

    A struct is exactly as long as its struct_size, where that can be, and `tail` fills what is
    beyond its known fields. Handles, except the `SHARED`, are fresh, and are freed unless `keep`
    is set.
    """

    def __init__(self, function, changes=(), tail=b"\0", keep=False):
        self._function, self._changes, self._tail = function, dict(changes), tail
        self._handles, self._places = [], {}
        self._types = HEADER.functions[function].parameters
        arguments = [self._argument(name, c_type) for name, c_type in self._types.items()]
        export("bedplate_clear_error")()
        returned = export(function)(*arguments)
        self.status = STATUS_NAMES[export("bedplate_last_status")()]
        self.message = ctypes.string_at(export("bedplate_last_error")()).decode()
        if HEADER.functions[function].result == "bedplate_status" and "last_" not in function:
            assert STATUS_NAMES[returned] == self.status
        self.written = {name: ctypes.string_at(*place) for name, place in self._places.items()}
        self.reports = {name: self._report(name) for name in self.written}
        if not keep:
            self._free_handles()

    def _argument(self, path, c_type):
        valid = self._changes.get(path, rule_of(self._function, path, c_type).valid)
        if valid is not None:
            return self._converted(valid)
        target = pointee(c_type)
        if target in HEADER.structs:
            contents = self._struct(path, target, is_input(c_type))
        else:
            contents = UNWRITTEN * ctypes.sizeof(HEADER.ctype(target))
        address = guarded(contents)
        if not is_input(c_type):
            self._places[path] = (address, len(contents))
        return address

    def _struct(self, path, name, filled):
        layout, declared = HEADER.ctype(name), HEADER.structs[name]
        value = layout.from_buffer_copy(UNWRITTEN * ctypes.sizeof(layout))
        for field, c_type in declared.fields.items():
            if filled and field != "struct_size":
                # A union is given as its first member, which is a pointer.
                member = self._argument(f"{path}.{field}", c_type)
                setattr(value, field, (member,) if c_type in HEADER.structs else member)
        if not declared.is_sized:
            return bytes(value)
        size = value.struct_size = self._changes.get(f"{path}.struct_size", ctypes.sizeof(layout))
        length = max(size, ctypes.sizeof(ctypes.c_size_t)) if size < mmap.PAGESIZE else 8
        return bytes(value).ljust(length, self._tail if filled else UNWRITTEN)[:length]

    def _converted(self, value):
        match value:
            case Handle("schedule"):
                return export("bedplate_allocate_sched")(4)
            case Handle("state"):
                return guarded(_stream_state().ljust(4096))
            case Handle(c_type) if c_type in SHARED and not self._function.endswith("_free"):
                return _shared_handle(c_type)
            case Handle(c_type):
                maker = Call(
                    MAKERS.get(c_type, f"{c_type}_create"), MAKER_CHANGES.get(c_type, {}), keep=True
                )
                assert maker.status == OK, maker.message
                self._handles += [*maker._handles, *maker._made()]
                return self._handles[-1][1]
            case str():
                return guarded(value.encode() + b"\0")
            case bytes():
                return guarded(value)
            case list():
                return guarded(bytes((ctypes.c_void_p * len(value))(*map(self._converted, value))))
            case int() | float():
                return value
            case _:
                return ctypes.cast(value, ctypes.c_void_p).value

    def _made(self):
        """The type and address of each handle that the call gave."""
        types = {name: pointee(pointee(self._types[name])) for name in self.written}
        return [
            (c_type, ctypes.c_void_p.from_buffer_copy(self.written[name]).value)
            for name, c_type in types.items()
            if c_type in HEADER.handles and self.status == OK
        ]

    def _report(self, name):
        """The fields that a report had room for. Addresses differ from call to call."""
        c_type, contents = pointee(self._types[name]), self.written[name]
        if c_type not in HEADER.structs or self.status != OK:
            return {}
        layout, fields = HEADER.ctype(c_type), {}
        for field, field_type in list(HEADER.structs[c_type].fields.items())[1:]:
            place = getattr(layout, field)
            if raw := contents[place.offset : place.offset + place.size]:
                is_address = pointee(field_type) and raw != UNWRITTEN * place.size
                fields[field] = any(raw) if is_address else raw
        return fields

    def _free_handles(self):
        # A queued call may still be using its arguments.
        export("bedplate_synchronize")()
        handles = [*self._handles, *self._made()]
        if self._function.endswith("_free") and handles and not self._changes:
            handles.pop()
        for c_type, address in reversed(handles):
            export(f"{c_type}_free")(address)


@functools.cache
def _shared_handle(c_type):
    maker = Call(f"{c_type}_create", keep=True)
    assert maker.status == OK, maker.message
    return maker._made()[0][1]


def _stream_state():
    buffer = guarded(bytes(4096))
    assert Call("bedplate_token_stream_save_state", {"buffer": buffer}).status == OK
    return ctypes.string_at(buffer)
