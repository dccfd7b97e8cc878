"""What TUTTI_DETERMINISTIC=1 costs an AllReduce of floats. Usage: determinism.py PATH_OF_TUTTI"""

import csv
import os
import statistics
import subprocess
import sys
from collections import defaultdict

ROUNDS = 5
SIZES = (8, 8 << 10, 8 << 20)
JOBS = ((2, "shared memory"), (4, "shared memory"), (2, "TCP"), (4, "TCP"))


def time_sizes(tutti: str, ranks: int, transport: str, mode: int) -> dict[int, float]:
    """Microseconds per call, out of place, by size in bytes."""
    settings = {"TUTTI_DETERMINISTIC": str(mode), "NCCL_SHM_DISABLE": str(int(transport == "TCP"))}
    command = [tutti, "bench", "-n", str(ranks), "-b", str(SIZES[0]), "-e", str(SIZES[-1]), "-f", "1024", "--csv", "-"]
    table = subprocess.run(command, env={**os.environ, **settings}, check=True, stdout=subprocess.PIPE, text=True)
    rows = csv.DictReader(table.stdout.splitlines())
    return {int(row["bytes"]): float(row["time_us"]) for row in rows if row["in_place"] == "0"}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Microseconds by default and in the mode, medians of {ROUNDS} runs that take turns\n")
    print("| Ranks | Transport | " + " | ".join(f"{size} bytes" for size in SIZES) + " |")
    for ranks, transport in JOBS:
        times: dict[tuple[int, int], list[float]] = defaultdict(list)
        for mode in (0, 1) * ROUNDS:
            for size, time_us in time_sizes(sys.argv[1], ranks, transport, mode).items():
                times[size, mode].append(time_us)
        medians = [[statistics.median(times[size, mode]) for mode in (0, 1)] for size in SIZES]
        cells = [f"{usual:.2f}, {strict:.2f} ({strict / usual:.2f}x)" for usual, strict in medians]
        print(f"| {ranks} | {transport} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
