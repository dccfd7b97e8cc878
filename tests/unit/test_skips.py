"""A skip fails unless expected-skips.txt declares it, in C and in Python alike."""

import sys

from support.job import BUILD, ROOT, run
from support.testing import TestCase, main

SKIPPING_TEST = """
import sys, unittest
from support.testing import main
reason = sys.argv.pop()
class Test(unittest.TestCase):
    {}
main()
"""
WAYS = [
    "def test(self): self.skipTest(reason)",
    "test = unittest.skip(reason)(lambda self: None)",
    "setUpClass = classmethod(lambda cls: unittest.TestCase().skipTest(reason)); test = lambda self: None",
]
PROGRAMS = [[BUILD / "tests" / "skipping_test"], *([sys.executable, "-c", SKIPPING_TEST.format(way)] for way in WAYS)]


class Skips(TestCase):
    def check(self, reason, status, forbidden=None):
        for program in PROGRAMS:
            done = run(*program, reason, status=status, TUTTI_TEST_FORBID_SKIPS=forbidden)
            self.assertEqual("unexpected skip" in done.stdout + done.stderr, status != 0)

    def test_a_declared_skip_passes(self):
        self.check("gpu: there is none", 0)
        self.check("gpu: there is none", 0, forbidden="root gpus")

    def test_any_other_fails(self):
        for reason in ("too slow", "weather: it rains", "gpu", "gp: a prefix", "#: a comment", ": no name"):
            self.check(reason, 1)

    def test_a_forbidden_skip_fails(self):
        self.check("gpu: there is none", 1, forbidden="gpu")
        self.check("gpu: there is none", 1, forbidden="root gpu ipv6")

    def test_every_python_test_applies_the_rule(self):
        for path in (ROOT / "tests").rglob("test_*.py"):
            self.assertRegex(path.read_text(), r"(?m)^    main\(", f"{path} must call support.testing.main")


if __name__ == "__main__":
    main()
