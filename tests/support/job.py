"""What the tests of the built programs share."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TUTTI_BUILD", ROOT / "build"))
TUTTI = BUILD / "bin" / "tutti"
SANITIZERS = os.environ.get("TUTTI_SANITIZE", "")


def environment(**settings):
    """This process's environment without anything that a launcher or a user's NCCL setup has put there."""
    prefixes = ("NCCL_", "TUTTI_", "SLURM_", "OMPI_", "PMI_", "MASTER_", "RANK", "WORLD_SIZE", "LOCAL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return {**kept, "NCCL_SOCKET_IFNAME": "lo", "NCCL_CONF_FILE": os.devnull, **settings}


def run(*command, status=0, timeout=120, **settings):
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
