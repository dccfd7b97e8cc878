"""The speed of calls on fake device memory, over that on host memory. Usage: fake_gpus.py PATH_OF_TUTTI"""

import json
import statistics
import subprocess
import sys

ROUNDS = 5
CALLS = 30  # with fewer, ranks that finish first and start checking take the processors from the rest
SIZES = [size << 20 for size in (1, 4, 16, 64)]
COLLECTIVES = ("allreduce", "reduce", "reducescatter", "allgather", "broadcast", "alltoall", "sendrecv")


def time_sizes(tutti: str, collective: str, ranks: int, device: str) -> list[float]:
    """Microseconds per call, out of place, for each size. A run that finds a wrong result fails."""
    launcher = [tutti, "run", "--fake-gpus", str(ranks), "--"] if device == "cuda" else []
    sizes = ["-b", str(SIZES[0]), "-e", str(SIZES[-1]), "-f", "4", "--iters", str(CALLS)]
    command = [*launcher, tutti, "bench", collective, "-n", str(ranks), "--device", device, *sizes, "--json", "-"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return [result["time_us"] for result in report["results"] if not result["in_place"]]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Bytes a second on fake device memory over host memory, medians of {ROUNDS} pairs of runs\n")
    print("| Collective | Ranks | " + " | ".join(f"{size >> 20} MiB" for size in SIZES) + " |")
    for ranks in (2, 4):
        for collective in COLLECTIVES:
            rounds = []
            for _ in range(ROUNDS):
                host, fake = (time_sizes(sys.argv[1], collective, ranks, device) for device in ("host", "cuda"))
                rounds.append([host[i] / fake[i] for i in range(len(SIZES))])
            cells = [f"{statistics.median(ratios[i] for ratios in rounds):.2f}" for i in range(len(SIZES))]
            print(f"| {collective} | {ranks} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
