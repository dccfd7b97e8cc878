"""The base classes of the tests in Python, and `main`, which runs them and fails on an unexpected skip."""

import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from support.job import ROOT, Process


class TestCase(unittest.TestCase):
    """Cleans up the processes and folders that a test makes."""

    maxDiff = None

    def start(self, *command, **settings):
        process = Process(*command, **settings)
        self.addCleanup(process.close)
        return process

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(prefix="tutti-test-"))
        self.addCleanup(shutil.rmtree, folder)
        return folder


class ScratchTest(TestCase):
    """Runs each test with a new folder as the working directory."""

    def setUp(self):
        folder = self.new_folder()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder)

    def write(self, name, content):
        """Takes bytes, text or lines, and returns the name."""
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, (str, bytes)) else "\n".join(content) + "\n"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return name


def _is_expected_skip(reason):
    lines = (ROOT / "tests" / "expected-skips.txt").read_text().splitlines()
    listed = {line.split()[0] for line in lines if line.strip() and not line.startswith("#")}
    name, colon, _ = reason.partition(":")
    return bool(colon) and name in listed and name not in os.environ.get("TUTTI_TEST_FORBID_SKIPS", "").split()


def main(**arguments):
    """Use this in place of `unittest.main`, whose arguments it takes."""
    result = unittest.main(exit=False, **arguments).result
    unexpected = [(test, reason) for test, reason in result.skipped if not _is_expected_skip(reason)]
    for test, reason in unexpected:
        print(f"unexpected skip (see tests/expected-skips.txt): {test}: {reason}", file=sys.stderr)
    sys.exit(0 if result.wasSuccessful() and not unexpected else 1)
