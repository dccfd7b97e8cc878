"""Times tutti trace on a gigabyte of each kind of file, beside wc -w on the same file.

Usage: trace_reading.py TUTTI FOLDER [KIND]...   The folder needs room for one such file.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BYTES = 10**9

KERNEL = json.dumps(
    {
        "ph": "X",
        "cat": "kernel",
        "name": "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "pid": 0,
        "tid": 7,
        "ts": "@",
        "dur": 0.5,
        "args": {
            "grid": [8, 1, 1],
            "block": [544, 1, 1],
            "Collective name": "allreduce",
            "In msg nelems": 4096,
            "Group size": 2,
            "dtype": "Float",
            "Process Group Name": "0",
        },
    }
).replace('"@"', "@")
OPERATOR = (
    '{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 9, "tid": 9, "ts": @, "dur": 0.5, '
    '"args": {"Input Dims": [[8, 8], []]}}'
)
HEADING = (
    '[{"name":"tutti_trace","ph":"M","args":{"format":1,"source":"library","comm":"0x1","rank":0,"ranks":1,"host":"a",'
    '"opened_ts":0,"opened_unix_us":0}},\n'
)
CALL = (
    '{"name":"AllReduce_Sum_f32_RING","pid":9,"args":{"algo":"RING","proto":"LL","channels":1,"bytes":1024,'
    '"transport":"SHM","chooser":"model","comm":"0x1","seq":@},"tid":1,"ts":@.125,"dur":0.523,"ph":"X"},\n'
)
INSPECTED = (
    '{"header":{"id":"0x1","rank":0,"n_ranks":2,"nnodes":1},"metadata":{"hostname":"a","pid":9},"coll_perf":'
    '{"coll":"AllReduce","coll_sn":@,"coll_msg_size_bytes":4096,"coll_exec_time_us":9,"coll_timing_source":"kernel_gpu"}}\n'
)
LOGGED = (
    "a:9:9 [0] NCCL INFO AllReduce: opCount @ sendbuff 0x1 recvbuff 0x2 count 1024 datatype 7 op 0 root 0 comm 0x3 "
    "[nranks=8] stream 0x4\na:9:9 [0] NCCL INFO AllReduce: 4096 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..1}\n"
)

# A file's start, the piece that repeats with a rising number for each @, and its end.
KINDS = {
    "torch": ('{"traceEvents": [', (OPERATOR + ",\n") * 99 + KERNEL + ",\n", "{}]}"),
    "torch-kernels": ('{"traceEvents": [', KERNEL + ",\n", "{}]}"),
    "inspector": ("", INSPECTED, ""),
    "tutti": (HEADING, CALL, '{"name":"tutti_end","ph":"M","args":{"dropped":0,"closed":true}}]'),
    "log": ("", LOGGED, ""),
}


def measure(*command: str) -> tuple[float, float]:
    """The seconds and the peak MiB."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, "LC_ALL": "C"}) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def main() -> None:
    tutti, path = sys.argv[1], Path(sys.argv[2]) / "gigabyte"
    print(f"{'kind':14} {'seconds':>8} {'MiB':>6} {'times wc -w':>12}")
    for kind in sys.argv[3:] or KINDS:
        start, piece, end = KINDS[kind]
        try:
            with path.open("w") as file:
                file.write(start)
                pieces = BYTES // len(piece.replace("@", "123456"))
                file.writelines(piece.replace("@", str(number)) for number in range(1, pieces + 1))
                file.write(end)
            seconds, memory = measure(tutti, "trace", str(path))
            print(
                f"{kind:14} {seconds:8.1f} {memory:6.0f} {seconds / measure('wc', '-w', str(path))[0]:12.1f}",
                flush=True,
            )
        finally:
            path.unlink()


if __name__ == "__main__":
    main()
