"""Collective communication on NumPy arrays and other buffers, and the PyTorch backend "tutti"."""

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
