"""tutti sweep and tutti tune --verify, on a scripted benchmark and on tutti bench."""

import csv
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from support.job import ROOT, TUTTI, environment, run
from support.testing import ScratchTest, main
from test_tune import rules_in

BENCHMARK = ["--", sys.executable, "-S", str(ROOT / "tests" / "cli" / "nccl_tests_text.py"), "script"]
FEW = ["--algorithms", "ring,tree", "--protocols", "ll", "--channels", "-1", "-r", "2"]
SPEED = {"tree/ll": [1.5, 1 << 12, 1 << 15], "ring/ll": [1.4, 1 << 19, 1 << 21]}


def calls(kind="timed"):
    path = Path("script.calls")
    return [
        words
        for words in map(str.split, path.read_text().splitlines() if path.exists() else [])
        if words[2:3] == [kind]
    ]


def measured(*columns):
    rows = csv.DictReader(run(TUTTI, "results", "out").stdout.splitlines())
    return Counter("/".join(row[column] for column in columns) for row in rows)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


class Scripted(ScratchTest):
    def sweep(self, *flags, status=0, **script):
        self.write("script", json.dumps(script))
        return run(TUTTI, "sweep", "-o", "out", *flags, *BENCHMARK, status=status, NCCL_ALGO="pat")

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)


class Sweep(Scripted):
    def test_rounds_are_whole_shuffled_and_lead_to_the_rules(self):
        done = self.sweep("--algorithms", "ring,tree", "--protocols", "ll", "--channels", "-1,4", speed=SPEED)
        self.assertIn("NCCL_ALGO=pat is not passed on", done.stderr)
        self.assertIn("[14/14, 0:00 left]", done.stderr)
        order = [" ".join(words[:2]) for words in calls()]
        rounds = [order[i : i + 5] for i in (0, 5, 10)]
        self.assertEqual(
            [sorted(one) for one in rounds], [["default -1", "ring/ll -1", "ring/ll 4", "tree/ll -1", "tree/ll 4"]] * 3
        )
        self.assertEqual(len({tuple(one) for one in rounds}), 3)
        self.assertEqual(sorted(words[0] for words in calls("logged")), ["ring/ll", "tree/ll"])
        run(TUTTI, "tune", "out", "-o", "rules.csv")
        self.assertEqual(
            [rule[3:5] + rule[6:] for rule in rules_in("rules.csv")],
            [["tree", "ll", "2", "4"], ["ring", "ll", "2", "4"]],
        )

    def test_failures_are_recorded_once_and_void_earlier_runs(self):
        script = {"fail": ["ring/ll"], "hang": ["tree/ll"], "fail_from": 8}
        flags = [*FEW, "--algorithms", "pat", "-r", "3", "--timeout", "2"]
        done = self.sweep(*flags, **script)
        self.assertIn("ring/ll exited with status 1: 1gpu: Test NCCL failure", done.stderr)
        self.assertIn("timed out after 2 s", Path("out/failed/tree_ll.txt").read_text())
        self.assertFalse(any(is_running(words[3]) for words in calls()))
        self.assertEqual(measured("algorithm"), {"default": 84, "pat": 84})
        before = calls()
        self.assertEqual(Counter(words[0] for words in before)["tree/ll"], 2)
        self.sweep(*flags)
        self.assertEqual(calls(), before)
        self.sweep(*flags, "--retry")
        self.assertEqual(set(measured("algorithm").values()), {84})

    def test_wrong_results_get_no_rule(self):
        self.assertIn("tree/ll gave wrong results", self.sweep(*FEW, speed=SPEED, wrong=["tree/ll"]).stderr)
        run(TUTTI, "tune", "out", "-o", "rules.csv")
        self.assertEqual([rule[3] for rule in rules_in("rules.csv")], ["ring"])

    def test_a_setting_that_did_not_run_is_not_labelled_so(self):
        self.assertIn("1 are not available", self.sweep(*FEW, unavailable=["tree/ll"]).stdout)
        self.assertEqual(measured("algorithm", "protocol"), {"default/default": 56, "ring/ll": 56})

    def test_labels_are_what_ran_where_the_output_tells(self):
        self.sweep(*FEW, unavailable=["tree/ll"], tells=True)
        self.assertEqual(
            measured("algorithm", "protocol", "channels"),
            {"default/default/-1": 56, "ring/ll/8": 56, "ring/simple/8": 28},
        )

    def test_a_plugin_that_never_loads_stops_it(self):
        self.assertIn("did not load the csv plugin", self.sweep(*FEW, no_env=True, status=1).stderr)
        self.assertEqual(list(measured("algorithm")), ["default"])

    def test_it_resumes_with_nothing_lost(self):
        for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
            self.write("script", json.dumps({"hang": ["tree/ll"], "fail_from": 6}))
            command, before = [TUTTI, "sweep", "-o", "out", *FEW, *BENCHMARK], len(calls())
            with subprocess.Popen(
                command,
                env=environment(),
                stderr=subprocess.DEVNULL,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            ) as sweep:
                self.wait_until(lambda before=before: len(calls()) > max(before, 3) and calls()[-1][0] == "tree/ll")
                self.assertIn("another sweep is using", run(*command, status=1).stderr)
                sweep.send_signal(number)
            self.assertEqual(sweep.returncode, status)
            self.wait_until(lambda: not is_running(calls()[-1][3]))
        self.sweep(*FEW)
        self.assertEqual(Counter(words[0] for words in calls()), {"default": 2, "ring/ll": 2, "tree/ll": 4})
        self.assertEqual(measured("algorithm"), {"default": 56, "ring": 56, "tree": 56})

    def test_mistakes_are_named_and_can_be_mended(self):
        for command, cause in (
            (["absent"], "cannot run absent"),
            (["true"], "printed no measurements"),
            ([TUTTI, "bench", "-n", 1, "-e", 8], "one rank"),
        ):
            self.assertIn(cause, run(TUTTI, "sweep", "-o", "out", "--", *command, status=1).stderr)
        self.sweep(*FEW)
        self.assertIn("another command", run(TUTTI, "sweep", "-o", "out", "--", "true", status=1).stderr)
        self.assertIn("other files", run(TUTTI, "sweep", "-o", ".", "--", "true", status=1).stderr)
        for arguments in (
            ["-o", "x"],
            ["true"],
            ["-o", "x", "--channels", "0", "true"],
            ["-o", "x", "--algorithms", "Direct", "true"],
        ):
            run(TUTTI, "sweep", *arguments, status=2)


class Variables(Scripted):
    def test_the_best_value_is_recommended(self):
        factors = {"NCCL_BUFFSIZE=2": 1.2, "NCCL_BUFFSIZE=3": 1.4, "NCCL_BUFFSIZE=4": 0, "FI_X=a,b;$(c)": 1.1}
        flags = ["--env", "NCCL_BUFFSIZE=1,2,3,4", "--env", r"FI_X=a\,b;$(c),d", "-r", 2]
        self.assertIn("NCCL_BUFFSIZE=4 exited with status 1", self.sweep(*flags, variables=factors).stderr)
        self.assertEqual({words[0] for words in calls()}, {"default"})
        advice = run(TUTTI, "tune", "out").stdout
        self.assertRegex(advice, r"NCCL_BUFFSIZE=2: 1\.(19|20)\dx")
        self.assertCountEqual(
            [line for line in advice.splitlines() if line.startswith("Recommended")],
            ["Recommended: export NCCL_BUFFSIZE=3", "Recommended: export FI_X='a,b;$(c)'"],
        )

    def test_values_are_not_taken_for_the_default(self):
        self.sweep(*FEW, "--env", "NCCL_X=1", "--env", "NCCL_Y=1", variables={"NCCL_X=1": 0.5, "NCCL_Y=1": 0.5})
        done = run(TUTTI, "tune", "out")
        self.assertIn("The default is right", done.stdout)
        self.assertIn("Leave the variables as they are", done.stdout)

    def test_secrets_are_not_stored(self):
        self.write("script", "{}")
        command = ["--", "env", "TUTTI_SECRET=hush hush", *BENCHMARK[1:]]
        for _ in range(2):
            run(TUTTI, "sweep", "-o", "out", "--env", "A=1", "-r", 1, *command, HF_TOKEN="hush", TUTTI_SECRET="hush")
        self.assertEqual([path for path in Path("out").rglob("*.*") if "hush" in path.read_text()], [])
        for value in ("TUTTI_SECRET=a", "A", "A=", "A=1,,2", "A=b c", "=1"):
            self.sweep("--env", value, status=2)


class Verify(Scripted):
    def verify(self, status=0, **script):
        self.sweep(*FEW, speed=SPEED)
        self.write("script", json.dumps(script))
        self.write("script.calls", "")
        return run(TUTTI, "tune", "out", "-o", "rules.csv", "--repeats", 3, "--verify", *BENCHMARK, status=status)

    def test_rules_that_do_not_hold_up_are_dropped(self):
        self.assertIn("Dropped: ring/ll from 512 KiB to 2 MiB", self.verify(speed={"tree/ll": SPEED["tree/ll"]}).stderr)
        self.assertEqual([rule[3] for rule in rules_in("rules.csv")], ["tree"])
        self.assertEqual([words[0] == "default" for words in calls()], [True, False, False, True, True, False])
        self.assertEqual(list(Path().glob("*verify*")), [])

    def test_wrong_results_leave_no_rules(self):
        self.assertIn("with the rules, the command gave wrong results", self.verify(1, wrong=["tree/ll"]).stderr)
        self.assertFalse(Path("rules.csv").exists())


class Tutti(ScratchTest):
    def test_the_plugin_forces_each_setting(self):
        flags = ["--algorithms", "tree,nvls,nvls_tree", "--protocols", "ll128", "--channels", "1,2", "-r", 1]
        done = run(
            TUTTI, "sweep", "-o", "out", *flags, "--", TUTTI, "bench", "-b", "64K", "-e", "64K", "--iters", 2, "-w", 0
        )
        self.assertIn("4 settings; 0 failed, and 2 are not available", done.stdout)
        ran = measured("ran_algorithm", "ran_protocol", "ran_channels")
        self.assertLessEqual({"tree/ll128/1", "tree/ll128/2", "nvls/ll128/1", "nvls/ll128/2"}, set(ran))
        self.assertEqual(measured("algorithm")["default"], 2)

    def test_tuning_this_machine(self):
        done = run(
            TUTTI, "tune", "-n", 2, "--seconds", 1, "--repeats", 2, "--collective", "broadcast", timeout=500, TMPDIR="."
        )
        self.assertRegex(done.stdout, r"broadcast, 2 ranks on 1 node: the default and 9 other settings")
        self.assertEqual([path.name for path in Path().iterdir()], ["rules.csv"])


if __name__ == "__main__":
    main()
