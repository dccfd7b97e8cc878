"""The handles that operations return."""

from __future__ import annotations

import threading
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor

from .._handle import Handle
from .._library import CallInfo, Error, Timeout
from .._mailbox import Message
from .._streams import Event
from .compiler import never_compiled
from .sequencer import this_thread

if TYPE_CHECKING:
    from .queues import OpQueue

_init_work = dist.Work.__init__


def translate(error: Error) -> Exception:
    text = f"Tutti: {error}"
    if isinstance(error, Timeout) and "TUTTI_" not in text:
        text += "; the limit is the timeout of the process group"
    failure: Exception = dist.DistBackendError(text)
    return failure


def check_health(handle: Handle) -> None:
    try:
        handle.check_health()
    except Error as error:
        raise translate(error) from None


@never_compiled
class Work(dist.Work):
    """An operation that needs no waiting for."""

    after_wait: Callable[[], None] | None = None  # runs once, in the first wait to succeed

    def __init__(self, result: list[Tensor]) -> None:
        _init_work(self)
        self._result = result

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self.wait()
        except Exception as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        return self._result

    def synchronize(self) -> None:
        self.wait()

    def get_future(self) -> Any:
        self.wait()
        future = torch.futures.Future(devices=list({tensor.device for tensor in self._result if tensor.is_cuda}))
        future.set_result(self._result)
        return future

    def _run_after_wait(self) -> None:
        step, self.after_wait = self.after_wait, None
        if step is not None:
            step()


@never_compiled
class PendingWork(Work):
    """An operation that goes on in the background."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        if not self._await(seconds if seconds > 0 else None):
            raise dist.DistBackendError(f"Tutti: timed out after waiting {seconds:g} s; the operation is still running")
        self._raise_failure()
        if self.after_wait is not None:
            self._run_after_wait()
        return True

    def is_completed(self) -> bool:
        return self._await(0)

    def last_call(self) -> CallInfo:
        raise NotImplementedError

    def _await(self, timeout: float | None) -> bool:
        """Whether it has ended in time, whatever the outcome."""
        raise NotImplementedError

    def _raise_failure(self) -> None:
        raise NotImplementedError

    def _make_future(self) -> tuple[Any, Callable[[], None]]:
        """The future, and a function that waits for the operation and completes it."""
        promise, outcome = torch.futures.Future(), [self]

        def deliver(_: object) -> list[Tensor]:  # only an exception in a callback is one that C++ can see
            work = outcome.pop()
            work._raise_failure()
            return work._result

        def complete() -> None:
            self._await(None)
            promise.set_result(None)

        return promise.then(deliver), complete


@never_compiled
class QueuedWork(PendingWork):
    """A collective on a host stream. Without an event, it still waits its turn in the sequencer."""

    _refusal: Exception | None = None

    def __init__(self, result: list[Tensor], queue: OpQueue, event: Event | None) -> None:
        _init_work(self)
        self._result, self._queue, self._event = result, queue, event
        if event is None:
            self._started = threading.Event()

    def start(self, enqueue: Callable[[], Event]) -> None:
        try:
            self._event = enqueue()
        except Exception as error:
            self._refusal = error
        self._started.set()

    def last_call(self) -> CallInfo:
        assert self._event is not None
        return self._event.last_call()

    def get_future(self) -> Any:
        future, complete = self._make_future()
        sequencer = self._queue.sequencer
        # A callback may wait for this future, on the very thread that would complete it.
        if this_thread.sequencer is not None or (not sequencer.steps and self._await(0)):
            complete()
            return future
        is_in_backward = torch._C._current_graph_task_id() != -1
        if is_in_backward:
            # DDP would wait for the future in C++ when the backward pass ends, where Ctrl-C is not heard.
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)
        sequencer.append(complete, may_be_passed=not is_in_backward)
        return future

    def _await(self, timeout: float | None) -> bool:
        has_ended = False
        try:
            if self._event is None:
                start = time.monotonic()
                if not self._started.wait(timeout):
                    return False
                timeout = timeout and max(0, timeout - (time.monotonic() - start))
            has_ended = self._event is None or self._event._await(timeout)
            return has_ended
        finally:
            if not has_ended and timeout != 0:
                self._queue.given_up = self

    def _raise_failure(self) -> None:
        error = self._refusal if self._event is None else self._event._error
        if error is not None:
            raise (translate(error) if isinstance(error, Error) else error) from None


@never_compiled
class MessageWork(PendingWork):
    """A send or a receive. `finish` runs once it has succeeded, and `spawn` runs a function on a new thread."""

    def __init__(
        self, result: list[Tensor], message: Message, finish: Callable[[], None] | None, spawn: Callable[..., None]
    ) -> None:
        super().__init__(result)
        self._message, self._finish, self._spawn = message, finish, spawn
        self._lock = threading.RLock()

    def last_call(self) -> CallInfo:
        return self._message.last_call()

    def _source_rank(self) -> int:
        self.wait()
        return self._message.peer()

    source_rank = _source_rank

    def get_future(self) -> Any:
        future, complete = self._make_future()
        if self._await(0):
            complete()
        else:
            self._spawn(complete)
        return future

    def _await(self, timeout: float | None) -> bool:
        if not self._message.wait(timeout):
            return False
        with self._lock:
            if self._finish is not None and self._message.error is None:
                self._finish()
            self._finish = None
        return True

    def _raise_failure(self) -> None:
        if self._message.error is not None:
            raise translate(self._message.error)


@never_compiled
class DeviceWork(Work):
    """An operation on a CUDA stream. Waiting orders the current stream after it, and does not hold up the host."""

    def __init__(self, result: list[Tensor], handle: Handle, stream: Any) -> None:
        super().__init__(result)
        self._handle, self._device, self._event = handle, stream.device, stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        check_health(self._handle)
        torch.cuda.current_stream(self._device).wait_event(self._event)
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())
