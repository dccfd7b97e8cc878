"""Choosing libfabric: what is reported, and how init fails. FI_PROVIDER and LD_LIBRARY_PATH choose what is tested."""

import os
import re

from support.job import TUTTI, compile_c, run
from support.testing import main
from support.tracing import PLAYER, TracingTest

OFI = {"TUTTI_NET": "ofi", "NCCL_SHM_DISABLE": "1"}
NAMED = rf"libfabric \d+\.\d+, provider {re.escape(os.environ.get('FI_PROVIDER', ''))}\S*, domain \S+"


def on_rank_1(assignment):
    return ("sh", "-c", f'[ "$RANK" != 1 ] || export {assignment}; exec "$@"', "-")


class Setup(TracingTest):
    def test_the_log_and_traces_name_it(self):
        hosts = ("sh", "-c", 'NCCL_HOSTID=$((RANK / 2)) exec "$@"', "-")
        done, traces = self.traced(
            3, "AllReduce:100000", wrapper=hosts, TUTTI_NET="OFI", NCCL_DEBUG="INFO", NCCL_ALGO="ring"
        )
        self.assertEqual(len(re.findall(f"Network: {NAMED}", done.stdout + done.stderr)), 3)
        self.assertEqual([trace.column("transport") for trace in traces], [["SHM+OFI"], ["SHM+OFI"], ["OFI"]])
        self.assertEqual(traces[2].column("proto"), ["OFI"])

    def test_doctor_names_it_and_tries_it(self):
        report = run(TUTTI, "run", "-n", 2, "--", TUTTI, "doctor", **OFI).stdout
        self.assertRegex(report, f"network +{NAMED}")
        self.assertEqual(report.count("0 through shared memory and 1 over OFI"), 2)

    def assert_all_fail(self, *parts, wrapper=(), **settings):
        command = ("run", "-n", 3, "--keep-going", "--", *wrapper, PLAYER, "AllReduce:1")
        done = run(TUTTI, *command, status=None, **{**OFI, **settings})
        failures = [line for line in done.stderr.splitlines() if "check failed" in line]
        self.assertEqual(len(failures), 3, done.stderr)
        for line in failures:
            for part in parts:
                self.assertIn(part, line)

    def test_a_bad_value(self):
        self.assert_all_fail("rank 1", "TUTTI_NET=verbs", "must be tcp or ofi", wrapper=on_rank_1("TUTTI_NET=verbs"))
        self.assertIn("must be tcp or ofi", run(TUTTI, "doctor", status=1, TUTTI_NET="ib").stdout)

    def test_ranks_that_disagree(self):
        self.assert_all_fail("TUTTI_NET is ofi on rank 0 but tcp on rank 1", wrapper=on_rank_1("TUTTI_NET="))
        self.assert_all_fail(
            "but rank 1 has libfabric", "provider sockets", "FI_PROVIDER", wrapper=on_rank_1("FI_PROVIDER=sockets")
        )

    def test_no_usable_provider(self):
        for shares_memory in "01":
            self.assert_all_fail(
                "rank 1",
                "no usable provider for FI_PROVIDER=shm",
                "fi_info",
                wrapper=on_rank_1("FI_PROVIDER=shm"),
                NCCL_SHM_DISABLE=shares_memory,
            )
        self.assertIn("no usable provider", run(TUTTI, "doctor", status=1, FI_PROVIDER="none", **OFI).stdout)

    def test_a_library_that_cannot_be_used(self):
        damaged, other = self.new_folder(), self.new_folder()
        (damaged / "libfabric.so.1").write_text("")
        (other / "empty.c").write_text("int unrelated;\n")
        compile_c(other / "empty.c", other / "libfabric.so.1", "-shared", "-fPIC")
        for folder, cause in ((damaged, "file too short"), (other, "undefined symbol: fi_version")):
            wrapper = on_rank_1(f"LD_LIBRARY_PATH={folder}")
            self.assert_all_fail("rank 1", "cannot be loaded", cause, "install libfabric", wrapper=wrapper)

    def test_tcp_never_loads_it(self):
        done = run(TUTTI, "bench", "-n", 2, "-e", 8, NCCL_SHM_DISABLE=1, LD_DEBUG="files")
        self.assertIn("libc.so", done.stderr)
        self.assertNotIn("libfabric.so", done.stderr)


if __name__ == "__main__":
    main()
