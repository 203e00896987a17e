"""Named data that Python and kernels share, with no copying and no reference counting.

A `State` subclass declares its fields like a dataclass. An instance is a block of 64-bit words: a
scalar takes one, a nested state takes one (its address), and an array takes its address and its
shape. A kernel sees the block's address and reads `state.field` straight from it. Kernels may set
scalars and fill arrays; only Python replaces an array or a nested state.
"""

import ctypes
import inspect
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_args

import msgpack
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

Vector = Annotated[NDArray[np.float64], "float64", 1]
Matrix = Annotated[NDArray[np.float64], "float64", 2]
Cube = Annotated[NDArray[np.float64], "float64", 3]
Indices = Annotated[NDArray[np.int64], "int64", 1]
IndexMatrix = Annotated[NDArray[np.int64], "int64", 2]
Bytes = Annotated[NDArray[np.uint8], "uint8", 1]

_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_CLASSES: dict[str, type["State"]] = {}
_WORD = ir.IntType(64)
_ARRAY_CODE, _STATE_CODE = 1, 2


class _StateType(types.Type):
    def __init__(self, name: str, layout: dict[str, tuple[int, types.Type]]) -> None:
        super().__init__(name)
        self.layout = layout  # field: (first word, type)


def _scalar(word: int, kind: type) -> property:
    def set_float(state: Any, value: float) -> None:
        state._floats[word] = value

    def set_word(state: Any, value: int) -> None:
        state._words[word] = value

    def set_flag(state: Any, value: bool) -> None:
        state._words[word] = 1 if value else 0

    if kind is float:
        return property(lambda state: state._floats[word], set_float)
    if kind is bool:
        return property(lambda state: state._words[word] != 0, set_flag)
    return property(lambda state: state._words[word], set_word)


def _address_of(array: NDArray[Any]) -> int:
    """A quarter of the cost of `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if array.size else 0


class _Reference:
    """An array or a nested state. It has no `__get__`, so reading it is a plain attribute read."""

    def __init__(self, name: str, word: int, kind: types.Type) -> None:
        self.name, self.word, self.kind = name, word, kind
        self.dtype = np.dtype(kind.dtype.name) if isinstance(kind, types.Array) else None

    def __set__(self, state: Any, value: Any) -> None:
        if self.dtype is not None:
            value = np.ascontiguousarray(value, self.dtype)
            value = value if value.flags.writeable else value.copy()
            words, fits = (_address_of(value), *value.shape), value.ndim == self.kind.ndim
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

    _numba_type_: ClassVar[_StateType]
    _defaults: ClassVar[dict[str, Any]]
    _size: ClassVar[int]

    def __init_subclass__(cls) -> None:
        layout: dict[str, tuple[int, types.Type]] = {}
        cls._defaults, word = {}, 0
        for name, annotation in inspect.get_annotations(cls).items():
            if name in cls.__dict__:
                cls._defaults[name] = cls.__dict__[name]
            if annotation in _SCALARS:
                kind = _SCALARS[annotation]
                setattr(cls, name, _scalar(word, annotation))
            else:
                kind = getattr(annotation, "_numba_type_", None) or _array_type(annotation)
                setattr(cls, name, _Reference(name, word, kind))
            layout[name] = word, kind
            word += 1 + getattr(kind, "ndim", 0)
        cls._numba_type_, cls._size = _StateType(cls.__name__, layout), word
        _CLASSES[cls.__name__] = cls

    def __init__(self, **fields: Any) -> None:
        fields = self._defaults | fields
        if odd := fields.keys() ^ self._numba_type_.layout.keys():
            raise TypeError(f"{type(self).__name__}: missing or unknown fields {sorted(odd)}")
        block = np.zeros(self._size, np.int64)
        self.address: int = _address_of(block)
        self._words, self._floats = block.data, block.view(np.float64).data
        for name, value in fields.items():
            setattr(self, name, value)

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
        return unpack, (pack(self),)


def _array_type(annotation: Any) -> types.Array:
    _, dtype, ndim = get_args(annotation)
    return types.Array(getattr(types, dtype), ndim, "C")


def pack(tree: Any) -> bytes:
    """States, arrays and plain containers as MessagePack. Reading it back runs no code."""

    def encode(value: Any) -> Any:
        if isinstance(value, State):
            return msgpack.ExtType(_STATE_CODE, pack([type(value).__name__, value.fields()]))
        if isinstance(value, np.ndarray):
            parts = [value.dtype.str, value.shape, value.tobytes()]
            return msgpack.ExtType(_ARRAY_CODE, pack(parts))
        return value.item()

    return msgpack.packb(tree, default=encode)


def unpack(data: bytes) -> Any:
    """The inverse of `pack`. Kernels trust array shapes, so give it only our own bytes."""

    def decode(code: int, payload: bytes) -> Any:
        if code == _STATE_CODE:
            name, fields = unpack(payload)
            return _CLASSES[name](**fields)
        dtype, shape, raw = unpack(payload)
        return np.frombuffer(raw, dtype).reshape(shape).copy()

    return msgpack.unpackb(data, ext_hook=decode)


def state_at(cls: type[State]) -> Any:
    """A function for kernels that turns `state.address` back into the state."""

    @intrinsic
    def cast(typing_context: Any, address: types.Type) -> Any:
        return cls._numba_type_(types.int64), lambda context, builder, signature, args: args[0]

    return cast


@register_model(_StateType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StateType) -> None:
        super().__init__(manager, kind, _WORD)


@unbox(_StateType)
def _unbox(kind: _StateType, state: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(state, "address")
    native = c.unbox(types.int64, address)
    c.pyapi.decref(address)
    return native


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StateType

    def generic_resolve(self, owner: _StateType, name: str) -> types.Type | None:
        return owner.layout[name][1] if name in owner.layout else None


def _word_pointer(builder: Any, address: Any, word: int, kind: types.Type = types.int64) -> Any:
    pointer = builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [_WORD(word)])
    is_float = kind == types.float64
    return builder.bitcast(pointer, ir.DoubleType().as_pointer()) if is_float else pointer


@lower_getattr_generic(_StateType)
def _load(context: Any, builder: Any, owner: _StateType, address: Any, name: str) -> Any:
    word, kind = owner.layout[name]
    value = builder.load(_word_pointer(builder, address, word, kind))
    if kind == types.boolean:
        return builder.trunc(value, ir.IntType(1))
    if not isinstance(kind, types.Array):
        return value
    shape = [builder.load(_word_pointer(builder, address, word + 1 + i)) for i in range(kind.ndim)]
    strides = [_WORD(kind.dtype.bitwidth // 8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(value, array.data.type),
        shape=cgutils.pack_array(builder, shape),
        strides=cgutils.pack_array(builder, strides),
        itemsize=strides[-1],
        meminfo=None,
    )
    return array._getvalue()


@lower_setattr_generic(_StateType)
def _store(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    word, kind = signature.args[0].layout[name]
    if kind not in _SCALARS.values():
        raise TypeError(f"a kernel can fill {name} but not replace it")
    value = context.cast(builder, args[1], signature.args[1], kind)
    if kind == types.boolean:
        value = builder.zext(value, _WORD)
    builder.store(value, _word_pointer(builder, args[0], word, kind))
