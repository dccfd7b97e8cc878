"""The base classes of the tests in Python."""

import os
import shutil
import tempfile
import unittest
from pathlib import Path

from support.job import Process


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
