"""Ranks that meet at a fixed address on loopback: mistakes, secrets, strangers and other users."""

import os
import random
import shutil
import socket
import unittest
from pathlib import Path

from support.job import BUILD, wait_until
from support.testing import TestCase, main

LAUNCHED = BUILD / "examples" / "launched"


def listening_ports(process):
    """The TCP ports that one of the test's own processes listens on."""
    sockets = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{process.child.pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


class Joining(TestCase):
    def setUp(self):
        # A bound socket keeps the port from other programs, but not from rank 0.
        self.holder = socket.socket()
        self.addCleanup(self.holder.close)
        self.holder.bind(("127.0.0.1", 0))
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port = self.holder.getsockname()[1]

    def rank(self, rank, ranks, command=(LAUNCHED,), **settings):
        job = {"NCCL_COMM_ID": f"127.0.0.1:{self.port}", "TUTTI_SECRET": "the job's own", **settings}
        return self.start(*command, RANK=rank, WORLD_SIZE=ranks, **job)

    def root(self, ranks, command=(LAUNCHED,), **settings):
        root = self.rank(0, ranks, command, **settings)
        wait_until(lambda: self.port in listening_ports(root), "the root")
        return root

    def waiting_rank(self, rank, ranks, **settings):
        """A rank that has found no root yet, and has said so."""
        process = self.rank(rank, ranks, TUTTI_STALL_WARNING=0.05, **settings)
        wait_until(lambda: f"still waiting: no root answers at 127.0.0.1:{self.port}" in process.output(), "a warning")
        return process

    def test_ranks_may_start_before_the_root(self):
        early = [self.waiting_rank(rank, 3) for rank in (1, 2)]
        for rank in (self.rank(0, 3), *early):
            self.assertIn("add up to 3", rank.finish())
        self.assertEqual(early[0].output().count("NCCL WARN"), 1)

    def test_a_timeout_names_the_missing_ranks_even_if_the_root_came_late(self):
        early = self.waiting_rank(1, 8, TUTTI_INIT_TIMEOUT=2)
        self.start("sleep", "1.2").finish()
        for rank in (self.rank(0, 8), early):
            self.assertIn("2 s (TUTTI_INIT_TIMEOUT): 6 of 8 ranks never came: rank 2 to rank 7", rank.finish(1))

    def test_without_a_root_the_error_says_what_was_tried(self):
        error = self.rank(1, 2, TUTTI_INIT_TIMEOUT=0.1).finish(1)
        self.assertIn(f"no root answers at 127.0.0.1:{self.port} (rank 0 never came", error)
        self.assertIn("Connection refused; rank 1 uses 127.0.0.1, and its interfaces are lo 127.0.0.1", error)

    def test_a_second_rank_0_is_named_to_both(self):
        for rank in (self.root(2), self.rank(0, 2)):
            self.assertIn("rank 0 is claimed twice", rank.finish(1))

    def test_a_port_that_another_program_has(self):
        self.holder.listen()
        self.assertIn(f"cannot listen on 127.0.0.1:{self.port}: Address already in use", self.rank(0, 2).finish(1))

    def test_a_wrong_secret_is_refused_and_the_job_goes_on(self):
        root = self.root(2)
        for secret in ("another", None):
            self.assertIn("TUTTI_SECRET differs", self.rank(1, 2, TUTTI_SECRET=secret).finish(1))
        for rank in (self.rank(1, 2), root):
            self.assertIn("add up to 1", rank.finish())

    def test_a_malformed_address_is_named(self):
        for address in ("127.0.0.1:0", "127.0.0.1:65536", ":80", "::1:80", "[::1", "[::1]80", "a:b"):
            error = self.rank(1, 2, NCCL_COMM_ID=address, KUBERNETES_SERVICE_HOST="kubernetes").finish(1)
            self.assertIn(f"NCCL_COMM_ID={address} (from the environment): expected ipv4:port", error)

    def crowd(self, root):
        """Leaves silent, half-spoken and garbled connections on both of the root's ports."""
        noise = random.Random(1)
        ports = listening_ports(root)
        self.assertEqual(len(ports), 2)
        for port in ports:
            for size in [0] * 200 + [1, 55, 56, 57, 4096, 1 << 20] * 4:
                stranger = socket.create_connection(("127.0.0.1", port))
                self.addCleanup(stranger.close)
                stranger.setblocking(False)
                stranger.send(noise.getrandbits(8 * size + 8).to_bytes(size + 1, "little")[:size])

    def test_strangers_neither_crash_nor_hold_up_a_job(self):
        # A job that waited for a stranger's handshake to expire would time out.
        root = self.root(3, TUTTI_INIT_TIMEOUT=25)
        self.crowd(root)
        for rank in (self.rank(1, 3, NCCL_HOSTID="b"), self.rank(2, 3), root):
            self.assertIn("add up to 3", rank.finish())

    def test_strangers_cannot_take_the_descriptors_that_a_job_needs(self):
        root = self.root(3, ("prlimit", "--nofile=128", LAUNCHED), TUTTI_INIT_TIMEOUT=25)
        self.crowd(root)
        for rank in (self.rank(1, 3, NCCL_HOSTID="b"), self.rank(2, 3), root):
            self.assertIn("add up to 3", rank.finish())

    @unittest.skipIf(os.geteuid() != 0, "root: only root can start a rank as another user")
    def test_memory_is_not_shared_with_another_user(self):
        folder = self.new_folder()
        folder.chmod(0o755)
        shutil.copy(LAUNCHED, folder)
        for library in (BUILD / "lib").glob("libtutti.so*"):
            shutil.copy(library, folder)
        as_nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", folder / "launched")
        logged = {"NCCL_DEBUG": "INFO", "LD_LIBRARY_PATH": folder}
        ranks = [self.rank(0, 3, **logged), self.rank(1, 3, **logged), self.rank(2, 3, as_nobody, **logged)]
        for rank, neighbours in zip(ranks, (2, 2, 1)):
            self.assertIn(f"localRanks {neighbours} ", rank.finish())
            self.assertIn("cannot share memory (another container or user)", rank.output())


if __name__ == "__main__":
    main()
