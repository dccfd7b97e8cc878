"""tutti tune on runs that differ in more than their setting, and for one job."""

import json
import re
import sys
from pathlib import Path

from nccl_tests_text import log, output
from support.job import ROOT, TUTTI, run
from support.testing import ScratchTest, main
from support.tracing import play
from synthetic import HEADER, Noise, planted, sweep
from test_trace_command import call, trace_text
from test_tune import rules_in

TIMES = {1 << power: 20 + (1 << power) / 4e4 for power in range(18, 24)}


class Contexts(ScratchTest):
    def runs(self, name, speed=1, release=22703, **variables):
        top = "".join(log(f"{key} set by environment to {value}") for key, value in variables.items())
        for repeat in range(3):
            times = {size: us / speed for size, us in TIMES.items()}
            self.write(f"in/{name}_{repeat}.log", output(times, release, top=top, seed=f"{name}{repeat}"))

    def tune(self, *flags, status=0):
        self.done = run(TUTTI, "tune", "in", "-o", "rules.csv", *flags, status=status)
        return [rule[3:5] for rule in rules_in("rules.csv")] if status == 0 else None

    def test_releases_are_not_compared(self):
        self.runs("default"), self.runs("tree_simple", 1.3, 22803)
        self.tune(status=1)
        self.assertIn("release 2.28.3 instead of 2.27.3", self.done.stderr)
        self.assertEqual(self.tune("--ignore", "library"), [["tree", "simple"]])
        self.runs("default_new", 1.3, 22803)
        self.assertEqual(self.tune(), [])

    def test_another_variable_is_neither_the_default_nor_the_settings_gain(self):
        self.runs("default"), self.runs("ring_ll"), self.runs("tree_ll", 1.3, NCCL_NTHREADS=256)
        self.runs("default_a", 0.5, NCCL_BUFFSIZE=1), self.runs("default_b", 0.5, NCCL_BUFFSIZE=2)
        self.runs("default_c", 0.5, NCCL_MIN_NCHANNELS=2, NCCL_MAX_NCHANNELS=2)
        self.assertEqual(self.tune(), [])
        self.assertIn("tree/ll are left out, since unlike the others they have NCCL_NTHREADS=256", self.done.stderr)
        self.assertRegex(self.done.stdout, r"NCCL_BUFFSIZE=1: 0\.(49|50)\dx")

    def test_a_setting_that_all_runs_share(self):
        for shared in (
            {"NCCL_PROTO": "^LL128"},
            {"NCCL_PROTO": "Simple"},
            {"NCCL_MIN_NCHANNELS": 8, "NCCL_MAX_NCHANNELS": 8},
        ):
            for name in ("default", "first"):
                self.runs(name, **shared), self.runs("second", 1.3, NCCL_ALGO="Tree", **shared)
                self.assertEqual([rule[0] for rule in self.tune()], ["tree"], shared)
                self.assertRegex(self.done.stdout, r"1 rule gives 1\.(29|30)")
                for path in Path("in").iterdir():
                    path.unlink()


class Job(ScratchTest):
    """The sweep has two gains for 8 ranks: 2 times at 16 to 256 KiB, and 1.5 times from 16 MiB."""

    def setUp(self):
        super().setUp()
        small, large = (
            planted(2, ("tree", "ll", 4), 1 << 14, 1 << 18),
            planted(1.5, ("ring", "simple", 16), 1 << 24, 1 << 30),
        )
        rows = [row for ranks in (4, 8) for row in sweep(1, Noise(0.003), lambda *at: small(*at) * large(*at), ranks)]
        self.write("in.csv", [HEADER, *rows, *(row.replace("allreduce", "allgather") for row in rows)])

    def job(self, size, name="AllReduce_Sum_f32_RING", ranks=8):
        """It spends 20% of its time in the calls."""
        calls = [call(seq, 1000 * seq + 800 * (seq > 1), 200, name, size) for seq in range(1, 11)]
        for rank in range(ranks):
            self.write(f"job/{rank}.json", trace_text(rank, ranks, calls, nodes=1))

    def tune(self, *flags, job="job", status=0):
        self.report = run(TUTTI, "tune", "in.csv", "--job", job, "-o", "rules.csv", *flags, status=status).stdout
        return [(rule[0], rule[3], rule[7]) for rule in rules_in("rules.csv")]

    def saving(self):
        return float(re.search(r"would save ([\d.]+)% of the job's time", self.report)[1])

    def test_only_the_jobs_shapes_and_sizes_get_rules(self):
        self.job(50_000)
        self.assertEqual(self.tune("--html", "page.html"), [("allreduce", "tree", "8")])
        self.assertAlmostEqual(self.saving(), 10, delta=0.2)
        self.assertIn("would save 10.0%", Path("page.html").read_text())
        self.job(4 << 20, "AllGather_i8_RING")
        self.assertEqual(self.tune(), [("allgather", "ring", "8")])
        self.assertAlmostEqual(self.saving(), 20 / 3, delta=0.2)

    def test_it_says_when_nothing_would_be_saved(self):
        for size, name, cause in [
            (2 << 20, "AllReduce_Sum_f32_RING", "can steer take 20.0% of it"),
            (1 << 30, "AllReduce_Sum_f32_RING", "No measurement covers some of the job's calls, which take 20.0%"),
            (50_000, "Broadcast_f32_RING", "such as broadcast of 48.8 KiB on 8 ranks"),
            (50_000, "AlltoAll_f32_P2P", "no call that a tuner is asked about"),
        ]:
            self.job(size, name)
            self.assertEqual(self.tune(), [])
            self.assertIn("would save nothing", self.report)
            self.assertIn(cause, self.report)

    def test_a_log_is_weighed_by_the_benchmarks_times(self):
        line = "AllReduce: opCount 1 sendbuff 0x1 recvbuff 0x2 count 16384 datatype 7 op 0 root 0 comm 0x3 [nranks=8]"
        self.write("job.log", log(line) * 5)
        self.assertEqual(self.tune(job="job.log"), [("allreduce", "tree", "8")])
        self.assertAlmostEqual(self.saving(), 50, delta=1)

    def test_the_users_own_command_is_timed(self):
        self.job(50_000)
        for test, verdict, rules in (("-n", "They save", 1), ("-z", "the rules are dropped", 0)):
            script = f'[ {test} "$NCCL_TUNER_CONFIG_FILE" ] || sleep 0.6; sleep 0.2'
            self.assertEqual(len(self.tune("--repeats", 4, "--verify", "--", "sh", "-c", script)), rules)
            self.assertIn(verdict, self.report)

    def test_it_sweeps_with_the_users_benchmark(self):
        self.job(8192, ranks=4)
        for path in Path("job").iterdir():
            path.write_text(path.read_text().replace('"nodes": 1', '"nodes": 2'))
        self.assertIn("--bench", run(TUTTI, "tune", "--job", "job", status=2).stderr)
        missing = [f"{name}/simple" for name in ("collnet_direct", "collnet_chain", "nvls", "nvls_tree", "tree")]
        missing += ["ring/ll", "ring/ll128", "tree/ll128"]
        self.write("script", json.dumps({"speed": {"tree/ll": [2, 4096, 16384]}, "unavailable": missing}))
        program = f"{sys.executable} -S {ROOT}/tests/cli/nccl_tests_text.py script"
        done = run(
            TUTTI, "tune", "--job", "job", "--bench", "echo {collective} {ranks} {nodes} {bytes} >>asked; " + program
        )
        self.assertEqual(set(Path("asked").read_text().splitlines()), {"all_reduce 4 2 8192"})
        self.assertEqual([rule[3:5] for rule in rules_in("rules.csv")], [["tree", "ll"]])
        self.assertRegex(done.stdout, r"would save (9\.\d|10\.\d)% of the job's time")

    def test_it_sweeps_tutti_for_a_real_job(self):
        play(2, "repeat:20 AllGather:1000", TUTTI_TRACE="job")
        done = run(TUTTI, "tune", "--job", "job", "--seconds", 1, timeout=500, TMPDIR=".")
        self.assertRegex(done.stdout, r"allgather, 2 ranks on 1 node: .*\n.*\n +7.81 KiB .*\n\w")
        self.assertIn("of the job's time", done.stdout)


if __name__ == "__main__":
    main()
