"""A program that never imports tutti, under torchrun, whose store listens on every interface of a namespace."""

import sys
import tempfile
import unittest
from pathlib import Path

from support.hosts import isolate
from support.job import BINDING_SETTINGS, ROOT, run
from support.testing import main

NO_SANDBOX = isolate()


def example():
    return (ROOT / "docs" / "pytorch.md").read_text().split("```python\n")[1].split("```")[0]


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Torchrun(unittest.TestCase):
    def run_program(self, code, *launcher, **settings):
        """The checkout gets the entry point that an installation would give it."""
        with tempfile.TemporaryDirectory() as name:
            metadata, program = Path(name, "tutti_ccl-0.dist-info"), Path(name, "program.py")
            metadata.mkdir()
            (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tutti-ccl\nVersion: 0\n")
            (metadata / "entry_points.txt").write_text("[torch.backends]\ntutti = tutti._torch_entry:register\n")
            program.write_text(code)
            settings = {**BINDING_SETTINGS, "PYTHONPATH": f"{name}:{ROOT / 'python'}", **settings}
            return run(sys.executable, "-B", *launcher, program, **settings)

    def test_the_example_in_the_manual_with_work_left_at_exit(self):
        # Each rank is left with a future that only its own exit can end.
        ending = "dist.irecv(tensor, 1 - dist.get_rank()).get_future()"
        code = example().replace("dist.destroy_process_group()", ending)
        self.assertIn(ending, code)
        done = self.run_program(code, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2")
        self.assertEqual(done.stdout.count("tensor([2., 2., 2., 2.])"), 2)
        self.assertNotIn("Traceback", done.stderr)

    def test_importing_torch_needs_no_library(self):
        code = "import torch.distributed as dist; print(dist.Backend.TUTTI, dist.get_default_backend_for_device('cpu'))"
        self.assertEqual(self.run_program(code, TUTTI_LIBRARY="/nowhere").stdout, "tutti gloo\n")

    def test_installing_changes_nothing_for_a_program_on_gloo(self):
        code = """
import torch.distributed as dist
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
print(list(dist.Backend._plugins), dist.group.WORLD.name(), dist.group.WORLD._get_sequence_number_for_group())
"""
        without = self.run_program(code, TORCH_DEVICE_BACKEND_AUTOLOAD="0").stdout
        self.assertEqual(self.run_program(code, TUTTI_LIBRARY="/nowhere").stdout, without)

    def test_a_script_that_names_other_backends_runs_on_tutti_and_is_told_once(self):
        code = """
import os, torch, torch.distributed as dist
for backend in "gloo", "nccl", "cpu:gloo,cuda:nccl", None:
    dist.init_process_group(backend)
    dist.all_reduce(tensor := torch.ones(1), group=dist.new_group())
    dist.monitored_barrier()
    assert backend is None or dist.get_backend() == backend
    os.write(1, f"{dist.group.WORLD.name()} {tensor.item()}\\n".encode())
    dist.destroy_process_group()
"""
        launcher = "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"
        done = self.run_program(code, *launcher, TUTTI_TORCH_REPLACE="gloo, NCCL")
        self.assertEqual((done.stdout, done.stderr.count("TUTTI_TORCH_REPLACE")), ("tutti 2.0\n" * 8, 1))


if __name__ == "__main__":
    main()
