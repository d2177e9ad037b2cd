"""Reads a pickle into inert records. Nothing is imported, called or hashed, and large values are skipped.

`pickle.Unpickler` with a restricted `find_class` would run no code either, but a few bytes can make it allocate
gigabytes or overflow the C stack, and it loads every embedded array.
"""

import pickletools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from miscast.artifacts.limits import MAX_PICKLE_STEPS, Malformed

_KEPT_BYTES = 4096
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_SIZES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": (), "NEXT_BUFFER": None}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True, slots=True)
class Global:
    module: str
    name: str


@dataclass(eq=False, slots=True)
class Persistent:
    """A reference to something stored outside the pickle."""

    key: object


@dataclass(eq=False, slots=True)
class Instance:
    """A dict, a list, or the object that a call would have made."""

    maker: object = None
    arguments: object = ()
    state: object = None
    items: list[object] = field(default_factory=list)
    entries: list[tuple[object, object]] = field(default_factory=list)


def read_pickle(file: IO[bytes], references: list[Persistent] | None = None) -> object:
    """The next pickle in the file, made of tuples, scalars and this module's records.

    `references` is given every Persistent that was read, even one that is no part of the result.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # for invalid escapes in the oldest protocol's strings
            return _Machine(file, [] if references is None else references).run()
    except (IndexError, KeyError, ValueError):
        raise Malformed("truncated in its pickle" if not file.read(1) else "damaged: its pickle is invalid") from None


def fields_of(value: object) -> dict[str, object]:
    """The entries of a dict that have text for a key, or the attributes of an object."""
    if isinstance(value, Instance) and not value.entries:
        value = value.state
    entries = value.entries if isinstance(value, Instance) else ()
    return {key: item for key, item in entries if isinstance(key, str)}


class _ShortLines:
    """The file as pickletools reads it, but never an endless line."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read = file.read
        self.readline: Callable[[], bytes] = lambda: file.readline(2**20)


class _Machine:
    def __init__(self, file: IO[bytes], references: list[Persistent]) -> None:
        self._file = file
        self._references = references
        self._lines: Any = _ShortLines(file)
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo: dict[int, object] = {}

    def run(self) -> object:
        for _ in range(MAX_PICKLE_STEPS):
            opcode = _OPCODES[self._file.read(1)]
            if opcode.name == "STOP":
                return self._stack.pop()
            self._step(opcode.name, self._argument(opcode.arg) if opcode.arg else None)
        raise Malformed(f"its pickle is longer than the limit of {MAX_PICKLE_STEPS:,} instructions")

    def _argument(self, descriptor: pickletools.ArgumentDescriptor) -> Any:
        if descriptor.n not in _LENGTH_SIZES:
            return descriptor.reader(self._lines)
        size = int.from_bytes(self._file.read(_LENGTH_SIZES[descriptor.n]), "little")
        data = self._file.read(min(size, _KEPT_BYTES))
        if size > _KEPT_BYTES:
            self._skip(size - _KEPT_BYTES)
        if descriptor.name.startswith("long"):
            return int.from_bytes(data[:32], "little", signed=True)
        return data.decode(errors="replace") if "string" in descriptor.name else data

    def _skip(self, size: int) -> None:
        while size and (data := self._file.read(min(size, 2**20))):
            size -= len(data)

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument % 2**32] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(self._pop_marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(_TUPLE_SIZES[name])))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments, *_ = self._pop(3 if name == "NEWOBJ_EX" else 2)
                stack.append(Instance(maker, arguments))
            case "BINPERSID":
                self._references.append(Persistent(stack.pop()))
                stack.append(self._references[-1])
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                stack.append(Instance())
            case "DICT" | "LIST" | "INST" | "OBJ":
                values = self._pop_marked()
                stack.append(Instance())
                self._fill(values, paired=name == "DICT")
            case "SETITEMS" | "APPENDS" | "ADDITEMS":
                self._fill(self._pop_marked(), paired=name == "SETITEMS")
            case "SETITEM" | "APPEND":
                self._fill(self._pop(2 if name == "SETITEM" else 1), paired=name == "SETITEM")
            case "BUILD":
                state = stack.pop()
                self._top().state = state
            case "GLOBAL" | "STACK_GLOBAL":
                module, attribute = argument.split(" ", 1) if name == "GLOBAL" else self._pop(2)
                if not isinstance(module, str) or not isinstance(attribute, str):
                    raise ValueError(name)
                stack.append(Global(module, attribute))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                stack.append(_CONSTANTS.get(name, argument))

    def _pop(self, count: int) -> list[object]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[object]:
        return self._pop(len(self._stack) - self._marks.pop())

    def _top(self) -> Instance:
        if not isinstance(top := self._stack[-1], Instance):
            raise ValueError("not a container")
        return top

    def _fill(self, values: list[object], *, paired: bool) -> None:
        if paired:
            self._top().entries += zip(values[::2], values[1::2], strict=True)
        else:
            self._top().items += values
