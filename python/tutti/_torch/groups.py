"""The two shapes in which PyTorch takes a backend that is written in Python."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from .group_state import GroupState
from .operations import Operations

OLDEST_TORCH = "2.10"
_CAN_SUBCLASS_BACKEND = "rank" in (c10d.Backend.__init__.__doc__ or "")


def _devices() -> list[torch.device]:
    return [torch.device("cpu"), *([torch.device("cuda")] if torch.backends.cuda.is_built() else [])]


class BackendTutti(Operations, c10d.Backend):
    """What PyTorch's dispatcher calls, from 2.14 on. It can serve part of a group, as in "cpu:tutti,cuda:nccl"."""

    def __init__(self, state: GroupState) -> None:
        c10d.Backend.__init__(self, state.planner.rank, state.planner.size)
        self._adopt(state)


class ProcessGroupTutti(Operations, dist.ProcessGroup):
    """A whole group. Python's callers reach it directly, which spares them a round trip through C++."""

    def __init__(self, state: GroupState) -> None:
        dist.ProcessGroup.__init__(self, state.planner.rank, state.planner.size)
        self._adopt(state)
        self._name = self._description = ""
        self._backend: Operations = self
        if _CAN_SUBCLASS_BACKEND:
            self._backend = BackendTutti(state)
            self._set_default_backend(self.BackendType.CUSTOM)
            for device in _devices():
                self._register_backend(device, self.BackendType.CUSTOM, self._backend)

    # PyTorch would look for all of these in a backend or a store, which this group may lack in C++.

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Any:
        return self._state.store

    def _get_backend(self, device: torch.device) -> Operations:
        return self._backend

    @property
    def _device_types(self) -> list[torch.device]:
        return _devices()


def create(store: Any, rank: int, size: int, timeout: timedelta, *, is_alone: bool) -> Operations:
    if torch.__version__ < OLDEST_TORCH:  # which compares as a version
        raise RuntimeError(f"Tutti needs PyTorch {OLDEST_TORCH} or later, and this is {torch.__version__}")
    if not is_alone and not _CAN_SUBCLASS_BACKEND:
        raise ValueError(
            f"in PyTorch {torch.__version__} a backend written in Python cannot share a group with another; use "
            'PyTorch 2.14 or later, or new_group(backend="tutti")'
        )
    return (ProcessGroupTutti if is_alone else BackendTutti)(GroupState(store, rank, size, timeout))
