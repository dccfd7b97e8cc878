"""Host streams and events. They keep the buffers of queued calls alive until those calls have ended."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import deque
from ctypes import c_void_p
from typing import TYPE_CHECKING, Callable

from ._library import IN_PROGRESS, SUCCESS, CallInfo, check, describe_call, last_error, load, make_error, native

if TYPE_CHECKING:
    from ._handle import Call, Handle

# Signal handlers run only between waits.
_SLICE_MS = 50


def wait_in_slices(wait: Callable[[int, int], int], handle: int, timeout: float | None) -> int:
    """Calls a function such as tuttiEventWait until it has an outcome, or `timeout` seconds have passed."""
    if timeout is None:
        while (code := wait(handle, _SLICE_MS)) == IN_PROGRESS:
            pass
        return code
    deadline = time.monotonic() + timeout
    while True:
        left_ms = max(0.0, (deadline - time.monotonic()) * 1000)
        code = wait(handle, math.ceil(min(left_ms, _SLICE_MS)))
        if code != IN_PROGRESS or left_ms == 0:
            return code


class Event:
    """A place in a stream, from `Stream.record`."""

    _handle = 0
    _finish: Callable[[], None] | None = None
    _error: Exception | None = None

    def __init__(self, stream: Stream, buffers: object) -> None:
        self._native = stream._native
        self._stream: Stream | None = stream  # None once this is reached
        self._buffers = buffers

    def __del__(self) -> None:
        self._native.destroy(self._handle)

    def query(self) -> bool:
        """Whether the calls before the event have ended. Raises the error of one that failed."""
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the calls before the event, and raises the error of one that failed.

        After `timeout` seconds it returns False. The calls go on then, as they do after Ctrl-C.
        """
        if not self._await(timeout):
            return False
        if self._error is not None:
            raise self._error
        return True

    def last_call(self) -> CallInfo:
        """Waits, and says how the last call before the event ran."""
        self.wait()
        return describe_call(load().tuttiEventGetCall, self._handle)

    def _await(self, timeout: float | None) -> bool:
        stream = self._stream
        if stream is None:
            return True
        code = wait_in_slices(self._native.wait, self._handle, timeout)
        if code != IN_PROGRESS:
            stream._settle(self if code == SUCCESS else None)
        return code != IN_PROGRESS

    def _end(self, code: int) -> None:
        if code != SUCCESS:
            self._error = make_error(code, load().tuttiEventGetError(self._handle))
        elif self._finish is not None:
            try:
                self._finish()
            except Exception as failure:  # for whoever waits for this event, who may be another thread
                self._error = failure
        self._stream = self._buffers = self._finish = None


class Stream:
    """Calls that are given a stream return at once, and run in order on the library's progress thread."""

    def __init__(self) -> None:
        self._native = native()
        self._handle = c_void_p()
        self._lock = threading.RLock()
        self._pending: deque[Event] = deque()
        check(load().tuttiStreamCreate(self._handle))
        self._pointer = self._handle.value
        weakref.finalize(self, load().tuttiStreamDestroy, self._handle).atexit = False

    def record(self) -> Event:
        """An event after the calls queued so far."""
        return self._enqueue(None, [], None, None)

    def wait_event(self, event: Event) -> None:
        """Returns at once. The stream's later calls wait for the event, and fail if it does."""
        check(load().tuttiStreamWaitEvent(self._handle, event._handle))

    def query(self) -> bool:
        """Whether every call has ended. Raises the error of one that failed."""
        return self.record().query()

    def synchronize(self) -> None:
        """Waits for every call, and raises the error of one that failed."""
        self.record().wait()

    def _enqueue(
        self, handle: Handle | None, calls: list[Call], buffers: object, finish: Callable[[], None] | None
    ) -> Event:
        """Records an event after the calls. The thread that first sees it reached runs `finish`."""
        event = Event(self, buffers)
        with self._lock:
            if self._pending:
                self._settle()
            try:
                if handle is not None:
                    handle.run(calls, self._pointer)
                event._finish = finish
            finally:  # an interrupt may come after the calls were queued, and their buffers must still be kept
                self._pending.append(event)
                event._handle = self._native.record(self._pointer)
        if event._handle < 0:
            code, event._handle = -event._handle, 0
            raise last_error(code)
        return event

    def _settle(self, passed: Event | None = None) -> None:
        """Ends the events that have been reached, in order. `passed` is known to have had no error before it."""
        pending = self._pending
        with self._lock:
            while pending and (passed is None or passed._stream is not None):
                event = pending[0]
                code = SUCCESS if passed is not None else self._native.wait(event._handle, 0)
                if code == IN_PROGRESS:
                    return
                event._end(code)
                if pending and pending[0] is event:
                    pending.popleft()

    def _drain(self, timeout: float | None) -> bool:
        """Waits for the calls queued so far, whatever their outcome."""
        with self._lock:
            last = self._pending[-1] if self._pending else None
        return last is None or last._await(timeout)
