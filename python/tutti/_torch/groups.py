"""The two shapes in which PyTorch takes a backend that is written in Python."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any, Callable, Sequence

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from . import patches
from .compiler import never_compiled
from .dispatch import count_modes, dispatch, has_no_data, intercepts_calls, note_served, tensors_in
from .group_state import GroupState
from .operations import Operations
from .work import Work

OLDEST_TORCH = "2.10"
_CAN_SUBCLASS_BACKEND = "rank" in (c10d.Backend.__init__.__doc__ or "")
_OLDER_NAMES = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
}


def _devices() -> list[torch.device]:
    return [torch.device("cpu"), *([torch.device("cuda")] if torch.backends.cuda.is_built() else [])]


@never_compiled
class BackendTutti(Operations, c10d.Backend):
    """What PyTorch's dispatcher calls, from 2.14 on. It can serve part of a group, as in "cpu:tutti,cuda:nccl"."""

    def __init__(self, state: GroupState) -> None:
        c10d.Backend.__init__(self, state.planner.rank, state.planner.size)
        Operations.__init__(self, state)

    @property
    def options(self) -> Any:
        return c10d.Backend.Options("tutti", self._state.timeout)

    def as_group(self) -> ProcessGroupTutti:
        return ProcessGroupTutti(self._state)

    def split(self, store: Any, ranks: Sequence[int], opts: Any) -> BackendTutti | None:
        state = self._state.split(store, ranks, opts._timeout)
        return None if state is None else BackendTutti(state)

    def allreduce(self, *arguments: Any, **named: Any) -> Any:
        return note_served(super().allreduce(*arguments, **named))

    def _route(self, method: str, name: str, arguments: tuple[Any, ...], run: Callable[[], Work]) -> Any:
        return note_served(super()._route(method, name, arguments, run))


@never_compiled
class ProcessGroupTutti(Operations, dist.ProcessGroup):
    """A whole group, which its callers reach directly. dispatch.py says when it takes the dispatcher's way."""

    options = None

    def __init__(self, state: GroupState) -> None:
        dist.ProcessGroup.__init__(self, state.planner.rank, state.planner.size)
        Operations.__init__(self, state)
        self._name = self._description = ""
        self._backend: Operations = self
        # Its methods are PyTorch's own, which call the dispatcher.
        self._plain = dist.ProcessGroup(state.store, state.planner.rank, state.planner.size)
        if _CAN_SUBCLASS_BACKEND:
            self._backend = BackendTutti(state)
            for group in self, self._plain:
                group._set_default_backend(self.BackendType.CUSTOM)
                for device in _devices():
                    group._register_backend(device, self.BackendType.CUSTOM, self._backend)

    def as_group(self) -> ProcessGroupTutti:
        return self

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Any = None,
    ) -> ProcessGroupTutti | None:
        name = group_name or f"{self._name}:split:{list(ranks)}"
        state = self._state.split(dist.PrefixStore(f"{name}/", self._state.store), ranks, timeout)
        if state is None:
            return None
        group = ProcessGroupTutti(state)
        group.setGroupName(name)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    def _route(self, method: str, name: str, arguments: tuple[Any, ...], run: Callable[[], Work]) -> Any:
        serve = functools.partial(super()._route, method, name, arguments, run)
        unusual = [tensor for tensor in tensors_in(arguments) if type(tensor) is not torch.Tensor or tensor.is_meta]
        is_empty = any(map(has_no_data, unusual))
        if not is_empty and not count_modes() and not (_CAN_SUBCLASS_BACKEND and any(map(intercepts_calls, unusual))):
            return serve()
        call = getattr(self._plain, method, None) or getattr(self._plain, _OLDER_NAMES[method])
        return dispatch(lambda: call(*arguments), None if _CAN_SUBCLASS_BACKEND or is_empty else serve)

    # PyTorch would look for all of these in a backend or a store, which this group may lack in C++.

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        self._plain._set_group_name(name)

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


def state_of(group: Any) -> GroupState:
    has_cpu = isinstance(group, dist.ProcessGroup) and torch.device("cpu") in group._device_types
    backend = group._get_backend(torch.device("cpu")) if has_cpu else None
    if not isinstance(backend, Operations):
        found = f"a {group.name()} group" if isinstance(group, dist.ProcessGroup) else repr(group)
        raise ValueError(f"a process group whose CPU tensors go through Tutti is needed, and this is {found}")
    return backend._state


def create(store: Any, rank: int, size: int, timeout: timedelta, *, is_alone: bool) -> Any:
    if torch.__version__ < OLDEST_TORCH:  # which compares as a version
        raise RuntimeError(f"Tutti needs PyTorch {OLDEST_TORCH} or later, and this is {torch.__version__}")
    if not is_alone and not _CAN_SUBCLASS_BACKEND:
        raise ValueError(
            f"in PyTorch {torch.__version__} a backend written in Python cannot share a group with another; use "
            'PyTorch 2.14 or later, or new_group(backend="tutti")'
        )
    patches.apply()
    return (ProcessGroupTutti if is_alone else BackendTutti)(GroupState.join(store, rank, size, timeout))
