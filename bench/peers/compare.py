"""Runs Tutti beside the MPI libraries and prints the best peer's time over Tutti's.

docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from contenders import NAMES, Contender, Toolchain, contenders

KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 36, 256, KIB, 5000, 32 * KIB, 200_004, MIB, 4_000_012, 16 * MIB, 128 * MIB]
FAR_NS = 140  # a cache line crosses in 50-80 ns between cores that share a cache, and in over 200 ns otherwise
TIME_LIMIT_S = 300


@dataclass(frozen=True)
class Suite:
    title: str
    ranks: int
    transport: str
    sizes: list[int]


SUITES = {
    "pair": Suite("2 ranks, shared memory", 2, "shm", SIZES),
    "crowd": Suite("8 ranks on 2 cores", 8, "shm", SIZES),
    "tcp": Suite("2 ranks, TCP", 2, "tcp", SIZES),
    "launch": Suite("64 ranks on 2 cores, from launch to the first result", 64, "shm", []),
}


def state_of(before_ns: float, after_ns: float) -> str | None:
    """None if the state changed during the cell."""
    if before_ns == 0:
        return "any"
    if (before_ns < FAR_NS) != (after_ns < FAR_NS):
        return None
    return "near" if before_ns < FAR_NS else "far"


def run_once(
    toolchain: Toolchain, contender: Contender, suite: Suite, sizes: list[int]
) -> list[tuple[str, int, float]]:
    command, variables = toolchain.launch(contender, suite.ranks)
    variables["HARNESS_CPUS"] = " ".join(map(str, sorted(os.sched_getaffinity(0))))
    with tempfile.NamedTemporaryFile() as shared:
        started = time.monotonic()
        command += [shared.name, "3", *map(str, sizes)]
        with subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=TIME_LIMIT_S)[0]
            except BaseException:
                os.killpg(process.pid, signal.SIGTERM)
                raise
    lines = [line.split() for line in output.splitlines()]
    ready = [words for words in lines if words[:2] == ["ready", str(suite.ranks)]]
    if process.returncode != 0 or len(ready) != 1:
        sys.exit(f"{contender} failed with status {process.returncode}:\n{output}")
    if not sizes:
        return [("any", 0, (float(ready[0][2]) - started) * 1e6)]
    cells = [
        (state_of(float(words[3]), float(words[4])), int(words[1]), float(words[2]))
        for words in lines
        if words[:1] == ["cell"]
    ]
    return [(state, size, us) for state, size, us in cells if state is not None]


def print_table(
    title: str, cells: dict[int, dict[Contender, list[float]]], entrants: list[Contender], sizes: int
) -> None:
    """Leaves out the sizes at which any contender has no sample, since the best peer might be that one."""
    complete = {size: by for size, by in sorted(cells.items()) if len(by) == len(entrants)}
    if not complete:
        return
    print(f"\n{title}\n{'bytes':>10}" + "".join(f"{name:>12}" for name in NAMES.values()) + f"{'ratio':>8}  best peer")
    ratios = []
    for size, by_contender in complete.items():
        medians = {contender: statistics.median(times) for contender, times in by_contender.items()}
        best = {library: min(us for one, us in medians.items() if one.library == library) for library in NAMES}
        rival = min((one for one in medians if one.library != "tutti"), key=lambda one: medians[one])
        ratios.append(medians[rival] / best["tutti"])
        print(f"{size or '-':>10}" + "".join(f"{us:12.2f}" for us in best.values()) + f"{ratios[-1]:8.2f}  {rival}")
    if sizes > 0:
        print(
            f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}, over {len(ratios)} of {sizes} sizes"
        )


def run_suite(toolchain: Toolchain, suite: Suite, rounds: int) -> None:
    entrants = contenders(suite.transport, suite.ranks > len(os.sched_getaffinity(0)))
    if not suite.sizes:
        entrants = [one for one in entrants if one.setting in ("default", "ob1", "OFI")]
    samples: dict[str, dict[int, dict[Contender, list[float]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )

    def measure(contender: Contender, sizes: list[int]) -> None:
        for state, size, us in run_once(toolchain, contender, suite, random.sample(sizes, len(sizes))):
            samples[state][size][contender].append(us)

    for number in range(rounds):
        print(f"{suite.title}: round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        for contender in random.sample(entrants, len(entrants)):
            measure(contender, suite.sizes)
    # The machine chooses its own state, so the commonest one may still have gaps.
    for _ in range(rounds if samples else 0):
        usual = max(samples.values(), key=lambda cells: sum(map(len, cells.values())))
        for contender in random.sample(entrants, len(entrants)):
            gaps = [size for size in suite.sizes if contender not in usual[size]]
            if gaps:
                measure(contender, gaps)
    for state, cells in sorted(samples.items()):
        print_table(
            f"{suite.title}{'' if state == 'any' else f', {state} cores'} (microseconds)",
            cells,
            entrants,
            len(suite.sizes),
        )
    sys.stdout.flush()


def enter_network_namespace() -> None:
    """The MPI launchers listen on every interface, so they are given none but loopback."""
    if os.environ.get("COMPARE_IN_NAMESPACE"):
        return
    unshare = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        sys.exit("This benchmark runs in a network namespace, which could not be made; try it as root.")
    os.environ["COMPARE_IN_NAMESPACE"] = "1"
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    os.execvp("unshare", [*unshare, "sh", "-c", script, "sh", sys.executable, *sys.argv])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--build", type=Path, default=Path("build"), help="Tutti's build folder")
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="where the peers are installed")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if set(options.suites) - set(SUITES) or options.rounds < 1:
        parser.error(f"the suites are {', '.join(SUITES)}, and there is at least one round")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this benchmark needs two processors")
    toolchain = Toolchain(options.build, options.peers)
    if not os.environ.get("COMPARE_IN_NAMESPACE"):
        toolchain.prepare()
    enter_network_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running job is ended too
    os.sched_setaffinity(0, two_cores())
    for name in options.suites or SUITES:
        run_suite(toolchain, SUITES[name], options.rounds)


def two_cores() -> list[int]:
    """Two processors that are not threads of one core, if there are any."""
    first, *others = sorted(os.sched_getaffinity(0))

    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    return [first, next((cpu for cpu in others if siblings(cpu) != siblings(first)), others[0])]


if __name__ == "__main__":
    main()
