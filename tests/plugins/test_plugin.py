"""tutti plugin, and the shipped tuners as their users meet them."""

import csv
import os
import re
import shutil
import tempfile
import time
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, SANITIZERS, TUTTI, compile_c, run
from support.testing import main

SAMPLE_MODEL = ROOT / "plugins" / "model" / "sample.model"
RULES = """\
allreduce,0,1K,collnet_chain,simple,3,-1,-1
allreduce,0,1K,tree,ll128,2,-1,-1
allreduce,0,1M,ring,simple,-1,-1,-1
allreduce,9M,9M,-1,-1,4,1,2
allgather,0,-1,pat,simple,-1,8,64
reduce,0,-1,ring,ll,-1,-1,-1,2,1
"""
MODEL = """\
tutti-tuner-model,1
collective,algorithm,protocol,channels,max_ranks,error,us,us_per_rank,ns_per_byte
allreduce,default,default,-1,8,0.1,10,0,1
allreduce,tree,ll128,2,8,0.1,0,1,2
allreduce,ring,simple,-1,8,0.1,10,0,0.95
"""
FAULTY = """\
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>
static const int year = YEAR;
static time_t loaded;
__attribute__((constructor)) static void load(void) { loaded = time(NULL); }
static int succeed(void) { return 0; }
static int ask(void *context, int collective, size_t bytes, int pipe_ops, float *table, int rows) { BODY; return 0; }
void *ncclTunerPlugin_v4[] = {"faulty", succeed, ask, succeed};
"""


def scripted(versions):
    return BUILD / "tests" / f"libnccl-tuner-scripted{versions}.so"


def explain(library, *options, **settings):
    """The rows that are not all defaults, with single spaces."""
    lines = run(TUTTI, "plugin", "explain", library, *options, **settings).stdout.split("\n\n")[1].splitlines()[1:]
    return [" ".join(line.split()) for line in lines if line.split()[3:] != ["default"] * 3]


def what_runs(size, **settings):
    done = run(TUTTI, "bench", "-n", 2, "-b", size, "-e", size, "--iters", 2, "--csv", "-", **settings)
    row = next(csv.DictReader(done.stdout.splitlines()))
    return row["algorithm"], row["protocol"], row["channels"]


def job_output(**settings):
    done = run(TUTTI, "bench", "-n", 2, "-b", 512, "-e", "2M", "-f", 4096, "--iters", 2, **settings)
    return done.stdout + done.stderr


class WithFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return str(self.folder / name)


class Check(WithFolder):
    def test_our_tuners_pass_in_every_release(self):
        settings = {"NCCL_TUNER_CONFIG_FILE": self.write("rules.csv", RULES), "TUTTI_TUNER_MODEL": str(SAMPLE_MODEL)}
        settings["NCCL_MIN_NCHANNELS"] = "4"  # or NCCL 2.19 could not be given the rules' channels
        for name in ("basic", "csv", "model"):
            output = run(TUTTI, "plugin", "check", name, **settings).stdout
            self.assertIn("loads in 17 of 17: 0 faults, 0 warnings", output)
            self.assertNotIn("it logs", output)

    def test_it_tells_which_releases_load_a_plugin(self):
        output = run(TUTTI, "plugin", "check", scripted(55)).stdout
        loading = re.findall(r"^(.*?) +loads v5  ok", output, re.M)
        newer = ["NCCL 2.28", "NCCL 2.29", "NCCL 2.30", "NCCL 2.31-2.32.3", "NCCL 2.32.6 and later"]
        self.assertEqual(loading, [*newer, "RCCL 2.30", "Tutti"])
        self.assertRegex(output, r"NCCL 2.21 +does not load it: it does not export ncclTunerPlugin_v2")
        self.assertIn("no release loads it", run(TUTTI, "plugin", "check", scripted(88), status=1).stdout)
        self.assertIn("there is no absent", run(TUTTI, "plugin", "check", "absent", status=1).stderr)

    def test_each_fault_is_found(self):
        cases = [
            (66, "nccl-2.30", "crash", "crashes (Segmentation fault)\n  first seen: NCCL 2.30, Broadcast of 1"),
            (66, "nccl-2.30", "init-crash", "in init for 1 ranks"),
            (66, "nccl-2.30", "exit", "ends the process (status 0)"),
            (44, "nccl-2.27.5", "pointers", "indexes the cost table as pointers"),
            (44, "rccl-2.27", "cell=8 blindly", "revives a cell"),
            (33, "nccl-2.22", "cell=20", "writes outside the cost table"),
            (55, "nccl-2.28", "disable=32", "writes -1"),
            (55, "nccl-2.28", "nan", "writes NaN"),
            (11, "nccl-2.19", "init-error", "error from init"),
            (22, "rccl-2.21", "error=3", "error from getCollInfo"),
            (66, "tutti", "chunk-error=3", "error from getChunkSize"),
            (66, "nccl-2.30", "chunk=0", "chunk size of 0"),
            (33, "nccl-2.23", "end-error=3", "error from destroy"),
            (22, "nccl-2.21", "algorithm=1", "no valid pair"),
            (11, "rccl-2.20", "cell=2", "not available, which this release runs unchecked"),
            (44, "nccl-2.24", "channels=-1", "below 0 or above 127"),
            (11, "nccl-2.19", "channels=33", "more channels than there can be"),
            (44, "nccl-2.24", "by-rank", "differ between ranks"),
        ]
        for versions, release, script, text in cases:
            with self.subTest(script):
                done = run(TUTTI, "plugin", "check", scripted(versions), "--as", release, status=1, SCRIPT=script)
                self.assertIn(text, done.stdout)
                self.assertIn(": 1 fault,", done.stdout)

    def test_faults_that_depend_on_the_host_the_time_or_an_odd_size(self):
        choose = "table[5] = ({}) ? 0 : table[5]"
        cases = {
            "char name[99]; gethostname(name, 99);" + choose.format("name[strlen(name) - 1] % 2"): "host's name",
            "struct utsname u; uname(&u);" + choose.format("strlen(u.nodename) > 8"): "host's name",
            'const char *name = getenv("SLURMD_NODENAME");' + choose.format("name && *name == 'n'"): "ranks",
            "time_t now = time(NULL);" + choose.format("gmtime(&now)->tm_year == year"): "on the time",
            choose.format("loaded % 2"): "on the time",
            "struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); static long first; if (!first) first = t.tv_sec;"
            + choose.format("t.tv_sec > first + 600"): "on the time",
            "for (int i = 0; i < rows * 3; i++) if (table[i] >= 0) table[i] = 4e9F": "below 3.6e9",
            "if (collective == 3 && bytes == 1337 << 12) abort()": "ReduceScatter of 5476352 bytes",
            "if (bytes == 25000000) abort()": "Broadcast of 25000000 bytes",
            "if (bytes == (5 << 20) - 1) abort()": "Broadcast of 5242879 bytes",
            "if (bytes == 7654321) abort();" + choose.format("bytes > 7654321"): "Broadcast of 7654321 bytes",
            "if (bytes > 70000 && bytes < 71000) table[5] = -1": "writes -1",
        }
        for body, text in cases.items():
            with self.subTest(body):
                library = self.folder / "libfaulty.so"
                source = self.write("faulty.c", FAULTY.replace("BODY", body))
                compile_c(source, library, "-shared", "-fPIC", f"-DYEAR={time.gmtime().tm_year - 1900}")
                output = run(TUTTI, "plugin", "check", library, "--as", "nccl-2.28", status=1).stdout
                self.assertIn(text, output)
                self.assertIn(": 1 fault,", output)

    def test_a_hang_is_stopped(self):
        done = run(TUTTI, "plugin", "check", scripted(14), "--timeout", 1, status=1, SCRIPT="hang")
        self.assertIn("hangs (stopped after 1 s)", done.stdout)

    def test_warnings_do_not_fail_it(self):
        cases = [
            (44, "nccl-2.24", "channels=1", "forces the channel count on every call"),
            (44, "nccl-2.24", "channels=96", "more than 64 channels"),
            (11, "nccl-2.19", "channels=8", "if the communicator has fewer"),
            (44, "rccl-2.27", "scale=5", "RCCL may change the protocol"),
            (44, "nccl-2.24", "by-global", "another communicator"),
            (22, "nccl-2.21", "cell=4", "answers LL128"),
            (22, "nccl-2.24", "cell=2", "so the default runs"),
            (22, "nccl-2.24", "warn", "it logs: scripted warns 7"),
        ]
        for versions, release, script, text in cases:
            with self.subTest(script):
                done = run(TUTTI, "plugin", "check", scripted(versions), "--as", release, SCRIPT=script)
                self.assertIn(text, done.stdout)

    def test_bad_usage_is_named(self):
        cases = {
            "": "check or explain",
            "verify csv": "neither check nor explain",
            "check": "name one plugin",
            "check csv --registered": "--registered is for explain",
            "check csv --as nccl-2.18": "nccl-2.19 or later",
            "explain csv": "--ranks 64",
            "explain csv -n 2 --nodes 3": "2 ranks cannot fill 3 nodes",
            "explain csv -n 8 --nvls": "need --as",
        }
        for words, text in cases.items():
            self.assertIn(text, run(TUTTI, "plugin", *words.split(), status=2).stderr)


class Explain(WithFolder):
    def test_ranges_are_exact_and_follow_the_cluster(self):
        rules = {"NCCL_TUNER_CONFIG_FILE": self.write("rules.csv", RULES)}
        small = ["AllReduce 1 1K TREE LL128 2", "AllReduce 1025 1M RING SIMPLE default"]
        self.assertEqual(explain("csv", "-n", 2, **rules), [*small, "AllReduce 9M 9M default default 4"])
        large = ("--ranks", 64, "--nodes", 8)
        self.assertEqual(explain("csv", *large, **rules), ["AllGather 1 any PAT (HALVING) SIMPLE default", *small])
        self.assertEqual(explain("csv", *large, "--as", "rccl-2.21", **rules), ["AllReduce 1 1M RING SIMPLE default"])
        rows = explain("csv", *large, "--as", "nccl-2.30", "--collnet", "--pipe-ops", 2, "--registered", **rules)
        self.assertEqual(rows[:2], ["Reduce 1 any RING LL default", "AllReduce 1 1K COLLNET_CHAIN SIMPLE default"])

    def test_rccl_gets_all_its_channels(self):
        rules = {"NCCL_TUNER_CONFIG_FILE": self.write("rules.csv", "allreduce,1M,1G,ring,simple,112,1,8\n")}
        self.assertEqual(explain("csv", "-n", 8, "--as", "rccl-2.30", **rules), ["AllReduce 1M 1G RING SIMPLE 112"])
        self.assertIn("only RCCL has", explain("csv", "-n", 8, "--as", "nccl-2.30", **rules)[0])
        self.assertIn("gfx950", run(TUTTI, "plugin", "explain", "csv", "-n", 8, "--as", "rccl", **rules).stdout)

    def warnings(self, rules, *options):
        path = self.write("rules.csv", rules)
        done = run(TUTTI, "plugin", "explain", "csv", "-n", 16, "--nodes", 2, *options, NCCL_TUNER_CONFIG_FILE=path)
        return [line.partition(path)[2] for line in done.stderr.splitlines()]

    def test_rules_that_do_nothing_are_named(self):
        low, high = "allreduce,0,1K,ring,ll,-1,-1,-1\n", "allreduce,1025,4K,ring,simple,-1,2,16\n"
        self.assertEqual(self.warnings(low + high + "allreduce,1K,4097,tree,ll,-1,-1,-1\n"), [])
        self.assertEqual(self.warnings(low + "reduce,0,9,ring,ll,1,1,8\nreduce,0,9,ring,ll,1,2,16,4,1\n"), [])
        for rules, options, text in (
            ("reduce,0,9,ring,ll,1,1,8\n", (), ": none of the rules is for this cluster of 16 ranks on 2 nodes"),
            ("# later\n", (), " has no rules"),
            (low + high + "allreduce,1K,2K,tree,ll,-1,-1,-1\n", (), ":3: this rule does nothing, since earlier"),
            ("allgather,0,9,tree,ll,1,2,16\n", (), ":1: this rule does nothing, since Tutti has no tree/ll for"),
            ("allreduce,0,9,nvls_tree,simple,1,2,16\n", ("--as", "nccl-2.28"), "--nvls"),
            ("allreduce,0,9,ring,ll128,1,2,16\n", ("--as", "nccl-2.21"), "TUTTI_TUNER_ALLOW_LL128=1"),
        ):
            (warning,) = self.warnings(rules, *options)
            self.assertIn(text, warning)

    def test_columns_after_the_required_ones_are_notes_unless_named_as_conditions(self):
        header = "collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks"
        rule = "reduce,0,9,ring,ll,1,-1,-1"
        for names, values, acts in (
            ("Remarks", "from May", True),
            ("gain,who", "1.3,Ana", True),
            ("numPipeOps,why", "1,latency", True),
            ("source,regBuff", "sweep,1", False),
            ("pipelined ops", "2", False),
        ):
            with self.subTest(names):
                rules = f"{header},{names}\n{rule},{values}\n"
                self.assertEqual(self.warnings(rules), [])
                rows = explain("csv", "-n", 2, NCCL_TUNER_CONFIG_FILE=self.write("rules.csv", rules))
                self.assertEqual(rows, ["Reduce 1 9 RING LL 1"] * acts)
        self.assertIn("name it numPipeOps", self.warnings(f"{header},ops\n{rule},2\n")[0])

    def test_any_size_of_cluster_and_any_plugin(self):
        self.assertEqual(explain("basic", "-n", 100000, "--nodes", 12500)[0], "AllReduce 1 4K TREE LL 1")
        self.assertIn("chunks of 4K", explain(scripted(66), "-n", 2, SCRIPT="chunk=4096")[0])
        self.assertIn("(it writes NaN", explain(scripted(66), "-n", 2, SCRIPT="nan")[0])
        for script, text in (("crash", "crashes (Segmentation fault) in Broadcast"), ("init-error", "error 3")):
            self.assertIn(text, run(TUTTI, "plugin", "explain", scripted(66), "-n", 2, status=1, SCRIPT=script).stderr)


class Tuners(WithFolder):
    @unittest.skipIf(SANITIZERS, "sanitizer: the sanitizers add their own libraries and symbols")
    def test_they_export_seven_versions_and_need_only_libc(self):
        for name in ("basic", "csv", "model"):
            library = BUILD / "lib" / f"libnccl-tuner-{name}.so"
            exported = run("nm", "-D", "--defined-only", library).stdout.split()[2::3]
            self.assertEqual(exported, [f"ncclTunerPlugin_v{version}" for version in range(1, 8)])
            self.assertEqual(re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", library).stdout), ["libc.so.6"])

    def test_the_template_builds_outside_the_tree_and_its_choice_runs(self):
        source = (ROOT / "plugins" / "basic" / "plugin.c").read_text()
        self.assertLess(len(source.splitlines()), 50)
        mine = self.write("mine.c", source.replace("TUTTI_ALGO_TREE, TUTTI_PROTO_LL)", "TUTTI_ALGO_RING, 1)"))
        flags = ("-O2", "-shared", "-fPIC", "-I", ROOT / "include", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
        compile_c(mine, self.folder / "libnccl-tuner-mine.so", *flags, "-std=c99")
        path = {"LD_LIBRARY_PATH": str(self.folder)}
        self.assertEqual(what_runs(64, NCCL_TUNER_PLUGIN="mine", **path), ("ring", "ll128", "1"))
        # Under NCCL's default name it needs no setting, and "none" turns it off.
        shutil.copy(self.folder / "libnccl-tuner-mine.so", self.folder / "libnccl-tuner.so")
        self.assertEqual(what_runs(64, **path), ("ring", "ll128", "1"))
        self.assertEqual(what_runs(64, NCCL_TUNER_PLUGIN="none", **path), what_runs(64))

    @unittest.skipIf(SANITIZERS, "sanitizer: this needs a plain build")
    def test_the_kit_also_serves_cpp(self):
        library = self.folder / "libmine.so"
        flags = ("-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "include")
        run("c++", *flags, "-x", "c++", ROOT / "plugins" / "basic" / "plugin.c", "-o", library)
        self.assertIn("loads in 17 of 17", run(TUTTI, "plugin", "check", library).stdout)

    def test_rules_run_and_their_hits_are_logged(self):
        path = self.write("rules.csv", RULES + "allreduce,0,9,rign,ll,1,1,2\n")
        settings = {"NCCL_TUNER_PLUGIN": "csv", "NCCL_TUNER_CONFIG_FILE": path}
        self.assertEqual(what_runs(512, **settings), ("tree", "ll128", "2"))
        self.assertEqual(what_runs("2M", **settings), what_runs("2M"))
        self.assertEqual(job_output(**settings).count(f"{path}:7: row skipped: algorithm 'rign'"), 1)
        log = job_output(**settings, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="tune")
        self.assertRegex(log, re.escape(path) + r":2: [1-9]\d* hits \(allreduce tree/ll128\)")
        self.assertRegex(log, r"rules had no hits, and [1-9]\d* calls matched no rule")

    def test_the_model_acts_only_on_a_gain_beyond_its_error(self):
        settings = {"TUTTI_TUNER_MODEL": self.write("model.csv", MODEL)}
        # Tree's (ranks - 1) + 0.002 b is below 0.9 (10 + 0.001 b); Ring never gains 10%.
        self.assertEqual(explain("model", "-n", 2, **settings), ["AllReduce 1 7272 TREE LL128 2"])
        self.assertEqual(explain("model", "-n", 8, **settings), ["AllReduce 1 1818 TREE LL128 2"])
        self.assertEqual(explain("model", "-n", 9, **settings), [])
        self.assertEqual(what_runs(512, NCCL_TUNER_PLUGIN="model", **settings), ("tree", "ll128", "2"))

    def test_without_a_usable_file_they_change_nothing_and_say_so(self):
        no_default = self.write("model.csv", re.sub(".*default.*\n", "", MODEL))
        cases = [
            ("model", {}, "TUTTI_TUNER_MODEL is not set, so this tuner changes nothing"),
            ("model", {"TUTTI_TUNER_MODEL": no_default}, "no fit of the default"),
            ("csv", {}, "NCCL_TUNER_CONFIG_FILE is not set"),
            ("csv", {"NCCL_TUNER_CONFIG_FILE": str(self.folder / "absent")}, "absent: No such file"),
        ]
        for name, settings, text in cases:
            self.assertEqual(job_output(NCCL_TUNER_PLUGIN=name, **settings).count(text), 1)
            self.assertEqual(explain(name, "-n", 2, **settings), [])

    def test_the_rule_file_has_nccls_default_name(self):
        self.write("nccl_tuner.conf", RULES)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.assertEqual(explain("csv", "-n", 4)[0], "AllReduce 1 1K TREE LL128 2")


if __name__ == "__main__":
    main()
