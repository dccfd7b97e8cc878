"""One rank of a DDP job that must end with the weights of one process. Arguments: backend, device, store's file."""

import copy
import os
import sys

import torch
import torch.distributed as dist

backend, device, store = sys.argv[1:]
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if backend == "tutti":
    from tutti import _torch_entry

    _torch_entry.register()
dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=ranks)

torch.manual_seed(0)
layers = [torch.nn.Linear(512, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 512)]
alone = torch.nn.Sequential(*layers).double().to(device)
parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
batches = torch.randn(5, ranks, 8, 512, dtype=torch.float64).to(device)
for model, inputs in ((alone, batches.flatten(1, 2)), (parallel, batches[:, rank])):
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for batch in inputs:
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
torch.testing.assert_close(list(parallel.parameters()), list(alone.parameters()))
dist.destroy_process_group()
print("same weights", flush=True)
