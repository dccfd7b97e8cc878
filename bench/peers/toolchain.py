"""Installs the peers, builds a harness against each library, and runs it with no network but loopback."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from configurations import Configuration
from rows import CORES, Job

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PACKAGES = {"openmpi": ["openmpi=5.0", "ucx", "ucc"], "mpich": ["mpich=5.0"], "impi": ["impi_rt"]}
SHARED_SOURCES = ["workload.c", "job.c", "library.c", "wire.c"]
TIME_LIMIT_S = 150
INSIDE = "HARNESS_IN_NAMESPACE"


class LaunchError(Exception):
    pass


def install_peers(home: Path, libraries: Iterable[str] = PACKAGES) -> None:
    for library in libraries:
        packages = PACKAGES[library]
        command = [str(ROOT / "scripts" / "ensure-conda"), str(home.resolve() / library), *packages]
        if subprocess.run(command, check=False).returncode != 0:
            sys.exit(f"Could not install {' '.join(packages)} under {home}.")


def enter_network_namespace() -> None:
    """Starts this program again inside one. The MPI launchers listen on every interface that they find."""
    if os.environ.get(INSIDE):
        return
    unshare = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        sys.exit("This benchmark runs in a network namespace, which could not be made; try it as root.")
    os.environ[INSIDE] = "1"
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    os.execvp("unshare", [*unshare, "sh", "-c", script, "sh", sys.executable, "-B", *sys.argv])


class Toolchain:
    """`main` is the C file that has the harness's main function; `home` has the peers."""

    def __init__(self, main: str, build: Path, home: Path = Path()) -> None:
        self.main, self.build, self.home = main, build.resolve(), home.resolve()
        self.programs = tempfile.TemporaryDirectory(prefix="tutti-harness-")
        if len(CORES) < 2:
            sys.exit("This benchmark needs two processors.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running job is ended too
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    def program(self, library: str) -> Path:
        path = Path(self.programs.name, library)
        if path.exists():
            return path
        if library == "tutti":  # no run path: each configuration names its own build
            flags = [f"-I{ROOT / 'include'}", f"-L{self.build / 'lib'}", "-ltutti"]
        else:
            # Intel's run-time package has no header, and shares MPICH's interface.
            folder, headers = self.home / library / "lib", self.home / library.replace("impi", "mpich") / "include"
            flags = ["-DWITH_MPI", f"-I{headers}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
            flags.append("-l:libmpi.so.12" if library == "impi" else "-lmpi")
        sources = [str(HERE / name) for name in [self.main, *SHARED_SOURCES]]
        command = [os.environ.get("CC", "cc"), "-O3", "-flto", "-D_GNU_SOURCE", *sources, "-o", str(path), *flags]
        if subprocess.run(command, check=False).returncode != 0:
            sys.exit(f"Could not build {self.main} against {library}.")
        return path

    def launcher(self, configuration: Configuration) -> tuple[list[str], dict[str, str]]:
        home = (
            configuration.build or self.build if configuration.library == "tutti" else self.home / configuration.library
        )
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "TUTTI_"))}
        variables.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_="4000000000", NCCL_CONF_FILE=os.devnull)
        variables.update(PATH=f"{home / 'bin'}:{variables['PATH']}")
        command = [str(home / "bin" / "mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"]
        if configuration.library == "tutti":
            command = [str(home / "bin" / "tutti"), "run", "--bind"]
            variables.update(LD_LIBRARY_PATH=str(home / "lib"), NCCL_SOCKET_IFNAME="lo")
        elif configuration.library == "openmpi":
            command[1:] = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        elif configuration.library == "impi":
            fabric = str(home / "lib")
            variables.update(I_MPI_ROOT=str(home), LD_LIBRARY_PATH=fabric, FI_PROVIDER_PATH=fabric)
        if not Path(command[0]).exists():
            sys.exit(f"{configuration} needs {command[0]}, which does not exist.")
        return command, {**variables, **configuration.variables}

    def run(self, configuration: Configuration, job: Job, arguments: list[str]) -> tuple[float, list[list[str]]]:
        """Returns the seconds from launch to the first result, and the words of each line printed."""
        command, variables = self.launcher(configuration)
        ranks, cores = job.ranks, CORES[: job.cores]
        os.sched_setaffinity(0, cores)
        variables["HARNESS_CPUS"] = " ".join(map(str, cores))
        with tempfile.NamedTemporaryFile() as shared:
            command += ["-n", str(ranks), str(self.program(configuration.library)), shared.name, *arguments]
            started = time.monotonic()
            with subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as process:
                try:
                    output, errors = process.communicate(timeout=TIME_LIMIT_S)
                except subprocess.TimeoutExpired:
                    raise LaunchError(f"{configuration} took over {TIME_LIMIT_S} s on {ranks} ranks.") from None
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGTERM)
        lines = [line.split() for line in output.splitlines()]
        ready = [words for words in lines if words[:2] == ["ready", str(ranks)]]
        if process.returncode != 0 or len(ready) != 1:
            raise LaunchError(
                f"{configuration} failed on {ranks} ranks with status {process.returncode}:\n{output}{errors}"
            )
        return float(ready[0][2]) - started, lines
