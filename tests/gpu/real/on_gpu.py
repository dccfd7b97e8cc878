"""The checks that need a real GPU. docs/cuda.md lists them."""

import argparse
import functools
import importlib.util
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, TUTTI, environment, run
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
if options.simulated:
    SETTINGS["LD_LIBRARY_PATH"] = str(BUILD / "lib" / "tutti" / "fake-gpus")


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
    """Two ranks on the first GPU. NVIDIA's library allows that if they seem to be on different hosts."""
    command = [TUTTI, "bench", "--device", "cuda", *arguments]
    if library is not None:
        command = ["sh", "-c", 'unset LD_PRELOAD; NCCL_HOSTID=host$RANK exec "$@"', "sh", *command, "--lib", library]
    with tempfile.NamedTemporaryFile() as report:
        everything = {**SETTINGS, "CUDA_VISIBLE_DEVICES": "0", **settings}
        run(TUTTI, "run", "-n", 2, "--", *command, "--json", report.name, timeout=40, **everything)
        results = json.loads(Path(report.name).read_text())["results"]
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

    def test_collectives(self):
        run(BUILD / "tests" / "test_cuda", "--real", timeout=180, **SETTINGS)

    def train(self, backend, device="cuda"):
        question = f"import torch; assert torch.zeros(1, device='{device}').sum() == 0"
        if subprocess.run([sys.executable, "-c", question], env=environment(), capture_output=True).returncode != 0:
            self.skipTest(f"gpu: this Python has no PyTorch for the device {device}")
        settings = {"PYTHONPATH": str(ROOT / "python"), "TUTTI_LIBRARY": str(LIBRARIES / "libtutti.so")}
        job = [sys.executable, HERE / "ddp.py", backend, device, self.folder / "store"]
        done = run(TUTTI, "run", "-n", 2, "--", *job, timeout=60, TUTTI_TRACE=str(self.folder), **settings, **SETTINGS)
        self.assertEqual(done.stdout.count("same weights"), 2)
        self.assertTrue(traced_calls(self.folder), "Tutti saw no calls; this PyTorch may have NCCL linked statically")

    def test_torch_with_tutti_preloaded(self):
        self.train("nccl")

    def test_torch_with_tuttis_backend(self):
        self.train("tutti", "cpu" if options.simulated else "cuda")

    def bandwidth(self, library=None):
        results = bench("-b", BANDWIDTH_BYTES, "-e", BANDWIDTH_BYTES, "--iters", 5, "-w", 1, library=library)
        self.assertEqual({result["wrong"] for result in results}, {0})
        return max(result["algbw_gbps"] for result in results)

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


main(argv=[sys.argv[0], "-v", *unittest_arguments])
