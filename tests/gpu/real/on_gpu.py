"""The checks that need a real GPU. docs/cuda.md lists them."""

import argparse
import csv
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, TUTTI, run
from support.testing import main

HERE = Path(__file__).parent
LIBRARIES = BUILD / "lib"
BANDWIDTH_BYTES = 64 << 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nccl", help="NVIDIA's library (default: that of PyTorch's packages, or the system's)")
parser.add_argument("--simulated", action="store_true", help="rehearse, with stand-ins for the GPU and for NCCL")
options, unittest_arguments = parser.parse_known_args()

# Ranks that are threads need a hardware queue for each stream. The rest keeps NCCL on loopback.
SETTINGS = {"CUDA_DEVICE_MAX_CONNECTIONS": "32", "NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket", "NCCL_RAS_ENABLE": "0"}
SETTINGS["GLOO_SOCKET_IFNAME"] = "lo"
if options.simulated:
    SETTINGS["LD_LIBRARY_PATH"] = str(BUILD / "lib" / "tutti" / "fake-gpus")


# NVIDIA's library allows two ranks on one GPU if they seem to be on different hosts.
# The rest undoes what tutti run has done to put Tutti in its place.
WITHOUT_DROP_IN = ["sh", "-c", 'unset LD_PRELOAD; LD_LIBRARY_PATH=$0 NCCL_HOSTID=host$RANK exec "$@"']
WITHOUT_DROP_IN += [SETTINGS.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", ""))]
FROM_SOURCE = {"PYTHONPATH": str(ROOT / "python"), "TUTTI_LIBRARY": str(LIBRARIES / "libtutti.so")}
DEVICE = "cpu" if options.simulated else "cuda"

# All the parts together must end by then, so that a part that hangs cannot hide the later ones for long.
DEADLINE = time.monotonic() + 400


def at_most(seconds):
    return max(1, min(seconds, DEADLINE - time.monotonic()))


@functools.cache
def has_torch(device):
    question = f"import torch; assert torch.zeros(1, device='{device}').sum() == 0"
    return run(sys.executable, "-c", question, status=None, timeout=at_most(60)).returncode == 0


@functools.cache
def card():
    """The GPU's name and its copy rate, or None."""
    done = run(sys.executable, HERE / "card.py", status=None, **SETTINGS)
    if done.returncode != 0:
        return None
    name, rate = done.stdout.splitlines()
    return name, float(rate)


def find_nccl():
    if options.nccl or options.simulated:
        return Path(options.nccl).absolute() if options.nccl else LIBRARIES / "tutti" / "libnccl.so.2"
    packages = importlib.util.find_spec("nvidia")
    for folder in packages.submodule_search_locations if packages else []:
        for found in Path(folder).glob("nccl/lib/libnccl.so.2"):
            return found
    # Under tutti run a bare name would find the drop-in, so the answer must be a path.
    question = "import ctypes; ctypes.CDLL('libnccl.so.2'); print(open('/proc/self/maps').read())"
    mapped = subprocess.run([sys.executable, "-c", question], capture_output=True, text=True).stdout.split()
    return next((word for word in mapped if "/libnccl.so" in word), None)


def bench(*arguments, library=None, **settings):
    """Two ranks on the first GPU."""
    command = [TUTTI, "bench", "--device", "cuda", *arguments]
    if library is not None:
        command = [*WITHOUT_DROP_IN, *command, "--lib", library]
    with tempfile.NamedTemporaryFile() as report:
        everything = {**SETTINGS, "CUDA_VISIBLE_DEVICES": "0", **settings}
        run(TUTTI, "run", "-n", 2, "--", *command, "--csv", report.name, timeout=at_most(40), **everything)
        results = list(csv.DictReader(Path(report.name).read_text().splitlines()))
    if library is not None and not options.simulated:
        assert not any(result["algorithm"] for result in results), f"{library} is Tutti, not NVIDIA's library"
    return results


def traced_calls(folder):
    """The `args` of every call in the traces."""
    events = []
    for file in Path(folder).glob("*.json"):
        trace = json.loads(file.read_text())
        events += trace["traceEvents"] if isinstance(trace, dict) else trace
    return [event["args"] for event in events if "algo" in event.get("args", {})]


class OnGpu(unittest.TestCase):
    def setUp(self):
        if card() is None:
            self.skipTest("gpu: there is none")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def nccl(self):
        return find_nccl() or self.skipTest("nvidia-nccl: it was not found; name it with --nccl")

    def test_0_machine(self):
        print(f"\n{card()[0]}, Python {sys.version.split()[0]}, NVIDIA's library at {find_nccl()}")
        print(run(TUTTI, "doctor", status=None, **SETTINGS).stdout.split("\nSettings")[0])

    def test_collectives(self):
        print(f"\n{run(BUILD / 'tests' / 'test_cuda_real', '--real', timeout=at_most(180), **SETTINGS).stdout}")

    def need_torch(self, device):
        if not has_torch(device):
            self.skipTest(f"gpu: this Python has no PyTorch for the device {device}")

    def train(self, backend, device, **settings):
        self.need_torch(device)
        job = [TUTTI, "run", "-n", 2, "--", sys.executable, HERE / "ddp.py", backend, device, self.folder / "store"]
        done = run(*job, timeout=at_most(60), TUTTI_TRACE=str(self.folder), **settings, **SETTINGS)
        self.assertEqual(done.stdout.count("same weights"), 2)
        self.assertTrue(traced_calls(self.folder), "Tutti saw no calls; this PyTorch may have NCCL linked statically")

    def test_torch_with_tutti_preloaded(self):
        self.train("nccl", "cuda")

    def test_torch_with_tuttis_backend(self):
        self.train("tutti", DEVICE, **FROM_SOURCE)

    def test_the_python_package_builds_with_no_network_and_trains(self):
        if importlib.util.find_spec("scikit_build_core") is None:
            self.skipTest("gpu: this Python has no scikit-build-core, without which pip needs a network")
        site = self.folder / "site"
        offline = ["--no-index", "--no-build-isolation", "--no-deps"]
        run(sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT, timeout=at_most(180))
        self.train("tutti", DEVICE, PYTHONPATH=site)

    def test_speed_in_torch_beside_gloo_and_nvidias_library(self):
        self.need_torch(DEVICE)
        peers = {"Tutti's backend": ("tutti", []), "Gloo": ("gloo", [])}
        if not options.simulated:
            peers |= {"nccl with Tutti preloaded": ("nccl", []), "NCCL over sockets": ("nccl", WITHOUT_DROP_IN)}
        print("\nAllReduce between two ranks on one device, median µs and its ratio to Tutti's backend:")
        ours = None
        for number, (name, (backend, wrapper)) in enumerate(peers.items()):
            with self.subTest(name):
                job = [*wrapper, sys.executable, HERE / "speed.py", backend, DEVICE, self.folder / f"store{number}"]
                done = run(TUTTI, "run", "-n", 2, "--", *job, timeout=at_most(60), **FROM_SOURCE, **SETTINGS)
                times = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
                ours = times if backend == "tutti" else ours
                ratios = {size: f" ({us / ours[size]:.2f})" if ours else "" for size, us in times.items()}
                print(f"  {name:26}" + "".join(f"  {size}: {us:.0f}{ratios[size]}" for size, us in times.items()))

    def bandwidth(self, library=None):
        results = bench("-b", BANDWIDTH_BYTES, "-e", BANDWIDTH_BYTES, "--iters", 5, "-w", 1, library=library)
        self.assertEqual({result["wrong"] for result in results}, {"0"})
        return max(float(result["algbw_gbps"]) for result in results)

    def test_bandwidth_beside_the_card(self):
        name, copy_rate = card()
        moved = 4 * self.bandwidth()  # each of two ranks copies every byte out and in
        print(f"\n{name}: AllReduce moves {moved:.1f} GB/s, {moved / copy_rate:.2f} of the card's {copy_rate:.1f} GB/s")

    def test_bandwidth_beside_nvidias_library(self):
        theirs, ours = self.bandwidth(self.nccl()), self.bandwidth()
        print(f"\nAllReduce on one GPU: Tutti {ours:.2f} GB/s, {self.nccl()} over sockets {theirs:.2f} GB/s")

    def test_plugins_inside_nvidias_library(self):
        """The profiler must see what the tuner asked for, which is the opposite of what suits each size."""
        wanted = {1 << 10: ("TREE", "SIMPLE"), 1 << 20: ("RING", "LL")}
        rules = self.folder / "rules.csv"
        rules.write_text("allreduce,0,65536,tree,simple,-1,-1,-1\nallreduce,65537,-1,ring,ll,-1,-1,-1\n")
        settings = {
            "NCCL_TUNER_PLUGIN": str(LIBRARIES / "libnccl-tuner-csv.so"),
            "NCCL_TUNER_CONFIG_FILE": str(rules),
            "NCCL_PROFILER_PLUGIN": str(LIBRARIES / "libnccl-profiler-tutti.so"),
            "TUTTI_TRACE": str(self.folder),
        }
        bench("-b", "1K", "-e", "1M", "-f", 1024, "--iters", 3, "-w", 1, library=self.nccl(), **settings)
        for size, (algorithm, protocol) in wanted.items():
            ran = {(call["algo"], call["proto"]) for call in traced_calls(self.folder) if call["bytes"] == size}
            self.assertEqual(ran, {(algorithm, "TCP" if options.simulated else protocol)}, size)
            print(f"\nAllReduce of {size} bytes: the rule says {algorithm}/{protocol}, and the profiler saw {ran}")


main(argv=[sys.argv[0], "-v", *unittest_arguments])
