"""Unique ids under tutti run: each is unique, and yet every rank may make its own."""

import tempfile
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, SANITIZERS, TUTTI, compile_c, run
from support.testing import main


class Ids(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.program = Path(folder.name) / "unique_ids"
        drop_in = BUILD / "lib" / "tutti" / "libnccl.so.2"
        compile_c(Path(__file__).with_name("unique_ids.c"), cls.program, f"-I{ROOT}/include", drop_in, "-pthread")

    def job(self, way, ranks, forked=False, **arguments):
        with tempfile.TemporaryDirectory() as folder:
            command = (
                ("-n", 1, self.program, folder, way, ranks) if forked else ("-n", ranks, self.program, folder, way)
            )
            return run(TUTTI, "run", *command, timeout=50, **arguments).stderr

    def test_rows_keep_apart_whoever_makes_their_ids(self):
        for way in ("rows", "diagonal"):
            for forked in (False, True):
                self.assertEqual(self.job(way, 4, forked), "")

    def test_threads_make_several_communicators_of_the_whole_job_at_once(self):
        self.assertEqual(self.job("threads", 2), "")

    def test_every_rank_may_make_its_own_id_or_share_one_and_use_either_again(self):
        self.assertEqual(self.job("mixed", 3), "")

    def test_forked_ranks_may_make_their_own_ids(self):
        self.assertEqual(self.job("own", 3, forked=True), "")

    @unittest.skipIf(SANITIZERS, "sanitizer: a shell cannot preload a library that is built with a sanitizer")
    def test_also_beside_another_program(self):
        run(TUTTI, "run", "-n", 1, "bash", "-o", "pipefail", "-c", f"{self.program} / own 2 | cat", timeout=50)

    def test_a_rank_may_share_its_id_with_a_child(self):
        self.assertEqual(self.job("children", 2), "")

    def test_an_id_that_cannot_serve_again_is_refused(self):
        self.assertIn("this unique id has been used already", self.job("reused-by-rows", 4, status=1))
        self.assertIn("used for two communicators at once", self.job("shared-by-rows", 4, status=1))

    def test_without_the_launcher_a_used_id_is_named_too(self):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"RANK": "0", "WORLD_SIZE": "1", "LD_LIBRARY_PATH": str(BUILD / "lib" / "tutti")}
            done = run(self.program, folder, "reused-by-rows", 2, status=1, **settings)
        self.assertIn("the id has been used already", done.stderr)

    def test_ranks_with_their_own_ids_learn_what_is_wrong(self):
        error = self.job("one-absent", 3, status=1, TUTTI_STALL_WARNING="0.3", TUTTI_INIT_TIMEOUT="2")
        self.assertIn("init is still waiting: ", error)
        self.assertIn("init timed out after 2 s (TUTTI_INIT_TIMEOUT): 1 of 3 ranks never came: rank 2", error)
        error = self.job("miscounted", 2, status=1, TUTTI_INIT_TIMEOUT="5")
        self.assertIn("do not form one communicator; this is rank 0 of 3", error)


if __name__ == "__main__":
    main()
