"""tutti bench --device cuda, on the simulated driver, whose device memory faults if the processor touches it."""

import json
import re
import tempfile
import unittest
from pathlib import Path

from support.job import BUILD, TUTTI, compile_c, run
from support.testing import main

SIMULATED = BUILD / "lib" / "tutti" / "fake-gpus"
DROP_IN = BUILD / "lib" / "tutti" / "libnccl.so.2"


def bench(*arguments, driver=SIMULATED, **settings):
    brief = ("--iters", 2, "-w", 1, "-b", 600, "-e", "600K", "-f", 1024)
    return run(TUTTI, "bench", "--device", "cuda", *brief, *arguments, LD_LIBRARY_PATH=str(driver), **settings)


class Cuda(unittest.TestCase):
    def test_every_collective_is_right(self):
        for name in [
            "allreduce",
            "reduce",
            "reducescatter",
            "allgather",
            "broadcast",
            "alltoall",
            "gather",
            "scatter",
            "sendrecv",
        ]:
            report = json.loads(bench(name, "-n", 3, "-r", 1, "-o", "mulsum", "--json", "-").stdout)
            self.assertEqual((report["device"], report["complete"]), ("cuda", True))
            self.assertEqual({result["wrong"] for result in report["results"]}, {0}, name)

    def test_the_table_names_the_devices_and_what_ran(self):
        for library in ([], ["--lib", DROP_IN]):
            table = bench(*library, NCCL_ALGO="tree").stdout
            self.assertEqual(re.findall(r"device +(\d) \[cuda\] ", table), ["0", "1"])
            self.assertEqual(len(re.findall(r"(?m)^ +\d+ .* 0 +TREE ", table)), 2)

    def test_the_check_reads_what_the_device_holds(self):
        with tempfile.TemporaryDirectory() as folder:
            source, no_op = Path(folder) / "no_op.c", Path(folder) / "no_op.so"
            source.write_text("int ncclBroadcast(void) { return 0; }\n")
            compile_c(source, no_op, "-shared", "-fPIC")
            done = bench("broadcast", status=1, LD_PRELOAD=str(no_op), ASAN_OPTIONS="verify_asan_link_order=0")
        self.assertIn(f"# Out of bounds values : {3 * (150 + 153600)} FAILED", done.stdout)

    def test_failures_are_named(self):
        self.assertIn("unknown device 'tpu'", bench("--device", "tpu", status=2).stderr)
        self.assertIn("is a stub and no driver", bench(status=1, SIMULATED_CUDA_VERSION="0").stderr)
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "libcuda.so.1").touch()
            self.assertEqual(bench(status=1, driver=folder).stderr.count("cannot load CUDA's driver"), 1)


if __name__ == "__main__":
    main()
