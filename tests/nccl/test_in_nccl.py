"""Tutti's plugins inside one release of NVIDIA's library. Usage: test_in_nccl.py RELEASE [unittest's arguments]"""

import functools
import itertools
import json
import re
import sys

import rig
from rig import ALGORITHMS, COLLECTIVES, PROTOCOLS
from support.job import ROOT, TUTTI, run, wait_until
from support.testing import TestCase, main
from support.tracing import load_traces

RELEASE = sys.argv.pop(1)
VERSION = rig.version(RELEASE)
LOADED_VERSIONS = {(2, 19): 1, (2, 21): 2, (2, 22): 3, (2, 24): 4, (2, 28): 5, (2, 30): 6, (2, 32, 6): 7}

# Nodes, ranks on each, and whether NVLS is on. With one rank on each node there is PAT.
ONE_NODE, TWO_NODES, SINGLE_GPUS = (1, 8, True), (2, 8, True), (4, 1, False)
SMALL = (2, 1, False)

# Each cell of each collective gets a size of its own, and a rule for just that size. No rule has the other sizes.
CELLS = list(itertools.product(ALGORITHMS, PROTOCOLS))
RULED = {
    f"{collective}:{(1 << 20) + 4096 * place}": cell for collective in COLLECTIVES for place, cell in enumerate(CELLS)
}
UNRULED = [f"{collective}:{size}" for collective in COLLECTIVES for size in (1 << 10, 1 << 18, 1 << 23, 1 << 30)]

MODEL = """\
tutti-tuner-model,1
collective,algorithm,protocol,max_bytes,error,us,ns_per_byte
allreduce,default,default,1M,0.1,100,1
allreduce,tree,simple,1M,0.1,10,1.1
"""


def play(cluster, words, **settings):
    nodes, local_ranks, nvls = cluster
    output = rig.play(RELEASE, nodes, local_ranks, words, NCCL_NVLS_ENABLE=int(nvls), **settings)
    assert "rig: no mock" not in output, output
    return output


def choices(cluster, words, **settings):
    return rig.choices(RELEASE, play(cluster, words, **settings))


@functools.cache
def defaults(cluster):
    return choices(cluster, [*RULED, *UNRULED])


def explain(cluster, **settings):
    """A function that gives the cell which tutti plugin explain shows for a word, or None for the default."""
    nodes, local_ranks, nvls = cluster
    options = ["--as", f"nccl-{RELEASE}", "--ranks", nodes * local_ranks, "--nodes", nodes, *["--nvls"] * nvls]
    rows = [line.split() for line in run(TUTTI, "plugin", "explain", "csv", *options, **settings).stdout.splitlines()]

    def bytes_of(text):
        return int(text.rstrip("KMG")) << {"K": 10, "M": 20, "G": 30}.get(text[-1], 0)

    def cell_of(word):
        collective, size = word.split(":")
        row = [row for row in rows if row[:1] == [collective] and bytes_of(row[1]) <= int(size)][-1]
        return None if row[3] == "default" else (row[3], row[4])

    return cell_of


class WithRules(TestCase):
    def rules(self, text):
        path = self.new_folder() / "rules.csv"
        path.write_text(text)
        return {"NCCL_TUNER_PLUGIN": "libnccl-tuner-csv.so", "NCCL_TUNER_CONFIG_FILE": path}

    def rule_for_each_cell(self):
        rows = [(*word.split(":"), *cell) for word, cell in RULED.items()]
        text = "".join(f"{name},{size},{size},{algorithm},{proto},-1,-1,-1\n" for name, size, algorithm, proto in rows)
        return {**self.rules(text), "TUTTI_TUNER_ALLOW_LL128": 1}


class Tuners(WithRules):
    def assert_obeyed(self, cluster, settings):
        """Where explain shows the rule's cell it must run, and elsewhere NCCL's own choice. Returns the former."""
        ran, explained = choices(cluster, [*RULED, *UNRULED], **settings), explain(cluster, **settings)
        applied = {word: cell for word, cell in RULED.items() if explained(word) == cell}
        self.assertEqual([word for word in [*RULED, *UNRULED] if explained(word) and word not in applied], [])
        self.assertEqual({word: ran[word].cell for word in applied}, applied, "a rule was not obeyed")
        others = [word for word in [*RULED, *UNRULED] if word not in applied]
        self.assertEqual([(word, ran[word]) for word in others if ran[word] != defaults(cluster)[word]], [])
        return {(word.split(":")[0], cell[0]) for word, cell in applied.items()}

    def test_rules_run_as_explained_on_one_node(self):
        applied = self.assert_obeyed(ONE_NODE, self.rule_for_each_cell())
        self.assertLessEqual({("AllReduce", "TREE"), ("ReduceScatter", "NVLS"), ("Broadcast", "RING")}, applied)

    def test_rules_run_as_explained_on_two_nodes(self):
        applied = self.assert_obeyed(TWO_NODES, self.rule_for_each_cell())
        self.assertIn(("AllReduce", "NVLS_TREE"), applied)

    def test_rules_run_as_explained_on_four_nodes_of_one_gpu(self):
        applied = self.assert_obeyed(SINGLE_GPUS, self.rule_for_each_cell())
        self.assertEqual(("ReduceScatter", "PAT") in applied, VERSION >= (2, 23))

    def test_a_wrong_tuner_fails_these_tests(self):
        settings = {**self.rule_for_each_cell(), "NCCL_TUNER_PLUGIN": "libnccl-tuner-wrong.so"}
        with self.assertRaisesRegex(AssertionError, "a rule was not obeyed"):
            self.assert_obeyed(SINGLE_GPUS, settings)

    def test_the_basic_tuner_and_the_version_that_is_loaded(self):
        output = play(SINGLE_GPUS, UNRULED, NCCL_TUNER_PLUGIN="libnccl-tuner-basic.so")
        ran = rig.choices(RELEASE, output)
        self.assertEqual((*ran["AllReduce:1024"].cell, ran["AllReduce:1024"].blocks), ("TREE", "LL", 1))
        self.assertEqual(ran[f"AllReduce:{1 << 23}"].cell, ("RING", "SIMPLE"))
        self.assertEqual(ran["Reduce:1024"], defaults(SINGLE_GPUS)["Reduce:1024"])
        expected = [number for first, number in LOADED_VERSIONS.items() if first <= VERSION][-1]
        shown = run(TUTTI, "plugin", "explain", "basic", "-n", 4, "--as", f"nccl-{RELEASE}").stdout
        self.assertIn(f"basic (v{expected})", shown)
        if VERSION >= (2, 28):
            self.assertIn(f"basic (v{expected})", output)

    def test_the_model_tuner(self):
        path = self.new_folder() / "model.csv"
        path.write_text(MODEL)
        ran = choices(SINGLE_GPUS, UNRULED, NCCL_TUNER_PLUGIN="libnccl-tuner-model.so", TUTTI_TUNER_MODEL=path)
        changed = {word: ran[word].cell for word in UNRULED if ran[word] != defaults(SINGLE_GPUS)[word]}
        self.assertEqual(changed, dict.fromkeys(["AllReduce:1024", f"AllReduce:{1 << 18}"], ("TREE", "SIMPLE")))

    def test_avoiding_the_only_algorithm_fails_no_call(self):
        ran = choices(SMALL, UNRULED, NCCL_TUNER_PLUGIN="libnccl-tuner-avoiding.so")
        self.assertEqual({ran[word].algorithm for word in UNRULED if word.startswith("Broadcast")}, {"RING"})
        self.assertEqual({ran[word].algorithm for word in UNRULED if word.startswith("AllReduce")}, {"TREE"})

    def test_channels_are_obeyed_and_too_many_do_no_harm(self):
        sizes = {channels: (1 << 28) + channels * 4096 for channels in (1, 3, 32, 112, 200)}
        rules = "".join(f"allreduce,{size},{size},ring,simple,{channels},-1,-1\n" for channels, size in sizes.items())
        words = [f"AllReduce:{size}" for size in sizes.values()]
        ran = choices(SMALL, words, **self.rules(rules), NCCL_MIN_NCHANNELS=4, NCCL_MAX_NCHANNELS=4)
        self.assertEqual([ran[word].blocks for word in words], [1, 3, 4, 4, 4])


class Profiler(WithRules):
    def setUp(self):
        self.folder = self.new_folder()
        self.settings = {"NCCL_PROFILER_PLUGIN": "libnccl-profiler-tutti.so", "TUTTI_TRACE": self.folder}

    def traces(self):
        """By rank. A file that is being written makes them none."""
        try:
            return load_traces(self.folder, "plugin")
        except json.JSONDecodeError:
            return []

    def trace_job(self, cluster, words, is_ready, ending=(), **settings):
        """NCCL reports calls in the background, so the job goes on to its end only once each trace `is_ready`."""
        nodes, local_ranks, nvls = cluster
        signal = self.folder / "go"
        words = [*words, f"await:{signal}", *ending]
        job = rig.start(RELEASE, nodes, local_ranks, words, NCCL_NVLS_ENABLE=int(nvls), **self.settings, **settings)
        self.addCleanup(job.close)

        def is_over():
            self.assertIsNone(job.child.poll(), job.output())
            self.live = self.traces()
            return len(self.live) == nodes * local_ranks and all(map(is_ready, self.live))

        wait_until(is_over, "the traces")
        signal.touch()
        return job.finish(), self.traces()

    @staticmethod
    def has_ended(calls):
        return lambda trace: len(trace.calls) == calls and "unfinished" not in trace.column("status")

    def assert_true_to_the_log(self, cluster):
        tuning = self.rule_for_each_cell()
        words = [word for word in RULED if not word.startswith("Broadcast")][::2] + ["Broadcast:4096:1"]
        ending = self.has_ended(len(words) + 2)
        output, traces = self.trace_job(cluster, [*words, "Shift:65536"], ending, NCCL_ALLGATHERV_ENABLE=0, **tuning)
        ran = rig.choices(RELEASE, output)
        self.assertGreater(len({choice.cell for choice in ran.values()}), 4)
        for trace in traces:
            self.assertEqual(trace.header["library"], f"NCCL {RELEASE}")
            self.assertEqual(trace.ending, {"dropped": 0, "closed": True})
            collectives = [call for call in trace.calls if "peer" not in call["args"]]
            for number, (word, call) in enumerate(zip(words, collectives, strict=True), 1):
                name, size = word.split(":")[:2]
                parts = len(traces) if name in ("AllGather", "ReduceScatter") else 1
                self.assertEqual(
                    (call["name"].split("_")[0], *map(call["args"].get, ["seq", "bytes", "algo", "proto", "status"])),
                    (name, number, int(size) // parts, *ran[word].cell, None),
                    "the trace is not true",
                )
            self.assertEqual({int(call["dur"]) for call in trace.calls}, {20})
        self.assertNotIn("incomplete", run(TUTTI, "trace", self.folder).stdout)

    def test_every_call_on_one_node(self):
        self.assert_true_to_the_log(ONE_NODE)

    def test_every_call_on_several_nodes(self):
        self.assert_true_to_the_log(SINGLE_GPUS)

    def test_a_wrong_profiler_fails_these_tests(self):
        self.settings["NCCL_PROFILER_PLUGIN"] = "libnccl-profiler-wrong.so"
        with self.assertRaisesRegex(AssertionError, "the trace is not true"):
            self.assert_true_to_the_log(SMALL)

    def test_a_call_that_never_ends_has_its_protocol_while_it_hangs(self):
        words = ["AllReduce:1024", "hang", f"AllGather:{1 << 30}"]
        output, traces = self.trace_job(SMALL, words, lambda trace: trace.column("status") == [None, "unfinished"])
        for trace in self.live + traces:
            hung = trace.calls[1]["args"]
            self.assertEqual((hung["algo"], hung["proto"]), rig.choices(RELEASE, output)[words[2]].cell)
            self.assertIn(hung["status"], ["unfinished", "failed"])

    BROADCASTS = ("Broadcast:1024:1", "AllReduce:64", "(", "Broadcast:2048:0", "Broadcast:2048:1", ")")

    def test_broadcasts_that_nccl_does_not_describe_are_there_and_the_trace_says_so(self):
        words = [*self.BROADCASTS, "Reduce:64", *self.BROADCASTS[2:]]
        _, traces = self.trace_job(SMALL, words, lambda trace: len(trace.calls) >= 5, ending=["exit"])
        for trace in traces:
            self.assertEqual(trace.column("bytes"), [1024, 64, 2048, 2048, 64, 2048, 2048])
            self.assertEqual(trace.column("seq"), list(range(1, 8)))
            self.assertEqual("untimed" in trace.column("status"), VERSION >= (2, 29, 2))
            self.assertEqual("ALLGATHERV" in str(trace.ending), VERSION >= (2, 29, 2))
        if VERSION >= (2, 29, 2):
            self.assertRegex(run(TUTTI, "trace", self.folder).stdout, "may be incomplete.*NCCL_ALLGATHERV_ENABLE=0")

    def test_the_setting_that_the_trace_names_mends_that(self):
        _, traces = self.trace_job(SMALL, self.BROADCASTS, self.has_ended(4), NCCL_ALLGATHERV_ENABLE=0)
        for trace in traces:
            self.assertEqual((trace.column("algo").count("unknown"), trace.column("status")), (0, [None] * 4))
            self.assertNotIn("incomplete", trace.ending)

    def test_only_2_27_gives_no_sign_of_calls_on_windows(self):
        _, traces = self.trace_job(SMALL, ["AllReduce:64"], self.has_ended(1), NCCL_WIN_ENABLE=1)
        self.assertEqual("NCCL_WIN_ENABLE=0" in str(traces[0].ending), VERSION < (2, 28))

    def test_no_call_gets_the_time_of_another(self):
        """The whole group runs before NCCL looks, so its ring of 64 times has only the last ones."""
        words = ["(", *["AllReduce:64"] * 150, ")"]
        _, traces = self.trace_job(SMALL, words, self.has_ended(150), NCCL_MAX_NCHANNELS=1)
        for trace in traces:
            self.assertEqual(trace.column("status"), ["untimed"] * 86 + [None] * 64)
            self.assertEqual([round(call["dur"] * 1000) for call in trace.calls[86:]], list(range(20087, 20151)))
            self.assertNotIn("unknown", trace.column("proto"))
            self.assertIn("have no time", str(trace.ending))


class Settings(TestCase):
    def test_doctor_knows_the_variables_that_this_release_reads(self):
        strings = run("sh", "-c", 'readelf -p .rodata "$0" | grep -aoE "  NCCL_[A-Z0-9_]+$"', rig.library(RELEASE))
        read = set(strings.stdout.split())
        header = (ROOT / "cli" / "doctor" / "nccl_names.h").read_text()
        blocks = dict(re.findall(r"// In ([\d.]+):([^/]*)", header))
        self.assertEqual(set(re.findall(r"NCCL_\w+", blocks.get(RELEASE, ""))) - read, set())
        listed = re.search(r"NCCL_RELEASES \?= (.*)", (ROOT / "make" / "nccl.mk").read_text())[1].split()
        self.assertLessEqual(set(blocks), set(listed))
        if RELEASE in listed:
            self.assertEqual(read - set(re.findall(r"NCCL_\w+", header)), set())

    def test_nccl_ignores_the_lines_that_doctor_says_it_does(self):
        path = self.new_folder() / "nccl.conf"
        path.write_text("export NCCL_PROTO=LL\nNCCL_PROTO = LL\n NCCL_PROTO=LL\nNCCL_PROTO=Simple\nNCCL_PROTO=LL\n")
        self.assertEqual(choices(SMALL, ["AllReduce:64"], NCCL_CONF_FILE=path)["AllReduce:64"].protocol, "SIMPLE")
        report = run(TUTTI, "doctor", NCCL_CONF_FILE=path).stdout
        self.assertEqual(re.findall(r":(\d): NVIDIA's library ignores", report), ["1", "2", "3"])


if VERSION < (2, 27):
    del Profiler  # older releases load no profiler of version 4 or later
if VERSION < (2, 23):
    del Settings.test_nccl_ignores_the_lines_that_doctor_says_it_does  # they have no NCCL_CONF_FILE

if __name__ == "__main__":
    print(f"NCCL {RELEASE}", file=sys.stderr)
    main()
