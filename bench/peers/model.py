"""Times the built-in model's choice beside every forced algorithm and protocol, and prints where it chooses badly."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from configurations import tutti
from report import number, print_table
from rows import KIB, MIB, Job, parse_sizes, size_text
from toolchain import LaunchError, Toolchain, enter_network_namespace

SIZES = (8, 36, 128, 512, 1500, 5000, 16 * KIB, 64 * KIB, 200_004, MIB, 4_000_012, 16 * MIB, 64 * MIB)
RANKS = {"allreduce": [2, 3, 4, 8], "reducescatter": [2, 4], "allgather": [2, 4], "broadcast": [2, 4], "reduce": [2, 4]}
MARGIN, TARGET_SHARE = 1.1, 0.9
# Below this, where a communicator's memory happens to lie matters, so further launches take fresh ones.
SMALL_BYTES = MIB


class Round(NamedTuple):
    state: str
    chosen: str
    times: dict[str, float]


@dataclass(frozen=True)
class Case:
    collective: str
    ranks: int
    size: int
    state: str
    chosen: str
    model_us: float
    relative: dict[str, float]  # each forced choice's time over the model's

    @property
    def winner(self) -> str:
        return min(self.relative, key=self.relative.__getitem__)

    @property
    def loss(self) -> float:
        return 1 if self.winner == self.chosen else max(1, 1 / self.relative[self.winner])

    def __str__(self) -> str:
        return f"{self.collective}, {self.ranks} ranks{'' if self.state == 'any' else f', {self.state}'}"


def summarize(collective: str, ranks: int, size: int, rounds: list[Round]) -> Case:
    """Compares within rounds, and only in the commonest state of the cores."""
    state = Counter(one.state for one in rounds if one.state != "mixed").most_common(1) or [("mixed", 0)]
    rounds = [one for one in rounds if one.state == state[0][0]]
    ratios = defaultdict(list)
    for one in rounds:
        for name in one.times.keys() - {"model"}:
            ratios[name].append(one.times[name] / one.times["model"])
    relative = {name: statistics.median(values) for name, values in sorted(ratios.items())}
    model_us = statistics.median(one.times["model"] for one in rounds)
    return Case(collective, ranks, size, rounds[0].state, rounds[0].chosen, model_us, relative)


def sweep(toolchain: Toolchain, options: argparse.Namespace, collective: str, ranks: int) -> list[Case]:
    rounds = defaultdict(list)
    small = [size for size in options.sizes if size < SMALL_BYTES]
    for sizes in [options.sizes] + [small] * (options.launches - 1 if small else 0):
        lines = toolchain.run(tutti(Job(ranks)), Job(ranks, on_every_core=True), [collective, *map(str, sizes)])[1]
        for _, size, state, chosen, *entries in (words for words in lines if words[:1] == ["round"]):
            times = {name: float(us) for name, us in (entry.split("=") for entry in entries)}
            rounds[int(size)].append(Round(state, chosen, times))
    return [summarize(collective, ranks, size, rounds[size]) for size in options.sizes]


def print_times(cases: list[Case]) -> None:
    names = sorted({name for case in cases for name in case.relative})
    lines = [["size", "model", *names, "its choice"]]
    for case in cases:
        times = [number(case.relative[name] * case.model_us if name in case.relative else None) for name in names]
        lines.append([size_text(case.size), number(case.model_us), *times, f"{case.chosen} ({case.state})"])
    print_table(f"{cases[0].collective}, {cases[0].ranks} ranks (microseconds)", lines)


def print_misses(cases: list[Case]) -> None:
    lines = [["work", "size", "model", "its choice", "over the best", "which is"]]
    for case in cases:
        if case.loss > MARGIN:
            figures = [size_text(case.size), number(case.model_us), case.chosen, number(case.loss)]
            lines.append([str(case), *figures, case.winner])
    if len(lines) > 1:
        print_table("Where the model misses (microseconds)", lines)


def print_idle_choices(cases: list[Case]) -> None:
    print("\nChoices that never win")
    for collective in dict.fromkeys(case.collective for case in cases):
        own = [case for case in cases if case.collective == collective]
        idle = {name for case in own for name in case.relative} - {case.winner for case in own}
        print(f"{collective}: {', '.join(sorted(idle)) or 'none'}")


def print_shares(cases: list[Case]) -> None:
    groups = defaultdict(list)
    for case in cases:
        groups[f"{case.collective}, {case.ranks} ranks"].append(case)
    lines = [["work", "sizes", "share", "worst", f"target {TARGET_SHARE:.0%}"]]
    for name, group in {**groups, "all": cases}.items():
        good = sum(case.loss <= MARGIN for case in group)
        share, worst = good / len(group), max(case.loss for case in group)
        verdict = "met" if share >= TARGET_SHARE else "missed"
        lines.append([name, f"{good} of {len(group)}", f"{share:.0%}", number(worst), verdict])
    print_table(f"Where the model is within {MARGIN - 1:.0%} of the best forced choice", lines)
    repeats = [abs(case.relative[case.chosen] - 1) for case in cases if case.chosen in case.relative]
    if repeats:
        print(
            f"Noise: the model's own choice, when forced, differs from it by {statistics.median(repeats):.1%} (median)."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("collectives", nargs="*", help=f"any of {', '.join(RANKS)} (default: all)")
    add("--ranks", type=int, nargs="+", help="default: 2 3 4 8 for allreduce, and 2 4 for the others")
    add("--sizes", type=parse_sizes, default=SIZES, help="such as 8,5000,32K,16M (default: 13 from 8 B to 64 MiB)")
    add("--launches", type=int, default=3, help="of five rounds each, for sizes under 1 MiB (default: 3)")
    add("--times", action="store_true", help="print every choice's time")
    add("--build", type=Path, default=Path("build"), help="Tutti's build folder")
    options = parser.parse_args()
    if unknown := set(options.collectives) - set(RANKS):
        parser.error(f"{', '.join(sorted(unknown))}: the collectives are {', '.join(RANKS)}")
    if options.launches < 1 or not all(2 <= ranks <= 64 for ranks in options.ranks or []):
        parser.error("there must be at least one launch, and from 2 to 64 ranks")
    enter_network_namespace()
    toolchain = Toolchain("choices.c", options.build)
    cases, started = [], time.monotonic()
    for collective in options.collectives or RANKS:
        for ranks in options.ranks or RANKS[collective]:
            print(f"[{time.monotonic() - started:4.0f} s] {collective}, {ranks} ranks", file=sys.stderr, flush=True)
            cases += sweep(toolchain, options, collective, ranks)
            if options.times:
                print_times(cases[-len(options.sizes) :])
    print_misses(cases)
    print_idle_choices(cases)
    print_shares(cases)


if __name__ == "__main__":
    try:
        main()
    except LaunchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
