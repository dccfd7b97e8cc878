"""An OpQueue runs plans in order: on the caller's thread, on a host stream, or on a CUDA stream."""

from __future__ import annotations

from typing import Any

import torch

from .._handle import Handle
from .._streams import Stream
from .plan import Plan
from .work import DeviceWork, QueuedWork, Watcher, Work, check_health


class OpQueue:
    """Operations that run in order: a group's collectives, or its transfers with one peer in one direction."""

    def __init__(self, handle: Handle, *, is_for_transfers: bool) -> None:
        self.handle = handle
        self.watcher = Watcher()
        self._stream = Stream()
        # On the current CUDA stream, a receive would hold up the work that leads to its message.
        self._side_streams: dict[torch.device, Any] | None = {} if is_for_transfers else None
        self._device: torch.device | None = None

    def drain(self) -> None:
        if self.watcher.hooked:
            self.watcher.finish_hooks()
        if self._stream._pending:
            self._stream._drain(None)

    def check_device_work(self) -> None:
        """A failure releases the stream and leaves its outputs undefined, so the last one must not go unreported."""
        if self._device is not None and self.handle.is_open:
            torch.cuda.current_stream(self._device).synchronize()
            check_health(self.handle)

    def run(self, plan: Plan, is_async: bool) -> Work:
        if plan.device is not None:
            return self._run_on_device(plan)
        if is_async:
            event = self.handle.enqueue(plan.calls, self._stream, plan.held, plan.finish if plan.steps else None)
            return QueuedWork(plan.result, event, self.watcher)
        self.handle.run(plan.calls)
        if plan.steps:
            plan.finish()
        return Work(plan.result)

    def _run_on_device(self, plan: Plan) -> Work:
        self._device = plan.device
        with torch.cuda.device(plan.device):
            current = torch.cuda.current_stream(plan.device)
            if self._side_streams is None:
                self.handle.run(plan.calls, current.cuda_stream)
                plan.finish()
                return DeviceWork(plan.result, self.handle, current, None)
            if plan.device not in self._side_streams:
                self._side_streams[plan.device] = torch.cuda.Stream(plan.device)
            side = self._side_streams[plan.device]
            side.wait_stream(current)
            self.handle.run(plan.calls, side.cuda_stream)
            for tensor in plan.held:
                tensor.record_stream(side)
            return DeviceWork(plan.result, self.handle, side, plan.finish)
