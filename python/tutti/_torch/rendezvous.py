"""Passes rank 0's unique id to the other ranks through the group's store.

The store may hold keys of an earlier group or attempt, and some ranks may still be in that one. So each rank posts a
random request, trusts only the answer that repeats it, and acknowledges by posting that answer. Rank 0 answers whatever
requests it sees until every rank has acknowledged its own.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Iterable, Iterator

import torch.distributed as dist

from .._communicator import unique_id
from .._handle import Handle
from .._library import Error, Timeout

_NONCE_BYTES = 16
# How long a rank 0 that cannot start stays to tell the others why.
_APOLOGY_S = 10


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in ranks]
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {', '.join(numbers)}"


def peek(store: Any, key: str) -> bytes:
    return bytes(store.get(key)) if store.check([key]) else b""


def _attempts(timeout: float) -> Iterator[None]:
    """For polling, since Ctrl-C does not end a store's own wait."""
    deadline, pause = time.monotonic() + timeout, 0.0005
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(1.3 * pause, 0.1)
        yield


def _answer_all(store: Any, size: int, letter: bytes, timeout: float) -> list[int]:
    """Returns the ranks that have not acknowledged the letter."""
    answered = dict.fromkeys(range(1, size), b"")
    for _ in _attempts(timeout):
        for rank in list(answered):
            request = peek(store, f"tutti/request/{rank}")
            if request[_NONCE_BYTES:] == letter:
                del answered[rank]
            elif len(request) == _NONCE_BYTES and request != answered[rank]:
                store.set(f"tutti/answer/{rank}", request + letter)
                answered[rank] = request
        if not answered:
            break
    return list(answered)


def _ask(store: Any, rank: int, timeout: float) -> bytes:
    store.set(f"tutti/request/{rank}", request := os.urandom(_NONCE_BYTES))
    for _ in _attempts(timeout):
        answer = peek(store, f"tutti/answer/{rank}")
        if answer.startswith(request):
            store.set(f"tutti/request/{rank}", answer)
            return answer[_NONCE_BYTES:]
    raise dist.DistBackendError(f"Tutti: rank 0 of the group did not join within {timeout:g} s")


def join(store: Any, rank: int, size: int, timeout: float) -> tuple[Handle, Any]:
    """Returns the communicator, and a part of the store that no other group has used."""
    absent: list[int] = []
    if rank != 0:
        letter = _ask(store, rank, timeout)
    else:
        try:
            letter = os.urandom(_NONCE_BYTES) + b"+" + unique_id()
            absent = _answer_all(store, size, letter, timeout)
        except Error as error:
            letter = os.urandom(_NONCE_BYTES) + b"-" + str(error).encode()
            _answer_all(store, size, letter, min(timeout, _APOLOGY_S))
    nonce, sign, contents = letter[:_NONCE_BYTES], letter[_NONCE_BYTES:][:1], letter[_NONCE_BYTES + 1 :]
    if sign != b"+":
        raise dist.DistBackendError(f"Tutti: rank 0 of the group cannot start it: {contents.decode()}")
    try:
        if absent:
            raise Timeout(f"the other ranks did not all join within {timeout:g} s")
        return Handle.join(contents, rank, size, timeout), dist.PrefixStore(f"tutti/{nonce.hex()}", store)
    except Error as error:
        with contextlib.suppress(RuntimeError):  # the store may have gone with rank 0
            absent = [other for other in range(1, size) if not peek(store, f"tutti/request/{other}").endswith(letter)]
        if absent:
            raise dist.DistBackendError(f"Tutti: {error}; {name_ranks(absent)} of the group had not come") from None
        raise
