"""Hosts for tests: network namespaces on a switch, each with its own name, /etc and /run.

A test program calls `isolate()` first, which starts it again in a sandbox. Nothing in there can reach the machine's
network, and every process in there ends with the program.
"""

import os
import sys
from pathlib import Path

from support.job import run, wait_until

REAL_ETC = Path("/run/etc")


def isolate():
    """Returns None inside the sandbox, or the reason to skip. That is an expected one only if all the tools exist."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if os.getpid() == 1 and "TUTTI_TEST_SANDBOX" in os.environ:
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        REAL_ETC.mkdir()
        run("mount", "--rbind", "/etc", REAL_ETC)
        run("ip", "link", "set", "lo", "up")
        return None
    sandbox = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    sandbox += ["--map-root-user"] if os.geteuid() != 0 else []
    trial = "ip link add name one type veth peer name two && ip link add name three type bridge && nsenter --version"
    try:
        tried = run(*sandbox, "sh", "-c", trial, status=None)
    except OSError as error:
        return f"cannot make network namespaces: {error}"
    if tried.returncode == 127:
        return f"cannot make network namespaces: {tried.stderr.strip()}"
    if tried.returncode != 0:
        return f"namespaces: cannot make network namespaces: {tried.stderr.strip()}"
    os.execvpe("unshare", [*sandbox, sys.executable, *sys.argv], {**os.environ, "TUTTI_TEST_SANDBOX": "1"})


class Host:
    """Namespaces that act as a machine. At first it has only loopback. Its programs choose their own interface."""

    def __init__(self, test, name):
        self.test, self.name, self.etc = test, name, test.new_folder()
        for entry in REAL_ETC.iterdir():
            (self.etc / entry.name).symlink_to(os.readlink(entry) if entry.is_symlink() else entry)
        self.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        self.write("hosts", "127.0.0.1 localhost\n")
        self.write("nccl.conf", "")
        setup = f"mount --bind {self.etc} /etc && hostname {name} && ip link set lo up && echo ready && exec sleep 3600"
        holder = test.start("unshare", "--net", "--uts", "--mount", "sh", "-c", setup)
        wait_until(holder.output, f"host {name}")
        test.assertEqual(holder.output(), "ready\n")
        self.pid = holder.child.pid
        self.nsenter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", f"--wd={os.getcwd()}"]

    def write(self, name, text):
        """Replaces a file in this host's /etc."""
        (self.etc / "new").write_text(text)
        (self.etc / "new").replace(self.etc / name)

    def start(self, *command, **settings):
        return self.test.start(*self.nsenter, *command, **{"NCCL_SOCKET_IFNAME": None, **settings})

    def shell(self, script):
        return self.start("sh", "-ec", script).finish()

    def configure(self, interface, *addresses):
        """Leaves an interface running with just these addresses."""
        additions = "".join(
            f"ip address add {address} dev {interface} {'nodad' if ':' in address else ''}\n" for address in addresses
        )
        no_link_local = f"ip link set {interface} addrgenmode none 2>/dev/null || true"
        self.shell(f"{no_link_local}\n{additions}ip link set {interface} up")
        wait_until(lambda: "state UP" in self.shell(f"ip link show {interface}"), f"{interface} to run")

    def add_dead_end(self, interface, *addresses):
        """A running interface that leads nowhere, like a container engine's bridge."""
        self.shell(f"ip link add name {interface} type veth peer name end-{interface}")
        self.shell(f"ip link set end-{interface} addrgenmode none 2>/dev/null; ip link set end-{interface} up")
        self.configure(interface, *addresses)


class Switch:
    """A bridge in the sandbox, which joins the hosts that are connected to it."""

    count = 0

    def __init__(self, test):
        Switch.count += 1
        self.name, self.ports = f"switch{Switch.count}", 0
        run("ip", "link", "add", "name", self.name, "type", "bridge", "mcast_snooping", "0")
        test.addCleanup(run, "ip", "link", "delete", self.name)
        run("ip", "link", "set", self.name, "up")

    def connect(self, host, interface, *addresses):
        self.ports += 1
        port = f"{self.name}-{self.ports}"
        run("ip", "link", "add", "name", port, "type", "veth", "peer", "name", interface, "netns", host.pid)
        run("ip", "link", "set", port, "master", self.name, "up")
        host.configure(interface, *addresses)


def name_hosts(addresses):
    """Gives each host an /etc/hosts as Debian writes it, in which its own name means loopback."""
    for host in addresses:
        lines = [f"{'127.0.1.1' if other is host else address} {other.name}\n" for other, address in addresses.items()]
        host.write("hosts", "127.0.0.1 localhost\n" + "".join(lines))
