"""Collectives on Python objects: first the sizes of their pickles, and then the pickles.

A rank that cannot pickle sends a size of -1, so that every rank raises and the communicator stays in step.
"""

from __future__ import annotations

import pickle
from array import array
from typing import TYPE_CHECKING, Any, Callable, Sequence

from ._library import UsageError

if TYPE_CHECKING:
    from ._communicator import Communicator


def _pickle_all(get_values: Callable[[], Sequence[Any]]) -> list[bytes] | Exception:
    try:
        return [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in get_values()]
    except Exception as error:
        return error


def _sizes_of(pickles: list[bytes] | Exception, count: int) -> array[int]:
    return array("q", [-1] * count if isinstance(pickles, Exception) else map(len, pickles))


def _check(pickles: list[bytes] | Exception, failed_ranks: Sequence[int]) -> list[bytes]:
    if isinstance(pickles, Exception):
        raise pickles
    if failed_ranks:
        raise UsageError(f"rank {failed_ranks[0]} has a value that cannot be sent, and has raised the reason")
    return pickles


def broadcast(comm: Communicator, get_value: Callable[[], Any], root: int) -> Any:
    is_root = comm.rank == root
    own = _pickle_all(lambda: [get_value()]) if is_root else [b""]
    comm.broadcast(size := _sizes_of(own, 1), root=root)
    (data,) = _check(own, [root] if size[0] < 0 else [])
    comm.broadcast(received := data if is_root else bytearray(size[0]), root=root)
    return pickle.loads(received)


def gather(comm: Communicator, value: Any, root: int | None) -> list[Any]:
    """With no root, every rank gets the list. Otherwise it is empty off the root."""
    own = _pickle_all(lambda: [value])
    sizes = comm.all_gather(_sizes_of(own, 1))
    (data,) = _check(own, [rank for rank, size in enumerate(sizes) if size < 0])
    parts = [bytearray(size) for size in sizes if root in (None, comm.rank)]
    with comm.group():
        if root is not None:
            comm.send(data, root)
        for rank, part in enumerate(parts):
            if root is not None:
                comm.recv(part, rank)
                continue
            if rank == comm.rank:
                part[:] = data
            comm.broadcast(part, root=rank)
    return [pickle.loads(part) for part in parts]


def scatter(comm: Communicator, values: Sequence[Any] | None, root: int) -> Any:
    def get_values() -> Sequence[Any]:
        if values is None or len(values) != comm.size:
            raise ValueError(f"values must have one item for each of the {comm.size} ranks")
        return values

    own = _pickle_all(get_values) if comm.rank == root else []
    size = comm.scatter(_sizes_of(own, comm.size), array("q", [0]), root=root)[0]
    parts = _check(own, [root] if size < 0 else [])
    with comm.group():
        for rank, part in enumerate(parts):
            comm.send(part, rank)
        comm.recv(received := bytearray(size), root)
    return pickle.loads(received)
