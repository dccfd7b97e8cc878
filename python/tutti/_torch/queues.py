"""An OpQueue runs a group's collectives in order: on the caller's thread, on a host stream, or on a CUDA stream."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from .._handle import Call, Handle
from .._streams import Stream
from .plan import Plan
from .sequencer import Sequencer
from .work import DeviceWork, QueuedWork, Work, check_health


class OpQueue:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.sequencer = Sequencer()
        self.given_up: QueuedWork | None = None  # the last whose wait timed out or was interrupted
        self.stream = Stream()
        self._device: torch.device | None = None

    def drain(self) -> None:
        if self.sequencer.steps:
            self.sequencer.drain()
        if self.stream._pending:
            self.stream._drain(None)

    def check_device_work(self) -> None:
        """A failure leaves the stream's outputs undefined, so the last one must not go unreported."""
        if self._device is not None and self.handle.is_open:
            check_health(self.handle)
            torch.cuda.current_stream(self._device).synchronize()
            check_health(self.handle)

    def run(self, plan: Plan, is_async: bool) -> Work:
        """Drain first for a blocking call."""
        if plan.device is not None:
            return self._run_on_device(plan)
        if is_async:
            return self.start(plan.calls, plan.result, plan.held, plan.finish if plan.steps else None)
        self.handle.run(plan.calls)
        if plan.steps:
            plan.finish()
        return Work(plan.result)

    def start(self, calls: list[Call], result: list[Tensor], held: object, finish: Callable[[], None] | None) -> Work:
        if not self.sequencer.steps or not self.sequencer.holds_back():
            return QueuedWork(result, self, self.handle.enqueue(calls, self.stream, held, finish))
        work = QueuedWork(result, self, None)
        self.sequencer.append(lambda: work.start(lambda: self.handle.enqueue(calls, self.stream, held, finish)))
        return work

    def _run_on_device(self, plan: Plan) -> Work:
        self.sequencer.drain()
        self._device = plan.device
        with torch.cuda.device(plan.device):
            current = torch.cuda.current_stream(plan.device)
            self.handle.run(plan.calls, current.cuda_stream)
            plan.finish()
            return DeviceWork(plan.result, self.handle, current)
