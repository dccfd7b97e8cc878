"""Times the PyTorch backend beside Gloo on two ranks. docs/pytorch.md has the method."""

from __future__ import annotations

import argparse
import ctypes
import functools
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any, Callable, NamedTuple, Tuple

import torch
import torch._dynamo  # which every rank's optimizer would otherwise import for itself
import torch.distributed as dist
import tutti.torch
from torch.nn import functional

RANKS, BLOCK_S = 2, 0.04
SMALL_SIZES = {"8 B": 8, "4 KiB": 4 << 10, "16 KiB": 16 << 10}
SIZES = {"128 KiB": 128 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20, "128 MiB": 128 << 20}

# What to do before each call, the call that is timed, and a check of its result.
Workload = Tuple[Callable[[], object], Callable[[], object], Callable[[], bool]]


class Configuration(NamedTuple):
    backend: str
    is_bound: bool = False
    is_batch: bool = False

    def __str__(self) -> str:
        return ", ".join(["bound"] * self.is_bound + ["SCHED_BATCH"] * self.is_batch) or "default"


TUTTI = Configuration("tutti")
GLOOS = [Configuration("gloo", is_bound, is_batch) for is_bound in (False, True) for is_batch in (False, True)]


def all_reduce(size: int, dtype: Any = torch.float32, form: str = "all_reduce") -> Workload:
    """Gloo has no operator, so its blocking call stands beside Tutti's."""
    tensor, own, group = torch.empty(size // dtype.itemsize, dtype=dtype), dist.get_rank() + 1, dist.group.WORLD
    forms: dict[str, Callable[[], object]] = {
        "all_reduce": lambda: dist.all_reduce(tensor),
        "async": lambda: dist.all_reduce(tensor, async_op=True).wait(),
        "operator": lambda: torch.ops.tutti.all_reduce_(tensor, tutti.torch.handle(group)),
    }
    call = forms["all_reduce" if form == "operator" and dist.get_backend() == "gloo" else form]
    return lambda: tensor.fill_(own), call, lambda: bool((tensor == 3).all())


def is_the_same_everywhere(tensor: Any) -> bool:
    copies = [torch.empty_like(tensor) for _ in range(RANKS)]
    dist.all_gather(copies, tensor.detach())
    return bool(torch.equal(*copies) and tensor.isfinite().all())


def ddp_step() -> Workload:
    """A float32 transformer of 4 layers and 12.6 million weights, on 32 tokens a rank."""
    layers = [torch.nn.TransformerEncoderLayer(512, 8, 2048, dropout=0, batch_first=True) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), gradient_as_bucket_view=True)
    optimizer, (tokens, targets) = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(2, 1, 32, 512)

    def step() -> None:
        optimizer.zero_grad()
        functional.mse_loss(model(tokens), targets).backward()
        optimizer.step()

    return lambda: None, step, lambda: is_the_same_everywhere(layers[0].linear1.weight)


def decoding_step() -> Workload:
    """One token through 12 bfloat16 layers of width 768 with 128 cached, split by heads and by hidden units."""
    width, heads, head = 768, 12 // RANKS, 64

    def weights(*shape: int) -> Any:
        return torch.empty(shape).uniform_(-0.03, 0.03).bfloat16()

    inner, hidden = heads * head, 4 * width // RANKS
    shapes = (3 * inner, width), (width, inner), (hidden, width), (width, hidden), (2, 1, heads, 129, head)
    layers = [[weights(*shape) for shape in shapes] for _ in range(12)]
    state = torch.empty(1, width, dtype=torch.bfloat16)

    def add_sum(partial: Any) -> None:
        dist.all_reduce(partial)
        state.add_(partial)

    def step() -> None:
        for project, merge, widen, narrow, cache in layers:
            parts = functional.linear(functional.layer_norm(state, (width,)), project).view(3, 1, heads, 1, head)
            cache[..., -1:, :] = parts[1:]
            add_sum(functional.linear(functional.scaled_dot_product_attention(parts[0], *cache).view(1, inner), merge))
            activations = functional.gelu(functional.linear(functional.layer_norm(state, (width,)), widen))
            add_sum(functional.linear(activations, narrow))

    return lambda: torch.linspace(-1, 1, width, out=state[0]), step, lambda: is_the_same_everywhere(state)


SUITES: dict[str, dict[str, Callable[[], Workload]]] = {
    "small": {
        f"{form}, bfloat16, {name}": functools.partial(all_reduce, size, torch.bfloat16, form)
        for form in ("all_reduce", "async", "operator")
        for name, size in SMALL_SIZES.items()
    },
    "calls": {f"all_reduce, float32, {name}": functools.partial(all_reduce, size) for name, size in SIZES.items()},
    "steps": {"DDP training step": ddp_step, "decoding step": decoding_step},
}


def measure(workload: Workload) -> float:
    """The median of three blocks, each the slower rank's mean."""
    prepare, call, check = workload

    def block(calls: int) -> float:
        total = 0.0
        dist.barrier()
        for _ in range(calls):
            prepare()
            start = time.perf_counter()
            call()
            total += time.perf_counter() - start
        dist.all_reduce(slowest := torch.tensor(total / calls), dist.ReduceOp.MAX)
        return float(slowest)

    block(2)
    calls = int(BLOCK_S / block(2)) + 1
    seconds = statistics.median(block(calls) for _ in range(3))
    if not check():
        raise RuntimeError(f"{dist.get_backend()} gave a wrong result")
    return seconds


def run_rank(configuration: Configuration, suite: str, path: str, rank: int) -> dict[str, float]:
    if configuration.is_bound:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    if configuration.is_batch:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    store = dist.FileStore(path, RANKS)
    dist.init_process_group(
        configuration.backend, store=store, rank=rank, world_size=RANKS, timeout=timedelta(minutes=2)
    )
    workloads = random.Random(path).sample(list(SUITES[suite].items()), len(SUITES[suite]))
    times = {name: measure(make()) for name, make in workloads}
    dist.destroy_process_group()
    return times


def run_job(configuration: Configuration, suite: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(
        RANKS, multiprocessing.get_context("fork")
    ) as pool:
        return list(pool.map(functools.partial(run_rank, configuration, suite, f"{folder}/store"), range(RANKS)))[0]


def prepare_machine() -> None:
    sys.path.insert(0, str(Path(__file__).parent / "peers"))
    from rows import CORES
    from toolchain import enter_network_namespace

    if len(CORES) < RANKS:
        sys.exit("this benchmark needs two processors")
    enter_network_namespace()
    os.sched_setaffinity(0, CORES[:RANKS])
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="0")
    for parameter, value in (-4, 0), (-1, 2**31 - 1):  # M_MMAP_MAX and M_TRIM_THRESHOLD, so that freed pages are reused
        ctypes.CDLL(None).mallopt(parameter, value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if set(options.suites) - set(SUITES) or options.rounds < 1:
        parser.error(f"the suites are {', '.join(SUITES)}, and there is at least one round")
    prepare_machine()

    print(
        f"PyTorch {torch.__version__}, microseconds\n{'':30}{'Tutti':>10}{'Gloo':>10}{'ratio':>8}  Gloo's best setting"
    )
    for suite in options.suites or SUITES:
        samples: dict[tuple[str, Configuration], list[float]] = defaultdict(list)
        for _ in range(options.rounds):
            for configuration in random.sample([TUTTI, *GLOOS], 1 + len(GLOOS)):
                for name, seconds in run_job(configuration, suite).items():
                    samples[name, configuration].append(seconds * 1e6)
        for name in SUITES[suite]:
            own = statistics.median(samples[name, TUTTI])
            best, setting = min((statistics.median(samples[name, gloo]), gloo) for gloo in GLOOS)
            print(f"{name:30}{own:10.1f}{best:10.1f}{best / own:8.2f}  {setting}", flush=True)


if __name__ == "__main__":
    main()
