"""The built libraries, as the dynamic linker and programs made for NCCL see them."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, SANITIZERS, TUTTI, compile_c, environment, run
from support.testing import main

HERE = Path(__file__).parent
FUNCTIONS = (HERE / "nccl_functions.txt").read_text().split()  # those of NCCL 2.32.3
LIBRARY = BUILD / "lib" / "libtutti.so"
DROP_IN = BUILD / "lib" / "tutti"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


class Symbols(unittest.TestCase):
    def test_exports_are_nccls_and_tuttis_and_nothing_else(self):
        extensions = set(re.findall(r"\b(tutti[A-Z]\w+)\(", (ROOT / "include/tutti/tutti.h").read_text()))
        wanted = {*FUNCTIONS, *(f"p{name}" for name in FUNCTIONS), "ncclResetDebugInitInternal", *extensions}
        for library in (LIBRARY, DROP_IN / "libnccl.so.2", DROP_IN / "libnccl.so"):
            rows = [line.split() for line in run("nm", "-D", "--defined-only", library).stdout.splitlines()]
            symbols = {name: (address, kind) for address, kind, name in rows}
            self.assertEqual(set(symbols), wanted)
            for name in FUNCTIONS:
                self.assertEqual(symbols[name], (symbols[f"p{name}"][0], "W"), name)

    def test_only_the_drop_in_has_nvidias_name(self):
        self.assertIn("[libnccl.so.2]", run("readelf", "-d", DROP_IN / "libnccl.so").stdout)
        self.assertEqual(list((BUILD / "lib").glob("libnccl.*")), [])

    @unittest.skipIf(SANITIZERS, "sanitizer: the sanitizers bring libraries of their own")
    def test_links_libc_alone(self):
        needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", LIBRARY).stdout)
        self.assertIn("libc.so.6", needed)
        for name in needed:
            self.assertRegex(name, r"^(libc\.so|ld-linux|libpthread\.so|libdl\.so)")  # all parts of glibc


class DropIn(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def check_program(self, headers, libraries):
        program = self.folder / "program"
        flags = [f"-I{headers}", f"-L{libraries}", "-l:libnccl.so.2", f"-Wl,--disable-new-dtags,-rpath,{libraries}"]
        compile_c(HERE / "nccl_program.c", program, *flags)
        self.assertEqual(run(TUTTI, "run", "-n", 3, "--", program).stdout, "sum 3\n" * 3)
        return program

    def test_replaces_the_library_in_a_programs_rpath(self):
        source = self.folder / "other.c"
        source.write_text("".join(f"int {name}(void) {{ return 1; }}\n" for name in FUNCTIONS))
        compile_c(source, self.folder / "libnccl.so.2", "-shared", "-fPIC", "-Wl,-soname,libnccl.so.2")
        program = self.check_program(ROOT / "include/tutti", self.folder)
        run(program, status=3)
        preload = {"LD_PRELOAD": str(DROP_IN / "libnccl.so.2"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
        self.assertEqual(run(program, **preload).stdout, "sum 2\n")

    @unittest.skipUnless((CUDA / "include/nccl.h").exists(), "nvidia-nccl: it is not installed under CUDA_HOME")
    def test_runs_a_program_built_against_nvidias_header_and_library(self):
        self.check_program(CUDA / "include", next(CUDA.glob("lib*/libnccl.so.2")).parent)


class SharedMemory(unittest.TestCase):
    def test_needs_no_dev_shm(self):
        unshare = ["unshare", "--mount"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
        if run(*unshare, "mount", "-t", "tmpfs", "none", "/dev/shm", status=None).returncode != 0:
            self.skipTest("namespaces: cannot mount in a namespace here")
        for options in ("ro", "size=4k"):
            script = f'mount -t tmpfs -o {options} none /dev/shm && exec "$@"'
            table = run(*unshare, "sh", "-c", script, "sh", TUTTI, "bench", "-b", "1M", "-e", "1M", "--csv", "-").stdout
            self.assertEqual(table.count(",SHM,"), 2)

    def test_has_no_name_and_ends_with_the_ranks(self):
        command = [TUTTI, "bench", "-n", "2", "-b", "8", "-e", "1G", "-f", "1", "-i", "8"]
        with subprocess.Popen(
            command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as job:
            try:
                lines = [job.stdout.readline() for _ in range(12)]  # the header and the first row
                pids = [int(pid) for pid in re.findall(r"Pid +(\d+)", "".join(lines))]
                self.assertEqual(len(pids), 2)
                for pid in pids:
                    maps = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if " rw-s " in line]
                    self.assertTrue(maps)
                    self.assertTrue(all(line.endswith("/memfd:tutti (deleted)") for line in maps), maps)
            finally:
                job.kill()
            job.communicate(timeout=60)  # returns once the ranks, which hold the pipes, have died with their launcher


class Documents(unittest.TestCase):
    def test_every_setting_is_described(self):
        settings = re.findall(
            r"(?:TEXT|INTEGER|SECONDS)\(((?:NCCL|TUTTI)_\w+)", (ROOT / "src/base/settings.h").read_text()
        )
        page = (ROOT / "docs/settings.md").read_text()
        self.assertGreater(len(settings), 20)
        self.assertEqual([name for name in settings if f"`{name}`" not in page], [])

    def test_every_variable_read_outside_the_library_is_declared(self):
        declared = re.findall(r"(?:TEXT|INTEGER)\((\w+)", (ROOT / "src/base/settings.h").read_text())
        folders = ["plugins", "loader", "python", "fake_gpus", "include"]
        sources = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".c", ".h", ".py")]
        read = {name for path in sources for name in re.findall(r'\("((?:NCCL|TUTTI)_\w+)"', path.read_text())}
        self.assertGreater(len(read), 5)
        self.assertEqual(read.difference(declared), set())

    def test_links_lead_somewhere(self):
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
            for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page.name} links to {target}")


if __name__ == "__main__":
    main()
