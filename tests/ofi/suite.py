"""Runs the library's tests over libfabric, with each of several providers."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from support.job import BUILD, ROOT, run

# A test is a program, then perhaps a pattern that picks some of its cases, and its arguments.
CONTRACT = ["test_transports *", "test_fabric *"]
CROSSING_HOSTS = "collectives determinism groups streams mailbox independence deaths recovery disagreements stalls"
WHOLE = [*CONTRACT, "test_setup.py *", "test_random_programs * 200", "test_chaos *"]
WHOLE += [f"test_{name} *" for name in CROSSING_HOSTS.split()]


def plan(options):
    """Pairs of a provider and a test, for the newer libfabric and for the system's."""
    if options.verbs:
        return [[("verbs;ofi_rxm", test) for test in CONTRACT]] * 2
    if options.whole:
        return [
            [(name, test) for name in names for test in WHOLE] for names in (["tcp", "tcp;ofi_rxm"], ["tcp;ofi_rxm"])
        ]
    each = [*CONTRACT, "test_random_programs * 12"]
    newer = [(name, test) for test in each for name in ("tcp", "tcp;ofi_rxm")]
    newer += [("tcp", test) for test in ("test_collectives *across_hosts", "test_deaths *", "test_setup.py *")]
    # Debian's build takes 0.4 s to load, in every rank of every job.
    return newer, [("tcp;ofi_rxm", test) for test in ("test_transports *", "test_fabric *_works", "test_fabric *_stay")]


def run_test(library, provider, test, timeout_s):
    name, pattern, *arguments = test.split()
    program = [sys.executable, ROOT / "tests" / "ofi" / name] if name.endswith(".py") else [BUILD / "tests" / name]
    start = time.monotonic()
    done = run(
        *program,
        *arguments,
        status=None,
        timeout=timeout_s,
        TUTTI_BUILD=BUILD,
        TUTTI_SANITIZE=os.environ.get("TUTTI_SANITIZE"),
        TUTTI_NET="ofi",
        TUTTI_TEST_FILTER=pattern,
        TUTTI_TEST_FORBID_SKIPS=os.environ.get("TUTTI_TEST_FORBID_SKIPS"),
        FI_PROVIDER=provider,
        FI_OFI_RXM_MSG_RX_SIZE=64,  # by default, filling its queues takes most of a short job's time
        LD_LIBRARY_PATH=library,
    )
    output = done.stdout + done.stderr
    has_passed = done.returncode == 0 and "] 0 test(s) run" not in output
    what = f"{test}, over {provider} of {'the newer' if library else 'the system'} libfabric"
    verdict = "ok    " if has_passed else f"{output}FAILED"
    print(f"{verdict} {time.monotonic() - start:5.1f} s  {what}", flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--newer", required=True, help="the folder of a libfabric 2")
    parser.add_argument("--whole", action="store_true", help="every test that crosses hosts, which takes minutes")
    parser.add_argument("--verbs", action="store_true", help="on the RDMA device that soft-roce makes")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the tests whose line has this")
    options = parser.parse_args()
    run(BUILD / "tests" / "check_ofi_declarations", TUTTI_TEST_FORBID_SKIPS="libfabric")
    runs = [
        (library, provider, test)
        for library, pairs in zip((options.newer, None), plan(options), strict=True)
        for provider, test in pairs
        if options.k in f"{test}, over {provider} of {'the newer' if library else 'the system'}"
    ]
    # The tests spend much of their time waiting.
    with ThreadPoolExecutor(1 if options.verbs else 1 + len(os.sched_getaffinity(0))) as pool:
        results = list(
            pool.map(lambda each: run_test(*each, timeout_s=1200 if options.verbs or options.whole else 300), runs)
        )
    sys.exit(0 if results and all(results) else f"{results.count(False)} of {len(results)} failed")


if __name__ == "__main__":
    main()
