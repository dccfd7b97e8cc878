"""The libraries that are compared, each with the settings that suit it best, and how to build and launch them."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

HARNESS = Path(__file__).with_name("harness.c")
PACKAGES = {"openmpi": ["openmpi=5.0", "ucx", "ucc"], "mpich": ["mpich=5.0"], "impi": ["impi_rt"]}
NAMES = {"tutti": "Tutti", "openmpi": "Open MPI", "mpich": "MPICH", "impi": "Intel MPI"}


@dataclass(frozen=True)
class Contender:
    library: str
    setting: str
    variables: dict[str, str] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{NAMES[self.library]} ({self.setting})"


def open_mpi(setting: str, extra: dict[str, str] | None = None, **mca: str) -> Contender:
    return Contender(
        "openmpi", setting, {**{f"OMPI_MCA_{name}": value for name, value in mca.items()}, **(extra or {})}
    )


def contenders(transport: str, is_crowded: bool) -> list[Contender]:
    """`transport` is "shm" or "tcp"."""
    shm = transport == "shm"
    idle = {"mpi_yield_when_idle": str(int(is_crowded))}
    ob1 = {"pml": "ob1", "btl": "self,sm" if shm else "self,tcp", "btl_tcp_if_include": "lo", **idle}
    ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", **idle}
    segments = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
    tls = {"UCX_TLS": "sm,self"} if shm else {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", **segments}
    fabric = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    # Left to spin on shared cores, MPICH takes a scheduler's time slice for every step.
    throttle = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "8"}
    mpich = {"MPIR_CVAR_CH4_NETMOD": "ofi", **fabric, **(throttle if is_crowded else {})}
    intel = {"I_MPI_FABRICS": "shm"} if shm else {"I_MPI_FABRICS": "ofi", "I_MPI_COLL_INTRANODE": "pt2pt", **fabric}
    return [
        Contender("tutti", "default", {} if shm else {"NCCL_SHM_DISABLE": "1"}),
        open_mpi("ob1", None, **ob1),
        open_mpi("ob1, ring", None, **ob1, coll_tuned_use_dynamic_rules="1", coll_tuned_allreduce_algorithm="4"),
        open_mpi("UCX", tls, **ucx),
        open_mpi("UCC", tls, **ucx, coll_ucc_enable="1", coll_ucc_priority="100"),
        Contender("mpich", "OFI", {**mpich, "MPIR_CVAR_CH4_CMA_ENABLE" if shm else "MPIR_CVAR_NOLOCAL": "1"}),
        Contender("impi", "default", intel),
        Contender("impi", "ring", {**intel, "I_MPI_ADJUST_ALLREDUCE": "8"}),
    ]


class Toolchain:
    """Installs the peers under `home`, and builds the harness once for each library."""

    def __init__(self, build: Path, home: Path) -> None:
        self.build = build.resolve()
        self.home = home.resolve()

    def harness(self, library: str) -> Path:
        return self.home / f"harness-{library}"

    def install(self, library: str) -> None:
        if (self.home / library / "bin" / "mpiexec").exists():
            return
        installer = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if installer is None:
            sys.exit("The peers come from conda-forge: install micromamba, mamba or conda, and try again.")
        print(f"Installing {NAMES[library]} from conda-forge into {self.home / library}", flush=True)
        command = [
            installer,
            "create",
            "-y",
            "-q",
            "-p",
            str(self.home / library),
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        subprocess.run(command + PACKAGES[library], check=True, stdout=subprocess.DEVNULL)

    def prepare(self) -> None:
        self.home.mkdir(parents=True, exist_ok=True)
        for library in NAMES:
            if library == "tutti":
                folder, flags = self.build / "lib", [f"-I{HARNESS.parents[2] / 'include'}", "-ltutti"]
            else:
                self.install(library)
                # Intel's run-time package has no header, and shares MPICH's interface.
                folder, headers = self.home / library / "lib", self.home / library.replace("impi", "mpich") / "include"
                flags = ["-DWITH_MPI", f"-I{headers}", "-l:libmpi.so.12" if library == "impi" else "-lmpi"]
            common = [
                os.environ.get("CC", "cc"),
                "-O3",
                "-D_GNU_SOURCE",
                str(HARNESS),
                "-o",
                str(self.harness(library)),
            ]
            subprocess.run([*common, f"-L{folder}", f"-Wl,-rpath,{folder}", *flags], check=True)

    def launch(self, contender: Contender, ranks: int) -> tuple[list[str], dict[str, str]]:
        """The command that starts the harness, and its environment."""
        home = self.home / contender.library
        launchers = {
            "tutti": [str(self.build / "bin" / "tutti"), "run", "--bind"],
            "openmpi": [str(home / "bin" / "mpiexec"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
            "mpich": [str(home / "bin" / "mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"],
            "impi": [str(home / "bin" / "mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"],
        }
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "TUTTI_"))}
        variables.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_="4000000000", NCCL_CONF_FILE=os.devnull)
        variables["PATH"] = f"{home / 'bin'}:{variables['PATH']}"
        if contender.library == "impi":
            fabric = home / "lib"
            variables.update(I_MPI_ROOT=str(home), LD_LIBRARY_PATH=str(fabric), FI_PROVIDER_PATH=str(fabric))
        command = [*launchers[contender.library], "-n", str(ranks), str(self.harness(contender.library))]
        return command, {**variables, **contender.variables}
