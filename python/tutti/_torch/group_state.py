"""A GroupState owns what one process holds of a process group: its two communicators and their queues."""

from __future__ import annotations

import atexit
import contextlib
import sys
from datetime import timedelta
from typing import Any, Iterator

import torch.distributed as dist

from .._library import Error
from .collectives import Planner
from .queues import OpQueue
from .rendezvous import join, name_ranks
from .transfers import Transfers
from .work import translate

# How long destroying a group waits for work that may never end.
_GRACE_S = 1.0


class GroupState:
    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        self.store, self.planner = store, Planner(rank, size)
        self.collectives = 0
        try:
            with contextlib.ExitStack() as on_failure:
                handle = join(store, rank, size, timeout.total_seconds())
                on_failure.callback(handle.abort)
                p2p_handle = handle.split(0, rank)
                on_failure.pop_all()
        except Error as error:
            raise translate(error) from None
        assert p2p_handle is not None
        self._handles = handle, p2p_handle
        self.queue, self.transfers = OpQueue(handle, is_for_transfers=False), Transfers(p2p_handle)
        atexit.register(self._stop_at_exit)

    def set_timeout(self, timeout: timedelta) -> None:
        for handle in self._handles:
            handle.set_timeout(timeout.total_seconds())

    @contextlib.contextmanager
    def limited_to(self, timeout: timedelta) -> Iterator[None]:
        """Gives the collectives inside another timeout."""
        self.queue.drain()
        handle = self.queue.handle
        usual = handle.timeout
        try:
            handle.set_timeout(timeout.total_seconds())
            yield
        finally:
            if handle.is_open:
                handle.set_timeout(usual)

    @contextlib.contextmanager
    def naming_absent_ranks(self) -> Iterator[None]:
        """A failure inside lists all the ranks that have not come this far."""
        self.store.add(f"tutti/roll/{self.planner.rank}", 1)
        try:
            yield
        except dist.DistBackendError as error:
            absent = []
            with contextlib.suppress(RuntimeError):  # the store may have gone with rank 0
                counts = [self.store.add(f"tutti/roll/{rank}", 0) for rank in range(self.planner.size)]
                absent = [rank for rank, count in enumerate(counts) if count < counts[self.planner.rank]]
            if not absent:
                raise
            raise dist.DistBackendError(f"{error}; {name_ranks(absent)} did not reach the barrier") from None

    def close(self) -> None:
        """Waits for the collectives, unless an exception such as Ctrl-C's has led here."""
        is_unwinding = sys.exc_info()[1] is not None or hasattr(sys, "last_value")
        try:
            if not is_unwinding:
                for queue in self._queues():
                    queue.check_device_work()
            self.queue.handle.close(_GRACE_S if is_unwinding else None)
            self.transfers.handle.close(_GRACE_S)
        finally:
            self.abort()

    def abort(self) -> None:
        for handle in self._handles:
            handle.abort()
        self._stop_watchers()
        atexit.unregister(self._stop_at_exit)

    def _stop_at_exit(self) -> None:
        """A thread that is in PyTorch's C++ when the interpreter ends would abort the process."""
        for handle in self._handles:
            if not handle.drain(0):
                handle.abort()
        self._stop_watchers()

    def _stop_watchers(self) -> None:
        for queue in self._queues():
            queue.watcher.stop()

    def _queues(self) -> list[OpQueue]:
        return [self.queue, *self.transfers.queues.values()]
