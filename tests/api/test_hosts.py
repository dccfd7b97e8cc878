"""Jobs across real network namespaces."""

import os
import unittest

from support.hosts import Host, Switch, isolate, name_hosts
from support.job import BUILD, ROOT, TUTTI, compile_c, wait_until
from support.testing import TestCase, main

NO_SANDBOX = isolate()
LAUNCHED = BUILD / "examples" / "launched"
HAS_IPV6 = os.path.exists("/proc/net/if_inet6")


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Hosts(TestCase):
    def two_hosts(self, first="10.0.0.1/24", second="10.0.0.2/24", prepare=lambda host: None):
        hosts, switch = [Host(self, "alpha"), Host(self, "beta")], Switch(self)
        for host, address in zip(hosts, (first, second)):
            prepare(host)
            switch.connect(host, "eth0", address)
        return hosts

    def launch(self, placement, *command, **settings):
        """Starts a rank on each host of the list, the last first."""
        ranks = [
            host.start(*command, RANK=rank, WORLD_SIZE=len(placement), **settings)
            for rank, host in reversed(list(enumerate(placement)))
        ]
        return ranks[::-1]

    def outputs(self, placement, *command, **settings):
        return [rank.finish() for rank in self.launch(placement, *command, **settings)]

    def doctor(self, placement, **settings):
        report = self.outputs(placement, TUTTI, "doctor", **settings)[0]
        self.assertIn("every rank from every other", report)
        return report

    def through_a_unique_id(self, placement, **settings):
        """Starts ranks that get rank 0's random id through a file."""
        folder = self.new_folder()
        libraries = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-ltutti"]
        compile_c(ROOT / "tests/api/id_file.c", folder / "program", f"-I{ROOT}/include", *libraries)
        return self.launch(placement, folder / "program", folder / "id", NCCL_DEBUG="INFO", **settings)

    def test_uneven_hosts_mix_shared_memory_and_tcp(self):
        alpha, beta = self.two_hosts()
        placement = [alpha, beta, alpha, beta, alpha]
        report = self.doctor(placement, NCCL_COMM_ID="10.0.0.1:5000")
        self.assertIn("alpha, eth0 10.0.0.1: hears 2 through shared memory and 2 over TCP", report)
        self.assertIn("beta, eth0 10.0.0.2: hears 1 through shared memory and 3 over TCP", report)
        bench = ("-b", "8", "-e", "256K", "-f", "32", "--iters", "2")
        for collective in ("allreduce", "allgather", "reducescatter", "broadcast", "reduce"):
            table = self.outputs(
                placement, TUTTI, "bench", collective, *bench, MASTER_ADDR="10.0.0.1", NCCL_ALGO="HIER"
            )
            self.assertIn("HIER", table[0])
        for collective in ("alltoall", "gather", "scatter", "sendrecv"):
            self.outputs(placement, TUTTI, "bench", collective, *bench, MASTER_ADDR="10.0.0.1")

    def test_the_link_rate_is_the_setting_or_else_the_interfaces_speed(self):
        hosts = self.two_hosts()
        for settings, rate in [
            ({}, "10000 Mbit/s, the speed of eth0"),  # what every veth device states
            ({"TUTTI_LINK_MBITS": 25000}, "25000 Mbit/s, from TUTTI_LINK_MBITS"),
        ]:
            self.assertRegex(self.doctor(hosts, MASTER_ADDR="10.0.0.1", **settings), f"link rate +{rate}")
            for log in self.outputs(hosts, LAUNCHED, MASTER_ADDR="10.0.0.1", NCCL_DEBUG="INFO", **settings):
                self.assertIn(f"Link rate of rank 0: {rate}", log)
        log = self.outputs(hosts[:1] * 2, LAUNCHED, MASTER_ADDR="10.0.0.1", NCCL_DEBUG="INFO", NCCL_SHM_DISABLE=1)[0]
        self.assertIn("not limited, over loopback", log)

    def test_a_bridge_listed_first_is_passed_over(self):
        hosts = self.two_hosts(prepare=lambda host: host.add_dead_end("docker0", "172.17.0.1/16"))
        self.assertRegex(hosts[0].start(TUTTI, "doctor").finish(), r"docker0 +172.17.0.1\n +eth0 +10.0.0.1  <- chosen")
        for number, rank in enumerate(self.through_a_unique_id(hosts), 1):
            self.assertIn(f"Using eth0:10.0.0.{number}<0>", rank.finish())

    def test_a_failure_to_connect_lists_the_interfaces(self):
        hosts = self.two_hosts()
        hosts[0].add_dead_end("private0", "192.168.7.1/24")
        error = self.through_a_unique_id(hosts, NCCL_SOCKET_IFNAME="^lo,eth0")[1].finish(1)
        self.assertIn("^lo,eth0 (from the environment) matches no running interface (found: lo 127.0.0.1, eth0", error)
        hosts[0].add_dead_end("ib0", "192.168.8.1/24")
        error = self.through_a_unique_id(hosts)[1].finish(1)
        self.assertRegex(error, r"connect to 192.168.8.1:\d+: Network is unreachable")
        self.assertIn("rank 1 uses 10.0.0.2, and its interfaces are lo 127.0.0.1, eth0 10.0.0.2", error)

    def test_the_roots_subnet_picks_among_networks(self):
        hosts = self.two_hosts(prepare=lambda host: host.add_dead_end("cni0", "10.88.0.1/16"))
        self.assertIn("10.0.0.1  <- chosen: it is on the root's subnet", self.doctor(hosts, MASTER_ADDR="10.0.0.1"))

    def test_data_takes_the_named_interface_while_the_root_is_on_another(self):
        hosts, fast = self.two_hosts(), Switch(self)
        for number, host in enumerate(hosts, 1):
            fast.connect(host, "fast0", f"10.1.0.{number}/24")
        bench = (TUTTI, "bench", "-b", "1M", "-e", "1M", "--iters", "2")
        self.outputs(hosts, *bench, MASTER_ADDR="10.0.0.1", NCCL_SOCKET_IFNAME="fast")
        rows = (line.split(":") for line in hosts[1].shell("tail -n +3 /proc/net/dev").splitlines())
        received = {name.strip(): int(counts.split()[0]) for name, counts in rows}
        self.assertGreater(received["fast0"], 1 << 20)
        self.assertLess(received["eth0"], 1 << 16)

    @unittest.skipUnless(HAS_IPV6, "ipv6: this kernel has none")
    def test_ipv6_only(self):
        def prepare(host):
            host.shell("ip address delete 127.0.0.1/8 dev lo")
            host.add_dead_end("veth0", "fe80::9/64")

        alpha, beta = hosts = self.two_hosts("fd00::1/64", "fd00::2/64", prepare)
        self.assertIn("beta, eth0 fd00::2: hears", self.doctor(hosts, NCCL_COMM_ID="[fd00::1]:5000"))
        self.doctor(hosts, MASTER_ADDR="fd00::1")
        name_hosts({alpha: "fd00::1", beta: "fd00::2"})
        self.doctor(hosts, MASTER_ADDR="alpha")
        for rank in self.through_a_unique_id(hosts):
            self.assertIn("Using eth0:fd00::", rank.finish())
        self.assertIn("lo ::1: hears", alpha.start(TUTTI, "run", "-n", "2", TUTTI, "doctor").finish())

    @unittest.skipUnless(HAS_IPV6, "ipv6: this kernel has none")
    def test_link_local_addresses_on_interfaces_with_different_numbers(self):
        def prepare(host):
            if host.name == "beta":
                host.shell("ip link add name spare type bridge")

        hosts = self.two_hosts("fe80::1/64", "fe80::2/64", prepare)
        self.doctor(hosts, NCCL_COMM_ID="[fe80::1%eth0]:5000")
        for rank in self.through_a_unique_id(hosts):
            self.assertIn("Using eth0:fe80::", rank.finish())

    @unittest.skipUnless(HAS_IPV6, "ipv6: this kernel has none")
    def test_the_family_picks_among_a_names_addresses(self):
        hosts = self.two_hosts()
        for number, host in enumerate(hosts, 1):
            host.configure("eth0", f"fd00::{number}/64")
            host.write("hosts", "10.0.0.1 head\nfd00::1 head\n")
            host.write("host.conf", "multi on\n")
        for family, address in (("AF_INET", "10.0.0.2"), ("AF_INET6", "fd00::2")):
            self.assertIn(f"eth0 {address}: hears", self.doctor(hosts, MASTER_ADDR="head", NCCL_SOCKET_FAMILY=family))

    def test_loopback_only(self):
        alone = Host(self, "alone")
        for rank in self.through_a_unique_id([alone, alone]):
            self.assertIn("Using lo:127.0.0.1<0>", rank.finish())
        alone.shell("ip link set lo down")
        self.assertIn("no network interface is running", alone.start(TUTTI, "doctor").finish(1))

    def test_a_name_that_means_loopback_on_its_own_host(self):
        alpha, beta = hosts = self.two_hosts()
        name_hosts({alpha: "10.0.0.1", beta: "10.0.0.2"})
        self.doctor(hosts, MASTER_ADDR="alpha")
        for rank in self.through_a_unique_id(hosts, NCCL_COMM_ID="alpha:5000"):
            self.assertIn("Using eth0:10.0.0.", rank.finish())

    def test_kubernetes_pods_on_routed_addresses_wait_for_the_roots_name(self):
        first, second = self.two_hosts("10.0.0.1/32", "10.0.1.1/32")
        job = {"WORLD_SIZE": 2, "MASTER_ADDR": "job-0.job", "KUBERNETES_SERVICE_HOST": "kubernetes"}
        for pod in (first, second):
            pod.shell("ip route add 10.0.0.0/16 dev eth0")
        early = second.start(TUTTI, "bench", "-b", "8", "-e", "8", "--iters", "2", RANK=1, **job)
        first.write("hosts", "10.0.0.1 job-0.job\n")
        root = first.start(TUTTI, "bench", "-b", "8", "-e", "8", "--iters", "2", RANK=0, **job)
        wait_until(lambda: "TUTTI_SECRET" in root.output(), "rank 0 to listen")
        second.write("hosts", "10.0.0.1 job-0.job\n")
        early.finish()
        root.finish()

    def test_containers_that_cannot_share_memory_say_so(self):
        for output in self.outputs(self.two_hosts(), LAUNCHED, MASTER_ADDR="10.0.0.1", NCCL_DEBUG="INFO"):
            self.assertIn("on one machine but cannot share memory (another container or user); they use TCP", output)

    def test_a_job_beyond_loopback_without_a_secret_warns_once(self):
        alpha, beta = self.two_hosts()
        for settings, warnings in (({}, 1), ({"TUTTI_SECRET": "abc"}, 0)):
            outputs = self.outputs([alpha, beta, beta], LAUNCHED, MASTER_ADDR="10.0.0.1", **settings)
            self.assertEqual("".join(outputs).count("TUTTI_SECRET is not set"), warnings)
        self.assertNotIn("TUTTI_SECRET", "".join(self.outputs([alpha, alpha], LAUNCHED, MASTER_ADDR="127.0.0.1")))

    def test_the_system_file_comes_last(self):
        host, home = Host(self, "alone"), self.new_folder()
        host.write("nccl.conf", "NCCL_ALGO=TREE\nNCCL_PROTO=LL\nNCCL_HOSTID=system\n")
        (home / ".nccl.conf").write_text("NCCL_ALGO=RING\nNCCL_HOSTID=home\n")
        report = host.start(TUTTI, "doctor", HOME=home, NCCL_CONF_FILE=None, NCCL_HOSTID="mine").finish()
        self.assertIn(f"RING (from {home}/.nccl.conf:1)", report)
        self.assertIn("LL (from /etc/nccl.conf:2)", report)
        self.assertIn("mine (from the environment)", report)


if __name__ == "__main__":
    main()
