"""send and recv. They have a communicator of their own, since uneven collectives are made of transfers too."""

from __future__ import annotations

import sys
import threading
from collections import deque
from types import FrameType

import torch
import torch.distributed as dist
from torch import Tensor

from .._handle import Handle
from .plan import Plan, elements
from .queues import OpQueue
from .work import Work

_CALLERS = ("send", "recv", "batch_isend_irecv")
_MOST_FRAMES = 20  # room for those that __torch_function__ and the profiler add


def _find_caller() -> FrameType | None:
    """Blocking and batched transfers reach a group as isend and irecv do. Only the stack tells them apart."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MOST_FRAMES):
        if frame is None or (frame.f_globals is vars(dist.distributed_c10d) and frame.f_code.co_name in _CALLERS):
            return frame
        frame = frame.f_back
    return None


def _is_only_thread() -> bool:
    return all(other.name == "tutti-futures" or other is threading.current_thread() for other in threading.enumerate())


def _check_tag(sent: int, expected: int, peer: int) -> None:
    if sent != expected:
        raise dist.DistBackendError(
            f"Tutti: the next message from rank {peer} has tag {sent}, but the receive has tag {expected}; messages "
            "are received in the order of their sending"
        )


class Transfers:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.queues: dict[tuple[str, int], OpQueue] = {}
        self._batch: tuple[object, list[Plan]] = None, []
        self._own_messages: deque[tuple[Tensor, int]] = deque()
        self._own_receives: deque[tuple[Tensor, list[tuple[Tensor, int]]]] = deque()

    def send(self, tensor: Tensor, peer: int, tag: int) -> Work | None:
        if peer == self.handle.rank:
            self._own_messages.append((tensor.detach().clone(), tag))
            self._deliver()
            return Work([tensor])
        plan = Plan([tensor])
        for part in (self._label(tensor, tag), tensor) if tag else (tensor,):
            plan.calls.append(("ncclSend", (plan.read(part), *elements(part), peer)))
        return self._run(plan, "send", peer)

    def recv(self, tensor: Tensor, peer: int, tag: int) -> Work | None:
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

    def _queue(self, kind: str, peer: int) -> OpQueue:
        return self.queues.get((kind, peer)) or self.queues.setdefault(
            (kind, peer), OpQueue(self.handle, is_for_transfers=True)
        )

    def _run(self, plan: Plan, direction: str, peer: int) -> Work | None:
        caller = _find_caller()
        is_in_batch = caller is not None and caller.f_code.co_name == "batch_isend_irecv"
        if plan.device is None:
            # A blocking call would keep another thread's transfer from starting.
            blocks = caller is not None and not is_in_batch and _is_only_thread() and self.handle.drain(0)
            return self._queue(direction, peer).run(plan, not blocks)
        whole = self._add_to_batch(caller.f_locals["p2p_op_list"], plan) if caller and is_in_batch else plan
        return None if whole is None else self._queue("cuda", 0).run(whole, True)

    def _add_to_batch(self, operations: list[dist.P2POp], plan: Plan) -> Plan | None:
        """Transfers of CUDA tensors run one after another unless they are one group, which starts with the last."""
        plans = [*self._batch[1], plan] if self._batch[0] is operations else [plan]
        if len(plans) < sum(op.tensor.is_cuda and op.group_peer != self.handle.rank for op in operations):
            self._batch = operations, plans
            return None
        self._batch = None, []
        return Plan.of_all(plans)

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
