"""send and recv, as tagged messages. They have a communicator of their own, so that collectives can pass them."""

from __future__ import annotations

import threading
from typing import Callable

import torch
from torch import Tensor

from .._handle import Handle
from .._mailbox import Mailbox
from .plan import Plan, elements
from .work import MessageWork, Work


class Transfers:
    def __init__(self, handle: Handle) -> None:
        self.mailbox = Mailbox(handle)
        self._threads: list[threading.Thread] = []

    def start(self, is_send: bool, tensor: Tensor, peer: int, tag: int) -> Work:
        if not -(2**31) <= tag < 2**31:
            raise ValueError(f"the tag is {tag}, and must fit a signed integer of 32 bits")
        plan, on_host = Plan([tensor]), tensor
        if tensor.is_cuda and is_send:
            on_host = tensor.detach().cpu()
        elif tensor.is_cuda:
            on_host = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            plan.steps.append(lambda: tensor.copy_(on_host))
        address = plan.read(on_host) if is_send else plan.write(on_host)
        message = self.mailbox.start(is_send, (address, *elements(tensor)), peer, tag, plan.held)
        return MessageWork(plan.result, message, plan.finish if plan.steps else None, self._spawn)

    def stop(self) -> None:
        """The messages must have ended."""
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def _spawn(self, complete: Callable[[], None]) -> None:
        """Messages end in any order, and a callback may wait for any other, so each future has a thread."""
        thread = threading.Thread(target=complete, name="tutti-futures", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
