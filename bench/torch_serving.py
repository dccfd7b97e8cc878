"""Times the serving path beside vLLM's and DeepSpeed's shared-memory kernels, and text generation beside Gloo.

docs/serving.md has the method.
"""

from __future__ import annotations

import argparse
import functools
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Callable

import torch
import torch.distributed as dist
import tutti.torch
from torch_backend import RANKS, measure, prepare_machine
from tutti._torch.groups import state_of

SIZES = {"4 KiB": 4 << 10, "16 KiB": 16 << 10, "128 KiB": 128 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
OWN, RIVALS = ("operator", "plugin"), ("vLLM", "DeepSpeed")
EXAMPLE = Path(__file__).parent.parent / "examples" / "generate.py"


def load_rivals() -> Any:
    """DeepSpeed compiles its kernel at first use."""
    from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder
    from vllm.platforms.cpu import CpuPlatform

    CpuPlatform.import_kernels()
    return ShareMemCommBuilder().load(verbose=False)


def connect_kernels(name: str, rank: int) -> dict[str, Callable[[Any], object]]:
    """Each sums a tensor in place, called as its engine calls it."""
    load_rivals().initialize(RANKS, rank)
    theirs, own = torch.ops._C.init_shm_manager(name, RANKS, rank, 1), tutti.torch.handle()
    dist.barrier()
    torch.ops._C.join_shm_manager(theirs, name)
    dist.barrier()
    plain_sum = state_of(dist.group.WORLD).plain_sum
    return {
        "operator": lambda tensor: torch.ops.tutti.all_reduce_(tensor, own),
        "plugin": lambda tensor: plain_sum(tensor),
        "vLLM": lambda tensor: torch.ops._C.shm_allreduce(theirs, tensor),
        "DeepSpeed": lambda tensor: torch.ops.deepspeed.inference_all_reduce_(tensor),
    }


def time_kernel(kernel: Callable[[Any], object], size: int, rank: int) -> float:
    tensor = torch.empty(size // 2, dtype=torch.bfloat16)
    return measure(
        (lambda: tensor.fill_(rank + 1), functools.partial(kernel, tensor), lambda: bool((tensor == 3).all()))
    )


def run_rank(folder: str, rounds: int, rank: int) -> dict[tuple[str, str], float]:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    dist.init_process_group("tutti", f"file://{folder}/store", rank=rank, world_size=RANKS)
    kernels, order = connect_kernels(Path(folder).name, rank), random.Random(folder)
    samples: dict[tuple[str, str], list[float]] = {(size, name): [] for size in SIZES for name in kernels}
    for _ in range(rounds):
        for size in SIZES:
            for name in order.sample(list(kernels), len(kernels)):
                samples[size, name].append(time_kernel(kernels[name], SIZES[size], rank) * 1e6)
    dist.destroy_process_group()
    return {key: statistics.median(times) for key, times in samples.items()}


def compare_kernels(rounds: int) -> None:
    # DeepSpeed names its shared memory after the address and port, and never removes it.
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(os.getpid()), LOCAL_SIZE=str(RANKS))
    load_rivals()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(
        RANKS, multiprocessing.get_context("fork")
    ) as pool:
        try:
            times = list(pool.map(functools.partial(run_rank, folder, rounds), range(RANKS)))[0]
        finally:
            for pattern in f"deepspeed*_127.0.0.1_{os.getpid()}_*", f"{Path(folder).name}*":
                for path in Path("/dev/shm").glob(pattern):
                    path.unlink()
    print(f"PyTorch {torch.__version__}, microseconds; the ratios are the better rival's time over Tutti's")
    print(f"{'':8}" + "".join(f"{name:>11}" for name in (*OWN, *RIVALS, *OWN)))
    for size in SIZES:
        best = min(times[size, rival] for rival in RIVALS)
        cells = [*(times[size, name] for name in (*OWN, *RIVALS)), *(best / times[size, name] for name in OWN)]
        print(f"{size:8}" + "".join(f"{cell:11.2f}" for cell in cells), flush=True)


def generate(ranks: int, backend: str, policy: str) -> Any:
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = ["chrt", policy, "0", sys.executable, *launcher, str(EXAMPLE), "--json", "--backend", backend]
    done = subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def compare_generation(rounds: int) -> None:
    alone = generate(1, "tutti", "--other")
    print(f"tokens a second\n{'one process':28}{alone['tokens_per_second']:6.1f}")
    speeds: dict[tuple[str, str], list[float]] = {
        ("tutti", "--other"): [],
        ("gloo", "--other"): [],
        ("gloo", "--batch"): [],
    }
    for _ in range(rounds):
        for (backend, policy), samples in speeds.items():
            result = generate(3, backend, policy)
            if result["tokens"] != alone["tokens"]:
                sys.exit(f"{backend} gave other tokens than one process")
            samples.append(result["tokens_per_second"])
    for (backend, policy), samples in speeds.items():
        print(f"{f'3 ranks, {backend}, SCHED_{policy[2:].upper()}':28}{statistics.median(samples):6.1f}")


def main() -> None:
    suites = {"kernels": compare_kernels, "generation": compare_generation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if set(options.suites) - set(suites) or options.rounds < 1:
        parser.error(f"the suites are {', '.join(suites)}, and there is at least one round")
    prepare_machine()
    os.environ.update(DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1")
    for suite in options.suites or suites:
        suites[suite](options.rounds)


if __name__ == "__main__":
    main()
