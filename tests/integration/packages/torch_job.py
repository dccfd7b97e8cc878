"""A rank under torchrun. It never imports tutti: installing the package must be enough."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("tutti")
total = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
with open("/proc/self/maps") as maps:
    libraries = {line.split(None, 5)[5].strip() for line in maps if "libtutti" in line}
sys.stdout.write(f"{total.item()} from {' and '.join(sorted(libraries))}\n")
dist.destroy_process_group()
