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
STATES = ("near", "far", "any")
TUTTI = "Tutti (default)"


class Sample(NamedTuple):
    row: str
    contender: str
    size: int
    state: str
    us: float
    hand_off_ns: float


@dataclass(frozen=True)
class Cell:
    """One row at one size in one state, with every contender's median."""

    size: int
    times: dict[str, float]

    @property
    def rival(self) -> str | None:
        return min((name for name in self.times if not is_tutti(name)), key=self.times.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        assert self.rival is not None
        return self.times[self.rival] / self.times[TUTTI]


def is_tutti(contender: str) -> bool:
    return contender.startswith("Tutti")


def mean_ratio(cells: list[Cell]) -> float:
    return statistics.geometric_mean(cell.ratio for cell in cells)


def is_whole(row: Row, cells: list[Cell]) -> bool:
    return tuple(cell.size for cell in cells) == row.sizes


def processor_name() -> str:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


class Results:
    def __init__(self) -> None:
        self.processor = processor_name()
        self.entrants: dict[str, list[str]] = {}  # by row
        self.samples: list[Sample] = []
        self.borrows_peers = False  # from another run, which makes the ratios a guide and no more

    def enter(self, row: str, contenders: list[str]) -> None:
        self.entrants[row] = list(dict.fromkeys(self.entrants.get(row, []) + contenders))

    def borrow_peers(self, other: Results) -> None:
        self.borrows_peers = True
        self.samples += [sample for sample in other.samples if not is_tutti(sample.contender)]
        for row, contenders in other.entrants.items():
            self.enter(row, [name for name in contenders if not is_tutti(name)])

    def cells(self, row: Row, state: str) -> list[Cell]:
        """Leaves out the sizes at which any contender has no sample, since the best peer might be that one."""
        # Against ncclMemAlloc, a peer has the better of its own allocator and malloc.
        malloc = [name for name in self.entrants.get("allreduce", []) if row.name == "memalloc" and not is_tutti(name)]
        entrants = self.entrants.get(row.name, []) + malloc
        times: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for one in self.samples:
            if one.state == state and (one.row == row.name or (one.row == "allreduce" and one.contender in malloc)):
                times[one.size][one.contender].append(one.us)
        return [
            Cell(size, {name: statistics.median(by[name]) for name in entrants})
            for size, by in sorted(times.items())
            if TUTTI in by and all(name in by for name in entrants)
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
        samples = [sample._asdict() for sample in self.samples]
        draft.write_text(json.dumps({"version": VERSION, **vars(self), "samples": samples}) + "\n")
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> Results:
        results = Results()
        try:
            saved = json.loads(path.read_bytes())
            if saved["version"] != VERSION:
                raise ValueError(f"its version is {saved['version']}, not {VERSION}")
            results.processor, results.entrants = saved["processor"], saved["entrants"]
            results.borrows_peers = saved["borrows_peers"]
            results.samples = [Sample(**sample) for sample in saved["samples"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"Cannot read samples from {path}: {type(error).__name__}: {error}") from None
        return results
