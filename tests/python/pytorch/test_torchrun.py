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


if __name__ == "__main__":
    main()
