"""Times Tutti beside Open MPI and Gloo on links of a limited rate, and prints the share of it which each reaches.

docs/networks.md has the method.
"""

from __future__ import annotations

import argparse
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from cluster import SUBNET, Cluster, address_of, enter_sandbox, parse_cluster, running, write_remote_shell
from rows import CORES, KIB, MIB, parse_sizes, size_text
from toolchain import Toolchain, install_peers

HERE = Path(__file__).resolve().parent
CLUSTERS = ["3x1@100", "4x1@1000", "5x1@500", "8x1@250", "8x1@1000", "3x2@500", "4x1@250+1000"]
WORKS = {
    "allreduce": "AllReduce",
    "allgather": "AllGather",
    "reducescatter": "ReduceScatter",
    "fixedbroadcast": "Broadcast",
    "fixedreduce": "Reduce",
    "alltoall": "AlltoAll",
}
PEERS = ("Open MPI", "Gloo")
TIME_LIMIT_S = 600


def wire_us(cluster: Cluster, work: str, size: int) -> float:
    """The least time in which a host's link carries the bytes that must cross it."""
    foreign = (cluster.hosts - 1) / cluster.hosts
    shares = {
        "allreduce": 2 * foreign,
        "fixedbroadcast": 1,
        "fixedreduce": 1,
        "alltoall": cluster.ranks_per_host * foreign,
    }
    return size * shares.get(work, foreign) * 8 / cluster.mbits


class Launcher:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.toolchain = Toolchain(str(HERE / "harness.c"), options.build, options.build / "peers")
        self.remote_shell, self.delay = (Path(self.toolchain.programs.name, name) for name in ("rsh", "delay"))
        write_remote_shell(self.remote_shell)
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-O2", "-D_GNU_SOURCE", str(HERE / "delay.c"), "-o", str(self.delay)], check=True)

    def open_mpi(self, cluster: Cluster, arguments: list[str]) -> list[str]:
        hosts = ",".join(f"{address_of(host)}:{cluster.ranks_per_host}" for host in range(cluster.hosts))
        mpiexec = self.toolchain.home / "openmpi" / "bin" / "mpiexec"
        command = [str(mpiexec), "--allow-run-as-root", "--bind-to", "none", "--host", hosts, "-x", "HARNESS_CPUS"]
        command += ["--prtemca", "plm_ssh_agent", str(self.remote_shell), "--prtemca", "plm_ssh_no_tree_spawn", "1"]
        settings = {
            "pml": "ob1",
            "btl": "self,sm,tcp",
            "btl_tcp_if_include": f"{SUBNET}.0/24",
            "mpi_yield_when_idle": "1",
        }
        for name, value in settings.items():
            command += ["--mca", name, value]
        return [*command, str(self.toolchain.program("openmpi")), *arguments]

    def commands(self, library: str, cluster: Cluster, arguments: list[str]) -> list[list[str]]:
        """A library is a peer, or Tutti followed by any settings."""
        if library == "Open MPI":
            return [self.open_mpi(cluster, arguments)]
        if library == "Gloo":
            program = ["GLOO_SOCKET_IFNAME=eth0", self.options.torch_python, str(HERE / "gloo_harness.py")]
        else:
            program = [f"TUTTI_LINK_MBITS={cluster.mbits}", "TUTTI_RANKS_PER_CORE=1", *shlex.split(library)[1:]]
            program += [f"LD_LIBRARY_PATH={self.toolchain.build / 'lib'}", str(self.toolchain.program("tutti"))]
        job = [
            f"WORLD_SIZE={cluster.ranks}",
            f"MASTER_ADDR={address_of(0)}",
            f"MASTER_PORT={random.randrange(20000, 30000)}",
        ]
        return [
            [
                str(self.remote_shell),
                address_of(rank // cluster.ranks_per_host),
                shlex.join(["exec", "env", f"RANK={rank}", *job, *program, *arguments]),
            ]
            for rank in range(cluster.ranks)
        ]

    def run(self, library: str, cluster: Cluster, workloads: list[tuple[str, int]]) -> dict[tuple[str, int], float]:
        """Returns the microseconds of a call in each workload."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "TUTTI_"))}
        variables.update(NCCL_CONF_FILE=os.devnull, HARNESS_CPUS=" ".join(map(str, CORES)))
        with tempfile.NamedTemporaryFile() as shared, tempfile.TemporaryFile("a+") as output:
            arguments = [shared.name]
            for work, size in workloads:
                arguments += [
                    work,
                    str(size),
                    str(1 + int(self.options.milliseconds * 1000 / wire_us(cluster, work, size))),
                ]
            processes = [
                subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
                for command in self.commands(library, cluster, arguments)
            ]
            has_failed = any(process.wait(TIME_LIMIT_S) != 0 for process in processes)
            output.seek(0)
            text = output.read()
        lines = [line.split() for line in text.splitlines() if line.startswith("workload ")]
        if has_failed or len(lines) != len(workloads):
            sys.exit(f"{library} failed on {cluster}:\n{text}")
        return {(work, int(size)): float(us) for _, work, size, us in lines}


def compare(launcher: Launcher, cluster: Cluster, options: argparse.Namespace) -> None:
    usual = (8 * MIB,) if cluster.added_round_trip_us else (64 * KIB, 300_000, min(8 * MIB, cluster.mbits * 8 * KIB))
    sizes = options.sizes or usual
    workloads = [(work, size) for work in options.works for size in sizes]
    libraries = ["Tutti", *(f"Tutti {variant}" for variant in options.variant), *(() if options.alone else PEERS)]
    samples: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    with running(cluster, launcher.delay):
        for _ in range(options.rounds):
            for library in random.sample(libraries, len(libraries)):
                for (work, size), us in launcher.run(library, cluster, workloads).items():
                    samples[library, work, size].append(100 * wire_us(cluster, work, size) / us)
    print(f"\n{cluster}: percent of the link's rate for {', '.join(libraries)}")
    width = 4 * len(libraries) + 8
    print(" " * 14 + "".join(f"{size_text(size):>{width}}" for size in sizes))
    for work in options.works:
        cells = ("".join(f"{statistics.median(samples[one, work, size]):4.0f}" for one in libraries) for size in sizes)
        print(f"{WORKS[work]:14}" + "".join(f"{cell:>{width}}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("clusters", nargs="*", type=parse_cluster, help="HOSTSxRANKS@MBITS[+MICROSECONDS of round trip], as in 3x2@500")
    add("--works", nargs="+", choices=WORKS, default=list(WORKS))
    add("--sizes", type=parse_sizes, help="such as 64K,8M (default: three, by the link's rate)")
    add(
        "--rounds",
        type=int,
        choices=range(1, 100),
        metavar="N",
        default=3,
        help="launches of each library (default: 3)",
    )
    add("--milliseconds", type=float, default=100, help="the least that a sample takes (default: 100)")
    add("--alone", action="store_true", help="run no peers")
    add("--variant", action="append", default=[], help="also run Tutti with settings, as in 'NCCL_ALGO=ring'")
    add("--build", type=Path, default=Path("build"), help="Tutti's build folder")
    add("--torch-python", default=sys.executable, help="an interpreter that has PyTorch, for Gloo")
    options = parser.parse_args()
    if not options.alone:
        install_peers(options.build / "peers", ["openmpi"])
    enter_sandbox()
    launcher = Launcher(options)
    for cluster in options.clusters or map(parse_cluster, CLUSTERS):
        compare(launcher, cluster, options)


if __name__ == "__main__":
    main()
