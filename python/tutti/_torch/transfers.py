"""send and recv. They have a communicator of their own, since uneven collectives are made of transfers too."""

from __future__ import annotations

import sys
import threading
from collections import deque

import torch
import torch.distributed as dist
from torch import Tensor

from .._handle import Handle
from .lanes import Lane
from .plan import Plan, elements
from .work import Work


def _is_blocking() -> bool:
    """Whether the caller is dist.send or dist.recv, which call isend or irecv and wait at once.

    Such a call may stay on its thread, unless there is another, whose transfer it might keep from starting.
    """
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    caller = frame.f_back
    return (
        caller is not None
        and caller.f_code.co_name in ("send", "recv")
        and caller.f_globals is frame.f_globals is vars(dist.distributed_c10d)
        and all(
            thread.name == "tutti-futures" or thread is threading.current_thread() for thread in threading.enumerate()
        )
    )


def _check_tag(sent: int, expected: int, peer: int) -> None:
    if sent != expected:
        raise dist.DistBackendError(
            f"Tutti: the next message from rank {peer} has tag {sent}, but the receive has tag {expected}; messages "
            "are received in the order of their sending"
        )


class Transfers:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.lanes: dict[tuple[str, int], Lane] = {}
        self._own_messages: deque[tuple[Tensor, int]] = deque()
        self._own_receives: deque[tuple[Tensor, list[tuple[Tensor, int]]]] = deque()

    def send(self, tensor: Tensor, peer: int, tag: int) -> Work:
        if peer == self.handle.rank:
            self._own_messages.append((tensor.detach().clone(), tag))
            self._deliver()
            return Work([tensor])
        plan = Plan([tensor])
        for part in (self._label(tensor, tag), tensor) if tag else (tensor,):
            plan.calls.append(("ncclSend", (plan.read(part), *elements(part), peer)))
        return self._run(plan, "send", peer)

    def recv(self, tensor: Tensor, peer: int, tag: int) -> Work:
        if peer == self.handle.rank:
            return self._recv_own(tensor, tag)
        plan = Plan([tensor])
        if tag:
            label = self._label(tensor, tag)
            plan.calls.append(("ncclRecv", (plan.write(label), *elements(label), peer)))
            plan.steps.append(lambda: _check_tag(int(label.view(torch.int64)[0]), tag, peer))
        plan.calls.append(("ncclRecv", (plan.write(tensor), *elements(tensor), peer)))
        return self._run(plan, "recv", peer)

    @staticmethod
    def _label(tensor: Tensor, tag: int) -> Tensor:
        """Goes before a message whose tag is not 0. Its odd size and type keep it from passing for a message."""
        return torch.full((3,), tag, dtype=torch.int64, device=tensor.device).view(torch.uint64)

    def _run(self, plan: Plan, direction: str, peer: int) -> Work:
        lane = self.lanes.get((direction, peer)) or self.lanes.setdefault(
            (direction, peer), Lane(self.handle, is_for_transfers=True)
        )
        return lane.run(plan, not (_is_blocking() and self.handle.drain(0)))

    def _recv_own(self, tensor: Tensor, tag: int) -> Work:
        slot: list[tuple[Tensor, int]] = []
        self._own_receives.append((tensor, slot))
        self._deliver()

        def check() -> None:
            if not slot:
                raise dist.DistBackendError("Tutti: a rank waits for a message from itself that it has not sent")
            message, sent_tag = slot[0]
            _check_tag(sent_tag, tag, self.handle.rank)
            if not _fits(message, tensor):
                raise dist.DistBackendError(
                    f"Tutti: a rank sends itself {message.numel()} of {message.dtype}, but receives {tensor.numel()} "
                    f"of {tensor.dtype}"
                )

        return Work([tensor], check)

    def _deliver(self) -> None:
        while self._own_messages and self._own_receives:
            (message, tag), (tensor, slot) = self._own_messages.popleft(), self._own_receives.popleft()
            if _fits(message, tensor):
                with torch.inference_mode():
                    tensor.copy_(message.reshape(tensor.shape))
            slot.append((message, tag))


def _fits(message: Tensor, tensor: Tensor) -> bool:
    return (message.dtype, message.numel()) == (tensor.dtype, tensor.numel())
