"""docs/troubleshooting.md keeps up with the library's messages."""

import re
import unittest

from support.job import ROOT
from support.testing import main

WORDS_TO_MATCH = 4
REPORTERS = "FAIL|FAIL_ERRNO|NOTICE|WARN|REFUSE|status_describe|give_up_dialling|complain"
CALL = re.compile(rf'\b(?:{REPORTERS})\(([^;"]*)((?:"(?:[^"\\]|\\.)*"\s*(?:PRI\w+\s*)?)+)')


def phrases(literals):
    """Runs of words from a format's fixed parts, any of which identifies the message."""
    text = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', re.sub(r'"\s*PRI\w+\s*"?', "d", literals + '"')))
    parts = [part.strip(" ,:;()'").split() for part in re.split(r"%[-.*\dlz]*[a-z%]", text)]
    length = min(WORDS_TO_MATCH, max(map(len, parts)))
    runs = [part[i : i + length] for part in parts for i in range(len(part) - length + 1)]
    return [" ".join(run).strip(",:;") for run in runs] if length > 1 else []


class Troubleshooting(unittest.TestCase):
    maxDiff = None

    def test_every_message_is_listed(self):
        page = " ".join((ROOT / "docs" / "troubleshooting.md").read_text().split())
        # The verifier speaks only to those who write schedules.
        sources = [path for path in (ROOT / "src").rglob("*.[ch]") if path.name != "verify.c"]
        messages = [(path.name, phrases(call[2])) for path in sources for call in CALL.finditer(path.read_text())]
        self.assertGreater(len(messages), 150)
        missing = [(name, runs[0]) for name, runs in messages if runs and not any(run in page for run in runs)]
        self.assertEqual(missing, [], "add these to docs/troubleshooting.md")


if __name__ == "__main__":
    main()
