"""Times AllReduce under each algorithm and protocol on this machine, and fits a file for the model tuner."""

from __future__ import annotations

import argparse
import csv
import math
import os
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

TERMS = ("us", "us_per_rank", "us_per_node", "ns_per_byte", "ns_per_rank_byte", "ns_per_remote_byte")
SWEEPS = (("8", "128K", "60"), ("512K", "8M", "3"))  # first size, last size, calls to warm up and then to time
SIZE_RANGES = ((0, 2 << 10), ((2 << 10) + 1, 128 << 10), ((128 << 10) + 1, 16 << 20))
LEAST_ERROR = 0.05  # a fit to so few points can be lucky


class Family(NamedTuple):
    """Clusters that share their fits. On two processors, a third rank changes the times tenfold."""

    measured: tuple[tuple[int, int], ...]  # ranks and nodes
    served: tuple[int, int, int, int]  # least and most ranks, least and most nodes
    terms: tuple[int, ...]


FAMILIES = (
    Family(((2, 1),), (2, 2, 1, 1), (0, 3)),
    Family(((3, 1), (4, 1), (6, 1)), (3, 8, 1, 1), (0, 1, 3, 4)),
    Family(((4, 2), (6, 2), (6, 3)), (4, 8, 2, 4), (0, 1, 2, 3, 4, 5)),
)


class Sample(NamedTuple):
    ranks: int
    nodes: int
    algorithm: str
    protocol: str
    bytes: int
    time_us: float

    def terms(self) -> list[float]:
        peers, others, size = self.ranks - 1, self.nodes - 1, self.bytes / 1000
        return [1, peers, others, size, size * peers, size * others / self.nodes]


def time_setting(tutti: Path, ranks: int, nodes: int, algorithm: str, protocol: str) -> list[Sample]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "TUTTI_"))}
    environment.update(NCCL_SOCKET_IFNAME="lo", NCCL_CONF_FILE=os.devnull, NCCL_TUNER_PLUGIN="none")
    if algorithm != "default":
        environment.update(NCCL_ALGO=f"allreduce:{algorithm}", NCCL_PROTO=f"allreduce:{protocol}")
    # Ranks with different host ids talk over TCP, as nodes would.
    on_nodes = ["sh", "-c", f'NCCL_HOSTID=node$((RANK * {nodes} / {ranks})) exec "$@"', "sh"]
    binding = ["--bind"] if ranks <= len(os.sched_getaffinity(0)) else []
    samples = []
    for first, last, calls in SWEEPS:
        bench = [str(tutti), "bench", "-b", first, "-e", last, "-f", "4", "--iters", calls, "-w", calls, "-c", "0"]
        command = [str(tutti), "run", "-n", str(ranks), *binding, "--", *on_nodes, *bench, "--csv", "-"]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=120)
        for row in csv.DictReader(done.stdout.splitlines()):
            if int(row["nodes"]) != nodes or algorithm not in ("default", row["algorithm"]):
                sys.exit(f"asked for {algorithm} on {nodes} nodes, but this ran: {row}")
            samples.append(Sample(ranks, nodes, algorithm, protocol, int(row["bytes"]), float(row["time_us"])))
    return samples


def measure(tutti: Path, rounds: int) -> list[Sample]:
    runs = []
    for ranks, nodes in (cluster for family in FAMILIES for cluster in family.measured):
        algorithms = ("tree", "ring", "nvls" if nodes == 1 else "nvls_tree", "pat")
        protocols = ("ll", "ll128", "simple") if nodes == 1 else ("simple",)
        runs += [(ranks, nodes, algorithm, protocol) for algorithm in algorithms for protocol in protocols]
        runs.append((ranks, nodes, "default", "default"))
    runs *= rounds
    random.Random(1).shuffle(runs)
    return [sample for run in runs for sample in time_setting(tutti, *run)]


def solve(rows: list[list[float]]) -> list[float]:
    """The x for which each row times x is closest to 1, by the normal equations."""
    size = len(rows[0])
    matrix = [[sum(r[i] * r[j] for r in rows) for j in range(size)] + [sum(r[i] for r in rows)] for i in range(size)]
    for i in range(size):
        matrix[i][i] *= 1 + 1e-12  # terms that the samples cannot tell apart share their weight
    for i in range(size):
        for j in range(size):
            factor = matrix[j][i] / matrix[i][i] if j != i else 0
            matrix[j] = [own - factor * pivot for own, pivot in zip(matrix[j], matrix[i])]
    return [matrix[i][size] / matrix[i][i] for i in range(size)]


def fit(samples: list[Sample], terms: tuple[int, ...]) -> list[float]:
    """Least squares on relative error. A term that comes out negative is dropped, so that the fit extends safely."""
    solution = dict(zip(terms, solve([[s.terms()[term] / s.time_us for term in terms] for s in samples])))
    worst = min(solution, key=lambda term: solution[term])
    if solution[worst] < 0:
        return fit(samples, tuple(term for term in terms if term != worst))
    return [solution.get(term, 0) for term in range(len(TERMS))]


def held_out_error(samples: list[Sample], terms: tuple[int, ...]) -> float:
    """The root mean square of the relative error at each size, when fitted without that size."""
    squares = []
    for size in sorted({sample.bytes for sample in samples}):
        coefficients = fit([sample for sample in samples if sample.bytes != size], terms)
        for sample in (sample for sample in samples if sample.bytes == size):
            squares.append((sum(c * t for c, t in zip(coefficients, sample.terms())) / sample.time_us - 1) ** 2)
    return math.sqrt(statistics.mean(squares))


def fit_all(samples: list[Sample]) -> tuple[list[str], list[float]]:
    repeats = defaultdict(list)
    for sample in samples:
        repeats[sample._replace(time_us=0)].append(sample.time_us)
    # Disturbances only ever add time.
    fastest = [sample._replace(time_us=min(times)) for sample, times in sorted(repeats.items())]
    rows, errors = [], []
    for family in FAMILIES:
        own = [sample for sample in fastest if (sample.ranks, sample.nodes) in family.measured]
        for low, high in SIZE_RANGES:
            near = [sample for sample in own if low - 1 <= sample.bytes <= high]
            for setting in sorted({(sample.algorithm, sample.protocol) for sample in near}):
                chosen = [sample for sample in near if (sample.algorithm, sample.protocol) == setting]
                errors.append(held_out_error(chosen, family.terms))
                numbers = [min(max(errors[-1], LEAST_ERROR), 1), *fit(chosen, family.terms)]
                bounds = map(str, (low, high, *family.served))
                rows.append(",".join(["allreduce", *setting, *bounds, *(f"{number:.4g}" for number in numbers)]))
    return rows, errors


def read_samples(path: Path) -> list[Sample]:
    rows = list(csv.reader(path.read_text().splitlines()))[1:]
    return [Sample(int(row[0]), int(row[1]), row[2], row[3], int(row[4]), float(row[5])) for row in rows]


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), os.uname().machine)
    return f"{len(os.sched_getaffinity(0))} processors of {name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="also write the timings to this file")
    parser.add_argument("--from", dest="kept", type=Path, help="fit timings that --keep wrote, without measuring")
    options = parser.parse_args()
    samples = read_samples(options.kept) if options.kept else measure(options.build / "bin" / "tutti", options.rounds)
    if options.keep:
        options.keep.write_text("".join(",".join(map(str, row)) + "\n" for row in [Sample._fields, *samples]))
    rows, errors = fit_all(samples)
    summary = (
        f"{len(rows)} fits to {len(samples)} timings; median error on sizes left out {statistics.median(errors):.0%}"
    )
    source = options.kept.name if options.kept else describe_machine()
    header = "collective,algorithm,protocol,min_bytes,max_bytes,min_ranks,max_ranks,min_nodes,max_nodes,error,"
    preamble = [f"# Tutti's AllReduce, from bench/fit_sample_model.py on {source}.", f"# {summary}."]
    options.output.write_text("\n".join([*preamble, "tutti-tuner-model,1", header + ",".join(TERMS), *rows, ""]))
    print(f"{options.output}: {summary}")


if __name__ == "__main__":
    main()
