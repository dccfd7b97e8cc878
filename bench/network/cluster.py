"""Hosts that are network namespaces on a bridge, with links of a limited rate."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

INSIDE = "HARNESS_IN_SANDBOX"
SUBNET = "10.19.0"
# A link may run ahead of its rate by the burst, which must hold two of the largest segments.
BURST_BYTES, SEGMENT_BYTES = 32768, 16384


@dataclass(frozen=True)
class Cluster:
    hosts: int
    ranks_per_host: int
    mbits: int
    added_round_trip_us: int = 0

    @property
    def ranks(self) -> int:
        return self.hosts * self.ranks_per_host

    def __str__(self) -> str:
        delay = f"+{self.added_round_trip_us}" if self.added_round_trip_us else ""
        return f"{self.hosts}x{self.ranks_per_host}@{self.mbits}{delay}"


def parse_cluster(text: str) -> Cluster:
    match = re.fullmatch(r"(\d+)x(\d+)@(\d+)(?:\+(\d+))?", text)
    cluster = Cluster(*(int(number or 0) for number in match.groups())) if match else None
    if cluster is None or cluster.hosts < 2 or not 2 <= cluster.ranks <= 64 or cluster.mbits < 10:
        raise argparse.ArgumentTypeError(f"'{text}' is not 2 to 64 ranks on 2 hosts or more at 10 Mbit/s or more")
    return cluster


def address_of(host: int) -> str:
    return f"{SUBNET}.{host + 1}"


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def enter_sandbox() -> None:
    """Starts this program again where it cannot reach the machine's network, and where all processes end with it."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if os.environ.get(INSIDE):
        shell("mount -t tmpfs tmpfs /run; ip link set lo up")
        return
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += [] if os.geteuid() == 0 else ["--map-root-user"]
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        sys.exit("This benchmark runs in namespaces, which could not be made; try it as root.")
    os.execvpe("unshare", [*unshare, sys.executable, "-B", *sys.argv], {**os.environ, INSIDE: "1"})


def write_remote_shell(path: Path) -> None:
    """A stand-in for ssh, which runs a shell command on the host with an address."""
    path.write_text(
        '#!/bin/sh\nhost=$1\nshift\nexec ip netns exec "$host" unshare --uts sh -c "hostname host${host##*.}; $*"\n'
    )
    path.chmod(0o755)


def lay_cable(cluster: Cluster, host: int, delay_program: Path, stack: contextlib.ExitStack) -> None:
    """Makes the devices endN and portN. A round trip is delayed as it leaves each of its two hosts."""
    if not cluster.added_round_trip_us:
        shell(f"ip link add name end{host} type veth peer name port{host}")
        return
    command = [str(delay_program), f"end{host}", f"port{host}", str(cluster.added_round_trip_us // 2)]
    cable = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    stack.callback(cable.kill)
    if cable.stdout is None or not cable.stdout.readline():
        sys.exit("Could not make a cable with a delay.")


@contextlib.contextmanager
def running(cluster: Cluster, delay_program: Path) -> Iterator[None]:
    """Each host is a namespace that is named after its address, and has the interface eth0."""
    limit = f"root tbf rate {cluster.mbits}mbit burst {BURST_BYTES} latency 50ms"
    shell(f"ip link add name switch type bridge; ip address add {SUBNET}.254/24 dev switch; ip link set switch up")
    with contextlib.ExitStack() as stack:
        stack.callback(shell, "ip link delete switch; ip -all netns delete >/dev/null")
        for host in range(cluster.hosts):
            name = address_of(host)
            lay_cable(cluster, host, delay_program, stack)
            if not cluster.added_round_trip_us:
                stack.callback(shell, f"ip link delete port{host}")
            shell(f"""ip netns add {name}
                ip link set end{host} netns {name} name eth0
                ip link set port{host} master switch up
                ip -n {name} address add {name}/24 dev eth0
                ip -n {name} link set eth0 gso_max_size {SEGMENT_BYTES} up
                ip -n {name} link set lo up
                tc qdisc add dev port{host} {limit}
                tc -n {name} qdisc add dev eth0 {limit}""")
        yield
