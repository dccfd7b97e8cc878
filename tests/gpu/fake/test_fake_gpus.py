"""tutti run --fake-gpus, on CUDA programs that check their values. CUDAToolkit_ROOT names a toolkit to compare with."""

import os
import re
import signal
import sys
import tempfile
import unittest
from pathlib import Path

from support.job import BUILD, ROOT, SANITIZERS, TUTTI, compile_c, run
from support.testing import main

HERE = Path(__file__).resolve().parent
FAKE = BUILD / "lib" / "tutti" / "fake-gpus"
DROP_IN = BUILD / "lib" / "tutti" / "libnccl.so.2"
TOOLKIT = Path(os.environ.get("CUDAToolkit_ROOT", "/usr/local/cuda"))  # noqa: SIM112
HAS_DRIVER = "driver for CUDA" in run(TUTTI, "doctor", status=None).stdout
RUNTIME_SCENARIOS = ("devices", "memory", "rows", "streams", "events")
NCCL_SCENARIOS = ("group", "no-group", "threads", "opposite", "shift", "facing")

# What nvcc generates for a kernel and its launch.
LAUNCH = """
void *__cudaRegisterFatBinary(void *), __cudaRegisterFunction(void *, void *, char *, char *);
int cudaLaunchKernel(void *), puts(const char *);
static void first(void) {}
static void second(void) { puts("before"); cudaLaunchKernel(second); puts("after"); }
int main(void) {
  void *module = __cudaRegisterFatBinary(0);
  __cudaRegisterFunction(module, first, "first_kernel", "first_kernel");
  __cudaRegisterFunction(module, second, "second_kernel", "second_kernel");
  second();
}
"""


def fake(devices, *command, **arguments):
    return run(TUTTI, "run", "--fake-gpus", devices, "--", *command, **arguments)


def symbols(library):
    return set(re.findall(r"(?m) T (\S+)$", run("nm", "-D", "--defined-only", library).stdout))


class Programs(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def build(self, source, *flags, runtime=FAKE / "libcudart.so.13"):
        program = self.folder / source.stem
        link = (runtime, DROP_IN, f"-Wl,-rpath-link,{FAKE}", "-pthread")
        compile_c(source, program, f"-I{ROOT}/include", *flags, *link)
        return program

    def check(self, source, scenarios, devices, *flags, **arguments):
        program = self.build(HERE / source, *flags, **arguments)
        for scenario in scenarios:
            for strict in ("0", "1"):
                with self.subTest(scenario, strict=strict):
                    fake(devices, program, scenario, TUTTI_FAKE_GPUS_STRICT=strict)
        return program


class StandIn(Programs):
    def test_the_runtime_of_each_version(self):
        for major in (12, 13):
            runtime = FAKE / f"libcudart.so.{major}"
            fake(2, self.check("runtime.c", RUNTIME_SCENARIOS, 2, runtime=runtime), "pageable")
            self.assertEqual({name.split("@@")[1] for name in symbols(runtime)}, {runtime.name})

    def test_nccl_programs(self):
        program = self.check("collectives.c", NCCL_SCENARIOS, 3)
        self.assertIn("deadlock in a cycle", fake(2, program, "facing").stderr)
        self.assertIn("simulated by Tutti: the GPUs are fake", fake(1, program, "group", NCCL_DEBUG="INFO").stdout)

    @unittest.skipIf(SANITIZERS, "sanitizer: a sanitizer reports the fault in its own way")
    def test_only_a_strict_gpu_keeps_its_memory_from_the_processor(self):
        program = self.build(HERE / "runtime.c")
        fake(1, program, "touch")
        fake(1, program, "touch", TUTTI_FAKE_GPUS_STRICT="1", status=128 + signal.SIGSEGV)

    def test_only_the_flag_gives_devices(self):
        program = self.build(HERE / "runtime.c")
        self.assertEqual(fake(5, program, "count", CUDA_VISIBLE_DEVICES="").stdout, "5 cudaSuccess\n")
        done = run(program, "count", LD_LIBRARY_PATH=f"{FAKE}:{DROP_IN.parent}")
        self.assertEqual(done.stdout, "0 cudaErrorNoDevice\n")
        self.assertIn("only under tutti run --fake-gpus N", done.stderr)

    @unittest.skipIf(SANITIZERS, "sanitizer: env cannot preload a library that is built with a sanitizer")
    def test_a_job_may_choose_among_its_devices(self):
        program = self.build(HERE / "runtime.c")
        for visible, count in (("3,1", "2 cudaSuccess"), ("0,4,1", "1 cudaSuccess"), ("-1", "0 cudaErrorNoDevice")):
            self.assertEqual(fake(4, "env", f"CUDA_VISIBLE_DEVICES={visible}", program, "count").stdout, f"{count}\n")
        fake(2, sys.executable, "-c", "import ctypes; exit(ctypes.CDLL('libcudart.so').cudaSetDevice(1))")
        self.assertNotRegex(fake(1, "env").stdout, r"(?m)^(RANK|WORLD_SIZE|NCCL_COMM_ID)=")

    def test_a_launch_ends_the_job_with_the_kernels_name(self):
        done = fake(1, self.build(self.write("launch.c", LAUNCH)), status=1)
        self.assertEqual(done.stdout, "before\n")
        self.assertIn("cannot launch the kernel second_kernel: ", done.stderr)

    def test_other_functions_fail_and_are_named_once(self):
        calls = "cudaGraphLaunch() != 801 || cudaGraphLaunch() != 801 || cudaGetLastError() != 801"
        source = f"int cudaGraphLaunch(void), cudaGetLastError(void);\nint main(void) {{ return {calls}; }}\n"
        done = fake(1, self.build(self.write("graph.c", source)))
        self.assertEqual(done.stderr.count("cudaGraphLaunch is not supported"), 1)


@unittest.skipIf(HAS_DRIVER, "cuda-driver: this machine has one")
@unittest.skipIf(SANITIZERS, "sanitizer: a shell cannot preload a library that is built with a sanitizer")
class Hint(Programs):
    def failure(self, *command):
        done = run(TUTTI, "run", "-n", 2, "--", *command, status=None)
        self.assertNotEqual(done.returncode, 0)
        return done.stderr

    def test_a_program_that_needs_the_runtime_is_told_of_the_flag(self):
        program = self.build(HERE / "collectives.c")
        script = self.write("wrapper.sh", f"cd /\n{program} group\n")
        loads_it = f"import ctypes; ctypes.CDLL('{FAKE}/lib' + 'cudart.so.12'); exit(1)"
        commands = [(program, "group"), ("env", program, "group"), ("sh", script), ("sh", "-c", f"{program} group")]
        for command in commands:
            self.assertEqual(self.failure(*command).count("add --fake-gpus N"), 1, command)
        self.assertIn("add --fake-gpus N", self.failure(sys.executable, "-c", loads_it))

    def test_other_programs_are_not(self):
        for command in (("false",), ("sh", "-c", "exit 3"), (TUTTI, "bench", "--wat"), (sys.executable, "-c", "1/0")):
            self.assertNotIn("--fake-gpus", self.failure(*command))


@unittest.skipUnless((TOOLKIT / "include" / "cuda_runtime_api.h").exists(), "cuda-toolkit: there is none")
class Toolkit(Programs):
    FLAGS = ("-DWITH_TOOLKIT", "-isystem", TOOLKIT / "include")

    def setUp(self):
        super().setUp()
        self.real = next(path for path in TOOLKIT.glob("lib*/libcudart.so.1[23]"))

    def test_every_symbol_exists_with_its_version(self):
        self.assertGreater(len(symbols(self.real)), 300)
        self.assertEqual(symbols(self.real) - symbols(FAKE / self.real.name), set())

    def test_programs_that_are_built_for_nvidias_runtime(self):
        flags = (*self.FLAGS, f"-Wl,--disable-new-dtags,-rpath,{self.real.parent}")
        self.check("runtime.c", RUNTIME_SCENARIOS, 2, *flags, runtime=self.real)
        self.check("collectives.c", ["group"], 3, *flags, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM", runtime=self.real)
        fake(2, self.build(HERE / "layouts.c", *flags[1:], runtime=self.real))

    @unittest.skipIf(SANITIZERS, "sanitizer: nvcc does not link with it")
    @unittest.skipUnless((TOOLKIT / "bin" / "nvcc").exists(), "cuda-toolkit: there is no nvcc")
    def test_a_static_runtime_is_told_to_relink_and_a_kernel_is_named(self):
        text = "__global__ void scale(float *) {}\nint main() { scale<<<1, 1>>>(0); }\n"
        program, nvcc = self.folder / "scale", (TOOLKIT / "bin" / "nvcc", self.write("scale.cu", text), "-o")
        run(*nvcc, program)
        self.assertIn("Relink it with -cudart shared", fake(1, program, status=1).stderr)
        run(*nvcc, program, NVCC_APPEND_FLAGS="-cudart shared")
        self.assertIn("cannot launch the kernel scale(float*): ", fake(1, program, status=1).stderr)


if __name__ == "__main__":
    main()
