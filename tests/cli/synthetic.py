"""Seeded sweeps with a known answer, in the form that tutti results prints."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from typing import Callable, Tuple

HEADER = "collective,bytes,ranks,nodes,algorithm,protocol,channels,in_place,time_us"
SIZES = [1 << power for power in range(8, 28)]
DEFAULT = ("default", "default", -1)
SETTINGS = [(a, p, c) for a in ("ring", "tree") for p in ("ll", "simple") for c in (-1, 4, 16)]

Setting = Tuple[str, str, int]


@dataclass(frozen=True)
class Noise:
    """Relative deviations of each timing and of each whole run, and the share of timings that are disturbed."""

    timing: float = 0.02
    run: float = 0.0
    outliers: float = 0.0
    repeats: int = 3
    placements: int = 2


def no_gain(setting: Setting, size: int) -> float:
    return 1.0


def planted(gain: float, winner: Setting, first: int, last: int) -> Callable[[Setting, int], float]:
    """One setting is `gain` times as fast from size `first` to `last`. Everything else equals the default."""
    return lambda setting, size: gain if setting == winner and first <= size <= last else 1.0


def sweep(seed: int, noise: Noise, speed: Callable[[Setting, int], float] = no_gain, ranks: int = 8) -> list[str]:
    generator = random.Random(seed)
    rows = []
    for _ in range(noise.repeats):
        for setting in [DEFAULT, *SETTINGS]:
            offset = generator.gauss(0, noise.run)
            label = ",".join(map(str, setting))
            for size in SIZES:
                for in_place in range(noise.placements):
                    time = (
                        (20 + size / 1e5) / speed(setting, size) * math.exp(offset + generator.gauss(0, noise.timing))
                    )
                    if generator.random() < noise.outliers:
                        time *= generator.uniform(1.3, 4)
                    rows.append(f"allreduce,{size},{ranks},1,{label},{in_place},{time:.4f}")
    return rows
