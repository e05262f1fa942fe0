"""Mutable state for kernels, declared as annotated classes.

A `Record` subclass describes a NumPy structured type, and its instances are NumPy records. Kernels
receive a record as one pointer, plain Python reads it by the same attribute names, and `.copy()`
copies all of it.
"""

import itertools
import math
from typing import Annotated, Any, ClassVar, Protocol, Self, cast, get_args, get_origin, overload

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
_ALIGNMENT = 8  # bytes


class Array[Element](Protocol):
    """A fixed-length array. In a record, declare it as `Annotated[Array[element], length]`."""

    @overload
    def __getitem__(self, index: int, /) -> Element: ...

    @overload
    def __getitem__(self, index: slice, /) -> NDArray[Any]: ...

    def __setitem__(self, index: int, value: Any, /) -> None: ...


def _resolve_dtype(annotation: Any) -> np.dtype[Any]:
    if get_origin(annotation) is Annotated:
        array, length = get_args(annotation)
        element = _resolve_dtype(get_args(array)[0])
        return np.dtype((element.base, (length, *element.shape)))
    field_type: type = annotation
    return field_type.dtype if issubclass(field_type, Record) else np.dtype(field_type)


class Record:
    """Base class that derives `dtype` from the annotations of a subclass."""

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        formats = [_resolve_dtype(annotation) for annotation in cls.__annotations__.values()]
        # Pad every field explicitly, since NumPy assumes that nested records need no alignment.
        sizes = (math.ceil(dtype.itemsize / _ALIGNMENT) * _ALIGNMENT for dtype in formats)
        *offsets, size = itertools.accumulate(sizes, initial=0)
        layout: Any = {"names": list(cls.__annotations__), "formats": formats, "aligned": True}
        layout |= {"offsets": offsets, "itemsize": size}
        cls.dtype = np.dtype((np.record, np.dtype(layout)))

    @classmethod
    def zeros(cls) -> Self:
        return cast(Self, np.zeros(1, cls.dtype)[0])
