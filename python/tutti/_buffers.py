"""The address and element type of anything with the buffer protocol, and new buffers like it."""

from __future__ import annotations

import array
import ctypes
import importlib
import math
import sys
from typing import Any, NamedTuple

from ._library import BOOLEAN_OPERATORS, DATATYPES, OPERATORS

# By the struct module's format characters. The element's size completes the name.
_KINDS = {"int": "bhilqn", "uint": "BHILQN", "float": "efd", "complex": ("Zf", "Zd")}
_KIND_OF = {code: kind for kind, codes in _KINDS.items() for code in codes}
_NATIVE_ORDERS = "@=" + ("<" if sys.byteorder == "little" else ">!")
_BITS = {name: int(name.partition("_")[0].lstrip("bfloatuin")) for name in DATATYPES}


class _PyBuffer(ctypes.Structure):
    _fields_ = [("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 9)]


def _address_of(view: memoryview) -> int:
    if view.nbytes == 0:
        return 0
    if not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    # ctypes has no way to ask for a read-only address. The view keeps this one valid.
    exported = _PyBuffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), ctypes.byref(exported), 0)
    address: int = exported.address
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(exported))
    return address


class Buffer:
    """While this lives, the memory can be neither freed nor resized."""

    def __init__(self, owner: Any, name: str, dtype: str | None, *, is_written: bool) -> None:
        try:
            self._view = view = memoryview(owner)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be a NumPy array or another buffer: {error}") from None
        if not view.c_contiguous:
            raise ValueError(f"{name} is not contiguous in C's order; numpy.ascontiguousarray makes a copy that is")
        if is_written and view.readonly:
            raise ValueError(f"{name} is read-only")
        code = view.format.lstrip(_NATIVE_ORDERS)
        if "O" in "".join(code.split(":")[::2]):  # a record's field names stand between colons
            raise TypeError(f"{name} holds Python objects, which mean nothing in another process")
        self.name, self.address, self.bytes = name, _address_of(view), view.nbytes
        if dtype is None:
            kind = _KIND_OF.get(code)
            dtype = f"{kind}{8 * view.itemsize}" if kind else "bool" if code == "?" else f"format {view.format!r}"
        elif dtype not in DATATYPES:
            raise ValueError(f"dtype is {dtype!r}, and must be one of {', '.join(DATATYPES)}")
        elif view.nbytes % (_BITS[dtype] // 8):
            raise ValueError(f"{name} has {view.nbytes} bytes, which is no whole number of {dtype}")
        self.dtype = dtype

    def elements(self, parts: int = 1) -> tuple[int, int]:
        """The count in each part and the datatype, for a call that only moves data."""
        return self._as(self.dtype if self.dtype in DATATYPES else "uint8", parts)

    def reduction(self, op: str) -> tuple[int, int, int]:
        """The count, the datatype and the operator."""
        if op not in OPERATORS:
            raise ValueError(f"op is {op!r}, and must be one of {', '.join(OPERATORS)}")
        dtype = self.dtype
        if dtype == "bool" and op in BOOLEAN_OPERATORS:
            dtype, op = "uint8", BOOLEAN_OPERATORS[op]
        elif dtype.startswith("complex") and op in ("sum", "avg"):
            dtype = "float32" if dtype == "complex64" else "float64"
        elif dtype not in DATATYPES:
            raise TypeError(f"{self.name} holds {dtype}, which cannot be reduced with {op!r}")
        return (*self._as(dtype, 1), OPERATORS[op])

    def _as(self, dtype: str, parts: int) -> tuple[int, int]:
        count, rest = divmod(self.bytes * 8, _BITS[dtype] * parts)
        if rest or (self.dtype not in DATATYPES and self.bytes // parts % self._view.itemsize):
            raise ValueError(f"{self.name} cannot be divided into {parts} equal parts, one for each rank")
        return count, DATATYPES[dtype]

    def check_is(self, parts: int, other: Buffer) -> None:
        """This must be `parts` times the other."""
        if self.dtype != other.dtype:
            raise TypeError(f"{self.name} holds {self.dtype}, but {other.name} holds {other.dtype}")
        if self.bytes != parts * other.bytes:
            times = "as many as" if parts == 1 else f"{parts} times those of"
            raise ValueError(
                f"{self.name} has {self.bytes} bytes, and needs {parts * other.bytes}: {times} {other.name}"
            )


class Layout(NamedTuple):
    """What it takes to allocate a buffer: a NumPy array for a NumPy value, else a bytearray or an array.array."""

    shape: tuple[int, ...]
    dtype: Any  # NumPy's, or a type code

    @classmethod
    def of(cls, data: Any) -> Layout:
        numpy = sys.modules.get("numpy")
        if numpy is not None and isinstance(data, (numpy.ndarray, numpy.generic)):
            return cls(data.shape or (1,), data.dtype)
        view = Buffer(data, "data", None, is_written=False)._view
        code = view.format.lstrip(_NATIVE_ORDERS)
        if code not in _KIND_OF or code not in array.typecodes or array.array(code).itemsize != view.itemsize:
            raise TypeError(f"data has format {view.format!r} and is no NumPy array, so pass out")
        return cls((view.nbytes // view.itemsize,), code)

    def times(self, parts: int) -> Layout:
        return self._replace(shape=(parts * self.shape[0], *self.shape[1:]))

    def part(self, parts: int) -> Layout:
        """Some of the rows, or a flat part if those do not divide."""
        shape = self.shape if self.shape[0] % parts == 0 else (math.prod(self.shape),)
        if shape[0] % parts:
            raise ValueError(f"data cannot be divided into {parts} equal parts, one for each rank")
        return self._replace(shape=(shape[0] // parts, *shape[1:]))

    def allocate(self) -> Any:
        if isinstance(self.dtype, str):
            return bytearray(self.shape[0]) if self.dtype == "B" else array.array(self.dtype, [0]) * self.shape[0]
        return importlib.import_module("numpy").empty(self.shape, self.dtype)
