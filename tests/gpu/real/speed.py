"""One rank that checks and times AllReduce. Arguments: backend, device, store's file. Rank 0 prints µs by size."""

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

SIZES = {"4 B": 4, "64 KiB": 64 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
ROUNDS = 9

backend, device, store = sys.argv[1:]
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if backend == "tutti":
    from tutti import _torch_entry

    _torch_entry.register()
dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=ranks)
synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None

medians = {}
for name, size in SIZES.items():
    pattern = (torch.arange(size // 4, device=device) % 1000).float()
    times = []
    for _ in range(1 + ROUNDS):
        tensor = pattern * (rank + 1)
        dist.all_reduce(torch.zeros(1, device=device))  # so that the ranks start together
        synchronize()
        started = time.perf_counter()
        dist.all_reduce(tensor)
        synchronize()
        times.append(time.perf_counter() - started)
        assert torch.equal(tensor, pattern * (ranks * (ranks + 1) // 2)), f"wrong values at {name}"
    medians[name] = statistics.median(times[1:]) * 1e6
dist.destroy_process_group()
if rank == 0:
    print(json.dumps(medians), flush=True)
