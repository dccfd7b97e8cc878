"""The speed of libfabric's TCP providers, as a share of that of Tutti's own TCP."""

import argparse
import csv
import os
import statistics
import subprocess
from collections import defaultdict

COLLECTIVES = ("allreduce", "allgather", "reducescatter", "broadcast", "reduce", "alltoall", "sendrecv")
SIZES = ("-b", "4K", "-e", "16M", "-f", "4")
OWN = "Tutti's TCP"


def time_sizes(tutti: str, collective: str, ranks: int, settings: dict[str, str]) -> dict[int, float]:
    """Microseconds per call, out of place, by size in bytes. Every rank is a host of its own, on loopback."""
    command = [tutti, "bench", collective, "-n", str(ranks), *SIZES, "-c", "0", "--csv", "-"]
    variables = {**os.environ, "NCCL_SHM_DISABLE": "1", "NCCL_SOCKET_IFNAME": "lo", **settings}
    table = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True)
    rows = csv.DictReader(table.stdout.splitlines())
    return {int(row["bytes"]): float(row["time_us"]) for row in rows if row["in_place"] == "0"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tutti", help="the command")
    parser.add_argument("library", help="the folder of a libfabric 2")
    parser.add_argument("--collectives", nargs="+", choices=COLLECTIVES, default=COLLECTIVES)
    parser.add_argument("--providers", nargs="+", default=["tcp"], help="values of FI_PROVIDER")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    contenders = {OWN: {"TUTTI_NET": "tcp"}}
    for provider in options.providers:
        contenders[provider] = {"TUTTI_NET": "ofi", "FI_PROVIDER": provider, "LD_LIBRARY_PATH": options.library}
    print(f"Speed over that of {OWN}, on {options.ranks} ranks: medians of {options.rounds} pairs of runs\n")
    for collective in options.collectives:
        ratios: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(options.rounds):
            times = {name: time_sizes(options.tutti, collective, options.ranks, s) for name, s in contenders.items()}
            for provider in options.providers:
                for size, time_us in times[provider].items():
                    ratios[provider][size].append(times[OWN][size] / time_us)
        if collective == options.collectives[0]:
            sizes = [f"{round(size / 1024)} KiB" for size in ratios[options.providers[0]]]
            print("| Call | Provider | " + " | ".join(sizes) + " |\n" + "|---" * (len(sizes) + 2) + "|")
        for provider, by_size in ratios.items():
            cells = [f"{statistics.median(values):.2f}" for values in by_size.values()]
            print(f"| {collective} | `{provider}` | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
