"""Host streams and events. They keep the buffers of queued calls alive until those calls have ended."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import deque
from ctypes import c_void_p
from typing import Callable

from ._library import IN_PROGRESS, SUCCESS, CallInfo, Error, check, describe_call, last_error, load

# Signal handlers run only between waits.
_SLICE_MS = 50


class Event:
    """A place in a stream, from `Stream.record`."""

    def __init__(self, stream: Stream, buffers: object, finish: Callable[[], None] | None) -> None:
        self._library = stream._library
        self._handle = c_void_p()
        self._stream: Stream | None = stream  # None once this is reached
        self._buffers, self._finish = buffers, finish
        self._error: Exception | None = None

    def __del__(self) -> None:
        self._library.tuttiEventDestroy(self._handle)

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
        return describe_call(self._library.tuttiEventGetCall, self._handle.value)

    def _await(self, timeout: float | None) -> bool:
        stream = self._stream
        if stream is None:
            return True
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left_ms = max(0.0, (deadline - time.monotonic()) * 1000)
            code = self._library.tuttiEventWait(self._handle, math.ceil(min(left_ms, _SLICE_MS)))
            if code != IN_PROGRESS:
                stream._settle(self if code == SUCCESS else None)
                return True
            if left_ms == 0:
                return False

    def _end(self, error: Error | None) -> None:
        self._error = error
        if error is None and self._finish is not None:
            try:
                self._finish()
            except Exception as failure:  # for whoever waits for this event, who may be another thread
                self._error = failure
        self._stream = self._buffers = self._finish = None


class Stream:
    """Calls that are given a stream return at once, and run in order on the library's progress thread."""

    def __init__(self) -> None:
        self._library = load()
        self._handle = c_void_p()
        self._lock = threading.RLock()
        self._pending: deque[Event] = deque()
        check(self._library.tuttiStreamCreate(self._handle))
        weakref.finalize(self, self._library.tuttiStreamDestroy, self._handle).atexit = False

    def record(self) -> Event:
        """An event after the calls queued so far."""
        return self._enqueue(None, None, None)

    def query(self) -> bool:
        """Whether every call has ended. Raises the error of one that failed."""
        return self.record().query()

    def synchronize(self) -> None:
        """Waits for every call, and raises the error of one that failed."""
        self.record().wait()

    def _enqueue(self, submit: Callable[[], None] | None, buffers: object, finish: Callable[[], None] | None) -> Event:
        """Records an event after `submit`. The thread that first sees it reached runs `finish`."""
        event = Event(self, buffers, None)
        with self._lock:
            self._settle()
            try:
                if submit is not None:
                    submit()
                event._finish = finish
            finally:  # an interrupt may come after the calls were queued, and their buffers must still be kept
                self._pending.append(event)
                code = self._library.tuttiEventRecord(self._handle, event._handle)
        check(code)
        return event

    def _settle(self, passed: Event | None = None) -> None:
        """Ends the events that have been reached, in order. `passed` is known to have had no error before it."""
        with self._lock:
            while self._pending and (passed is None or passed._stream is not None):
                event = self._pending[0]
                code = SUCCESS if passed is not None else self._library.tuttiEventWait(event._handle, 0)
                if code == IN_PROGRESS:
                    return
                event._end(None if code == SUCCESS else last_error(code))
                if self._pending and self._pending[0] is event:
                    self._pending.popleft()

    def _drain(self, timeout: float | None) -> bool:
        """Waits for the calls queued so far, whatever their outcome."""
        with self._lock:
            last = self._pending[-1] if self._pending else None
        return last is None or last._await(timeout)
