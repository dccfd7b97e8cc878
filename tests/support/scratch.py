"""A test case with a folder of its own as the working directory."""

import os
import tempfile
import unittest
from pathlib import Path


class ScratchTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)

    def write(self, name, content):
        """Takes bytes, text or lines, and returns the name."""
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, (str, bytes)) else "\n".join(content) + "\n"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return name
