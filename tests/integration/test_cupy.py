"""Unmodified CuPy on the drop-in library."""

import os
import unittest
from pathlib import Path

from support.job import BUILD, TUTTI, run
from support.testing import main

PYTHON = Path(os.environ.get("CONDA_PREFIX", "/none"), "bin", "python")
JOB = Path(__file__).with_name("cupy_job.py")
PASSED = "passed on NCCL 23007\n"


@unittest.skipUnless(
    PYTHON.exists(), "there is no environment with CuPy; make test-cupy needs micromamba to install one"
)
class CuPy(unittest.TestCase):
    def test_a_rank_in_each_process(self):
        self.assertEqual(run(TUTTI, "run", "-n", 3, "--", PYTHON, JOB).stdout, PASSED * 3)

    def test_all_ranks_in_one_process_through_the_library_path(self):
        self.assertEqual(run(PYTHON, JOB, LD_LIBRARY_PATH=str(BUILD / "lib" / "tutti")).stdout, PASSED)


if __name__ == "__main__":
    main()
