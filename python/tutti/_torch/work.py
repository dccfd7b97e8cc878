"""The handles that operations return."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor

from .._handle import Handle
from .._library import Error, Timeout
from .._streams import Event


class _Callbacks(threading.local):
    depth = 0


_callbacks = _Callbacks()


def translate(error: Error) -> Exception:
    text = f"Tutti: {error}"
    if isinstance(error, Timeout) and "TUTTI_" not in text:
        text += "; the limit is the timeout of the process group"
    elif "ranks disagree" in text and "(count 3, u64, " in text:
        text += "; a transfer of 3 u64 carries a tag, so only one side may have given one"
    failure: Exception = dist.DistBackendError(text)
    return failure


def check_health(handle: Handle) -> None:
    try:
        handle.check_health()
    except Error as error:
        raise translate(error) from None


class Work(dist.Work):
    """An operation that needs no waiting for. `check` raises if it has turned out wrong."""

    def __init__(self, result: list[Tensor], check: Callable[[], None] | None = None) -> None:
        dist.Work.__init__(self)
        self._result, self._check = result, check

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._check is not None:
            self._check()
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


class QueuedWork(Work):
    """An operation on a host stream. `check` runs once, in the first wait to succeed."""

    def __init__(self, result: list[Tensor], event: Event, watcher: Watcher) -> None:
        super().__init__(result)
        self.event, self._watcher = event, watcher
        self._promises: list[Any] = []
        self._turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        if not self.event._await(seconds if seconds > 0 else None):
            raise dist.DistBackendError(f"Tutti: timed out after waiting {seconds:g} s; the operation is still running")
        self.keep_promises()
        _outcome(self.event, self._result)
        check, self._check = self._check, None
        if check is not None:
            check()
        return True

    def is_completed(self) -> bool:
        return self.event._await(0)

    def get_future(self) -> Any:
        # Only an exception in a callback gives a future an error that C++ can see.
        promise, event, result = torch.futures.Future(), self.event, self._result
        future = promise.then(lambda _: _outcome(event, result))
        self._promises.append(promise)
        # A callback may wait for this future, on the very thread that would complete it.
        if event._await(None if _callbacks.depth else 0):
            self.keep_promises()
            return future
        if torch._C._current_graph_task_id() != -1:
            # DDP would wait for the future in C++ when the backward pass ends, where Ctrl-C is not heard.
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)
            caller = sys._getframe().f_back
            if caller is not None and caller.f_code.co_name != "_engine_run_backward":
                self._turn = threading.RLock()
                self._watcher.hooked.append(self)
        self._watcher.watch(self)
        return future

    def keep_promises(self) -> None:
        with self._turn:
            while self._promises:
                _callbacks.depth += 1
                try:
                    with contextlib.suppress(IndexError):  # another thread came first
                        self._promises.pop(0).set_result(None)
                finally:
                    _callbacks.depth -= 1


def _outcome(event: Event, result: list[Tensor]) -> list[Tensor]:
    try:
        event.wait()
    except Error as error:
        raise translate(error) from None
    return result


class Watcher:
    """Completes the futures of one stream's operations, on a thread that starts with the first of them."""

    def __init__(self) -> None:
        self._works: queue.SimpleQueue[QueuedWork | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="tutti-futures", daemon=True)
        self._lock = threading.Lock()
        self.hooked: list[QueuedWork] = []  # whose futures went to Python code in a backward pass

    def finish_hooks(self) -> None:
        """A DDP hook's callbacks may communicate, as PowerSGD's do, so they must end before the next call starts.

        Otherwise the ranks would race to different orders, and calls of one size would be mixed up unnoticed.
        """
        while self.hooked and not _callbacks.depth:
            work = self.hooked[0]
            work.event._await(None)
            work.keep_promises()
            self.hooked = self.hooked[1:]

    def watch(self, work: QueuedWork) -> None:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        self._works.put(work)

    def stop(self) -> None:
        """The operations must have ended."""
        self._works.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        for work in iter(self._works.get, None):
            assert work is not None
            work.event._await(None)
            work.keep_promises()
            del work  # or its tensors would last until the next one came


class DeviceWork(Work):
    """An operation on a CUDA stream. Waiting orders the current stream after it, and does not hold up the host."""

    def __init__(self, result: list[Tensor], handle: Handle, stream: Any, finish: Callable[[], None] | None) -> None:
        super().__init__(result, finish)
        self._handle, self._device, self._event = handle, stream.device, stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        check_health(self._handle)
        torch.cuda.current_stream(self._device).wait_event(self._event)
        finish, self._check = self._check, None
        if finish is not None:
            finish()
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())
