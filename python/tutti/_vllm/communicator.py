"""Sends the collectives of one of vLLM's groups through Tutti, on one host or several."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator

from .._torch.groups import state_of
from ..torch import handle


class TuttiCommunicator(CpuCommunicator):
    """What it does not override goes through torch.distributed, whose backend is Tutti as well."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._handle = handle(self.device_group)
        self._plain_sum = state_of(self.device_group).plain_sum

    def _all_group_ranks_share_shm_group_name(self) -> bool:
        """Keeps the base class from using vLLM's own shared-memory kernel."""
        return False

    def all_reduce(self, input_: Tensor) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return torch.ops.tutti.all_reduce(input_, self._handle)
        return input_ if self._plain_sum(input_) else super().all_reduce(input_)
