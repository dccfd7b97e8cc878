"""Writes output in the form of nccl-tests. As a program, it is a benchmark whose behaviour a JSON file sets:

    speed   {"tree/ll": [factor, first size, last size]}, for settings that differ from the default
    fail, hang, wrong, unavailable   lists of such pairs, or of "default"
    fail_from   the call of this program from which those fail and hang (1)
    variables   {"NAME=VALUE": factor, or 0 to fail}, for variables that change the speed of every size
    no_env  true if the plugin's variables never reach it
    tells   true if it has rccl-tests' columns that say what ran

Each call appends its setting to the file's name plus ".calls".
"""

import json
import os
import random
import sys
import time
from pathlib import Path

HEADER = (
    "#       size         count      type   redop    root     time   algbw   busbw #wrong"
    "     time   algbw   busbw #wrong\n"
    "#        (B)    (elements)                               (us)  (GB/s)  (GB/s)"
    "            (us)  (GB/s)  (GB/s)\n"
)


def preamble(ranks=4, nodes=2, program="all_reduce_perf"):
    start = f"# Collective test starting: {program}\n" if program else ""
    start += "# nThread 1 nGpus 1 minBytes 8 maxBytes 64 step: 2(factor) warmup iters: 5 iters: 20 validation: 1\n#\n"
    devices = [
        f"#  Rank {r:2} Group  0 Pid {700 + r:6} on {r * nodes // ranks + 1}gpu device  0 [0x07] Some GPU\n"
        for r in range(ranks)
    ]
    return start + "# Using devices\n" + "".join(devices) + "#\n"


def start(size, kind="float", op="sum"):
    return f"{size:12}  {size // 4:12}  {kind:>8}  {op:>6}  {-1:6}"


def half(size, time_us, wrong=0, factor=1.5):
    bandwidth = size / time_us / 1000
    return f"  {time_us:7.2f}  {bandwidth:6.2f}  {bandwidth * factor:6.2f}  {wrong:>5}"


def row(size, time_us, in_place_us=None, wrong=0, factor=1.5, **names):
    halves = half(size, time_us, wrong, factor) + half(size, in_place_us or time_us, 0, factor)
    return start(size, **names) + halves + "\n"


def footer(wrong=0):
    return f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}\n# Avg bus bandwidth    : 1.5\n#\n"


def log(message):
    return f"1gpu:700:700 [0] NCCL INFO {message}\n"


def output(times, release=22703, hosts=("1gpu", "2gpu"), top="", seed=0, noise=0.005):
    """A whole run of AllReduce with one rank on each host. `times` maps sizes to microseconds."""
    generator, factor = random.Random(seed), 2 * (len(hosts) - 1) / len(hosts)
    text = f"# nccl-tests version 2.17.1 nccl-headers={release} nccl-library={release}\n" + preamble(
        len(hosts), len(hosts)
    )
    for place, host in enumerate(hosts):
        text = text.replace(f" on {place + 1}gpu ", f" on  {host} ")
    rows = [
        row(size, *(us * generator.lognormvariate(0, noise) for _ in range(2)), factor=factor)
        for size, us in times.items()
    ]
    return text + top + HEADER + "".join(rows) + footer()


def asked_setting(script):
    if "NCCL_TUNER_CONFIG_FILE" not in os.environ or script.get("no_env"):
        return None
    folders = os.environ["LD_LIBRARY_PATH"].split(":")
    assert any(Path(folder, os.environ["NCCL_TUNER_PLUGIN"]).exists() for folder in folders)
    lines = Path(os.environ["NCCL_TUNER_CONFIG_FILE"]).read_text().splitlines()
    rules = [line.split(",") for line in lines if line.startswith("allreduce,")]
    return [(int(rule[1]), int(rule[2]), f"{rule[3]}/{rule[4]}", rule[5]) for rule in rules]


def main():
    script = json.loads(Path(sys.argv[1]).read_text())
    rules, logs = asked_setting(script), os.environ.get("NCCL_DEBUG") == "INFO"
    pair, channels = rules[0][2:] if rules else ("default", "-1")
    with open(sys.argv[1] + ".calls", "a+") as calls:
        print(pair, channels, "logged" if logs else "timed", os.getpid(), file=calls, flush=True)
        calls.seek(0)
        number = len(calls.readlines())
    is_late = number >= script.get("fail_from", 1)
    usable = [rule for rule in rules or [] if rule[2] not in script.get("unavailable", [])]
    print(preamble(), end="")
    if logs:
        print(log("NCCL version 2.28.3") + (log("TUNER/csv: f has 5 rules, 5 of them for 4 ranks") if rules else ""))
    print(HEADER.replace("#wrong\n", "#wrong  algo  proto  nchannels\n" if script.get("tells") else "#wrong\n"))
    if is_late and pair in script.get("fail", []):
        sys.exit("1gpu: Test NCCL failure common.cu:1 'internal error'")
    if is_late and pair in script.get("hang", []):
        time.sleep(60)
    factors = [script.get("variables", {}).get(f"{name}={value}", 1) for name, value in os.environ.items()]
    if 0 in factors:
        sys.exit("1gpu: Test NCCL failure common.cu:2 'invalid usage'")
    generator, wrong = random.Random(number), int(pair in script.get("wrong", []))
    for size in (1 << power for power in range(10, 24)):
        ran = next((rule[2] for rule in usable if rule[0] <= size <= rule[1]), "ring/simple")
        factor, first, last = script.get("speed", {}).get(ran, (1, 0, 0))
        time_us = (20 + size / 1e5) / (factor if first <= size <= last else 1) / max(factors) / min(factors)
        text = row(size, time_us * generator.gauss(1, 0.01), time_us * generator.gauss(1, 0.01), wrong)
        print(text[:-1] + (f"  {ran.upper().replace('/', '  ')}  8" if script.get("tells") else ""))
    if logs and rules:
        print((log("TUNER/csv: f:5: 9 hits (allreduce)") if usable else "") + log("TUNER/csv: 0 calls matched no rule"))
    print(footer(wrong))
    sys.exit(wrong)


if __name__ == "__main__":
    main()
