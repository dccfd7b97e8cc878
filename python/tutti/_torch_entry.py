"""Runs inside every `import torch`, so it loads nothing until a process group is made."""

from __future__ import annotations

import sys
from typing import Any


def register() -> None:
    """Makes "tutti" a backend of torch.distributed."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("tutti", _create, devices=["cpu", "cuda"])


def _create(store: Any, rank: int, size: int, timeout: Any) -> Any:
    from ._torch.groups import create

    # PyTorch does not tell a backend that the group has others, as in "cpu:tutti,cuda:nccl", except by this variable.
    config = sys._getframe(1).f_locals.get("backend_config")
    names = set(getattr(config, "device_backend_map", {}).values())
    return create(store, rank, size, timeout, is_alone=len(names) <= 1)
