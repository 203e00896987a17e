"""States, arrays and plain containers as MessagePack. Reading it back runs no code.

A state is stored as its layout and its image. The image is its block, with the addresses blanked,
then each of its arrays and nested states in turn. A state that is read back lives in one copy of
its image, so a loop's hundreds of arrays cost no allocation each.
"""

import functools
from typing import Any

import msgpack
import numpy as np
import zstandard

from kernloop.runtime.state import CLASSES, Bytes, State, address_of, float_at
from kernloop.runtime.state_type import StateType

# 2 is a state of release 0.1.0, which `migration` reads.
_ARRAY_CODE, _STATE_CODE, _COMPRESSED_CODE = 1, 3, 4


def pack(tree: Any) -> bytes:
    return msgpack.packb(tree, default=_encode)


def compressed(packed: bytes) -> bytes:
    """For what each of thousands of loops keeps, and seldom reads. `unpack` reads it too."""
    return pack(msgpack.ExtType(_COMPRESSED_CODE, zstandard.compress(packed, level=1)))


def unpack(data: bytes) -> Any:
    """Kernels trust array shapes, so give it only our own bytes."""
    return msgpack.unpackb(data, ext_hook=_decode)


def _encode(value: Any) -> Any:
    if isinstance(value, State):
        header, image = _header(value._numba_type_), list[Any]()
        _layout(header).write(value, image)
        return msgpack.ExtType(_STATE_CODE, pack([header, b"".join(image)]))
    if isinstance(value, np.ndarray):
        return msgpack.ExtType(_ARRAY_CODE, pack([value.dtype.str, value.shape, value.tobytes()]))
    return value.item()


def _decode(code: int, payload: bytes) -> Any:
    if code == _STATE_CODE:
        header, image = unpack(payload)
        memory = np.frombuffer(image, np.uint8).copy()
        return _layout(header).read(memory, memory.data, address_of(memory), 0)[0]
    if code == _COMPRESSED_CODE:
        return unpack(zstandard.decompress(payload))
    if code != _ARRAY_CODE:
        return msgpack.ExtType(code, payload)
    dtype, shape, raw = unpack(payload)
    return np.frombuffer(raw, dtype).reshape(shape).copy()


def _describe(kind: StateType) -> list[Any]:
    """[class, [[field, dtype or a nested description, dimensions], ...]]."""
    fields = []
    for name, (_, field) in kind.layout.items():
        is_nested, dimensions = isinstance(field, StateType), getattr(field, "ndim", 0)
        holds = _describe(field) if is_nested else getattr(field, "dtype", field).name
        fields.append([name, holds, dimensions])
    return [kind.name, fields]


@functools.cache
def _header(kind: StateType) -> bytes:
    return pack(_describe(kind))


@functools.cache
def _layout(header: bytes) -> "_Layout":
    return _Layout(*unpack(header))


class _Layout:
    """Where a class kept its fields when it was stored."""

    def __init__(self, name: str, fields: list[Any]) -> None:
        self.cls = CLASSES[name]
        self.is_current = [name, fields] == _describe(self.cls._numba_type_)
        self.scalars: list[tuple[str, int, bool]] = []
        self.references: list[tuple[str, int, Any, int]] = []
        word = 0
        for field, holds, dimensions in fields:
            if isinstance(holds, list):
                self.references.append((field, word, _Layout(*holds), 0))
            elif dimensions:
                self.references.append((field, word, np.dtype(holds), dimensions))
            else:
                self.scalars.append((field, word, holds == "float64"))
            word += 1 + dimensions
        self.size = 8 * word

    def write(self, state: State, image: list[Any]) -> None:
        block = memoryview(bytearray(state._words)).cast("q")
        image.append(block)
        for field, word, holds, dimensions in self.references:
            value, block[word] = state.__dict__[field], 0
            if dimensions:
                image += value.tobytes(), bytes(-value.nbytes % 8)
            else:
                holds.write(value, image)

    def read(self, memory: Bytes, view: memoryview, base: int, start: int) -> tuple[State, int]:
        """The state whose image is at `start`, and where that image ends."""
        state, end = object.__new__(self.cls), start + self.size
        state.occupy(view[start:end], base + start)
        words, fields = state._words, state.__dict__ if self.is_current else {}
        for field, word, holds, dimensions in self.references:
            words[word] = base + end
            if dimensions:
                shape = words[word + 1 : word + 1 + dimensions].tolist()
                fields[field] = array = np.ndarray(shape, holds, memory, end)
                end += array.nbytes + -array.nbytes % 8
            else:
                fields[field], end = holds.read(memory, view, base, end)
        if self.is_current:
            return state, end
        # The class has changed since, so its fields go by name, and new ones take their defaults.
        for field, word, is_float in self.scalars:
            fields[field] = float_at(words, word) if is_float else words[word]
        return self.cls.from_stored(fields), end
