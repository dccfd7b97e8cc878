"""Who tutti trace blames, in simulated jobs whose fault is known, and what it makes of logs."""

import json
import random
from collections import defaultdict

from support.testing import main
from test_trace_command import CommandTest, call, flat, trace, trace_text

PAIRS = [[rank, rank + 1] for rank in range(0, 8, 2)]
RAILS = [[rank, rank + 4] for rank in range(4)]
WORLD = [list(range(8))]


class Simulated(CommandTest):
    def simulate(self, phases, delay=lambda rank, step: 0, moving=lambda group: 1000, jitter=0.01, seed=0, steps=12):
        """Eight ranks on two hosts. At each step they compute, and then make a call in each phase's groups."""
        generator, now, calls = random.Random(seed), [0.0] * 8, defaultdict(list)
        for step in range(steps):
            now = [now[rank] + 50_000 * generator.gauss(1, jitter) + delay(rank, step) for rank in range(8)]
            for group in (tuple(group) for phase in phases for group in phase):
                end = max(now[rank] for rank in group) + moving(group) * generator.gauss(1, jitter)
                for rank in group:
                    calls[group, rank].append(call(len(calls[group, rank]) + 1, now[rank], end - now[rank]))
                    now[rank] = end
        folder = self.new_folder()
        for (group, rank), own in calls.items():
            comm = f"0x{group[0] + 1}{group[1]}{len(group)}"
            place = {"host": f"node{rank // 4}", "pid": 100 + rank % 4, "clock": f"0x{rank // 4 + 1}", "comm": comm}
            nodes = len({member // 4 for member in group})
            text = trace_text(group.index(rank), len(group), own, nodes=nodes, source="plugin", **place)
            (folder / f"{comm}-{rank}.json").write_text(text)
        self.folder = folder
        return json.loads(trace(folder, "--json").stdout)["findings"]

    def places(self, findings):
        return [(each["kind"], each["host"], each["pid"], each["global_rank"]) for each in findings]


class Lateness(Simulated):
    def test_lateness_is_followed_to_the_process_that_waited_for_nobody(self):
        for slow in range(8):
            findings = self.simulate([PAIRS, RAILS, WORLD], lambda rank, step, slow=slow: 20_000 * (rank == slow))
            self.assertEqual(self.places(findings), [("late_rank", f"node{slow // 4}", 100 + slow % 4, slow)])
            self.assertAlmostEqual(findings[0]["cost_us"] / (12 * 20_000), 1, delta=0.05)
        self.assertIn("1. Late: global rank 7, pid 103 on node1.", flat(trace(self.folder).stdout))

    def test_a_rank_within_a_group_does_not_pass_for_a_global_rank(self):
        findings = self.simulate([PAIRS, RAILS], lambda rank, step: 20_000 * (rank == 6))
        self.assertEqual(self.places(findings), [("late_rank", "node1", 102, None)])

    def test_two_late_ranks_come_worst_first(self):
        for phases in ([WORLD], [PAIRS, RAILS, WORLD]):
            findings = self.simulate(phases, lambda rank, step: {1: 15_000, 6: 30_000}.get(rank, 0))
            self.assertEqual([each["global_rank"] for each in findings], [6, 1])

    def test_one_long_stall(self):
        (finding,) = self.simulate([PAIRS, WORLD], lambda rank, step: 300_000 * ((rank, step) == (3, 7)))
        self.assertEqual(finding["global_rank"], 3)
        self.assertIn("call 8", finding["text"])

    def test_a_healthy_job_has_no_findings(self):
        for seed in range(10):
            for jitter in (0.001, 0.02, 0.1):
                self.assertEqual(self.simulate([PAIRS, RAILS, WORLD], jitter=jitter, seed=seed), [], (seed, jitter))
        self.assertEqual(self.simulate([PAIRS, WORLD], lambda rank, step: 2e6 * ((rank, step) == (0, 0))), [])
        self.assertIn("Findings None.", flat(trace(self.folder).stdout))

    def test_a_late_sender(self):
        sends = [call(seq, 1e5 * seq + 60_000, 100, "Send_f32_P2P", peer=1) for seq in range(1, 9)]
        receives = [call(seq, 1e5 * seq, 60_100, "Recv_f32_P2P", peer=0) for seq in range(1, 9)]
        findings = json.loads(trace(self.job(sends, receives), "--json").stdout)["findings"]
        self.assertEqual([(each["global_rank"], each["cost_us"]) for each in findings], [(0, 7 * 60_000)])

    def test_no_row_has_more_time_than_the_job_took(self):
        self.simulate([PAIRS], moving=lambda group: 50_000, jitter=0)
        self.assertRegex(flat(trace(self.folder).stdout), "over 1.15 s.* model 48 600 ms 50 ms ")
        (row,) = json.loads(trace(self.folder, "--json").stdout)["calls"]
        self.assertEqual((row["calls"], row["time_us"]), (8 * 12, 8 * 12 * 50_000))


class Links(Simulated):
    def test_a_slow_link_is_no_late_rank(self):
        for phases in ([RAILS], [RAILS, PAIRS, WORLD]):
            (finding,) = self.simulate(phases, moving=lambda group: 40_000 if group == (2, 6) else 10_000)
            self.assertEqual((finding["kind"], finding["comm"]), ("slow_link", "0x362"))
            self.assertAlmostEqual(finding["cost_us"] / (12 * 30_000), 1, delta=0.03)

    def test_communicators_of_another_shape_are_no_twins(self):
        self.assertEqual(self.simulate([PAIRS, RAILS], moving=lambda group: 5000 * (group[1] - group[0])), [])

    def test_a_slow_link_beside_a_late_rank(self):
        findings = self.simulate(
            [PAIRS, RAILS, WORLD],
            lambda rank, step: 20_000 * (rank == 1),
            lambda group: 1000 + 40_000 * (group == (2, 6)),
        )
        self.assertEqual(
            [(each["kind"], each["global_rank"]) for each in findings], [("slow_link", None), ("late_rank", 1)]
        )


def info(host, *messages, pid=100):
    return "".join(f"{host}:{pid}:{pid} [0] NCCL INFO {message}\n" for message in messages)


def coll(name, count, ranks):
    start = f"{name}: opCount 1 sendbuff 0x1 recvbuff 0x2 count {count}"
    return f"{start} datatype 9 op 0 root 0 comm 0x{ranks} [nranks={ranks}] stream 0x3"


class Logs(CommandTest):
    CHOICE = "AllGather: 1024 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..1}"

    def diagnose(self, *texts):
        done = trace("--json", *map(self.file, texts))
        self.assertEqual(done.stderr, "")
        return json.loads(done.stdout)

    def rows(self, *texts):
        return [
            (r["collective"], r["ranks"], r["max_bytes"], r["proto"], r["calls"])
            for r in self.diagnose(*texts)["calls"]
        ]

    def findings(self, text):
        return [each["text"] for each in self.diagnose(text)["findings"]]

    def test_coll_lines_alone(self):
        text = info("a", *[coll("AllReduce", 8, 64)] * 3, coll("Send", 4, 2))
        expected = [("AllReduce", 64, 16, "unknown", 3), ("Send", 2, 8, "unknown", 1)]
        self.assertEqual(self.rows(text), expected)
        self.assertEqual(self.rows(text.replace(" ", "\xa0")), expected)
        self.assertEqual(self.rows(text.replace("a:100:100 [0] NCCL INFO ", "")), expected)

    def test_communicators_of_different_sizes_stay_apart(self):
        calls = [coll("AllGather", 512, ranks) for ranks in (8, 64, 64)]
        root = info("a", *(line for each in calls for line in (each, self.CHOICE)))
        self.assertEqual(self.rows(root), [("AllGather", 8, 1024, "LL", 1), ("AllGather", 64, 1024, "LL", 2)])
        self.assertEqual(self.rows(info("a", *calls, *[self.CHOICE] * 3)), self.rows(root))
        self.assertEqual([row[3:] for row in self.rows(info("b", *calls), root)], [("LL", 2), ("LL", 4)])

    def test_lines_cut_down_with_grep_and_lines_of_no_interest(self):
        text = "AllReduce: 64 Bytes -> Algo RING proto LL\n17:Reduce: 8 Bytes -> Algo RING proto LL128\n"
        text += info(
            "a", "AllGather [Copy Engine]: 32 Bytes -> cudaMemcpy", "Staged 8 Bytes -> host", "op: opCount 3 done"
        )
        self.assertEqual(
            [row[::3] for row in self.rows(text)], [("AllGather", "unknown"), ("AllReduce", "LL"), ("Reduce", "LL128")]
        )

    def test_a_host_that_fell_back_to_sockets(self):
        good, bad = info("a", "Using network IB"), info("b", "NET/IB : No device found.", "Using network Socket")
        self.assertEqual(
            self.findings(good + bad), ["b found no InfiniBand device, and uses sockets, where others use IB."]
        )
        self.assertEqual(
            self.findings(good + info("c", "Using network Socket")), ["c fell back to sockets, where others use IB."]
        )
        self.assertEqual(self.findings(bad + info("b", "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8")), [])
        self.assertEqual(
            self.findings(info("b", "NCCL_IB_DISABLE set by environment to 1.", "Using network Socket")), []
        )

    def test_versions_and_settings_that_differ(self):
        def host(name, version="2.27.3", extra=(), pid=100):
            lines = [
                f"NCCL version {version}+cuda12.4",
                f"NCCL_HOSTID set by environment to {name}",
                "Using network IB",
            ]
            return info(name, *lines, *(f"{each[0]} set by environment to {each[1]}" for each in extra), pid=pid)

        usual = [("NCCL_BUFFSIZE", "4096."), ("TUTTI_SECRET", "hush")]
        self.assertEqual(self.findings(host("a", extra=usual) + host("a", pid=101) + host("b", extra=usual)), [])
        text = host("a", extra=usual) + host("b", extra=usual) + host("c", "2.28.3", [("NCCL_PROTO", "LL")])
        self.assertEqual(
            self.findings(text),
            [
                "The library's version differs between ranks: 2.28.3 on c; 2.27.3 on a, b.",
                "NCCL_BUFFSIZE differs between ranks: not set on c; 4096 on a, b.",
                "NCCL_PROTO differs between ranks: LL on c; not set on a, b.",
            ],
        )
        self.assertNotIn("hush", json.dumps(self.diagnose(text)))

    def test_a_log_that_starts_with_json(self):
        self.assertEqual(len(self.rows('{"lr": 1}\n' + "x\n" * 20_000 + info("a", self.CHOICE))), 1)


if __name__ == "__main__":
    main()
