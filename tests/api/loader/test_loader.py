"""The loader's search and refusals, on NVIDIA's library, on Tutti and on made-up ones, and tutti bench --lib."""

import csv
import json
import os
import re
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, SANITIZERS, TUTTI, compile_c, run
from support.testing import TestCase, main

HERE = Path(__file__).parent
PROBE = BUILD / "tests" / "loader_probe"
LIBRARY = BUILD / "lib" / "libtutti.so"
DROP_IN = BUILD / "lib" / "tutti" / "libnccl.so.2"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
NVIDIA = next(CUDA.glob("lib*/libnccl.so.2"), None)
HEADER = (ROOT / "include/tutti/loader.h").read_text()
REQUIRED = re.findall(r"REQUIRED\([^,]+, (\w+)", HEADER)
OPTIONAL = re.findall(r"OPTIONAL\([^,]+, (\w+)", HEADER)
SEARCHED = ["libnccl.so.2", "libnccl.so", "librccl.so.1", "librccl.so", "libtutti.so.0", "libtutti.so"]


def probe(*arguments, program=PROBE, **settings):
    return run(program, *arguments, ASAN_OPTIONS="verify_asan_link_order=0", **settings).stdout


class Loader(TestCase):
    def setUp(self):
        self.place = self.new_folder()

    def make_up(self, name, version, functions=REQUIRED):
        """A library whose error string is the version that its own call to ncclGetVersion gets."""
        source = self.place / "made_up.c"
        source.write_text(
            f"#include <stdio.h>\nint ncclGetVersion(int *out) {{ return out ? *out = {version}, 0 : 4; }}\n"
            "const char *ncclGetErrorString(int result) {\n  static char text[32];\n  ncclGetVersion(&result);\n"
            '  sprintf(text, "I am %d", result);\n  return text;\n}\n'
            + "".join(
                f"int nccl{function}(void) {{ return 0; }}\n"
                for function in functions
                if function not in ("GetVersion", "GetErrorString")
            )
        )
        compile_c(source, self.place / name, "-shared", "-fPIC", f"-Wl,-soname,{name}")
        return self.place / name

    def search(self, **settings):
        """Empty files hide whatever libraries the machine has."""
        for name in SEARCHED:
            (self.place / name).touch()
        return probe("", LD_LIBRARY_PATH=str(self.place), **settings)

    def test_tutti_has_every_function_and_its_message_arrives(self):
        self.assertRegex(
            probe(LIBRARY),
            r"^using .*libtutti.so.*, version 2.30.7\nversion 23007, optional functions absent:\n"
            r"code 3: invalid argument.*: .*version is NULL",
        )

    @unittest.skipUnless(NVIDIA, "nvidia-nccl: it is not installed under CUDA_HOME")
    def test_nvidias_library_beside_tutti(self):
        version = re.search(r"NCCL_VERSION_CODE (\d+)", (CUDA / "include/nccl.h").read_text())[1]
        theirs, their_error, ours, our_error = probe(NVIDIA, DROP_IN).splitlines()[2:]
        self.assertRegex(theirs, f"^version {version},")
        self.assertRegex(their_error, r"^code 3: invalid argument \(run with NCCL_DEBUG=WARN")
        self.assertRegex(ours, "^version 23007,")
        self.assertIn("version is NULL", our_error)

    def test_optional_functions_may_be_absent(self):
        self.assertIn(f"absent: {' '.join(OPTIONAL)}\n", probe(self.make_up("libold.so", 21000)))
        self.assertNotIn("AlltoAll", probe(self.make_up("libamd.so", 22105, [*REQUIRED, "AllToAll"])))

    def test_a_named_library_is_refused_with_the_reason(self):
        lacking = self.make_up("liblacking.so", 22000, set(REQUIRED) - {"Send", "CommAbort"})
        for arguments, reason in [
            ([self.make_up("libold.so", 2708)], "libold.so: version 2.7.8 is older than 2.10.0"),
            (["=23100", LIBRARY], "version 2.30.7 is older than 2.31.0"),
            ([self.make_up("libnew.so", 30000)], "version 3.0.0 is too new"),
            ([lacking], "liblacking.so: it lacks ncclCommAbort, ncclSend\n"),
            (["libm.so.6"], "libm.so.6: it has no ncclGetVersion"),
            ([self.place / "absent.so"], "absent.so: cannot open shared object file"),
            ([HERE / "probe.c"], "probe.c: invalid ELF header"),
        ]:
            message = probe(*arguments, status=1, LD_LIBRARY_PATH=str(BUILD / "lib"))
            self.assertIn(reason, message)
            self.assertEqual(len(message.splitlines()), 2, "nothing else is tried")

    def test_the_search_prefers_nccl_then_rccl_then_tutti(self):
        self.assertEqual(re.findall(r"(?m)^  (lib\S+):", self.search(status=1)), SEARCHED)
        for name in ("libtutti.so.0", "librccl.so.1", "libnccl.so.2"):
            self.assertIn(f"using {self.make_up(name, 22000)},", self.search())
        self.make_up("libnccl.so.2", 2708)
        self.assertIn("librccl.so.1, version 2.20.0", self.search())

    def test_a_library_in_the_process_comes_first_and_stays_the_only_one(self):
        self.make_up("libnccl.so.2", 22000)
        self.assertIn("version 23007", self.search(LD_PRELOAD=str(LIBRARY)))
        self.assertIn("version 23007", probe(f"+{LIBRARY}", "", LD_LIBRARY_PATH=str(self.place)))
        message = self.search(LD_PRELOAD=str(self.make_up("libold.so", 2708)), status=1)
        self.assertIn("no other was tried", message)

    def test_a_second_library_calls_itself_or_the_loader_says_otherwise(self):
        output = probe(self.make_up("libsecond.so", 22000), LD_PRELOAD=str(LIBRARY))
        self.assertIn("its calls to itself may reach" if SANITIZERS else "I am 22000", output)

    def test_the_example_runs_with_tutti_and_without(self):
        example = BUILD / "tests" / "loader_example"
        self.make_up("libnccl.so.2", 22000)
        alone = run(example, LD_LIBRARY_PATH=str(self.place))
        self.assertEqual(alone.stdout, "rank 0 of 1: the ranks add up to 0\n")
        self.assertIn("fall-back", alone.stderr)
        job = run(TUTTI, "run", "-n", 3, "--", example)
        self.assertEqual(job.stdout.count("of 3: the ranks add up to 3\n"), 3)

    def test_defines_none_of_nccls_symbols(self):
        symbols = run("nm", "-g", BUILD / "loader" / "libtutti-loader.a").stdout
        self.assertIn("tuttiLoaderOpen", symbols)
        self.assertNotIn("nccl", symbols)

    def test_can_be_compiled_out(self):
        run("cmake", "-S", ROOT / "loader", "-B", self.place, "-DTUTTI_LOADER=OFF")
        run("cmake", "--build", self.place)
        archive, program = self.place / "libtutti-loader.a", self.place / "probe"
        self.assertNotRegex(run("nm", archive).stdout, r"\bdl(open|sym)")
        compile_c(HERE / "probe.c", program, f"-I{ROOT / 'include'}", archive, "-ldl")
        self.assertIn("built with TUTTI_LOADER=OFF", probe(LIBRARY, program=program, status=1))


class Bench(TestCase):
    def setUp(self):
        self.other = self.new_folder() / "libother.so"
        compile_c(HERE / "forwarder.c", self.other, "-shared", "-fPIC", f"-I{ROOT / 'include'}", "-ldl")

    def bench(self, *arguments, library=None, **settings):
        sizes = ("--device", "host", "-n", 3, "-b", 600, "-e", 600, "--iters", 2)
        return run(TUTTI, "bench", *sizes, "--lib", library or self.other, *arguments, BEHIND=str(DROP_IN), **settings)

    def test_another_tutti_tells_what_ran_and_the_harness_stays_out_of_its_log(self):
        output = self.bench(library=DROP_IN, NCCL_ALGO="tree", NCCL_DEBUG="VERSION").stdout
        self.assertIn(f"# Library {DROP_IN}, with NCCL version code 23007\n", output)
        self.assertRegex(output, r"(?m)^ +600 .* 0 +TREE ")
        self.assertEqual(output.count("+tutti"), 1)

    def test_transfers_stand_in_for_collectives_that_a_library_lacks(self):
        for collective, roots in [("alltoall", 1), ("gather", 3), ("scatter", 3), ("allreduce", 1)]:
            rows = [line.split() for line in self.bench(collective, "-r", "all").stdout.splitlines() if line[0] != "#"]
            self.assertEqual([(len(row), row[8]) for row in rows], [(13, "0")] * roots, collective)

    def test_files_claim_nothing_about_what_ran(self):
        for settings, label in [({}, "default"), ({"NCCL_ALGO": "ring"}, "")]:
            record = next(csv.DictReader(self.bench("--csv", "-", **settings).stdout.splitlines()))
            self.assertEqual(
                [record[key] for key in ("algorithm", "wrong", "ran_algorithm", "chooser")], [label, "0", "", ""]
            )
        document = json.loads(self.bench("--json", "-").stdout)
        self.assertEqual((document["library"], document["results"][0]["algorithm"]), (str(self.other), None))

    def test_an_unknown_library_gets_device_memory_unless_told_otherwise(self):
        command, simulated = (
            (TUTTI, "bench", "-e", 8, "--iters", 2, "--lib", self.other),
            BUILD / "lib" / "tutti" / "fake-gpus",
        )
        self.assertIn("[cuda]", run(*command, BEHIND=str(DROP_IN), LD_LIBRARY_PATH=str(simulated)).stdout)
        self.other.with_name("libcuda.so.1").touch()
        self.assertIn("add --device host", run(*command, status=1, LD_LIBRARY_PATH=str(self.other.parent)).stderr)

    def test_failures_are_the_named_librarys(self):
        self.assertIn("# Out of bounds values : 6 FAILED", self.bench(status=1, FLIP_BIT="1").stdout)
        self.assertIn("libother.so: the forwarder's words", self.bench(status=1, NCCL_ALGO="rign").stderr)
        self.assertIn("has no ncclRedOpCreatePreMulSum", self.bench("-o", "mulsum", status=2).stderr)
        self.assertEqual(self.bench(library="/no/such.so", status=1).stderr.count("/no/such.so: cannot open"), 1)


if __name__ == "__main__":
    main()
