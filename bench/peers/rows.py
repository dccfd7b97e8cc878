"""What is measured, and the ratios that Tutti aims for."""

from __future__ import annotations

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
SIZES = (8, 36, 256, KIB, 5000, 32 * KIB, 200_004, MIB, 4_000_012, 16 * MIB, 128 * MIB)


def find_cores() -> list[int]:
    """A processor of each core, or of each thread if there is only one core."""
    cpus = sorted(os.sched_getaffinity(0))
    lists = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus]
    by_core = {path.read_text() if path.exists() else cpu: cpu for cpu, path in reversed(list(zip(cpus, lists)))}
    return sorted(by_core.values())[:MOST_RANKS] if len(by_core) > 1 else cpus


MOST_RANKS = 512  # as in job.h
CORES = find_cores()


@dataclass(frozen=True)
class Job:
    """The rows of one job share its launches."""

    ranks: int
    transport: str = "shm"
    on_every_core: bool = False

    @property
    def cores(self) -> int:
        return len(CORES) if self.on_every_core else 2

    def __str__(self) -> str:
        return f"{self.ranks} ranks over {'TCP' if self.transport == 'tcp' else 'shared memory'}"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    job: Job
    work: str  # as in workload.c
    target: float | None = None  # for the geometric mean of the best peer's time over Tutti's
    least: float | None = None  # for every size
    sizes: tuple[int, ...] = SIZES


PAIR, TCP, WHOLE_MACHINE = Job(2), Job(2, "tcp"), Job(len(CORES), on_every_core=True)
LAUNCH = Row("launch", "Launch of 64 ranks, to the first result", Job(64), "launch", sizes=(0,))
ROWS = (
    Row("allreduce", "AllReduce", PAIR, "allreduce", 2.0, 1.3),
    Row("inplace", "AllReduce in place", PAIR, "inplace", 2.0, 1.3),
    Row("memalloc", "AllReduce, ncclMemAlloc", PAIR, "memalloc", 2.1, 1.3),
    Row("reducescatter", "ReduceScatter", PAIR, "reducescatter", 2.3, 1.3),
    Row("allgather", "AllGather", PAIR, "allgather", 1.55, 1.0),
    Row("alltoall", "AlltoAll", PAIR, "alltoall", 1.55, 1.0),
    Row("broadcast", "Broadcast", PAIR, "broadcast", 1.5, 1.0),
    Row("fixedbroadcast", "Broadcast, fixed root", PAIR, "fixedbroadcast", 1.5, 1.0),
    Row("sendrecv", "Send and Recv", PAIR, "sendrecv", 1.3, 0.9),
    Row("four", "AllReduce, 4 ranks", Job(4), "allreduce", 1.8, 1.0),
    Row("eight", "AllReduce, 8 ranks", Job(8), "allreduce", 1.8, 1.0),
    Row("tcp", "AllReduce over TCP", TCP, "allreduce", 1.25, 0.95),
    *(
        Row(f"all-{title.lower()}", f"{title}, a rank on every core", WHOLE_MACHINE, title.lower())
        for title in ("AllReduce", "ReduceScatter", "AllGather", "AlltoAll", "Broadcast")
    ),
    LAUNCH,
)

MEMCPY = Row("memcpy", "memcpy", PAIR, "memcpy")
WIRE_EXCHANGE = Row("wire-exchange", "TCP exchange", TCP, "wire-exchange")
WIRE_ONE_WAY = Row("wire-one-way", "TCP one way", TCP, "wire-one-way", sizes=(8,))
FLOORS = (MEMCPY, WIRE_EXCHANGE, WIRE_ONE_WAY)


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size:,} B" if size else "-"


def parse_sizes(text: str) -> tuple[int, ...]:
    sizes = set()
    for word in text.split(","):
        match = re.fullmatch(r"(\d+)([KM]?)", word.strip().upper())
        size = int(match[1]) * {"": 1, "K": KIB, "M": MIB}[match[2]] if match else 0
        if not 0 < size <= 1024 * MIB:
            raise argparse.ArgumentTypeError(f"'{word}' is no size from 1 to 1024M, such as 36, 32K or 16M")
        sizes.add(size)
    return tuple(sorted(sizes))
