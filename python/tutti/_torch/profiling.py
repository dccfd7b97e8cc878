"""Events for torch.profiler.

An event gets its name as it starts, when nobody knows yet how the call will run. So the span "tutti:all_reduce" is
joined by a mark such as "tutti:all_reduce DIRECT/LL" once the call has ended.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Optional, TypeVar

import torch
from torch import Tensor

from .._handle import Handle
from .._library import CallInfo, UsageError
from .work import QueuedWork, Work

_Started = TypeVar("_Started", bound=Optional[Work])


def _tensors_in(values: Any) -> list[Tensor]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in _tensors_in(value)]
    return [values] if isinstance(values, Tensor) else []


def _mark(name: str, describe: Callable[[], CallInfo]) -> None:
    with contextlib.suppress(UsageError):  # no call has run, as in a transfer from a rank to itself
        call = describe()
        with torch._C._profiler._RecordFunctionFast(f"{name} {call.algorithm}/{call.protocol}", [], call._asdict()):
            pass


def profile(operation: str, handle: Handle, arguments: tuple[Any, ...], run: Callable[[], _Started]) -> _Started:
    name = f"tutti:{operation}"
    with torch._C._profiler._RecordFunctionFast(name, _tensors_in(arguments)):
        work = run()
        if type(work) is Work:
            _mark(name, handle.last_call)
    if isinstance(work, QueuedWork):
        event = work.event
        work._check = lambda: _mark(name, event.last_call)
    return work
