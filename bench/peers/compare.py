"""Runs Tutti beside the MPI libraries and prints the best peer's time over Tutti's.

docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import random
import sys
import time
from collections import Counter
from pathlib import Path

import chart
from configurations import MACHINE, Configuration, peers, tutti
from report import print_report
from results import Results, Sample
from rows import CORES, FLOORS, LAUNCH, ROWS, SIZES, WHOLE_MACHINE, Job, Row, parse_sizes
from toolchain import LaunchError, Toolchain, enter_network_namespace, install_peers

RARE_SHARE = 0.15  # a state with fewer of the samples is not waited for


class JobLaunches:
    """The launches of one job. Each holds all the work of one configuration, in shuffled order."""

    def __init__(self, job: Job, options: argparse.Namespace, toolchain: Toolchain, results: Results) -> None:
        self.job, self.toolchain, self.results = job, toolchain, results
        self.has_failed = False
        chosen = [row for row in ROWS if row.job == job and row.name in options.rows]
        self.entries: list[tuple[Configuration, list[tuple[Row, int]]]] = []
        for configuration in [MACHINE] + [tutti(job, variant) for variant in ["", *options.variant]]:
            self.enter(configuration, chosen + [row for row in FLOORS if row.job == job], options.sizes)
        if any(row.name == "memalloc" for row in chosen) and ROWS[0] not in chosen:
            chosen.append(ROWS[0])  # the peers may prefer malloc
        for configuration in [] if options.alone else peers(job):
            self.enter(configuration, chosen, options.sizes)

    def enter(self, configuration: Configuration, rows: list[Row], sizes: tuple[int, ...]) -> None:
        rows = [row for row in rows if configuration.enters(row)]
        for row in rows:
            self.results.enter(row.name, [str(configuration)])
        if rows:
            workloads = [(row, size) for row in rows for size in (sizes if row.sizes == SIZES else row.sizes)]
            self.entries.append((configuration, workloads))

    def launch(self, configuration: Configuration, workloads: list[tuple[Row, int, str]]) -> None:
        names = {row.work: row.name for row, _, _ in workloads}
        timed = [(row.work, str(size), state) for row, size, state in workloads if row != LAUNCH]
        arguments = [word for workload in random.sample(timed, len(timed)) for word in workload]
        try:
            ready_s, lines = self.toolchain.run(configuration, self.job, arguments)
        except LaunchError as error:
            if configuration.library == "tutti":
                sys.exit(str(error))
            print(error, file=sys.stderr)  # its workloads stay empty, so no ratio is given without it
            self.has_failed = True
            return
        if not timed:
            self.results.samples.append(Sample(LAUNCH.name, str(configuration), 0, "any", ready_s * 1e6, 0))
        for _, work, size, state, us, ns in (words for words in lines if words[:1] == ["workload"]):
            self.results.samples.append(Sample(names[work], str(configuration), int(size), state, float(us), float(ns)))

    def run_round(self) -> None:
        for configuration, workloads in random.sample(self.entries, len(self.entries)):
            self.launch(configuration, [(row, size, "any") for row, size in workloads])

    def gaps(self) -> list[tuple[Configuration, list[tuple[Row, int, str]]]]:
        names = {row.name for _, workloads in self.entries for row, _ in workloads}
        own = {str(configuration) for configuration, _ in self.entries}
        samples = [one for one in self.results.samples if one.row in names and one.configuration in own]
        counts = Counter(one.state for one in samples if one.state != "mixed")
        states = [state for state, count in counts.items() if count >= RARE_SHARE * sum(counts.values())]
        have = {one[:4] for one in samples}
        gaps = []
        for configuration, workloads in self.entries:
            wanted = [(row, size, state) for row, size in workloads for state in states]
            missing = [
                workload for workload in wanted if (workload[0].name, str(configuration), *workload[1:]) not in have
            ]
            gaps += [(configuration, missing)] if missing else []
        return gaps

    def fill_gaps(self, retry_s: float) -> None:
        """The machine chooses its own state, so rounds leave some workloads without a sample in one or the other."""
        deadline = time.monotonic() + retry_s
        while time.monotonic() < deadline and (gaps := self.gaps()):
            for configuration, workloads in random.sample(gaps, len(gaps)):
                if time.monotonic() < deadline:
                    self.launch(configuration, workloads)


def measure(options: argparse.Namespace, results: Results) -> bool:
    """Returns False if a peer failed. The samples are saved however it ends."""
    if not options.alone:
        install_peers(options.peers)
    enter_network_namespace()
    toolchain = Toolchain("harness.c", options.build, options.peers)
    jobs = dict.fromkeys(row.job for row in ROWS if row.name in options.rows)
    all_launches = [JobLaunches(job, options, toolchain, results) for job in jobs]
    started = time.monotonic()
    try:
        for launches in all_launches:
            for number in range(options.rounds):
                progress = f"{launches.job}: round {number + 1} of {options.rounds}"
                print(f"[{time.monotonic() - started:4.0f} s] {progress}", file=sys.stderr, flush=True)
                launches.run_round()
            launches.fill_gaps(options.retry_seconds)
    finally:
        if results.samples:
            results.save(options.save)
            print(f"[{time.monotonic() - started:4.0f} s] samples saved in {options.save}", file=sys.stderr)
    return not any(launches.has_failed for launches in all_launches)


def parse_options() -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    add("--sizes", type=parse_sizes, default=SIZES, help="such as 8,5000,32K,16M (default: 11 from 8 B to 128 MiB)")
    add("--rounds", type=int, default=3, help="launches of each configuration (default: 3)")
    add(
        "--retry-seconds",
        "--patience",
        type=float,
        metavar="SECONDS",
        help="spent on each job's missing workloads (default: 60; alone, 3)",
    )
    add("--build", type=Path, default=Path("build"), help="Tutti's build folder")
    add("--peers", type=Path, help="where the peers are installed (default: BUILD/peers)")
    add("--alone", action="store_true", help="run no peers")
    add("--variant", action="append", default=[], help="also run Tutti so, as in 'other/build NCCL_PROTO=LL'")
    add("--against", type=Path, metavar="FILE", help="run alone, and take the peers' times from saved samples")
    add("--save", type=Path, metavar="FILE", help="for the samples (default: BUILD/peers.json; alone, alone.json)")
    add("--resume", action="store_true", help="add to the samples saved there; with --rounds 0, only fill gaps")
    add("--load", type=Path, metavar="FILE", help="measure nothing, and report saved samples")
    add("--chart", type=Path, metavar="FILE", help="draw an SVG chart, if every row is complete")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(names):
        parser.error(f"{', '.join(sorted(unknown))}: the rows are {', '.join(names)}")
    if options.rounds < (0 if options.resume else 1):
        parser.error("there must be at least one round")
    options.rows = options.rows or [row.name for row in ROWS if row.job != WHOLE_MACHINE or len(CORES) > 2]
    options.alone |= options.against is not None
    options.peers = options.peers or options.build / "peers"
    options.save = options.save or options.build / ("alone.json" if options.alone else "peers.json")
    if options.retry_seconds is None:
        options.retry_seconds = 3 if options.alone else 60
    return options


def main() -> None:
    options = parse_options()
    results = Results.load(options.load or options.save) if options.load or options.resume else Results()
    if options.against:
        results.borrow_peers(Results.load(options.against))
    has_succeeded = options.load is not None or measure(options, results)
    print_report(results)
    if options.chart:
        try:
            options.chart.write_text(chart.draw(results), encoding="utf-8")
            print(f"\nThe chart is in {options.chart}.")
        except chart.IncompleteError as error:
            print(f"\n{options.chart} was not drawn: {error}.")
    if not has_succeeded:
        sys.exit("A peer failed; its messages are above.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
