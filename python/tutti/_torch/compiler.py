"""Keeps torch.compile out of the backend's methods, which DDP calls from inside compiled code."""

from __future__ import annotations

import types
from typing import TypeVar

from torch._C._dynamo import eval_frame

_Class = TypeVar("_Class", bound=type)


def never_compiled(cls: _Class) -> _Class:
    """As torch.compiler.disable on each public method, which would import the compiler and slow every call."""
    skip = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    for method in vars(cls).values():
        if isinstance(method, types.FunctionType):
            eval_frame.set_code_exec_strategy(method.__code__, skip)
            method._torchdynamo_disable = True  # type: ignore[attr-defined]
    return cls
