"""Hosts for tests: network namespaces on a switch, each with its own name, /etc and /run.

A test program calls `isolate()` first, which starts it again in a sandbox. Nothing in there can reach the machine's
network, and every process in there ends with the program.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from support.job import environment, run

REAL_ETC = Path("/run/etc")
TIMEOUT_S = 120


def isolate():
    """Returns None inside the sandbox, or the reason why there is none."""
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
    if tried.returncode != 0:
        return f"cannot make network namespaces: {tried.stderr.strip()}"
    os.execvpe("unshare", [*sandbox, sys.executable, *sys.argv], {**os.environ, "TUTTI_TEST_SANDBOX": "1"})


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain for {what}")
        time.sleep(0.01)


class Process:
    """A command in the background, whose output can be read while it runs."""

    def __init__(self, *command, **settings):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        variables = {name: str(value) for name, value in environment(**settings).items() if value is not None}
        self.child = subprocess.Popen(
            [str(word) for word in command], env=variables, stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log
        )

    def output(self):
        return os.pread(self.log.fileno(), 1 << 22, 0).decode(errors="replace")

    def finish(self, status=0):
        """Returns the output, and fails unless the command exits with `status`."""
        try:
            self.child.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.child.args} hangs:\n{self.output()}") from None
        if self.child.returncode != status:
            raise AssertionError(f"{self.child.args} exited with {self.child.returncode}:\n{self.output()}")
        return self.output()

    def close(self):
        self.child.kill()
        self.child.wait()
        self.log.close()


class ProcessTest(unittest.TestCase):
    """Cleans up the processes and folders that a test makes."""

    def start(self, *command, **settings):
        process = Process(*command, **settings)
        self.addCleanup(process.close)
        return process

    def folder(self):
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        return folder


class Host:
    """At first it has only loopback. Its programs choose their interface themselves."""

    def __init__(self, test, name):
        self.test, self.name, self.etc = test, name, test.folder()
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
