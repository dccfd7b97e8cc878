"""Events for torch.profiler.

An event gets its name as it starts, when nobody knows yet how the call will run. So the span "tutti:all_reduce" is
joined by a mark such as "tutti:all_reduce DIRECT/LL" once the call has ended.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Callable

import torch

from .._handle import Handle
from .._library import CallInfo, UsageError
from .dispatch import tensors_in
from .work import PendingWork, Work


def _mark(name: str, describe: Callable[[], CallInfo]) -> None:
    with contextlib.suppress(UsageError):  # no call has run, or others are queued
        call = describe()
        with torch._C._profiler._RecordFunctionFast(f"{name} {call.algorithm}/{call.protocol}", [], call._asdict()):
            pass


def profile(operation: str, handle: Handle, arguments: tuple[Any, ...], run: Callable[[], Work]) -> Work:
    name = f"tutti:{operation}"
    with torch._C._profiler._RecordFunctionFast(name, tensors_in(arguments)):
        work = run()
        if type(work) is Work:
            _mark(name, handle.last_call)
    if isinstance(work, PendingWork):
        alive = weakref.proxy(work)
        work.after_wait = lambda: _mark(name, alive.last_call)
    return work
