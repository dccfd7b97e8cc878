"""Tutti as users get it: from cmake --install, from the release build, and from pip. make test-packages prepares it."""

import os
import platform
import re
import shlex
import shutil
import sys
import unittest
from pathlib import Path

from support.hosts import isolate
from support.job import BUILD, ROOT, TUTTI, compile_c, run
from support.testing import TestCase, main

NO_SANDBOX = isolate()
HERE = Path(__file__).resolve().parent
RELEASE = BUILD / "release"
PLUGINS = sorted(path.name for path in (BUILD / "lib").glob("libnccl-*.so"))
VERSION = run(TUTTI, "--version").stdout.split()[1]

CONSUMER = f"""
cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)
find_package(tutti {VERSION} REQUIRED)
add_executable(tutti "{ROOT}/examples/launched.c")
add_executable(loader "{ROOT}/loader/example.c")
add_executable(nccl "{ROOT}/tests/api/nccl_program.c" headers.cc)
foreach(name tutti loader nccl)
  target_link_libraries(${{name}} tutti::${{name}})
endforeach()
target_link_libraries(nccl tutti::loader)
"""


class PackageTest(TestCase):
    def setUp(self):
        self.place = self.new_folder()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.place)

    def check_command(self, *tutti):
        """The benchmark runs, and finds a plugin by its short name."""
        Path("rules.csv").write_text("allreduce,0,1000000,tree,ll128,1,-1,-1\n")
        tuned = {"NCCL_TUNER_PLUGIN": "csv", "NCCL_TUNER_CONFIG_FILE": "rules.csv"}
        table = run(*tutti, "bench", "-n", 3, "-e", "1K", "--iters", 2, **tuned).stdout
        self.assertRegex(table, r"(?m)^ +1024 .* 0 +TREE +LL128 +1\n# Out of bounds values : 0 OK")

    def check_fake_gpus(self, tutti):
        for major in (12, 13):
            program = self.place / f"cuda{major}"
            runtime = BUILD / "lib" / "tutti" / "fake-gpus" / f"libcudart.so.{major}"
            link = (runtime, BUILD / "lib" / "tutti" / "libnccl.so.2", f"-Wl,-rpath-link,{runtime.parent}", "-pthread")
            compile_c(ROOT / "tests/gpu/fake/collectives.c", program, f"-I{ROOT}/include", *link)
            run(tutti, "run", "--fake-gpus", 3, "--", program, "group")

    def check_launch(self, tutti, program, words="of 3: the ranks add up to 3\n"):
        self.assertEqual(run(tutti, "run", "-n", 3, "--", program).stdout.count(words), 3)


class Installed(PackageTest):
    def setUp(self):
        super().setUp()
        run("cmake", "--install", BUILD, "--prefix", self.place / "first")
        self.prefix = (self.place / "first").rename(self.place / "moved here")
        self.tutti = self.prefix / "bin" / "tutti"
        self.libraries = next(self.prefix.rglob("libtutti.so")).parent

    def test_the_command_uses_only_its_own_tree(self):
        self.check_command(self.tutti)
        self.assertEqual(sorted(path.name for path in self.libraries.glob("libnccl*")), PLUGINS)
        self.assertNotIn(str(BUILD), run("ldd", self.tutti).stdout)
        drop_in = run(self.tutti, "run", "-n", 1, "--", "printenv", "LD_LIBRARY_PATH").stdout
        self.assertTrue(drop_in.startswith(str(self.libraries / "tutti")), drop_in)
        run(self.tutti, "plugin", "check", "basic")
        self.check_fake_gpus(self.tutti)
        self.assertEqual({path.parent.name for path in self.prefix.rglob("libcuda*")}, {"fake-gpus"})

    def test_pkg_config(self):
        for package, source in [("tutti", "examples/launched.c"), ("tutti-loader", "loader/example.c")]:
            flags = run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=self.libraries / "pkgconfig")
            compile_c(ROOT / source, self.place / package, *shlex.split(flags.stdout))
            self.check_launch(self.tutti, self.place / package)
        run(self.place / "tutti", RANK="0", WORLD_SIZE="1")

    def test_cmake_package(self):
        Path("CMakeLists.txt").write_text(CONSUMER)
        headers = sorted((ROOT / "include/tutti").iterdir())
        Path("headers.cc").write_text("".join(f"#include <tutti/{path.name}>\n" for path in headers))
        run("cmake", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        run("cmake", "--build", "out")
        self.check_launch(self.tutti, "out/tutti")
        self.check_launch(self.tutti, "out/loader")
        self.assertEqual(run("out/nccl").stdout, "sum 2\n")

    def test_the_manual_page_has_every_word_of_every_commands_help(self):
        page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", self.prefix / "share/man/man1/tutti.1")
        self.assertEqual(page.stderr, "")
        commands = re.findall(r"(?m)^  (\S+)", run(TUTTI, "--help").stdout)
        self.assertIn("bench", commands)
        for command in commands:
            self.assertIn(" ".join(run(TUTTI, command, "--help").stdout.split()), " ".join(page.stdout.split()))


class OldGlibc(PackageTest):
    """Runs the release build with glibc 2.28's own dynamic linker and libraries."""

    def setUp(self):
        super().setUp()
        libraries = next(Path(os.environ["TOOLCHAIN"]).glob("*/sysroot/lib64"))
        self.linker = (libraries / "ld-2.28.so", "--inhibit-cache", "--library-path", f"{libraries}:{self.place}")
        # The one other library that manylinux promises and the wheel uses.
        Path("libz.so.1").symlink_to(Path(os.environ["TOOLCHAIN"], "lib", "libz.so.1"))

    def test_the_plugins_need_only_glibc(self):
        self.assertEqual(sorted(path.name for path in RELEASE.glob("*.so")), PLUGINS)
        for name in PLUGINS:
            linked = run(*self.linker, RELEASE / name, LD_TRACE_LOADED_OBJECTS="1", LD_BIND_NOW="1", LD_WARN="1")
            self.assertNotRegex(linked.stdout + linked.stderr, "not found|undefined symbol")
            self.assertNotRegex(
                run("readelf", "-d", RELEASE / name).stdout, r"PATH|NEEDED.*\[(?!lib(c|dl|pthread)\.|ld-)"
            )

    def test_the_wheel_runs(self):
        (wheel,) = RELEASE.glob(f"tutti_ccl-{VERSION}-py3-none-manylinux_2_28_{platform.machine()}.whl")
        shutil.unpack_archive(wheel, self.place, "zip")
        self.check_command(*self.linker, self.place / "tutti/bin/tutti")


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Pip(PackageTest):
    def check_install(self, requirement):
        home = self.place / "env"
        run(os.environ["TORCH_PYTHON"], "-m", "venv", "--system-site-packages", "--without-pip", home)
        python, tutti = home / "bin" / "python", home / "bin" / "tutti"
        offline = ("--no-index", "--no-cache-dir", "--find-links", RELEASE / "work" / "backend")
        run(python, "-m", "pip", "install", *offline, requirement, timeout=600)
        self.check_command(tutti)
        self.assertEqual(run(python, "-m", "tutti", "--version").stdout, f"tutti {VERSION}\n")
        library = next(home.glob("lib/python3.*/site-packages/tutti/lib")).resolve()
        self.assertEqual(sorted(path.name for path in library.glob("libnccl-*")), PLUGINS)
        compile_c(
            ROOT / "loader/example.c", "example", f"-I{library}/../include", library / "libtutti-loader.a", "-ldl"
        )
        self.check_launch(tutti, "./example")
        self.check_fake_gpus(tutti)
        torchrun = (python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
        line = f"3.0 from {library}/libtutti-python.so and {library}/libtutti.so\n"
        self.assertEqual(run(*torchrun, HERE / "torch_job.py").stdout, line * 2)

    def test_from_the_wheel(self):
        self.check_install(next(RELEASE.glob("*.whl")))

    def test_from_a_git_url(self):
        # A copy of the working tree, so that what is not yet committed is tested too.
        git = ("git", f"--git-dir={self.place}/tutti.git", "-c", "user.name=test", "-c", "user.email=test@localhost")
        run(*git, "init", "--bare")
        run(*git, f"--work-tree={ROOT}", "add", "--all")
        run(*git, f"--work-tree={ROOT}", "commit", "--no-verify", "--no-gpg-sign", "-m", "Test")
        self.check_install(f"git+file://{self.place}/tutti.git")


class Abi(PackageTest):
    def check(self, status, old="", new="", library=BUILD / "lib" / "libtutti.so"):
        headers = self.new_folder()
        for path in (ROOT / "include/tutti").iterdir():
            (headers / path.name).write_text(path.read_text().replace(old, new))
        done = run(sys.executable, ROOT / "scripts/check_abi.py", library, "--headers", headers, status=status)
        return done.stdout + done.stderr

    def test_additions_pass(self):
        self.assertNotIn(" 0 new", self.check(0, "} tuttiCallInfo_t", "long later; } tuttiCallInfo_t"))
        self.assertNotIn(" 0 new", self.check(0, "ncclNumTypes = 12", "ncclFloat4 = 12, ncclNumTypes = 13"))

    def test_breaks_are_named(self):
        for old, new, fact in [
            ("int timeoutMs", "long timeoutMs", "function tuttiEventWait"),
            ("uint64_t number;", "double number;", "field tuttiCallInfo_t.number"),
            ("uint64_t frames;", "uint64_t early, frames;", "field tuttiCallInfo_t.frames"),
            ("} ncclUniqueId", "int later; } ncclUniqueId", "size ncclUniqueId"),
            ("ncclTimeout = 8", "ncclTimeout = 18", "constant ncclTimeout"),
            ("NOCOLOR (-1)", "NOCOLOR (-2)", "constant NCCL_SPLIT_NOCOLOR"),
        ]:
            self.assertIn(f"No longer true: {fact}", self.check(1, old, new))
        self.assertIn("true: soname", self.check(1, library=BUILD / "lib" / "tutti" / "libnccl.so.2"))
        self.assertIn("true: symbol ncclAllReduce", self.check(1, library=BUILD / "lib" / PLUGINS[0]))


class Windows(PackageTest):
    def test_the_loader_compiles_and_says_that_nothing_is_available(self):
        compiler = "x86_64-w64-mingw32-gcc"
        strict = "-Wall -Wextra -Werror"
        target = ("-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={compiler}", f"-DCMAKE_C_FLAGS={strict}")
        run("cmake", "-S", ROOT / "loader", "-B", ".", *target)
        run("cmake", "--build", ".")
        run(compiler, ROOT / "loader/example.c", f"-I{ROOT}/include", "libtutti-loader.a", "-o", "example.exe")
        self.assertIn(b"exist only for Linux", Path("example.exe").read_bytes())


if __name__ == "__main__":
    main()
