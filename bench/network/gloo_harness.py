"""The work of harness.c on Gloo, with the same arguments and output. Its rank comes from the environment."""

from __future__ import annotations

import sys
import time
from typing import Callable

import torch
import torch.distributed as dist


def make_call(work: str, size: int) -> Callable[[], object]:
    part = torch.zeros(-(-size // (4 * dist.get_world_size())))
    whole, other = (torch.zeros(len(part) * dist.get_world_size()) for _ in range(2))
    calls: dict[str, Callable[[], object]] = {
        "allreduce": lambda: dist.all_reduce(whole),
        "allgather": lambda: dist.all_gather_into_tensor(whole, part),
        "reducescatter": lambda: dist.reduce_scatter_tensor(part, whole),
        "fixedbroadcast": lambda: dist.broadcast(whole, 0),
        "fixedreduce": lambda: dist.reduce(whole, 0),
        "alltoall": lambda: dist.all_to_all_single(other, whole),
    }
    return calls[work]


def time_us(call: Callable[[], object], calls: int) -> float:
    """The ranks share a clock, so the time runs from the first start to the last end."""
    dist.barrier()
    start = time.monotonic()
    for _ in range(calls):
        call()
    ends = torch.tensor([-start, time.monotonic()], dtype=torch.float64)
    dist.all_reduce(ends, dist.ReduceOp.MAX)
    return float(ends.sum()) * 1e6 / calls


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for work, size, calls in zip(*[iter(sys.argv[2:])] * 3):
        call = make_call(work, int(size))
        time_us(call, (int(calls) + 1) // 2)
        us = time_us(call, int(calls))
        if dist.get_rank() == 0:
            print("workload", work, size, us, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
