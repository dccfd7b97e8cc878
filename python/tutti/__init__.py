"""Collective communication on NumPy arrays and other buffers, and the PyTorch backend "tutti"."""

import importlib
from types import ModuleType

from ._communicator import Communicator, unique_id
from ._library import CallInfo, Error, RemoteError, Timeout, UsageError, library_version
from ._streams import Event, Stream

__all__ = [
    "CallInfo",
    "Communicator",
    "Error",
    "Event",
    "RemoteError",
    "Stream",
    "Timeout",
    "UsageError",
    "library_version",
    "unique_id",
]


def __getattr__(name: str) -> ModuleType:
    """`tutti.torch` imports PyTorch, so it is loaded at its first use."""
    if name != "torch":
        raise AttributeError(f"module 'tutti' has no attribute {name!r}")
    return importlib.import_module("tutti.torch")
