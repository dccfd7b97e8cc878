"""libtutti.so through ctypes, and its frequent calls through libtutti-python.so. Importing this loads nothing."""

from __future__ import annotations

import ctypes
import functools
import os
import types
from ctypes import POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Callable, NamedTuple

SUCCESS, IN_PROGRESS = 0, 7
NOT_PLAIN = -1  # from run_on_buffers
NO_STREAM = 0x7771 << 48
UNIQUE_ID_BYTES = 128

# NCCL's numbers, under the names that NumPy and PyTorch share.
DATATYPES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
    "float8_e4m3fn": 10,
    "float8_e5m2": 11,
}
OPERATORS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
# On bytes that hold 0 or 1, these keep to 0 and 1.
BOOLEAN_OPERATORS = {"sum": "max", "prod": "min", "max": "max", "min": "min"}


class Error(RuntimeError):
    """A failure in the library. `code` is its ncclResult_t."""

    code = 0


class UsageError(Error):
    """A bad argument, ranks that disagree, or a communicator that was aborted or interrupted."""


class RemoteError(Error):
    """Another rank has died, left or been cut off."""


class Timeout(Error):
    """A call has waited for too long."""


_ERRORS = {4: UsageError, 5: UsageError, 6: RemoteError, 8: Timeout}


class CallInfo(NamedTuple):
    """How a call ran on this rank."""

    collective: str
    algorithm: str
    protocol: str
    transport: str
    chooser: str
    number: int
    bytes: int
    channels: int


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", c_char * UNIQUE_ID_BYTES)]


class _CallInfo(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, c_char_p) for name in CallInfo._fields[:5]),
        ("number", c_uint64),
        ("frames", c_uint64),
        ("bytes", c_size_t),
        ("chunkBytes", c_size_t),
        ("channels", c_int),
    ]


InterruptCheck = ctypes.CFUNCTYPE(c_int, c_void_p)

_OUT = POINTER(c_void_p)
_MESSAGE = (c_void_p, c_size_t, c_int, c_int, c_int, c_void_p, _OUT)
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "ncclGetUniqueId": (POINTER(UniqueId),),
    "ncclGetLastError": (c_void_p,),
    "ncclCommInitRank": (_OUT, c_int, UniqueId, c_int),
    "ncclCommSplit": (c_void_p, c_int, c_int, _OUT, c_void_p),
    "ncclCommShrink": (c_void_p, POINTER(c_int), c_int, _OUT, c_void_p, c_int),
    "ncclCommDestroy": (c_void_p,),
    "ncclCommAbort": (c_void_p,),
    "ncclCommCount": (c_void_p, POINTER(c_int)),
    "ncclCommUserRank": (c_void_p, POINTER(c_int)),
    "ncclCommGetAsyncError": (c_void_p, POINTER(c_int)),
    "tuttiGetVersion": (),
    "tuttiCommInitFromEnv": (_OUT,),
    "tuttiCommGetLastCall": (c_void_p, POINTER(_CallInfo)),
    "tuttiCommSetTimeout": (c_void_p, c_int64),
    "tuttiCommSetInterruptCheck": (c_void_p, InterruptCheck, c_void_p),
    "tuttiStreamCreate": (_OUT,),
    "tuttiStreamDestroy": (c_void_p,),
    "tuttiStreamWaitEvent": (c_void_p, c_void_p),
    "tuttiEventGetError": (c_void_p,),
    "tuttiEventGetCall": (c_void_p, POINTER(_CallInfo)),
    "tuttiMailboxCreate": (c_void_p, _OUT),
    "tuttiMailboxDestroy": (c_void_p, c_int),
    "tuttiMailboxSend": _MESSAGE,
    "tuttiMailboxRecv": _MESSAGE,
    "tuttiMessageWait": (c_void_p, c_int),
    "tuttiMessageGetInfo": (c_void_p, POINTER(c_int), POINTER(_CallInfo)),
    "tuttiMessageDestroy": (c_void_p,),
}


_PACKAGED = Path(__file__).parent / "lib"
_NATIVE = "libtutti-python.so"


def _find() -> str:
    packaged = sorted(_PACKAGED.glob("libtutti.so*"))
    return os.environ.get("TUTTI_LIBRARY") or str(packaged[0] if packaged else "libtutti.so")


@functools.lru_cache(maxsize=None)
def load() -> ctypes.CDLL:
    path = _find()
    try:
        library = ctypes.CDLL(path)
        for name, parameters in _PARAMETERS.items():
            getattr(library, name).argtypes = parameters
    except (OSError, AttributeError) as error:
        raise Error(
            f"cannot use {path} as Tutti's library ({error}); install tutti-ccl, or set TUTTI_LIBRARY to the "
            "libtutti.so of the same release"
        ) from None
    library.ncclGetLastError.restype = library.tuttiGetVersion.restype = library.tuttiEventGetError.restype = c_char_p
    return library


@functools.lru_cache(maxsize=None)
def native() -> Any:
    """A module with the functions of native/calls.c. Its `path` is their file."""
    library, folder = load(), Path(_find()).resolve().parent
    places = (place / _NATIVE for place in (_PACKAGED, folder, folder.parent))  # libnccl.so.2 lies a level down
    module: Any = types.ModuleType("tutti._native")
    module.path = str(next(filter(Path.exists, places), _NATIVE))
    try:
        add_functions = ctypes.PyDLL(module.path).tuttiPythonLoad
    except OSError as error:
        raise Error(f"cannot load {_NATIVE}, which belongs beside {_find()} ({error})") from None
    add_functions.restype = c_char_p
    if missing := add_functions(c_void_p(library._handle), ctypes.py_object(module)):
        raise Error(f"{module.path} needs {missing.decode()}, which this Python or {_find()} lacks")
    return module


def library_version() -> str:
    """The release of the library in use."""
    return str(load().tuttiGetVersion().decode())


def make_error(code: int, message: bytes) -> Error:
    error = _ERRORS.get(code, Error)(message.decode(errors="replace"))
    error.code = code
    return error


def last_error(code: int) -> Error:
    """The exception for a result that this thread has just had."""
    return make_error(code, load().ncclGetLastError(None))


def check(code: int) -> None:
    if code != SUCCESS:
        raise last_error(code)


def describe_call(function: Callable[..., int], handle: int | None) -> CallInfo:
    info = _CallInfo(ctypes.sizeof(_CallInfo))
    check(function(handle, info))
    values = (getattr(info, name) for name in CallInfo._fields)
    return CallInfo._make(value.decode() if isinstance(value, bytes) else value for value in values)
