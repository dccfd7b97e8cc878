"""PyTorch's own nccl backend on fake GPUs, for make test-torch-cuda. It needs a CUDA build of PyTorch."""

import os

import torch
import torch.distributed as dist

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
assert torch.cuda.get_device_name() == "Tutti fake GPU"
COUNT = 1 << 18


def part(owner):
    return torch.arange(COUNT, dtype=torch.float32) + owner


def expect(tensor, wanted):
    assert tensor.is_cuda
    torch.testing.assert_close(tensor.cpu(), wanted, rtol=0, atol=0)


total, gathered = sum(map(part, range(ranks))), torch.cat([part(owner) for owner in range(ranks)])
tensor = part(rank).to("cuda")
dist.all_reduce(tensor, async_op=True).wait()
expect(tensor, total)

tensor = part(rank).pin_memory().to("cuda", non_blocking=True)
dist.broadcast(tensor, 1)
expect(tensor, part(1))

parts = torch.empty(ranks * COUNT, device="cuda")
dist.all_gather_into_tensor(parts, part(rank).to("cuda"))
expect(parts, gathered)
dist.reduce_scatter_tensor(tensor, parts)
expect(tensor, ranks * part(rank))
exchanged = torch.empty_like(parts)
dist.all_to_all_single(exchanged, parts)
expect(exchanged, part(rank).repeat(ranks))

left, right = (rank - 1) % ranks, (rank + 1) % ranks
transfers = [dist.P2POp(dist.isend, part(rank).to("cuda"), right), dist.P2POp(dist.irecv, tensor, left)]
for work in dist.batch_isend_irecv(transfers):
    work.wait()
expect(tensor, part(left))

pair = dist.new_group([0, 1])
if rank < 2:
    tensor = part(rank).to("cuda")
    dist.all_reduce(tensor, dist.ReduceOp.MAX, group=pair)
    expect(tensor, part(1))
dist.destroy_process_group()
print(f"rank {rank} of PyTorch {torch.__version__} has the right values")
