"""Keeps a group's collectives in one order on every rank, though callbacks of futures start some of them.

The order is the one that the program would have if each future's callbacks ran as soon as they were added. So once a
future has been handed out, the program's later collectives queue here behind its completion, without holding up their
caller. Those that a callback starts go ahead of the queue.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import Callable

# A callback that uses no processor for this long is taken to wait for something that is queued behind it. Tutti's own
# waits wake far more often.
_STALL_S = 2.0


class _Thread(threading.local):
    sequencer: Sequencer | None = None  # whose steps it runs


this_thread = _Thread()


class Sequencer:
    def __init__(self) -> None:
        # Each stays until it has ended. Its flag says whether later steps may pass it if it stalls.
        self.steps: deque[tuple[Callable[[], None], bool]] = deque()
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._runner: threading.Thread | None = None
        self._is_watched = self._is_stopped = False

    def holds_back(self) -> bool:
        """Whether a collective of this thread has to wait its turn."""
        return bool(self.steps) and threading.current_thread() is not self._runner

    def append(self, step: Callable[[], None], *, may_be_passed: bool = False) -> None:
        """`step` must not raise."""
        with self._changed:
            self.steps.append((step, may_be_passed))
            if self._runner is None:
                self._runner = self._start(self._run)
            if may_be_passed and not self._is_watched:
                self._is_watched = True
                self._start(self._watch)
            self._changed.notify_all()

    def drain(self) -> None:
        with self._changed:
            while self.holds_back():
                self._changed.wait(_STALL_S / 10)

    def stop(self) -> None:
        """The operations must have ended."""
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        if this_thread.sequencer is not self:
            for thread in self._threads:
                thread.join()

    def _start(self, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name="tutti-futures", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()
        return thread

    def _await_steps(self) -> bool:
        self._changed.wait_for(lambda: self.steps or self._is_stopped)
        return bool(self.steps)

    def _run(self) -> None:
        this_thread.sequencer = self
        while True:
            with self._changed:
                if not self._await_steps():
                    self._runner = None
                    return
                step = self.steps[0][0]
            step()
            del step  # or its tensors would last until the next one came
            with self._changed:
                if threading.current_thread() is not self._runner:
                    return
                self.steps.popleft()
                self._changed.notify_all()

    def _watch(self) -> None:
        """Lets the queue go on, on a new thread, behind a callback that has stalled."""
        with self._changed:
            while self._await_steps():
                before, deadline = self._processor_time(), time.monotonic() + _STALL_S
                while self.steps and time.monotonic() < deadline:
                    self._changed.wait(deadline - time.monotonic())
                if self.steps and self.steps[0][1] and self._processor_time() == before:
                    self.steps.popleft()
                    self._runner = self._start(self._run)
                    self._changed.notify_all()

    def _processor_time(self) -> int:
        assert self._runner is not None and self._runner.ident is not None
        return time.clock_gettime_ns(time.pthread_getcpuclockid(self._runner.ident))
