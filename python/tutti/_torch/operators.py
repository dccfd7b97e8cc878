"""Declares torch.ops.tutti, whose kernels are in native/operators.c, and describes it to the compiler."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from typing import Any, Callable

import torch
from torch import Tensor

from .._handle import Handle
from .._library import NO_STREAM, OPERATORS, Error, native
from .plan import TYPE_CODES

# A handle is the group's size times this, plus a slot. So the shapes of results follow from the graph alone, and a
# cached graph never runs on a group of another size.
_SLOTS = 1024
_NAMES = ("all_reduce", "all_gather", "reduce_scatter")
_SUM = OPERATORS["sum"]

_library = torch.library.Library("tutti", "DEF")
_next_slots = itertools.cycle(range(_SLOTS))  # in turn, so that a stale handle is refused
_used_slots: set[int] = set()
last_removed = ""  # changes whenever a handle ends; text, since the compiler would generalise a number
os.register_at_fork(after_in_child=_used_slots.clear)


def _result_like(name: str, tensor: Tensor, handle: int) -> Tensor:
    if name == "all_reduce":
        return tensor.new_empty(tensor.shape)
    rows, *rest = tensor.shape or (1,)
    ranks = handle // _SLOTS
    return tensor.new_empty((rows * ranks if name == "all_gather" else rows // ranks, *rest))


def _define() -> None:
    _library.define("all_reduce_(Tensor(a!) tensor, int handle) -> ()")
    for name in _NAMES:
        _library.define(f"{name}(Tensor tensor, int handle) -> Tensor")
        if name != "all_reduce":
            _library.define(f"{name}_(Tensor(a!) out, Tensor tensor, int handle) -> ()")
        _library.impl(name, functools.partial(_result_like, name), "Meta")
        _library.impl(f"{name}_", lambda *arguments: None, "Meta")


_define()


def _as_functional(name: str, mode: Any, op: Any, types: Any, arguments: tuple[Any, ...], named: Any) -> None:
    """The compiler orders only operators that change none of their arguments."""
    out = arguments[0]
    with mode:
        out.copy_(getattr(torch.ops.tutti, name).default(*arguments[-2:]).view(out.shape))


@functools.lru_cache(maxsize=None)
def _load_kernels() -> ctypes.CDLL:
    from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    kernels = ctypes.CDLL(native().path)
    kernels.tuttiTorchLoad.restype = ctypes.c_char_p
    if missing := kernels.tuttiTorchLoad(ctypes.c_void_p(ctypes.CDLL(torch._C.__file__)._handle)):
        raise Error(f"PyTorch {torch.__version__} does not provide {missing.decode()}, which torch.ops.tutti needs")
    for name in _NAMES:
        # The compiler must neither drop nor reorder a collective, since other ranks may have other graphs.
        _register_effectful_op(getattr(torch.ops.tutti, name).default, _EffectType.ORDERED)
        torch.fx.node.has_side_effect(getattr(torch.ops.tutti, name).default)
        rule = functools.partial(_as_functional, name)
        torch.library.register_torch_dispatch(f"tutti::{name}_", FunctionalTensorMode, rule, lib=_library)
    return kernels


def make_plain_sum(communicator: Handle) -> Callable[[Tensor], bool]:
    """A function that does what all_reduce_ does in half the time, for one thread outside compiled graphs.

    It takes a dense tensor on the CPU, and returns False, having done nothing, if the strides or dtype do not suit it.
    """
    run, pointer, find_type = native().run, communicator._live(), TYPE_CODES.get

    def plain_sum(tensor: Tensor) -> bool:
        datatype = find_type(tensor.dtype)
        if datatype is None or not tensor.is_cpu or not tensor.is_contiguous():
            return False
        address = tensor.data_ptr()
        if code := run([("ncclAllReduce", (address, address, tensor.numel(), datatype, _SUM))], pointer, NO_STREAM):
            communicator._conclude(code)
        return True

    return plain_sum


def add_handle(communicator: Handle) -> int:
    slot = next((slot for slot in itertools.islice(_next_slots, _SLOTS) if slot not in _used_slots), None)
    if slot is None:
        raise Error(f"{_SLOTS} groups have a handle already; destroy some")
    handle = communicator.size * _SLOTS + slot
    _load_kernels().tuttiTorchSetHandle(ctypes.c_int64(handle), ctypes.c_void_p(communicator._live()))
    _used_slots.add(slot)
    return handle


def remove_handle(handle: int) -> None:
    global last_removed
    last_removed = str(handle)
    _load_kernels().tuttiTorchClearHandle(ctypes.c_int64(handle))
    _used_slots.discard(handle % _SLOTS)
