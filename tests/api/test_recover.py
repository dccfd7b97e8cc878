"""The recovery example ends with the right total, whichever rank it loses."""

import unittest

from support.job import BUILD, run
from support.testing import main

EXAMPLE = BUILD / "examples" / "recover"


class Recover(unittest.TestCase):
    def test_any_rank_can_be_replaced(self):
        for shm_disabled in "01":
            for lost in range(4):
                with self.subTest(lost=lost, shm_disabled=shm_disabled):
                    printed = run(EXAMPLE, lost, NCCL_SHM_DISABLE=shm_disabled).stdout
                    self.assertEqual(printed.count(f"the total is {sum(range(10001))}\n"), 4)
                    self.assertIn("rank 3, the replacement", printed)
                    self.assertIn(f"rank {lost} (host ", printed)

    def test_a_rank_that_does_not_exist_is_refused(self):
        for argument in ("4", "-1", "", "1x"):
            self.assertIn("from 0 to 3", run(EXAMPLE, argument, status=2).stderr)


if __name__ == "__main__":
    main()
