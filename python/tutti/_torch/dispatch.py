"""Sends a call through PyTorch's dispatcher when something there has to see it: a mode such as CommDebugMode, or a
tensor that is fake, on the meta device or of a subclass.

Other calls skip the dispatcher. It costs more than a small collective, and it hides a Work written in Python behind one
whose `is_completed` is always false and which has no `result` or source rank.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack

count_modes = torch._C._len_torch_dispatch_stack


class _Served(threading.local):
    works: list[Any] | None = None  # that the backend has returned to the dispatcher, for the call in progress


_served = _Served()


def tensors_in(values: Any) -> list[Tensor]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, Tensor) else []


def has_no_data(tensor: Tensor) -> bool:
    return tensor.is_meta or hasattr(tensor, "fake_mode")


def intercepts_calls(tensor: Tensor) -> bool:
    """Apart from DTensors and results of functional collectives, which plans know."""
    is_known = hasattr(tensor, "trigger_wait") or hasattr(tensor, "placements")
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ and not is_known


def note_served(work: Any) -> Any:
    if _served.works is not None and work not in _served.works:
        _served.works.append(work)
    return work


class _LastMode(TorchDispatchMode):
    """Stands for the backend in releases whose dispatcher cannot call one that is written in Python."""

    def __init__(self, serve: Callable[[], Any]) -> None:
        super().__init__()
        self._serve = serve

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if op.namespace != "c10d":
            return op(*arguments, **(named or {}))
        with _disable_current_modes():
            work = note_served(self._serve()).boxed()
        return (arguments[0], work) if len(op._schema.returns) == 2 else work


@contextlib.contextmanager
def _below_the_programs_modes(mode: TorchDispatchMode) -> Iterator[None]:
    count = sum(not hasattr(other, "_mode_key") for other in _get_current_dispatch_mode_stack())
    others = [torch._C._pop_torch_dispatch_stack(None) for _ in range(count)]
    for other in (mode, *reversed(others)):
        torch._C._push_on_torch_dispatch_stack(other)
    try:
        yield
    finally:
        for _ in range(count + 1):
            torch._C._pop_torch_dispatch_stack(None)
        for other in reversed(others):
            torch._C._push_on_torch_dispatch_stack(other)


def dispatch(call: Callable[[], Any], serve: Callable[[], Any] | None) -> Any:
    """`call` enters the dispatcher. `serve` runs the operation, if no backend there can."""
    outer = _served.works
    works: list[Any] = []
    _served.works = works
    try:
        with contextlib.nullcontext() if serve is None else _below_the_programs_modes(_LastMode(serve)):
            work = call()
    finally:
        _served.works = outer
    return works[0] if len(works) == 1 else work
