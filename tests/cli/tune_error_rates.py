"""Counts how often tutti tune takes noise for a gain, and how often it finds a planted one."""

from __future__ import annotations

import subprocess
import sys
from typing import Callable

from synthetic import HEADER, Noise, Setting, no_gain, planted, sweep

SEEDS = range(1000, 1200)  # not those of the tests
WINNER = ("tree", "ll", 4)
CASES = [
    ("2%", Noise()),
    ("10%", Noise(0.1)),
    ("2%, and 5% for a whole run", Noise(run=0.05)),
    ("2%, and 1 in 20 disturbed", Noise(outliers=0.05)),
    ("2%, and 1 in 20 disturbed", Noise(outliers=0.05, repeats=1)),
    ("5%", Noise(0.05, repeats=1)),
]


def rules_for(tutti: str, noise: Noise, speed: Callable[[Setting, int], float]) -> list[list[str]]:
    """Each seed is a cluster of its own, told apart by its rank count."""
    rows = [HEADER, *(row for seed in SEEDS for row in sweep(seed, noise, speed, ranks=seed))]
    done = subprocess.run(
        [tutti, "tune", "-", "-o", "-"], input="\n".join(rows), text=True, capture_output=True, check=True
    )
    return [line.split(",") for line in done.stdout.splitlines() if not line.startswith("#")]


def main(tutti: str) -> None:
    print(f"Of {len(SEEDS)} sweeps: noise | repeats | false rule | 10% found | 30% found")
    for name, noise in CASES:
        counts = [len({rule[7] for rule in rules_for(tutti, noise, no_gain)})]
        for gain in (1.1, 1.3):
            rules = rules_for(tutti, noise, planted(gain, WINNER, 1 << 14, 1 << 18))
            counts.append(len({rule[7] for rule in rules if rule[3:6] == list(map(str, WINNER))}))
        print("|", " | ".join(map(str, [name, noise.repeats, *counts])), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
