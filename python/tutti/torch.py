"""What Tutti adds to torch.distributed: handles for the operators torch.ops.tutti, and groups on a given store."""

from __future__ import annotations

import itertools
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.compiler import is_dynamo_compiling as _is_compiling

from ._torch import groups, operators
from ._torch_entry import register

__all__ = ["create_process_group", "handle"]

register()
_numbers = itertools.count()


def create_process_group(store: Any, rank: int, size: int, timeout: timedelta = timedelta(minutes=30)) -> Any:
    """Joins the `size` ranks that call this on one store, and returns their ProcessGroup.

    torch.distributed need not be initialised, and does not learn of the group. End it with `shutdown` or `abort`.
    """
    if not 0 <= rank < size:
        raise ValueError(f"rank is {rank}, and must be from 0 to {size - 1}")
    group = groups.create(store, rank, size, timeout, is_alone=True)
    group._set_group_name(name := f"tutti:{next(_numbers)}")
    c10d._register_process_group(name, group)  # for compiled graphs and functional collectives
    return group


def handle(group: Any = None) -> int:
    """The integer that stands for a group, by default the world, in torch.ops.tutti.

    The first call for a group is a collective, which gives the operators a communicator of their own.
    """
    if group is None:
        group = dist.group.WORLD
    if _is_compiling():
        return _handle_by_name(group.group_name, operators.last_removed)
    state = getattr(group, "_state", None) or groups.state_of(group)
    return int(state.operator_handle or state.open_operators())


def _handle_by_name(name: str, last_removed: str) -> int:
    """A graph holds the result, and is compiled again if an argument changes. A new group may have an old name."""
    state = groups.state_of(c10d._resolve_process_group(name))
    return state.operator_handle or state.open_operators()


# What torch.compiler.assume_constant_result does, without importing the compiler.
_handle_by_name._dynamo_marked_constant = True  # type: ignore[attr-defined]
