"""Passes rank 0's unique id to the other ranks through the group's store."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Iterable

import torch.distributed as dist

from .._communicator import unique_id
from .._handle import Handle
from .._library import Error, Timeout


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in ranks]
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {', '.join(numbers)}"


def _key(rank: int) -> str:
    # torchrun keeps its store when it restarts a job.
    return f"tutti/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/id/{rank}"


def _take(store: Any, key: str, timeout: float) -> bytes:
    """Polls, since Ctrl-C does not end a store's own wait. Deletes the key, since a later group can get this prefix."""
    deadline, pause = time.monotonic() + timeout, 0.0005
    while not store.check([key]):
        if time.monotonic() > deadline:
            raise dist.DistBackendError(f"Tutti: rank 0 of the group did not join within {timeout:g} s")
        time.sleep(pause)
        pause = min(1.3 * pause, 0.1)
    value: bytes = store.get(key)
    store.delete_key(key)
    return value


def join(store: Any, rank: int, size: int, timeout: float) -> Handle:
    others = range(1, size)
    if rank == 0:
        try:
            letter = b"+" + unique_id()
        except Error as error:
            letter = b"-" + str(error).encode()
        for other in others:
            store.set(_key(other), letter)
    else:
        letter = _take(store, _key(rank), timeout)
    if letter[:1] != b"+":
        raise dist.DistBackendError(f"Tutti: rank 0 of the group cannot start it: {letter[1:].decode()}")
    try:
        return Handle.join(letter[1:], rank, size, timeout)
    except Error as error:
        absent = []
        with contextlib.suppress(RuntimeError):  # the store may have gone with rank 0
            absent = [other for other in others if store.check([_key(other)])]
        if absent and (isinstance(error, Timeout) or rank != 0):
            raise dist.DistBackendError(f"Tutti: {error}; {name_ranks(absent)} of the group had not come") from None
        raise
