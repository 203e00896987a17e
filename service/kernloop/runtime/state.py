"""Named data that Python and kernels share, with no copying and no reference counting.

A `State` subclass declares its fields like a dataclass. An instance is a block of 64-bit words: a
scalar takes one, a nested state takes one (its address), and an array takes its address and its
shape. A kernel sees the block's address and reads `state.field` straight from it. Kernels may set
scalars and fill arrays; only Python replaces an array or a nested state.
"""

import ctypes
import inspect
import struct
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_args

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from kernloop.runtime.state_type import SCALARS, StateType

Vector = Annotated[NDArray[np.float64], "float64", 1]
Matrix = Annotated[NDArray[np.float64], "float64", 2]
Cube = Annotated[NDArray[np.float64], "float64", 3]
Indices = Annotated[NDArray[np.int64], "int64", 1]
IndexMatrix = Annotated[NDArray[np.int64], "int64", 2]
Masks = Annotated[NDArray[np.uint16], "uint16", 1]  # a bit for each channel
Bytes = Annotated[NDArray[np.uint8], "uint8", 1]

CLASSES: dict[str, type["State"]] = {}
_FLOAT = struct.Struct("d")


def float_at(words: memoryview, word: int) -> float:
    """A second view of each block, as floats, would add 10 kB to each loop."""
    return _FLOAT.unpack_from(words, 8 * word)[0]


def _scalar(word: int, kind: type) -> property:
    def set_float(state: Any, value: float) -> None:
        _FLOAT.pack_into(state._words, 8 * word, value)

    def set_word(state: Any, value: int) -> None:
        state._words[word] = value

    def set_flag(state: Any, value: bool) -> None:
        state._words[word] = 1 if value else 0

    if kind is float:
        return property(lambda state: float_at(state._words, word), set_float)
    if kind is bool:
        return property(lambda state: state._words[word] != 0, set_flag)
    return property(lambda state: state._words[word], set_word)


def address_of(array: NDArray[Any]) -> int:
    """Not through `array.data`, which leaves a 100-byte description on the array for good."""
    return array.ctypes.data if array.size else 0


class _Reference:
    """An array or a nested state. It has no `__get__`, so reading it is a plain attribute read."""

    def __init__(self, name: str, word: int, kind: types.Type) -> None:
        self.name, self.word, self.kind = name, word, kind
        self.dtype = np.dtype(kind.dtype.name) if isinstance(kind, types.Array) else None

    def __set__(self, state: Any, value: Any) -> None:
        if self.dtype is not None:
            value = np.ascontiguousarray(value, self.dtype)
            value = value if value.flags.writeable else value.copy()
            words, fits = (address_of(value), *value.shape), value.ndim == self.kind.ndim
        else:
            words, fits = (value.address,), value._numba_type_ is self.kind
        if not fits:
            raise TypeError(f"{type(state).__name__}.{self.name} must be {self.kind}")
        state.__dict__[self.name] = value
        for index, word in enumerate(words, self.word):
            state._words[index] = word


@dataclass_transform(kw_only_default=True, eq_default=False)
class State:
    """Base of all data that kernels read. Every field without a default must be given."""

    _numba_type_: ClassVar[StateType]
    _defaults: ClassVar[dict[str, Any]]
    _size: ClassVar[int]

    def __init_subclass__(cls) -> None:
        if cls.__name__ in CLASSES:  # numba and stored states know a class only by its name
            raise TypeError(f"there is a State named {cls.__name__} already")
        layout: dict[str, tuple[int, types.Type]] = {}
        cls._defaults, word = {}, 0
        for name, annotation in inspect.get_annotations(cls).items():
            if name in cls.__dict__:
                cls._defaults[name] = cls.__dict__[name]
            if annotation in SCALARS:
                kind = SCALARS[annotation]
                setattr(cls, name, _scalar(word, annotation))
            else:
                kind = getattr(annotation, "_numba_type_", None) or _array_type(annotation)
                setattr(cls, name, _Reference(name, word, kind))
            layout[name] = word, kind
            word += 1 + getattr(kind, "ndim", 0)
        cls._numba_type_, cls._size = StateType(cls.__name__, layout), word
        CLASSES[cls.__name__] = cls

    def __init__(self, **fields: Any) -> None:
        fields = self._defaults | fields
        if odd := fields.keys() ^ self._numba_type_.layout.keys():
            raise TypeError(f"{type(self).__name__}: missing or unknown fields {sorted(odd)}")
        block = bytearray(8 * self._size)
        self.occupy(memoryview(block), ctypes.addressof(ctypes.c_char.from_buffer(block)))
        for name, value in fields.items():
            setattr(self, name, value)

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> Self:
        """From the fields of an earlier layout."""
        return cls(**fields)

    def occupy(self, block: memoryview, address: int) -> None:
        self.address, self._words = address, block.cast("q")

    def cell(self, name: str) -> memoryview:
        """An int or a bool as a view of one word, which costs a third of the attribute."""
        word = self._numba_type_.layout[name][0]
        return self._words[word : word + 1]

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._numba_type_.layout}

    def replace(self, **changes: Any) -> Self:
        """A new state that shares every array which is not replaced."""
        return type(self)(**self.fields() | changes)

    def copy(self) -> Self:
        """A new state that shares nothing."""
        fields = self.fields()
        return self.replace(**{k: v.copy() for k, v in fields.items() if hasattr(v, "copy")})

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, (type(self), self.fields())


def _from_fields(cls: type[State], fields: dict[str, Any]) -> State:
    return cls(**fields)


def copies(array: NDArray[Any], names: Iterable[str]) -> dict[str, Any]:
    """A copy for each of those fields of a new state, which casts it to that field's type."""
    return {name: array.copy() for name in names}


def _array_type(annotation: Any) -> types.Array:
    _, dtype, ndim = get_args(annotation)
    return types.Array(getattr(types, dtype), ndim, "C")


def state_at(cls: type[State]) -> Any:
    """A function for kernels that turns `state.address` back into the state."""

    @intrinsic
    def cast(typing_context: Any, address: types.Type) -> Any:
        return cls._numba_type_(types.int64), lambda context, builder, signature, args: args[0]

    return cast
