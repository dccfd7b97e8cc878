"""The samples of a run, their file, and the ratios that follow from them."""

from __future__ import annotations

import json
import platform
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rows import Row

VERSION = 1
SAMPLE_KEYS = ("row", "contender", "size", "state", "us", "hand_off_ns")  # Sample's fields, as the file names them
STATES = ("near", "far", "any")
TUTTI = "Tutti (default)"


class Sample(NamedTuple):
    row: str
    configuration: str
    size: int
    state: str
    us: float
    hand_off_ns: float


@dataclass(frozen=True)
class Point:
    """One row at one size in one state, with every configuration's median."""

    size: int
    times: dict[str, float]

    @property
    def best_peer(self) -> str | None:
        return min((name for name in self.times if not is_tutti(name)), key=self.times.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        assert self.best_peer is not None
        return self.times[self.best_peer] / self.times[TUTTI]


def is_tutti(configuration: str) -> bool:
    return configuration.startswith("Tutti")


def mean_ratio(points: list[Point]) -> float:
    return statistics.geometric_mean(point.ratio for point in points)


def is_whole(row: Row, points: list[Point]) -> bool:
    return tuple(point.size for point in points) == row.sizes


def processor_name() -> str:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


class Results:
    def __init__(self) -> None:
        self.processor = processor_name()
        self.configurations_of: dict[str, list[str]] = {}  # by row
        self.samples: list[Sample] = []
        self.borrows_peers = False  # from another run, which makes the ratios a guide and no more

    def enter(self, row: str, configurations: list[str]) -> None:
        self.configurations_of[row] = list(dict.fromkeys(self.configurations_of.get(row, []) + configurations))

    def borrow_peers(self, other: Results) -> None:
        self.borrows_peers = True
        self.samples += [sample for sample in other.samples if not is_tutti(sample.configuration)]
        for row, configurations in other.configurations_of.items():
            self.enter(row, [name for name in configurations if not is_tutti(name)])

    def points(self, row: Row, state: str) -> list[Point]:
        """Leaves out the sizes at which any configuration has no sample, since the best peer might be that one."""
        # Against ncclMemAlloc, a peer has the better of its own allocator and malloc.
        malloc = [
            name
            for name in self.configurations_of.get("allreduce", [])
            if row.name == "memalloc" and not is_tutti(name)
        ]
        expected = self.configurations_of.get(row.name, []) + malloc
        times: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for one in self.samples:
            if one.state == state and (one.row == row.name or (one.row == "allreduce" and one.configuration in malloc)):
                times[one.size][one.configuration].append(one.us)
        return [
            Point(size, {name: statistics.median(by[name]) for name in expected})
            for size, by in sorted(times.items())
            if TUTTI in by and all(name in by for name in expected)
        ]

    def floor_us(self, row: Row, size: int, state: str | None = None) -> float | None:
        times = [
            one.us for one in self.samples if (one.row, one.size) == (row.name, size) and state in (None, one.state)
        ]
        return statistics.median(times) if times else None

    def hand_off_ns(self, state: str) -> float:
        return statistics.median([one.hand_off_ns for one in self.samples if one.state == state] or [0])

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".new")
        saved = {
            "version": VERSION,
            "processor": self.processor,
            "entrants": self.configurations_of,
            "borrows_peers": self.borrows_peers,
            "samples": [dict(zip(SAMPLE_KEYS, sample)) for sample in self.samples],
        }
        draft.write_text(json.dumps(saved) + "\n")
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> Results:
        results = Results()
        try:
            saved = json.loads(path.read_bytes())
            if saved["version"] != VERSION:
                raise ValueError(f"its version is {saved['version']}, not {VERSION}")
            results.processor, results.configurations_of = saved["processor"], saved["entrants"]
            results.borrows_peers = saved["borrows_peers"]
            results.samples = [Sample(*(sample[key] for key in SAMPLE_KEYS)) for sample in saved["samples"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"Cannot read samples from {path}: {type(error).__name__}: {error}") from None
        return results
