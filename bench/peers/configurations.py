"""The libraries that are compared, each in the settings that suit it best for some work or size."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from rows import FLOORS, LAUNCH, PAIR, WHOLE_MACHINE, Job, Row

NAMES = {"tutti": "Tutti", "openmpi": "Open MPI", "mpich": "MPICH", "impi": "Intel MPI"}
COLLECTIVES = frozenset(
    {"allreduce", "inplace", "reducescatter", "allgather", "alltoall", "broadcast", "fixedbroadcast"}
)
TRANSFERS = COLLECTIVES | {"sendrecv"}
USUAL = TRANSFERS | {LAUNCH.work}
BY_COUNTS = {"HARNESS_SCATTER_BY_COUNTS": "1"}


@dataclass(frozen=True)
class Configuration:
    library: str
    setting: str
    works: frozenset[str]
    variables: dict[str, str] = field(default_factory=dict)
    build: Path | None = None  # of Tutti, if not the usual one

    def __str__(self) -> str:
        return f"{NAMES[self.library]} ({self.setting})"

    def enters(self, row: Row) -> bool:
        return row.work in self.works


MACHINE = Configuration("tutti", "floors", frozenset(row.work for row in FLOORS))


def tutti(job: Job, variant: str = "") -> Configuration:
    """A variant is any number of NAME=VALUE settings, and at most one build folder."""
    words = shlex.split(variant)
    variables = dict(word.split("=", 1) for word in words if "=" in word)
    folders = [Path(word).resolve() for word in words if "=" not in word]
    if job.transport == "tcp":
        variables["NCCL_SHM_DISABLE"] = "1"
    return Configuration(
        "tutti", variant or "default", USUAL | {"memalloc"}, variables, folders[-1] if folders else None
    )


def open_mpi(job: Job) -> list[Configuration]:
    def mca(**parameters: object) -> dict[str, str]:
        return {f"OMPI_MCA_{name}": str(value) for name, value in parameters.items()}

    def algorithms(**numbers: int) -> dict[str, str]:
        return mca(coll_tuned_use_dynamic_rules=1, **{f"coll_tuned_{name}_algorithm": n for name, n in numbers.items()})

    shm = job.transport == "shm"
    idle = mca(mpi_yield_when_idle=int(job.ranks > job.cores))
    ob1 = {**idle, **mca(pml="ob1", btl="self,sm" if shm else "self,tcp", btl_tcp_if_include="lo")}
    segments = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
    tls = {"UCX_TLS": "sm,self"} if shm else {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", **segments}
    ucx = {**idle, **tls, **mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")}
    # Rings for the reductions, the special cases for two ranks, and a plain send for Broadcast.
    exchanges = {"allgather": 6, "alltoall": 5} if job.ranks == 2 else {"allgather": 4, "alltoall": 2}
    ring = {**BY_COUNTS, **algorithms(allreduce=4, reduce_scatter=3, bcast=1, **exchanges)}
    two_copies = {**mca(smsc="^cma"), **algorithms(allreduce=4, reduce_scatter_block=3)}
    return [
        Configuration("openmpi", "ob1", USUAL, ob1),
        Configuration("openmpi", "ob1, ring", COLLECTIVES, {**ob1, **ring}),
        Configuration("openmpi", "UCX", TRANSFERS, ucx),
        Configuration("openmpi", "UCC", COLLECTIVES, {**ucx, **mca(coll_ucc_enable=1, coll_ucc_priority=100)}),
        *(
            [Configuration("openmpi", "ob1, no CMA", TRANSFERS, {**ob1, **two_copies})]
            if job in (PAIR, WHOLE_MACHINE)
            else []
        ),
    ]


def mpich(job: Job) -> list[Configuration]:
    ofi = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    if job.ranks > job.cores:  # left to spin on shared cores, it takes a scheduler's time slice for every step
        ofi.update(MPIR_CVAR_CH4_PROGRESS_THROTTLE="1", MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT="8")
    if job.transport == "tcp":
        return [Configuration("mpich", "OFI", USUAL, {**ofi, "MPIR_CVAR_NOLOCAL": "1"})]
    return [
        Configuration("mpich", "CMA", USUAL, {**ofi, "MPIR_CVAR_CH4_CMA_ENABLE": "1"}),
        *(
            [Configuration("mpich", "no CMA", TRANSFERS, {**ofi, "MPIR_CVAR_CH4_CMA_ENABLE": "0"})]
            if job in (PAIR, WHOLE_MACHINE)
            else []
        ),
    ]


def intel_mpi(job: Job) -> list[Configuration]:
    tcp = {"I_MPI_FABRICS": "ofi", "I_MPI_COLL_INTRANODE": "pt2pt", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    usual = tcp if job.transport == "tcp" else {"I_MPI_FABRICS": "shm"}
    # Rings, or else plain exchanges between pairs.
    numbers = {"ALLREDUCE": 8, "REDUCE_SCATTER": 2, "ALLGATHER": 3, "ALLTOALL": 2, "BCAST": 1}
    ring = {**usual, **BY_COUNTS, **{f"I_MPI_ADJUST_{name}": str(number) for name, number in numbers.items()}}
    # Of the peers, only this one has an MPI_Alloc_mem that gives shared memory.
    heap, allocated = {"I_MPI_SHM_HEAP": "1"}, frozenset({"memalloc"})
    return [
        Configuration("impi", "default", USUAL, usual),
        Configuration("impi", "ring", COLLECTIVES, ring),
        Configuration("impi", "shared heap", allocated, {**usual, **heap}),
        Configuration("impi", "shared heap, ring", allocated, {**ring, **heap}),
    ]


def peers(job: Job) -> list[Configuration]:
    return open_mpi(job) + mpich(job) + intel_mpi(job)
