"""Runs inside every `import torch`, so it loads nothing until a process group is made.

PyTorch does not tell a backend whether it shares its group, as in "cpu:tutti,cuda:nccl", and before 2.14 the mere
presence of a plugin changes how "cpu:gloo" is set up. So this wraps the function that makes groups, and Tutti is a
plugin only during the calls that ask for it.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable

REPLACEABLE = ("gloo", "nccl")


def register() -> None:
    """Makes "tutti" a backend of torch.distributed."""
    import torch.distributed as dist

    if not dist.is_available() or hasattr(dist.distributed_c10d._new_process_group_helper, "knows_tutti"):
        return
    dist.Backend.register_backend("tutti", None, devices=["cpu", "cuda"])
    del dist.Backend._plugins["TUTTI"]
    dist.distributed_c10d._new_process_group_helper = _wrap(dist.distributed_c10d._new_process_group_helper)


def _replaced_backends() -> set[str]:
    names = set(os.environ.get("TUTTI_TORCH_REPLACE", "").lower().replace(",", " ").split())
    if unknown := names.difference(REPLACEABLE):
        raise ValueError(f"TUTTI_TORCH_REPLACE names {min(unknown)!r}, and may list only {' and '.join(REPLACEABLE)}")
    return names


@functools.lru_cache(maxsize=None)
def _announce(names: str) -> None:
    sys.stderr.write(f"Tutti: TUTTI_TORCH_REPLACE runs this job's {names} process groups on Tutti\n")


def _wrap(make_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_group)
    def wrapper(
        group_size: int, group_rank: int, global_ranks_in_group: Any, backend: Any, *rest: Any, **named: Any
    ) -> Any:
        def make(name: Any) -> Any:
            return make_group(group_size, group_rank, global_ranks_in_group, name, *rest, **named)

        replaced = _replaced_backends()
        if not replaced and "tutti" not in str(backend).lower():
            return make(backend)
        from torch.distributed import distributed_c10d as c10d

        asked = c10d.BackendConfig(backend)
        by_device = {device: "tutti" if name in replaced else name for device, name in asked.device_backend_map.items()}
        if "tutti" not in by_device.values():
            return make(backend)
        from ._torch.groups import create

        is_replaced, is_alone = by_device != asked.device_backend_map, set(by_device.values()) == {"tutti"}
        if is_replaced and (c10d.get_rank() if c10d.is_initialized() else group_rank) == 0:
            _announce(" and ".join(sorted(replaced)))
        c10d.Backend._plugins["TUTTI"] = c10d.Backend._BackendPlugin(
            functools.partial(create, is_alone=is_alone), False
        )
        try:
            group, store = make("tutti" if is_alone else ",".join(map(":".join, by_device.items())))
        finally:
            del c10d.Backend._plugins["TUTTI"]
        if group in c10d._world.pg_map:  # the program sees the name that it gave, and may branch on it
            c10d._world.pg_map[group] = backend, store
            if not is_replaced:
                c10d._world.pg_backend_config[group] = str(asked)
        return group, store

    wrapper.knows_tutti = True  # type: ignore[attr-defined]
    return wrapper
