"""What an operation on tensors comes to: calls of the library on plain memory, and what to do after them."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from .._handle import Call
from .._library import DATATYPES

TYPE_CODES = {getattr(torch, name): code for name, code in DATATYPES.items()}
_ORDINARY = (Tensor, torch.nn.Parameter)


def elements(tensor: Tensor, parts: int = 1) -> tuple[int, int]:
    """The count in each part and the datatype, for a call that only moves data. Other types move as bytes."""
    code = TYPE_CODES.get(tensor.dtype)
    return (tensor.nbytes // parts, DATATYPES["uint8"]) if code is None else (tensor.numel() // parts, code)


def _is_flat(tensor: Tensor) -> bool:
    """Whether its memory holds its values, in order."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def is_ordinary(tensor: Tensor) -> bool:
    """Whether the library can use the memory of a tensor of real numbers as it is."""
    return (
        type(tensor) is Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.is_contiguous()
        and not tensor.is_neg()
    )


def _unwrap(tensor: Tensor) -> Tensor:
    """The result of a functional collective stands for a tensor; other wrappers have no memory of their own."""
    if hasattr(tensor, "trigger_wait"):
        return tensor.trigger_wait()
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ and (
        hasattr(tensor, "__tensor_flatten__") or (tensor.numel() and not tensor.data_ptr())
    ):
        raise TypeError(f"Tutti cannot communicate a {type(tensor).__name__}; pass the plain tensor that it holds")
    return tensor


class Plan:
    __slots__ = ("calls", "device", "held", "result", "steps")

    def __init__(self, result: list[Tensor]) -> None:
        self.result = result
        self.calls: list[Call] = []
        self.held: list[Tensor] = []  # whose memory the calls use
        self.steps: list[Callable[[], object]] = []  # once they have ended, from last to first
        self.device: torch.device | None = None  # None for the CPU

    def read(self, tensor: Tensor) -> int:
        """The address of the tensor's values, in order."""
        tensor = self._admit(tensor)
        if not _is_flat(tensor):
            tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
        self.held.append(tensor)
        return int(tensor.data_ptr())

    def write(self, tensor: Tensor) -> int:
        """An address whose contents end up in the tensor."""
        tensor = self._admit(tensor)
        if not _is_flat(tensor):
            tensor = self.stand_in(tensor, tensor.dtype)
        self.held.append(tensor)
        return int(tensor.data_ptr())

    def between(self, source: Tensor, target: Tensor, lead: int = 0) -> tuple[int, int]:
        """Addresses to read and to write. They overlap only if the first is `lead` bytes after the second."""
        if source is target and _is_flat(source := self._admit(source)):
            self.held.append(source)
            return source.data_ptr(), source.data_ptr()
        start, end = self.read(source), self.write(target)
        if start != end + lead and start < end + target.nbytes and end < start + source.nbytes:
            start = self.read(source.detach().clone())
        return start, end

    def stand_in(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """A new tensor that is copied into this one at the end."""
        scratch = torch.empty(tensor.shape, dtype=dtype, device=tensor.device)
        self.copy(tensor, scratch)
        return scratch

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Copies at the end."""
        target = self._admit(target)
        self.steps.append(
            lambda: target.copy_(source if source.shape == target.shape else source.reshape(target.shape))
        )

    def finish(self) -> None:
        # This may be another thread, and the tensors may need gradients or come from inference mode.
        with torch.inference_mode():
            for step in reversed(self.steps):
                step()

    def _admit(self, tensor: Tensor) -> Tensor:
        if type(tensor) not in _ORDINARY:
            tensor = _unwrap(tensor)
        if tensor.is_nested:
            raise TypeError("Tutti cannot communicate a nested tensor; pass its values")
        if tensor.layout is not torch.strided:
            raise TypeError(f"Tutti cannot communicate a tensor of layout {tensor.layout}, but for a sparse all_reduce")
        if tensor.is_cpu and self.device is None:
            return tensor
        if not tensor.is_cpu and not tensor.is_cuda:
            raise ValueError(f"Tutti communicates CPU and CUDA tensors, and this one is on {tensor.device}")
        if self.device is None and not self.held:
            self.device = tensor.device
        if tensor.device != self.device:
            raise ValueError(f"one operation has tensors on {self.device or 'cpu'} and on {tensor.device}")
        return tensor
