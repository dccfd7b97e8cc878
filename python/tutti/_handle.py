"""An ncclComm_t that is safe to use from Python: threads take turns, Ctrl-C works, and buffers outlive their calls.

The binding and the PyTorch backend both describe their work as a list of `Call`s, and run it here.
"""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import threading
import time
from ctypes import c_int, c_void_p
from typing import Any, Callable, Generator, Sequence, Tuple

from . import _library
from ._library import IN_PROGRESS, NO_STREAM, NOT_PLAIN, SUCCESS, CallInfo, Timeout, UsageError, check, last_error, load
from ._streams import Event, Stream

# A function's name, and its arguments before the communicator and the stream.
Call = Tuple[str, Tuple[Any, ...]]

_POLL_S = 0.001
SHRINK_ABORT = 1
_open: set[Handle] = set()


class Handle:
    def __init__(self, pointer: int, timeout: float | None) -> None:
        self._library = load()
        self._run, self._run_on_buffers = _library.native().run, _library.native().run_on_buffers
        self._pointer: int | None = pointer
        self._lock = threading.RLock()
        self._is_calling = False
        self._streams: set[Stream] = set()  # that may have calls of this communicator
        self._interruption: BaseException | None = None
        self._wants_abort = False
        self.free: Callable[[int], object] | None = None  # set by whatever has taken the communicator over
        self.rank, self.size = (self._ask(name) for name in ("ncclCommUserRank", "ncclCommCount"))
        _open.add(self)
        _close_before_fork_exit(os.getpid())
        self._checks: Any = self._check_for_signals()
        next(self._checks)
        self._interrupt_check = _library.InterruptCheck(self._checks.send)
        check(self._library.tuttiCommSetInterruptCheck(pointer, self._interrupt_check, None))
        self.set_timeout(timeout)

    @classmethod
    def join(cls, unique_id: bytes, rank: int, size: int, timeout: float | None) -> Handle:
        if len(unique_id) != _library.UNIQUE_ID_BYTES:
            raise ValueError(f"a unique id has {_library.UNIQUE_ID_BYTES} bytes, not {len(unique_id)}")
        own_id = _library.UniqueId.from_buffer_copy(unique_id)
        return cls(_create(lambda out: load().ncclCommInitRank(out, size, own_id, rank), timeout), timeout)

    @classmethod
    def from_env(cls, timeout: float | None) -> Handle:
        return cls(_create(load().tuttiCommInitFromEnv, timeout), timeout)

    def split(self, color: int, key: int) -> Handle | None:
        pointer = self._descend(lambda out: self._library.ncclCommSplit(self._pointer, color, key, out, None))
        return Handle(pointer, self.timeout) if pointer else None

    def shrink(self, excluded: Sequence[int], flags: int = SHRINK_ABORT) -> Handle:
        ranks, shrink = (c_int * len(excluded))(*excluded), self._library.ncclCommShrink
        pointer = self._descend(lambda out: shrink(self._pointer, ranks, len(ranks), out, None, flags))
        return Handle(pointer, self.timeout)

    @property
    def is_open(self) -> bool:
        return self._pointer is not None

    def set_timeout(self, timeout: float | None) -> None:
        check_timeout(timeout)
        milliseconds = 0 if timeout is None else math.ceil(min(timeout * 1000, 2**62))
        check(self._library.tuttiCommSetTimeout(self._live(), milliseconds))
        self.timeout = timeout

    def check_health(self) -> None:
        """Raises the stored error, for work on a CUDA stream, which has no other way to report one."""
        state = self._ask("ncclCommGetAsyncError")
        if state != IN_PROGRESS:
            check(state)

    def last_call(self) -> CallInfo:
        with self._lock:
            return _library.describe_call(self._library.tuttiCommGetLastCall, self._live())

    def run(self, calls: Any, stream: int | None = NO_STREAM, on_buffers: bool = False) -> bool:
        """Makes a list of calls as a group. The caller keeps the buffers alive.

        With `on_buffers`, `calls` is the first argument of run_on_buffers, and the result is False if that declines.
        """
        with self._lock:
            pointer = self._pointer or self._live()
            if self._is_calling:
                raise UsageError("a signal handler cannot communicate on the communicator whose call it interrupted")
            self._is_calling = True
            try:
                code = (self._run_on_buffers if on_buffers else self._run)(calls, pointer, stream)
                if code != SUCCESS or self._interruption is not None:
                    if code == NOT_PLAIN:
                        return False
                    self._conclude(code)
                return True
            finally:
                self._is_calling = False
                if self._wants_abort:
                    self.abort()

    def complete(self, calls: list[Call], buffers: object) -> None:
        """Runs the calls on this thread if nothing is queued. An interrupted call fails the communicator."""
        if not self._streams or self.drain(0):
            self.run(calls)
            return
        event = self.enqueue(calls, Stream(), buffers)
        try:
            event._await(None)
        except BaseException:
            self.abort()
            raise
        event.wait()

    def enqueue(
        self, calls: list[Call], stream: Stream, buffers: object, finish: Callable[[], None] | None = None
    ) -> Event:
        with self._lock:
            if stream not in self._streams:
                self._streams = {other for other in self._streams if not other._drain(0)} | {stream}
            return stream._enqueue(self, calls, buffers, finish)

    def drain(self, timeout: float | None = None) -> bool:
        """Waits for queued calls, whatever their outcome. Returns False if some still run after `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic() + timeout
        return all(
            stream._drain(None if deadline is None else max(0, deadline - time.monotonic())) for stream in self._streams
        )

    def close(self, timeout: float | None = None) -> None:
        """Waits for queued calls, and aborts those that outlast `timeout` seconds or Ctrl-C."""
        try:
            if self.drain(timeout):
                with self._lock:
                    if not self._is_calling and not self._checks.gi_running:
                        self._end(self._library.ncclCommDestroy)
        finally:
            self.abort()

    def abort(self) -> None:
        if self._lock.acquire(blocking=False):
            is_inside_call = self._is_calling or self._checks.gi_running  # the latter for calls that bypass `run`
            self._lock.release()
            if is_inside_call:  # in a signal handler, where the library would wait for this very thread
                self._wants_abort = True
                return
        self._end(self._library.ncclCommAbort)

    def _end(self, function: Callable[[int], int]) -> None:
        pointer, self._pointer = self._pointer, None
        if pointer is not None:
            (self.free or function)(pointer)
            self.drain()
            _open.discard(self)

    def _live(self) -> int:
        if self._pointer is None:
            raise UsageError("the communicator has been closed or aborted")
        return self._pointer

    def _ask(self, name: str) -> int:
        value = c_int()
        check(getattr(self._library, name)(self._live(), value))
        return value.value

    def _descend(self, make: Callable[[c_void_p], int]) -> int:
        with self._lock:
            return _create(make, self.timeout, self)

    def _conclude(self, code: int) -> None:
        interruption, self._interruption = self._interruption, None
        if interruption is not None:
            raise interruption
        try:
            code = _await_progress(code, self._pointer)
        except BaseException:
            self._wants_abort = True
            raise
        check(code)

    def _check_for_signals(self) -> Generator[int, object, None]:
        """Resumed by the library while a blocking call is stuck, which lets Python run its signal handlers.

        A function would not do: a handler can raise as the function is entered, before any `try`.
        """
        while True:
            try:
                while True:
                    yield self._interruption is not None or self._wants_abort
            except GeneratorExit:
                return
            except BaseException as raised:
                self._interruption = raised


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout > 0:
        raise ValueError(f"the timeout is {timeout}, and must be a positive number of seconds or None")


def _await_progress(code: int, pointer: int | None) -> int:
    """NCCL_COMM_BLOCKING=0 makes any communicator non-blocking."""
    state = c_int(code)
    while state.value == IN_PROGRESS:
        time.sleep(_POLL_S)
        state.value = load().ncclCommGetAsyncError(pointer, state) or state.value
    return state.value


def _create(make: Callable[[c_void_p], int], timeout: float | None, parent: Handle | None = None) -> int:
    """Makes a communicator on another thread, so that this one can give up."""
    check_timeout(timeout)
    library, child, done = load(), c_void_p(), threading.Event()
    parent_pointer = parent._live() if parent is not None else None
    errors: list[Exception] = []

    def work() -> None:
        try:
            code = _await_progress(make(child), parent_pointer or child.value)
            if code != SUCCESS:
                errors.append(last_error(code))
        except Exception as error:
            errors.append(error)
        done.set()

    threading.Thread(target=work, name="tutti-init", daemon=True).start()
    try:
        if not done.wait(None if timeout is None else min(timeout, threading.TIMEOUT_MAX)):
            raise Timeout(f"the other ranks did not all join within {timeout:g} s")
    except BaseException:
        if parent is not None:
            parent.abort()
        elif not child.value:
            done.wait(0.1)  # for the handle, which the library stores as it starts
        library.ncclCommAbort(child)
        raise
    if errors:
        library.ncclCommAbort(child)
        raise errors[0]
    return child.value or 0


@functools.lru_cache(maxsize=None)  # once in each process
def _close_before_fork_exit(process: int) -> None:
    """A worker that multiprocessing has forked ends with _exit, which its peers would take for a death."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        from multiprocessing.util import Finalize

        Finalize(None, _close_all, exitpriority=0)


def _close_all() -> None:
    for handle in list(_open):
        handle.close(0)


@atexit.register
def _stop_queued_calls() -> None:
    """Their buffers are about to be freed. The library tells the peers of the other communicators by itself."""
    for handle in list(_open):
        if not handle.drain(0):
            handle.abort()


def _forget_all() -> None:
    for handle in _open:
        handle._streams = set()
        handle._lock = threading.RLock()
    _open.clear()


os.register_at_fork(after_in_child=_forget_all)
