"""The one place where a test in Python starts processes, each in the same clean environment and under a time limit.

`run` runs a command to its end, `Process` runs one in the background, and `run_ranks` calls a function as every rank
of a job, in a forked process each.
"""

import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TUTTI_BUILD", ROOT / "build"))
TUTTI = BUILD / "bin" / "tutti"
SANITIZERS = os.environ.get("TUTTI_SANITIZE", "")
TIMEOUT_S = 120

# What a program that uses the Python package needs.
BINDING_SETTINGS = {
    "TUTTI_LIBRARY": str(BUILD / "lib" / "libtutti.so"),
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def environment(**settings):
    """This process's variables, less those of a launcher or a user's NCCL setup, plus `settings`. None unsets one."""
    prefixes = ("NCCL_", "TUTTI_", "SLURM_", "OMPI_", "PMI_", "MASTER_", "RANK", "WORLD_SIZE", "LOCAL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    variables = {**kept, "NCCL_SOCKET_IFNAME": "lo", "NCCL_CONF_FILE": os.devnull, **settings}
    return {name: str(value) for name, value in variables.items() if value is not None}


def run(*command, status=0, timeout=TIMEOUT_S, **settings):
    """Runs a command with extra variables, and fails unless it exits with `status` (None for any)."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment(**settings), capture_output=True, text=True, timeout=timeout)
    if status is not None and done.returncode != status:
        raise AssertionError(f"{words} exited with {done.returncode}, not {status}:\n{done.stdout}{done.stderr}")
    return done


def compile_c(source, output, *flags):
    """Builds a program or library with the compiler and sanitizers of the build under test."""
    sanitize = [f"-fsanitize={SANITIZERS}"] if SANITIZERS else []
    run(os.environ.get("CC", "cc"), source, "-o", output, *sanitize, *flags)


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain for {what}")
        time.sleep(0.01)


class Process:
    """A command in the background, whose output can be read while it runs."""

    def __init__(self, *command, **settings):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.child = subprocess.Popen(
            [str(word) for word in command],
            env=environment(**settings),
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
        )

    def output(self):
        return os.pread(self.log.fileno(), 1 << 22, 0).decode(errors="replace")

    def finish(self, status=0):
        """Returns the output, and fails unless the command exits with `status`."""
        try:
            self.child.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.child.args} hangs:\n{self.output()}") from None
        if self.child.returncode != status:
            raise AssertionError(f"{self.child.args} exited with {self.child.returncode}:\n{self.output()}")
        return self.output()

    def close(self):
        self.child.kill()
        self.child.wait()
        self.log.close()


class Rank:
    """A body's argument. Ranks order their steps through files, never through the library or by time."""

    def __init__(self, rank, size, folder):
        self.rank, self.size, self.folder = rank, size, folder

    def post(self, name, contents=b""):
        """Publishes a message for `expect`."""
        draft = self.folder / f"draft{self.rank}{name}"
        draft.write_bytes(contents)
        draft.rename(self.folder / name)

    def expect(self, name):
        """Waits until some rank has posted this name, and returns the contents."""
        while not (self.folder / name).exists():
            time.sleep(0.002)
        return (self.folder / name).read_bytes()

    def barrier(self, name):
        self.post(f"{name}{self.rank}")
        for rank in range(self.size):
            self.expect(f"{name}{rank}")

    def die(self):
        """Ends this rank with SIGKILL, which does not fail the test."""
        self.post(f"passed{self.rank}")
        os.kill(os.getpid(), signal.SIGKILL)


def _run_rank(body, me, settings):
    clean = environment(**BINDING_SETTINGS, **settings)
    os.environ.clear()
    os.environ.update(clean)
    try:
        body(me)
    except BaseException:
        me.post(f"failed{me.rank}", traceback.format_exc().encode())
    else:
        me.post(f"passed{me.rank}")


def run_ranks(size, body, **settings):
    """Calls `body` with a `Rank` in each of `size` processes, and fails unless all of them return or call `die`."""
    with tempfile.TemporaryDirectory() as name:
        folder, fork = Path(name), multiprocessing.get_context("fork")
        ranks = [
            fork.Process(target=_run_rank, args=(body, Rank(rank, size, folder), settings)) for rank in range(size)
        ]
        deadline = time.monotonic() + TIMEOUT_S
        try:
            for process in ranks:
                process.start()
            while any(process.is_alive() for process in ranks) and time.monotonic() < deadline:
                if any(folder.glob("failed*")):
                    deadline = min(deadline, time.monotonic() + 1)
                time.sleep(0.01)
            codes = [process.exitcode for process in ranks]
        finally:
            for process in ranks:
                process.kill()
                process.join()
        failures = [f"rank {path.name[6:]}: {path.read_text()}" for path in sorted(folder.glob("failed*"))]
        if failures or len(list(folder.glob("passed*"))) < size or set(codes) - {0, -signal.SIGKILL}:
            raise AssertionError("\n".join([f"the ranks' exit codes are {codes} (None: still running)", *failures]))
