"""PyTorch's own DistributedTest on Tutti. Prints how many tests pass, and the reason for each that does not.

Many of its tests ask for a backend by name, or for more ranks. So a test that is skipped is tried again in the next
pass, where the suite is told another name while every group is still Tutti's. A test that fails is run on Gloo
in the same way, and is held against Tutti unless it fails there too.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import sys
import tempfile
import unittest
import zlib
from concurrent.futures import ProcessPoolExecutor

import groups  # noqa: F401

# isort: split
import torch._dynamo  # noqa: F401, which every rank would otherwise import for itself
import torch.distributed as dist
from support.hosts import isolate

PASSES = [("tutti", 4), ("gloo", 4), ("mpi", 4), ("nccl", 4), ("gloo", 8)]


def always(real_backend, function):
    @functools.wraps(function)
    def call(*arguments, backend=None, **named):
        return function(*arguments, backend=real_backend, **named)

    return call


def load_suite(backend, alias, ranks, folder):
    os.environ.update(BACKEND=alias, WORLD_SIZE=str(ranks), TEMP_DIR=folder, NCCL_SOCKET_IFNAME="lo")
    os.environ["INIT_METHOD"] = f"file://{folder}/store"
    from torch.testing._internal.common_distributed import DistTestCases

    for feature in "ddp", "subgroup", "plugin":
        DistTestCases.backend_feature[feature].add("tutti")
    dist.init_process_group, dist.new_group = always(backend, dist.init_process_group), always(backend, dist.new_group)
    dist.is_mpi_available = dist.is_nccl_available = lambda: True
    from torch.testing._internal.distributed import distributed_test as suite

    suite.BACKEND = "tutti" if alias == "nccl" else alias  # or its ranks would leave at once, for want of a GPU

    class Tutti(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

    return Tutti


def run_pass(backend, alias, ranks, is_wanted):
    """Each test's outcome and its reason. The suite reads its settings on import, so a pass is a process."""
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        tests = load_suite(backend, alias, ranks, folder)
        tests.setUpClass()
        for name in filter(is_wanted, unittest.defaultTestLoader.getTestCaseNames(tests)):
            tests(name).run(result := unittest.TestResult())
            problems = result.errors + result.failures
            outcome = "failed" if problems else "skipped" if result.skipped else "passed"
            outcomes[name] = outcome, "".join(text for _, text in problems or result.skipped)
            print(f"{backend} as {alias} on {ranks} ranks: {name} {outcome}", file=sys.stderr, flush=True)
    return outcomes


def run_in_a_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run_pass, *arguments).result()


def needs_a_gpu(reason):
    return any(text in reason for text in ("CUDA device", "CUDA is not available", "accelerator"))


def is_to_run(options, outcomes, name):
    if name not in outcomes:
        shard, shards = options.shard
        return zlib.crc32(name.encode()) % shards == shard - 1 and any(part in name for part in options.names)
    outcome, reason = outcomes[name]
    return outcome == "skipped" and not needs_a_gpu(reason)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="run the tests whose names contain one of these")
    parser.add_argument("--shard", nargs=2, type=int, default=(1, 1), metavar=("K", "N"), help="run part K of N")
    options = parser.parse_args()
    if no_sandbox := isolate():
        sys.exit(f"Some of these tests listen on every interface, and so need a network namespace: {no_sandbox}")
    outcomes, passes, shared_failures = {}, collections.Counter(), set()
    for alias, ranks in PASSES:
        new = run_in_a_process("tutti", alias, ranks, functools.partial(is_to_run, options, outcomes))
        if failed := [name for name, (outcome, _) in new.items() if outcome == "failed"]:
            on_gloo = run_in_a_process("gloo", "gloo" if alias == "tutti" else alias, ranks, failed.__contains__)
            shared_failures.update(name for name in failed if on_gloo[name][0] == "failed")
        passes[alias] += sum(outcome == "passed" for outcome, _ in new.values())
        outcomes.update(new)
    by_reason, is_as_gloo = collections.defaultdict(list), True
    for name, (outcome, reason) in outcomes.items():
        if outcome == "failed":
            is_as_gloo &= name in shared_failures
            reason = "fails on Gloo too" if name in shared_failures else reason
        elif needs_a_gpu(reason):
            reason = "needs a GPU"
        elif "github.com/pytorch" in reason:
            reason = "switched off by PyTorch for every backend"
        by_reason[outcome, reason].append(name)
    for (outcome, reason), names in sorted(by_reason.items()):
        if outcome != "passed":
            print(f"{len(names)} {outcome}: {reason}\n    {' '.join(names)}")
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    print(f"PyTorch {torch.__version__}: {dict(counts)}; passed under each name: {dict(passes)}")
    sys.exit(not is_as_gloo or not counts["passed"])


if __name__ == "__main__":
    main()
