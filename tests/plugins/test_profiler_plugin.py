"""libnccl-profiler-tutti.so, in Tutti and against a replay of NCCL's events."""

import re
import time

from support.job import BUILD, SANITIZERS, TUTTI, run
from support.testing import main
from support.tracing import TracingTest, load_traces, play

PLUGIN = BUILD / "lib" / "libnccl-profiler-tutti.so"


def in_order(trace):
    """What a profiler can know of each call, and then the call. Transfers are written in the order of their ends."""
    keys = ["seq", "bytes", "algo", "channels", "comm"]
    rows = [(call["name"].split("_")[0], *map(call["args"].get, keys), call) for call in trace.calls]
    return sorted(rows, key=lambda row: row[:2])


class Plugin(TracingTest):
    def replay(self, scenario, version=5, program="trace_replay", **settings):
        folder = self.new_folder()
        done = run(BUILD / "tests" / program, PLUGIN, version, scenario, TUTTI_TRACE=str(folder), **settings)
        self.assertEqual(done.stderr, "")
        return sorted(load_traces(folder, "plugin"), key=lambda trace: trace.header["comm"])

    def test_it_links_libc_alone_and_exports_only_the_interface(self):
        exported = run("nm", "-D", "--defined-only", PLUGIN).stdout.split()[2::3]
        self.assertEqual([name for name in exported if "san" not in name], [f"ncclProfiler_v{v}" for v in range(4, 9)])
        needed = re.findall(r"NEEDED.*\[([^.]+)", run("readelf", "-d", PLUGIN).stdout)
        if not SANITIZERS:
            self.assertEqual([name for name in needed if not re.match("lib(c|pthread)$|ld-linux", name)], [])

    def test_in_tutti_it_sees_what_the_library_sees(self):
        folder = self.new_folder()
        words = "repeat:10 2=sleep:50 AllReduce:50000 Reduce:9 AllGather:10 Shift:100 Pair:4"
        play(3, words, HOSTS="aab", TUTTI_TRACE=str(folder), NCCL_PROFILER_PLUGIN="tutti")
        theirs, ours = load_traces(folder, "plugin"), load_traces(folder)
        self.assertEqual(len(theirs), 3)
        for seen, truth in zip(theirs, ours, strict=True):
            self.assertEqual([row[:-1] for row in in_order(seen)], [row[:-1] for row in in_order(truth)])
            for (*_, a), (*_, b) in zip(in_order(seen), in_order(truth), strict=True):
                self.assertEqual(a["args"]["proto"], "unknown" if "peer" in a["args"] else b["args"]["proto"])
                self.assertEqual((a["ph"], a["args"].get("root")), ("X", b["args"].get("root")))
                self.assertGreater(a["dur"], 0)
        self.assertIn("the library has traced too", run(TUTTI, "trace", folder).stderr)
        report = " ".join(run(TUTTI, "trace", "--arrivals", *(trace.path for trace in theirs)).stdout.split())
        self.assertIn("Late: global rank 2,", report)
        self.assertRegex(report, "rank 2 costs the most.*share no clock")

    def test_channels_that_report_late_on_another_thread(self):
        for version in [4, 5, 6, 7]:
            with self.subTest(version=version):
                before_us = time.monotonic_ns() / 1000
                (trace,) = self.replay("steady", version)
                self.assertEqual([trace.header[key] for key in ["rank", "ranks", "nodes"]], [3, 16, 2])
                self.assertEqual(trace.ending, {"dropped": 0, "closed": True})
                first_us = trace.calls[0]["ts"]
                self.assertLess(before_us - 1001, first_us)
                self.assertLess(first_us, time.monotonic_ns() / 1000)
                self.assertEqual(len(trace.calls), 3000)
                for i, call in enumerate(trace.calls):
                    algorithm, protocol = ["RING", "NVLS_TREE"][i % 2], ["LL", "LL128", "SIMPLE"][i % 3]
                    self.assertEqual(
                        [call["name"], *map(call["args"].get, ["seq", "proto", "channels", "bytes"])],
                        [f"AllReduce_f32_{algorithm}", i + 1, protocol, 1 + i % 64, 4 * (i + 1)],
                    )
                    self.assertEqual((round(call["ts"] - first_us), round(call["dur"] * 1000)), (1000 * i, 5000 + i))

    def test_what_nccl_reports_oddly_or_never(self):
        trace, successor = self.replay("edge_cases")
        self.assertEqual(trace.header["comm_name"], '</script>"\\')
        self.assertCountEqual(
            [
                (call["name"], call["args"]["bytes"], call.get("dur"), call["args"].get("status"))
                for call in trace.calls
            ],
            [
                ("AllReduce_f16_COLLNET_DIRECT", 16, 1, None),
                ("Reduce_RING", 8, 2, None),
                ('AllGather_<"new">\n\ufffd', 32, 3, None),
                ("Send_bf16_P2P", 200, 4, None),
                ("Broadcast_RING", 8, None, "unfinished"),
            ],
        )
        self.assertEqual(successor.column("status"), ["unfinished"] * 8)

    def test_calls_that_make_way_for_newer_ones_get_no_false_time(self):
        (trace,) = self.replay("flood")
        timed = [call for call in trace.calls if "dur" in call]
        self.assertEqual(len(trace.calls) + trace.ending["dropped"], 12000)
        self.assertTrue(4000 < len(timed) < 12000)
        self.assertEqual([round(call["dur"] * 1000) for call in timed], [999 + call["args"]["seq"] for call in timed])

    def test_rccls_ticks_become_nanoseconds(self):
        (trace,) = self.replay("rccl", 4, "trace_replay_amd")
        self.assertEqual(trace.calls[0]["dur"], 40)
        self.assertIn("RCCL_MSCCL_ENABLE=0", trace.ending["incomplete"][0])
        (trace,) = self.replay("rccl", 4, "trace_replay_amd", RCCL_MSCCL_ENABLE=0, RCCL_MSCCLPP_ENABLE=0)
        self.assertNotIn("incomplete", trace.ending)

    def test_a_graph_may_hide_calls(self):
        (trace,) = self.replay("captured")
        self.assertEqual([call["dur"] for call in trace.calls], [1])
        self.assertIn("NCCL_WIN_ENABLE=0", trace.ending["incomplete"][0])
        self.assertNotIn("incomplete", self.replay("captured", NCCL_WIN_ENABLE=0)[0].ending)

    def test_a_bad_path_warns(self):
        done = play(2, "AllReduce:1", TUTTI_TRACE="/dev/null/x", NCCL_PROFILER_PLUGIN="tutti")
        self.assertIn("libnccl-profiler-tutti: the job runs without a trace: cannot create a file in", done.stderr)


if __name__ == "__main__":
    main()
