"""The `tutti` script and `python -m tutti`, which become the command that the wheel holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).parent / "bin" / "tutti"
    if not command.exists():
        sys.exit(f"tutti: there is no {command}: this is a source tree, or a build with TUTTI_COMMAND=OFF")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
