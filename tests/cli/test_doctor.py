"""tutti doctor, and through it the configuration files."""

import re

from support.job import BUILD, ROOT, TUTTI, compile_c, run
from support.testing import TestCase, main

CLEAN = "NCCL_ALGO=RING,TREE\nNCCL_IB_HCA==mlx5_0,mlx5_1\nTUTTI_TIMEOUT=2.5\n"
SAVED_AS = {
    "no final newline": CLEAN.strip().encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "export": re.sub(r"(?m)^(?=.)", "export\t", CLEAN).encode(),
    "double quotes": re.sub(r"=(.*)", r'="\1"', CLEAN).encode(),
    "single quotes and comments": re.sub(r"=(.*)", r"='\1' # it's = this", CLEAN).encode(),
    "curly quotes": re.sub(r"=(.*)", "=\u201c\\1\u201d", CLEAN).encode(),
    "spaces": re.sub(r"(\w+)=(.*)", r"  \1 = \2 \t", CLEAN).encode(),
    "no-break spaces": re.sub(r"=(.*)", "\u00a0=\u00a0\\1", CLEAN).encode(),
    "comments": ("# NCCL_ALGO=PAT\n\n" + CLEAN.replace("\n", "  # café\n")).encode("latin-1"),
    "repeated": (CLEAN + "NCCL_ALGO=PAT\n").encode(),
}


def rows(report):
    return dict(re.findall(r"(?m)^  (\S+(?: \S+)*)  +(.*)$", report))


class Cuda(TestCase):
    def test_says_which_driver_there_is(self):
        folder = str(BUILD / "lib" / "tutti" / "fake-gpus")
        for version, verdict in {"12040": "driver for CUDA 12.4", "11020": "too old", "0": "a stub"}.items():
            with self.subTest(version):
                report = run(TUTTI, "doctor", LD_LIBRARY_PATH=folder, SIMULATED_CUDA_VERSION=version).stdout
                self.assertIn(verdict, rows(report)["CUDA"])

    def test_says_when_there_is_none(self):
        folder = self.new_folder()
        (folder / "libcuda.so.1").write_text("not a library")
        report = run(TUTTI, "doctor", LD_LIBRARY_PATH=str(folder)).stdout
        self.assertIn("host mode, since there is no driver", rows(report)["CUDA"])


class ConfigurationFiles(TestCase):
    def doctor(self, content, status=0, **settings):
        self.file = self.new_folder() / "nccl.conf"
        self.file.write_bytes(content)
        return run(TUTTI, "doctor", status=status, NCCL_CONF_FILE=str(self.file), **settings).stdout

    def test_files_as_people_save_them(self):
        for form, content in SAVED_AS.items():
            with self.subTest(form):
                found = rows(self.doctor(content))
                for name, value in (line.split("=", 1) for line in CLEAN.splitlines()):
                    self.assertRegex(found[name], rf"^{re.escape(value)} \(from {self.file}:\d\)$")

    def test_a_problem_that_two_checks_find_counts_once(self):
        report = self.doctor(b"TUTTI_LINK_MBITS=1G\nTUTTI_TIMEOUT=soon\n", status=1)
        self.assertEqual(re.findall(r"PROBLEM: (\w+)", report).count("TUTTI_LINK_MBITS"), 1)
        self.assertIn("2 problems found", report)

    def test_lines_that_nvidias_library_reads_otherwise_draw_warnings(self):
        self.assertIn("No problems found.", self.doctor(CLEAN.encode() + b"# NCCL_ALGO = PAT\n", NCCL_ALGO="TREE"))
        for form, text in {
            "export": ":2: NVIDIA's library ignores this line, since it starts with export",
            "spaces": ":3: NVIDIA's library ignores this line, since something comes before the name",
            "no-break spaces": ":1: NVIDIA's library ignores this line, since something stands between",
            "byte-order mark": ":1: NVIDIA's library ignores this line, since the file starts with a byte-order",
            "UTF-16": ": NVIDIA's library cannot read this file",
            "CRLF": ":1: NVIDIA's library takes the carriage return",
            "double quotes": ":1: NVIDIA's library takes the quotes as part of the value of NCCL_ALGO",
            "comments": ":3: NVIDIA's library takes the comment",
            "repeated": ":4: this line does nothing",
        }.items():
            with self.subTest(form):
                report = self.doctor(SAVED_AS[form])
                self.assertIn(f"warning: {self.file}{text}", report)
                self.assertNotIn("No problems", report)

    def test_the_environment_wins_and_a_named_file_replaces_the_one_at_home(self):
        home = self.new_folder()
        (home / ".nccl.conf").write_text("NCCL_PROTO=LL\n")
        found = rows(self.doctor(CLEAN.encode(), HOME=str(home), NCCL_ALGO="TREE"))
        self.assertEqual(found["NCCL_ALGO"], "TREE (from the environment)")
        self.assertEqual(found["NCCL_PROTO"], "unset")
        found = rows(run(TUTTI, "doctor", HOME=str(home), NCCL_CONF_FILE="").stdout)
        self.assertEqual(found["NCCL_PROTO"], f"LL (from {home}/.nccl.conf:1)")

    def test_a_malformed_value_is_traced_to_its_line_and_fails_init_unless_nccl_tolerates_it(self):
        tolerated = ("NCCL_SHM_DISABLE=yes", "NCCL_SOCKET_FAMILY=ipv4", "NCCL_MAX_NCHANNELS=4K")
        for line in ("TUTTI_INIT_TIMEOUT=10min", "NCCL_ALGO=RNIG", "TUTTI_SIMD=mmx", *tolerated):
            with self.subTest(line):
                report = self.doctor(f"# first\n{line}\n".encode(), status=1)
                self.assertIn(f"PROBLEM: {line} (from {self.file}:2)", report)
                job = (TUTTI, "run", "-n", "2", BUILD / "examples" / "launched")
                done = run(*job, status=int(line not in tolerated), NCCL_CONF_FILE=str(self.file))
                self.assertIn(f"{line} (from {self.file}:2", done.stderr)

    def test_lines_and_files_that_cannot_be_read_are_named(self):
        report = self.doctor(b'NCCL_PROTO LL\nNCCL_HOSTID="open\nNCCL_ALGO=RING\n', status=1)
        self.assertIn(f"{self.file}:1: skipped, since it is not NAME=value", report)
        self.assertIn(f"{self.file}:2: skipped, since its quotes", report)
        self.assertIn(f"RING (from {self.file}:3)", report)
        self.assertIn("over 1 MiB", self.doctor(b"#" * (2 << 20), status=1))
        for path, cause in ((f"{self.file}.absent", "No such file"), (str(self.file.parent), "Is a directory")):
            self.assertIn(f"{path}: {cause}", run(TUTTI, "doctor", status=1, NCCL_CONF_FILE=path).stdout)


class Doctor(TestCase):
    def section_of(self, name):
        report = run(TUTTI, "doctor", **{name: "1"}).stdout
        sections = [section for section in report.split("\n\n") if f"\n  {name} " in section]
        return (sections[0].splitlines()[0], rows(sections[0])[name]) if sections else None

    def test_misspellings(self):
        for typed, meant in (
            ("NCCL_DEBGU", "NCCL_DEBUG"),
            ("nccl_debug", "NCCL_DEBUG"),
            ("NCLL_ALGO", "NCCL_ALGO"),
            ("NCCL_SOCKET_IF_NAME", "NCCL_SOCKET_IFNAME"),
            ("NCCL_INIT_TIMEOUT", "TUTTI_INIT_TIMEOUT"),
            ("NCCL_BUFSIZE", "NCCL_BUFFSIZE"),
            ("NCCL_IB_QPS_PER_CONECTION", "NCCL_IB_QPS_PER_CONNECTION"),
            ("NCCL_NVLS_ENABLED", "NCCL_NVLS_ENABLE"),
            ("TUTTI_TUNER_MODLE", "TUTTI_TUNER_MODEL"),
        ):
            self.assertEqual(
                self.section_of(typed), ("Likely misspellings", f"did you mean {meant}? (from the environment)")
            )

    def test_names_that_are_no_misspellings(self):
        for name in ("NCCL_TUNER_CONFIG_FILE", "TUTTI_TUNER_MODEL"):
            self.assertEqual(self.section_of(name), ("Settings", "1 (from the environment)"))
        for name in ("NCCL_IB_ADAPTIVE_ROUTING", "NCCL_MIN_NRINGS", "NCCL_P2P_DISABLE", "NCCL_SOCKET_RETRY_CNT"):
            self.assertEqual(self.section_of(name)[0], "NCCL settings that have no effect here")
        self.assertEqual(self.section_of("NCCL_SOMETHING_NEW")[0], "Unknown to Tutti, and so without effect")
        for name in ("RCCL_DEBUG", "NCCL_VERSION", "GLOO_SOCKET_IFNAME"):
            self.assertIsNone(self.section_of(name))

    def test_every_setting_that_it_names_or_suggests_exists(self):
        """Tutti's must be read by its code. make test-nccl looks for those of nccl_names.h in NVIDIA's releases."""

        def names_in(paths, pattern=r"\b(?:SETTING_)?((?:NCCL|TUTTI)_[A-Z0-9_]*[A-Z0-9])\b"):
            return {name for path in paths for name in re.findall(pattern, path.read_text())}

        folders = [ROOT / name for name in ("src", "plugins", "include", "fake_gpus", "python", "cli")]
        sources = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".c", ".h", ".py")]
        readers = [path for path in sources if path.parent.name != "doctor" and path.name != "settings.h"]
        read = names_in(readers, r'(?:SETTING_|")((?:NCCL|TUTTI)_[A-Z0-9_]+)')
        nvidias = names_in([ROOT / "cli" / "doctor" / "nccl_names.h"])
        shown = set(re.findall(r"(?m)^  ((?:NCCL|TUTTI)_\w+) ", run(TUTTI, "doctor").stdout))
        self.assertGreater(len(shown), 20)
        self.assertEqual((shown | names_in([ROOT / "src" / "base" / "settings.h"])) - read, set())
        # The list of other programs' variables is only for leaving them alone.
        code = "".join(path.read_text() for path in (ROOT / "cli" / "doctor").glob("*.c"))
        texts = " ".join(re.findall(r'"(?:[^"\\\n]|\\.)*"', re.sub(r"(?s)foreign_names\[\] = .*?;", "", code)))
        self.assertEqual(set(re.findall(r"\b(?:NCCL|TUTTI)_\w*[A-Z0-9]\b", texts)) - read - nvidias, set())

    def test_rules_that_will_do_nothing(self):
        path = self.new_folder() / "rules.csv"
        path.write_text("allreduce,0,9,ring,ll,1,1,8\nalltoall,0,9,ring,ll,1,1,2\n")
        report = run(TUTTI, "doctor", NCCL_TUNER_CONFIG_FILE=path).stdout
        self.assertIn(f"warning: {path}:2: row skipped: a tuner is never asked about alltoall", report)
        self.assertIn(f"warning: {path} does nothing without a tuner", report)
        report = run(
            TUTTI, "run", "-n", 2, TUTTI, "doctor", NCCL_TUNER_CONFIG_FILE=path, NCCL_TUNER_PLUGIN="csv"
        ).stdout
        self.assertIn("none of the rules is for this job's 2 ranks", report)
        self.assertNotIn("without a tuner", report)

    def test_secrets_stay_hidden_and_logs_stay_whole(self):
        log = self.new_folder() / "log"
        log.write_text("of a job")
        settings = {"TUTTI_SECRET": "sesame", "TUTTI_SECERT": "sesame", "NCCL_DEBUG_FILE": str(log)}
        self.assertNotIn("sesame", run(TUTTI, "doctor", NCCL_DEBUG="INFO", **settings).stdout)
        self.assertEqual(log.read_text(), "of a job")
        self.assertIn("NCCL_DEBUG=INOF", run(TUTTI, "doctor", NCCL_DEBUG="INOF").stderr)

    def test_vector_instructions_and_the_interface(self):
        report = run(TUTTI, "doctor", TUTTI_SIMD="scalar").stdout
        self.assertEqual(rows(report)["vector instructions"], "scalar")
        self.assertIn("127.0.0.1  <- chosen: it is the first that NCCL_SOCKET_IFNAME allows", report)

    def test_plugins(self):
        folder = self.new_folder()
        plugin = folder / "libnccl-tuner-mine.so"
        (folder / "mine.c").write_text('int f(void) { return 0; }\nvoid *ncclTunerPlugin_v3[] = {"own", f, f, f};\n')
        compile_c(folder / "mine.c", plugin, "-shared", "-fPIC")
        report = run(TUTTI, "doctor", LD_LIBRARY_PATH=f"{folder}:{folder}/.", NCCL_TUNER_PLUGIN="mine").stdout
        self.assertEqual(len(re.findall(f"found +{plugin}", report)), 1)
        self.assertEqual(rows(report)["tuner in use"], f"own (v3), from {plugin}")
        report = run(TUTTI, "doctor", status=1, NCCL_TUNER_PLUGIN="mine").stdout
        self.assertIn("PROBLEM: NCCL_TUNER_PLUGIN=mine (from the environment): there is no", report)

    def test_ranks_reach_each_other(self):
        report = run(TUTTI, "run", "-n", "3", "sh", "-c", f"NCCL_HOSTID=$((RANK / 2)) exec {TUTTI} doctor").stdout
        self.assertEqual(report.count("\nSettings\n"), 1)
        self.assertEqual(report.count("hears 1 through shared memory and 1 over TCP"), 2)
        self.assertEqual(report.count("hears 0 through shared memory and 2 over TCP"), 1)

    def test_a_rank_that_never_comes_is_a_problem(self):
        first_only = f"[ $RANK = 1 ] || exec {TUTTI} doctor"
        report = run(TUTTI, "run", "-n", "2", "sh", "-c", first_only, status=1, TUTTI_INIT_TIMEOUT="0.2").stdout
        self.assertRegex(report, "PROBLEM: .*never came: rank 1")
        report = run(TUTTI, "doctor", "--alone", RANK="1", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1").stdout
        self.assertEqual(rows(report)["root"], "127.0.0.1:22500 (from MASTER_ADDR)")

    def test_usage(self):
        self.assertIn("Examples:", run(TUTTI, "doctor", "--help").stdout)
        self.assertIn("unexpected argument 'now'", run(TUTTI, "doctor", "now", status=2).stderr)


if __name__ == "__main__":
    main()
