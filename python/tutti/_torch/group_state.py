"""A GroupState owns what one process holds of a process group: its communicators and their queues."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from datetime import timedelta
from typing import Any, Iterator, Sequence

import torch.distributed as dist

from .._handle import SHRINK_ABORT, Handle
from .._library import Error
from . import operators
from .collectives import Planner
from .plan import is_ordinary
from .queues import OpQueue
from .reductions import NATIVE
from .rendezvous import join, peek
from .transfers import Transfers
from .work import translate

# How long destroying a group waits for work that may never end.
_GRACE_S = 1.0


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise translate(error) from None


class GroupState:
    def __init__(self, handle: Handle, store: Any, own_store: Any) -> None:
        """`store` is the group's, and `own_store` a part of it that no other group has used."""
        self.store, self._own_store, self.planner = store, own_store, Planner(handle.rank, handle.size)
        self.collectives = self.operator_handle = self._roll_calls = 0
        self._process, self._handles = os.getpid(), [handle]
        self.queue = OpQueue(handle)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._abort_handles)
            self.transfers = Transfers(self._add_communicator())
            on_failure.pop_all()
        atexit.register(self._stop_at_exit)

    @classmethod
    def join(cls, store: Any, rank: int, size: int, timeout: timedelta) -> GroupState:
        with _translating():
            handle, own_store = join(store, rank, size, timeout.total_seconds())
            return cls(handle, store, own_store)

    def split(self, store: Any, ranks: Sequence[int], timeout: timedelta | None) -> GroupState | None:
        """Only those ranks take part, and the others get None."""
        for rank in ranks:
            self.planner.check_rank("member", rank)
        if self.planner.rank not in ranks:
            return None
        return self.join(store, list(ranks).index(self.planner.rank), len(ranks), timeout or self.timeout)

    def shrink(self, excluded: Sequence[int], flags: int) -> GroupState:
        """Needs nothing from the excluded ranks or from the store."""
        if not flags & SHRINK_ABORT:
            self.queue.drain()
        with _translating():
            handle = self.queue.handle.shrink(excluded, flags)
            return GroupState(handle, self.store, dist.PrefixStore(f"without{list(excluded)}", self._own_store))

    def all_reduce_at_once(self, tensor: Any, op: int) -> bool:
        """A blocking call with no plan and no Work. Returns False, having done nothing, for a tensor that needs one."""
        native = NATIVE.get((tensor.dtype, op))
        if native is None or not is_ordinary(tensor):
            return False
        queue = self.queue
        if queue.sequencer.steps or queue.stream._pending:
            queue.drain()
        self.collectives += 1
        address = tensor.data_ptr()
        try:
            return queue.handle.run([("ncclAllReduce", (address, address, tensor.numel(), *native))])
        except Error as error:
            raise translate(error) from None

    def open_operators(self) -> int:
        """Sets `operator_handle` and `plain_sum`, which share a communicator."""
        self.queue.drain()
        with _translating():
            communicator = self._add_communicator()
            self.plain_sum = operators.make_plain_sum(communicator)
            self.operator_handle = operators.add_handle(communicator)
        return self.operator_handle

    @property
    def timeout(self) -> timedelta:
        return timedelta(seconds=self.queue.handle.timeout or 0)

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

    def answer_roll_call(self) -> None:
        self._roll_calls += 1
        self._own_store.set(f"roll/{self.planner.rank}", str(self._roll_calls))

    def absent_ranks(self) -> list[int]:
        """Those that have answered fewer roll calls than this one, if the store has not gone with rank 0."""
        try:
            counts = [int(peek(self._own_store, f"roll/{rank}") or 0) for rank in range(self.planner.size)]
        except RuntimeError:
            return []
        return [rank for rank, count in enumerate(counts) if count < self._roll_calls]

    def close(self) -> None:
        """Waits for the collectives, unless the program has already given up on one, or is handling Ctrl-C."""
        if self._process != os.getpid():
            return
        queue = self.queue
        is_hurried = isinstance(sys.exc_info()[1], KeyboardInterrupt)
        is_hurried |= queue.given_up is not None and not queue.given_up.is_completed()
        try:
            if not is_hurried:
                queue.sequencer.drain()
                queue.check_device_work()
            for handle in self._handles:
                handle.close(_GRACE_S if is_hurried else None)
        finally:
            self.abort()

    def abort(self) -> None:
        if self._process != os.getpid():
            return
        self.transfers.mailbox.flush_ms = 0
        self._abort_handles()
        if self.operator_handle:
            operators.remove_handle(self.operator_handle)
            self.operator_handle = 0
        self._stop_threads()
        atexit.unregister(self._stop_at_exit)

    def _add_communicator(self) -> Handle:
        handle = self.queue.handle.split(0, self.planner.rank)
        assert handle is not None
        self._handles.append(handle)
        return handle

    def _abort_handles(self) -> None:
        for handle in self._handles:
            handle.abort()

    def _stop_at_exit(self) -> None:
        """A thread that is in PyTorch's C++ when the interpreter ends would abort the process."""
        if self._process != os.getpid():
            return
        if self.queue.sequencer.steps or not self.queue.handle.drain(0):
            self.queue.handle.abort()
        self.transfers.mailbox.handle.close()
        self._stop_threads()

    def _stop_threads(self) -> None:
        self.queue.sequencer.stop()
        self.transfers.stop()
