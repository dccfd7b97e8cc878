"""For tests of traces and profilers: runs programs/player.c as each rank, and reads what it traced or printed."""

import json
from pathlib import Path

from support.job import BUILD, TUTTI, run
from support.testing import TestCase

PLAYER = BUILD / "tests" / "trace_player"


def recorder(version):
    return str(BUILD / "tests" / f"libnccl-profiler-recorder{version}.so")


def play(ranks, words, *, status=0, wrapper=(), **settings):
    """Runs a job of players, which do as the words say."""
    return run(TUTTI, "run", "-n", ranks, "--", *wrapper, PLAYER, *words.split(), status=status, **settings)


def printed(done, rank, event=None):
    """What a rank's player and recorder have printed."""
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return [line for line in lines if line["rank"] == rank and event in (None, line["event"])]


class Trace:
    def __init__(self, path):
        self.path = path
        events = json.loads(path.read_text())
        self.header, self.ending = events[0]["args"], events[-1]["args"]
        self.calls = [event for event in events if event["ph"] != "M"]

    def column(self, key):
        return [call["args"].get(key) for call in self.calls]


def load_traces(folder, source="library"):
    """By rank."""
    traces = [Trace(path) for path in Path(folder).glob("*.json")]
    return sorted((trace for trace in traces if trace.header["source"] == source), key=lambda t: t.header["rank"])


class TracingTest(TestCase):
    def traced(self, ranks, words, **options):
        """Returns the finished job and its traces."""
        folder = self.new_folder()
        done = play(ranks, words, TUTTI_TRACE=str(folder), **options)
        return done, load_traces(folder)
