"""Three functions of PyTorch that cannot work with a backend written in Python. They are wrapped when a program makes
its first group on Tutti, and behave as before for other groups."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.nn.parallel import DistributedDataParallel

from .operations import Operations


def _runs_on_tutti(group: Any) -> bool:
    if isinstance(group, Operations):
        return True
    devices = group._device_types if isinstance(group, dist.ProcessGroup) else []
    return any(isinstance(group._get_backend(device), Operations) for device in devices)


def _wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """The replacement gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *values, **named: replacement(original, *values, **named)))


def _monitored_barrier(original: Any, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
    """Older releases refuse any backend not named gloo."""
    own = dist.group.WORLD if group is None else group
    if not isinstance(own, Operations):
        return original(group, timeout, wait_all_ranks)
    return own.monitored_barrier(timedelta(seconds=timeout) if isinstance(timeout, float) else timeout, wait_all_ranks)


def _register_builtin_comm_hook(original: Any, model: Any, comm_hook_type: Any) -> None:
    """The hook in C++ needs a future of a list of tensors, which Python cannot make. Its twin computes the same."""
    if comm_hook_type != dist.BuiltinCommHookType.FP16_COMPRESS or not _runs_on_tutti(model.process_group):
        original(model, comm_hook_type)
        return
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    model.logger._set_comm_hook_name(str(comm_hook_type))
    dist._register_comm_hook(model.reducer, model.process_group, fp16_compress_hook)


def _create_shrunk_process_group(original: Any, backend: Any, ranks: Any, metadata: Any, is_default: bool) -> Any:
    """PyTorch would put the backend in a plain group, for one device."""
    if not isinstance(backend, Operations):
        return original(backend, ranks, metadata, is_default)
    group = backend.as_group()
    group._set_group_name(metadata["new_group_name"])
    group._set_group_desc("default:shrunken" if is_default else f"{metadata['original_group_name']}:shrunk")
    return group


@functools.lru_cache(maxsize=None)
def apply() -> None:
    _wrap(DistributedDataParallel, "_register_builtin_comm_hook", _register_builtin_comm_hook)
    _wrap(c10d, "_create_shrunk_process_group", _create_shrunk_process_group)
    if torch.__version__ < "2.15":
        _wrap(c10d, "monitored_barrier", _monitored_barrier)
        dist.monitored_barrier = c10d.monitored_barrier
