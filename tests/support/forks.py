"""Runs a test's body in a forked process for each rank. Importing this points Python at the checkout and the build."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from support.job import BUILD, ROOT, environment

SETTINGS = {"TUTTI_LIBRARY": str(BUILD / "lib" / "libtutti.so"), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
TIMEOUT_S = 90

os.environ.update(SETTINGS)
sys.path.insert(0, str(ROOT / "python"))


class Rank:
    """Ranks order their steps through files, never through the library or by time."""

    def __init__(self, rank, size, folder):
        self.rank, self.size, self.folder = rank, size, folder

    def post(self, name, contents=b""):
        draft = self.folder / f"draft{self.rank}{name}"
        draft.write_bytes(contents)
        draft.rename(self.folder / name)

    def expect(self, name):
        while not (self.folder / name).exists():
            time.sleep(0.002)
        return (self.folder / name).read_bytes()

    def barrier(self, name):
        self.post(f"{name}{self.rank}")
        for rank in range(self.size):
            self.expect(f"{name}{rank}")

    def die(self):
        self.post(f"passed{self.rank}")
        os.kill(os.getpid(), signal.SIGKILL)


def signal_when_in(function, number=signal.SIGINT):
    """Signals this process once its main thread is inside the named function, from a thread that needs the GIL."""

    def watch():
        main = threading.main_thread().ident
        for _ in range(2):
            while function not in (frame.name for frame in traceback.extract_stack(sys._current_frames()[main])):
                time.sleep(0.002)
            time.sleep(0.05)
        os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=watch, daemon=True).start()


def _serve(body, me, settings):
    clean = environment(**SETTINGS, **settings)
    os.environ.clear()
    os.environ.update(clean)
    try:
        body(me)
    except BaseException:
        me.post(f"failed{me.rank}", traceback.format_exc().encode())
    else:
        me.post(f"passed{me.rank}")


def run_ranks(size, body, **settings):
    with tempfile.TemporaryDirectory() as name:
        folder, fork = Path(name), multiprocessing.get_context("fork")
        ranks = [fork.Process(target=_serve, args=(body, Rank(rank, size, folder), settings)) for rank in range(size)]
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
