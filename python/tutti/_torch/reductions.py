"""PyTorch's reductions, including the types and operators that NCCL's interface lacks."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._library import BOOLEAN_OPERATORS, DATATYPES, OPERATORS
from .plan import TYPE_CODES, Plan, elements

_NAMES = {ReduceOp.SUM: "sum", ReduceOp.PRODUCT: "prod", ReduceOp.MAX: "max", ReduceOp.MIN: "min", ReduceOp.AVG: "avg"}
_BOOLEAN_NAMES = {**_NAMES, ReduceOp.BAND: "min", ReduceOp.BOR: "max"}
# The library's datatype and operator, by PyTorch's.
NATIVE = {
    **{(dtype, op.value): (code, OPERATORS[name]) for dtype, code in TYPE_CODES.items() for op, name in _NAMES.items()},
    **{
        (torch.bool, op.value): (DATATYPES["uint8"], OPERATORS[BOOLEAN_OPERATORS[name]])
        for op, name in _BOOLEAN_NAMES.items()
        if name in BOOLEAN_OPERATORS
    },
}
_BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}
# What brings the same operands to the same ranks without reducing them.
_MOVES = {"ncclAllReduce": "ncclAllGather", "ncclReduce": "ncclGather", "ncclReduceScatter": "ncclAlltoAll"}


def add_reduction(
    plan: Plan, function: str, source: Tensor, target: Tensor | None, op: Any, place: tuple[int, int], *root: int
) -> None:
    """`place` is the rank and the size. The target is None off the root."""
    kind, dtype = op.op, source.dtype
    native = NATIVE.get((dtype, kind.value))
    if native is not None:
        if target is None:
            plan.calls.append((function, (plan.read(source), None, source.numel(), *native, *root)))
        else:
            lead = -place[0] * target.nbytes if function == "ncclReduceScatter" else 0
            plan.calls.append((function, (*plan.between(source, target, lead), target.numel(), *native, *root)))
        return

    source = source.detach()
    if kind == ReduceOp.PREMUL_SUM and (dtype.is_floating_point or dtype.is_complex):
        source, op = (source * op.__getstate__()[1]).to(dtype), ReduceOp(ReduceOp.SUM)
    elif kind in _BITWISE and not dtype.is_floating_point and not dtype.is_complex:
        _add_fold(plan, _MOVES[function], source, target, _BITWISE[kind], place[1], *root)
        return
    elif dtype.is_complex and kind in (ReduceOp.SUM, ReduceOp.AVG):
        source = torch.view_as_real(source.resolve_conj())
        if target is not None:
            target = torch.view_as_real(plan.stand_in(target, dtype) if target.is_conj() else target.detach())
    elif dtype in (torch.int16, torch.uint16) and kind in _NAMES:
        source = source.to(torch.int32)
        target = None if target is None else plan.stand_in(target, torch.int32)
    else:
        raise TypeError(f"Tutti cannot reduce {dtype} with ReduceOp.{kind.name}")
    add_reduction(plan, function, source, target, op, place, *root)


def _add_fold(
    plan: Plan, function: str, source: Tensor, target: Tensor | None, fold: Callable[..., Tensor], size: int, *root: int
) -> None:
    if target is None:
        plan.calls.append((function, (plan.read(source), None, *elements(source), *root)))
        return
    operands = source.new_empty((size, target.numel()))
    plan.calls.append((function, (plan.read(source), plan.write(operands), *elements(target), *root)))
    total = plan.stand_in(target, target.dtype).view(-1)
    plan.steps.append(lambda: total.copy_(functools.reduce(fold, operands.unbind())))
