"""TUTTI_TRACE and hosted profilers tell the truth, and never harm the job."""

import itertools
import re
import time

from support.job import BUILD, run
from support.testing import main
from support.tracing import TracingTest, load_traces, play, printed, recorder

PROTOCOLS = ["LL", "LL128", "SIMPLE"]
ROWS = {"TREE": 0, "RING": 1, "DIRECT": 4, "HIER": 5, "HALVING": 6}
EVERY = ["AllReduce", "Broadcast", "Reduce", "AllGather", "ReduceScatter"]
SERVED = {"TREE": EVERY[:3], "HALVING": ["AllReduce", *EVERY[3:]]}
GROUP, COLL, P2P, CHANNEL, GROUP_API, COLL_API, P2P_API = 0x1, 0x2, 0x4, 0x40, 0x100, 0x200, 0x400
TUNING_LINE = re.compile(r"(\w+): (\d+) Bytes -> Algo (\w+) proto (\w+) channel\{Lo\.\.Hi\}=\{0\.\.(\d)\}")


def started(done, rank, kind):
    return [event for event in printed(done, rank, "start") if event["type"] == kind]


def counted(links):
    """The protocol and transport, by the links' own counts of frames."""
    *shared, tcp = links["frames"]
    used = [name for name, frames in zip(PROTOCOLS, shared, strict=True) if frames > 0]
    return "+".join(used) or "TCP", "+".join(["SHM"] * bool(used) + ["TCP"] * bool(tcp))


def doubling_partners(rank, ranks):
    core = 1 << ranks.bit_length() - 1
    within = {rank ^ 1 << bit for bit in range(ranks.bit_length() - 1)} if rank < core else set()
    return {peer for peer in within | {rank ^ core} if peer < ranks}


def algorithm_by_links(opened, hosts):
    """Tells an AllReduce's algorithm from nothing but the links that each rank has opened."""
    ranks = len(opened)
    distances = [{(peer - rank) % ranks for _, _, peer in links} for rank, links in enumerate(opened)]
    if any(medium == "bcast" for links in opened for _, medium, _ in links):
        return "DIRECT" if len(set(hosts)) == 1 else "HIER"
    if all(each == {1, ranks - 1} for each in distances):
        return "RING"
    doubles = all({peer for _, _, peer in links} == doubling_partners(rank, ranks) for rank, links in enumerate(opened))
    return "HALVING" if doubles or all(each == distances[0] for each in distances) else "TREE"


class Agreement(TracingTest):
    def check(self, algorithm, protocol, hosts, chooser, **settings):
        collectives = SERVED.get(algorithm, EVERY)
        done, traces = self.traced(
            len(hosts),
            " ".join(f"{name}:6000 links" for name in collectives),
            HOSTS=hosts,
            NCCL_PROFILER_PLUGIN=recorder(5),
            MASK="2",
            NCCL_DEBUG="INFO",
            NCCL_DEBUG_SUBSYS="TUNING",
            **settings,
        )
        self.assertEqual(len(traces), len(hosts))
        opened = [printed(done, rank, "links")[0]["opened"] for rank in range(len(hosts))]
        self.assertEqual(algorithm_by_links(opened, hosts), algorithm)
        self.assertEqual({channel for links in opened for channel, _, _ in links}, {0, 1})
        seen = set()
        for rank, trace in enumerate(traces):
            protocols, transports = zip(*map(counted, printed(done, rank, "links")), strict=True)
            seen.update(protocols)
            truth = [(name, algorithm, used, 2) for name, used in zip(collectives, protocols, strict=True)]
            names = [call["name"].split("_")[0] for call in trace.calls]
            self.assertEqual(list(zip(names, *map(trace.column, ["algo", "proto", "channels"]), strict=True)), truth)
            self.assertEqual(trace.column("transport"), list(transports))
            self.assertEqual(set(trace.column("chooser")), {chooser})
            events = started(done, rank, COLL)
            self.assertEqual([(each["func"], each["algo"], each["proto"], each["channels"]) for each in events], truth)
            if rank == 0:
                lines = TUNING_LINE.findall(done.stdout)
                self.assertEqual([(name, algo, proto, int(last) + 1) for name, _, algo, proto, last in lines], truth)
        self.assertEqual(seen - {"TCP"}, {protocol} if len(set(hosts)) < len(hosts) else set())

    def test_every_algorithm_and_protocol_by_setting(self):
        for algorithm, protocol in itertools.product(ROWS, PROTOCOLS):
            with self.subTest(algorithm=algorithm, protocol=protocol):
                forced = {"NCCL_ALGO": algorithm, "NCCL_PROTO": protocol, "NCCL_MIN_CTAS": "2", "NCCL_MAX_CTAS": "2"}
                self.check(algorithm, protocol, "ababa" if algorithm == "HIER" else "aaaaa", "setting", **forced)

    def test_every_algorithm_and_protocol_by_plugin(self):
        tuner = str(BUILD / "tests" / "libnccl-tuner-scripted55.so")
        for (algorithm, row), (column, protocol) in itertools.product(ROWS.items(), enumerate(PROTOCOLS)):
            with self.subTest(algorithm=algorithm, protocol=protocol):
                forced = {"NCCL_TUNER_PLUGIN": tuner, "SCRIPT": f"cell={row * 3 + column} channels=2"}
                self.check(algorithm, protocol, "aabbb" if algorithm == "HIER" else "aaaaa", "scripted", **forced)

    def test_tcp_is_reported_where_ll_was_asked_for(self):
        words = " ".join(f"{name}:{count} links" for name in [*EVERY, "AlltoAll"] for count in [1, 60000])
        for algorithm, hosts in itertools.product(["RING", "TREE", "HALVING", "HIER"], ["abcde", "aabac", "bbaac"]):
            with self.subTest(algorithm=algorithm, hosts=hosts):
                settings = {"NCCL_ALGO": algorithm, "NCCL_PROTO": "LL", "NCCL_PROFILER_PLUGIN": recorder(5)}
                done, traces = self.traced(5, words, HOSTS=hosts, MASK="2", **settings)
                for rank, trace in enumerate(traces):
                    truth = [counted(links) for links in printed(done, rank, "links")]
                    self.assertEqual(list(zip(trace.column("proto"), trace.column("transport"), strict=True)), truth)
                    self.assertEqual([each["proto"] for each in started(done, rank, COLL)], trace.column("proto"))
                self.assertEqual(traces[4].column("proto"), ["TCP"] * 12)

    def test_no_function_is_named_after_a_protocol_that_it_only_dispatches_to(self):
        symbols = run("nm", BUILD / "lib" / "libtutti.so").stdout
        functions = re.findall(r"^\w+ [tTW] (\S+)", symbols, re.MULTILINE)
        self.assertIn("executors_drive", " ".join(functions))
        self.assertEqual([name for name in functions if re.search(r"(?i)(^|_)(ll|ll128|simple)([_.]|$)", name)], [])


class Files(TracingTest):
    def test_a_record_of_each_call(self):
        before_us = time.monotonic_ns() / 1000
        _, traces = self.traced(3, "AllReduce:256 Reduce:8 AllGather:0 AlltoAll:2 Shift:5", NCCL_ALGO="ring")
        trace = traces[1]
        self.assertEqual([trace.header[key] for key in ["format", "rank", "ranks", "nodes"]], [1, 1, 3, 1])
        self.assertEqual(trace.ending, {"dropped": 0, "closed": True})
        names = ["AllReduce_Sum_f32_RING", "Reduce_Max_f32_RING", "AllGather_f32_NONE", "AlltoAll_f32_P2P"]
        self.assertEqual([call["name"] for call in trace.calls], [*names, "Send_f32_P2P", "Recv_f32_P2P"])
        self.assertEqual(trace.column("bytes"), [1024, 32, 0, 8, 20, 20])
        self.assertEqual(trace.column("seq"), [1, 2, 3, 4, 1, 1])
        self.assertEqual(trace.column("root"), [None, 0, None, None, None, None])
        self.assertEqual(trace.column("peer"), [None, None, None, None, 2, 0])
        self.assertEqual({comm for each in traces for comm in each.column("comm")}, {trace.header["comm"]})
        times = [moment for call in trace.calls[:5] for moment in (call["ts"], call["ts"] + call["dur"] - 0.002)]
        self.assertEqual([before_us, *times], sorted([before_us, *times]))
        self.assertLess(times[-1], time.monotonic_ns() / 1000)
        self.assertNotEqual(trace.calls[4]["tid"], trace.calls[5]["tid"], "calls that overlap cannot share a track")

    def test_who_chose(self):
        self.assertEqual(self.traced(2, "AllReduce:8")[1][0].column("chooser"), ["model"])
        _, traces = self.traced(2, "AllReduce:8 AllGather:8", NCCL_ALGO="tree")
        self.assertEqual(traces[0].column("chooser"), ["setting", "fallback"])

    def test_a_program_that_forks_and_exits_without_destroying(self):
        # To the leak checker, a child has lost all that its parent's other threads hold.
        trace = self.traced(1, "AllReduce:1 fork AllReduce:2 exit", ASAN_OPTIONS="detect_leaks=0")[1][0]
        self.assertEqual((trace.column("bytes"), trace.ending["closed"]), ([4, 8], True))

    def test_killed_ranks_leave_what_they_did_and_where_they_were(self):
        _, traces = self.traced(2, "AllReduce:1 1=sleep:700 1=kill AllReduce:2", status=None)
        self.assertEqual((traces[1].column("bytes"), traces[1].ending["closed"]), ([4], False))
        self.assertEqual(traces[0].column("bytes"), [4, 8])
        self.assertIn(traces[0].column("status")[1], ["failed", "unfinished"])

    def test_a_steady_stream_of_calls_drops_nothing(self):
        for ranks in (1, 2):
            folder = self.new_folder()
            play(ranks, "repeat:150000 AllReduce:1", TUTTI_TRACE=str(folder))
            texts = [path.read_text() for path in folder.glob("*.json")]
            self.assertEqual([text.count("AllReduce_Sum") for text in texts], [150000] * ranks)

    def test_a_bad_path_warns(self):
        done = play(2, "AllReduce:1", TUTTI_TRACE="/dev/null/traces")
        self.assertRegex(done.stderr, "runs without a trace: cannot create a file in /dev/null/traces.*Not a directory")

    def test_a_file_that_cannot_grow_stays_whole_and_counts_the_rest(self):
        done, traces = self.traced(1, "repeat:5000 AllReduce:1", wrapper=["prlimit", "--fsize=400000"])
        self.assertEqual(done.stderr.count("ends here, and the job goes on: File too large"), 1)
        kept = len(traces[0].calls)
        self.assertEqual(traces[0].column("seq"), list(range(1, kept + 1)))
        self.assertTrue(0 < kept < 5000)
        self.assertEqual(traces[0].ending, {"dropped": 5000 - kept, "closed": True})

    def test_a_full_disk(self):
        folder = self.new_folder()
        if run("unshare", "-rm", "mount", "-t", "tmpfs", "none", folder, status=None).returncode != 0:
            self.skipTest("namespaces: cannot mount a small file system in a namespace")
        script = 'mkdir "$0/small" && mount -t tmpfs -o size=300k none "$0/small" && "$@" && cp "$0"/small/* "$0"'
        wrapper = ["unshare", "-rm", "sh", "-c", script, folder]
        done = play(1, "repeat:5000 AllReduce:1", wrapper=wrapper, TUTTI_TRACE=str(folder / "small"))
        self.assertIn("No space left on device", done.stderr)
        trace = load_traces(folder)[0]
        self.assertEqual(len(trace.calls) + trace.ending["dropped"], 5000)


class Profilers(TracingTest):
    def test_events_and_their_parents_in_each_version(self):
        for version in [4, 5, 6, 7, 8]:
            with self.subTest(version=version):
                settings = {"NCCL_PROFILER_PLUGIN": recorder(version), "HOSTS": "aab"}
                done, traces = self.traced(3, "Pair:100 Shift:7 AllReduce:0 AllReduce:3", **settings)
                events = printed(done, 1)
                first = {"event": "init", "rank": 1, "comm": traces[1].header["comm"], "nodes": 2, "ranks": 3}
                self.assertEqual((events[0], events[-1]["event"]), (first, "finalize"))
                starts = {event["id"]: event for event in printed(done, 1, "start")}
                self.assertCountEqual([event["id"] for event in printed(done, 1, "stop")], starts)
                kinds = {0: None, **{key: event["type"] for key, event in starts.items()}}
                parents = {(COLL, GROUP), (P2P, GROUP)}
                if version > 4:
                    parents = {(COLL, COLL_API), (P2P, P2P_API), (COLL_API, GROUP_API), (P2P_API, GROUP_API)}
                    parents.add((GROUP_API, None))
                self.assertEqual(
                    {(event["type"], kinds[event["parent"]]) for event in starts.values()},
                    parents | {(GROUP, None), (CHANNEL, COLL), (CHANNEL, P2P)},
                )
                calls = started(done, 1, COLL)
                self.assertEqual(
                    [(call["func"], call["seq"], call["count"], call["datatype"]) for call in calls],
                    [
                        ("AllReduce", 0, 100, "ncclFloat32"),
                        ("Broadcast", 0, 400, "ncclInt8"),
                        ("AllReduce", 1, 3, "ncclFloat32"),
                    ],
                )
                transfers = started(done, 1, P2P)
                self.assertEqual(
                    [(each["func"], each["count"], each["peer"]) for each in transfers],
                    [("Send", 7, 2), ("Recv", 7, 0)],
                )
                groups = [event["id"] for event in started(done, 1, GROUP)]
                self.assertEqual(
                    [each["group" if version > 4 else "parent"] for each in calls + transfers],
                    [groups[index] for index in (0, 0, 2, 1, 1)],
                )

    def test_channels_have_real_times(self):
        settings = {"NCCL_PROFILER_PLUGIN": recorder(6), "NCCL_MIN_NCHANNELS": "3"}
        before_ns = time.monotonic_ns()
        done, traces = self.traced(2, "1=sleep:100 AllReduce:6000", **settings)
        starts = started(done, 0, CHANNEL)
        ends = [event["ns"] for event in printed(done, 0, "state") if event["state"] == 22]
        self.assertEqual(([event["channel"] for event in starts], len(ends)), ([0, 1, 2], 3))
        late_ns = started(done, 1, CHANNEL)[0]["ns"]
        self.assertLess(before_ns, starts[0]["ns"])
        self.assertLess(max(starts[0]["ns"], late_ns), min(ends))
        self.assertLessEqual(max(ends) / 1000, traces[0].calls[0]["ts"] + traces[0].calls[0]["dur"] + 0.002)

    def test_version_8_gets_the_times_that_it_asks_for(self):
        def times(**settings):
            """Of the collective's start and stop, and then of its channel's."""
            done = play(2, "AllReduce:1", NCCL_PROFILER_PLUGIN=recorder(8), **settings)
            stops = {event["id"]: event["cpu_ns"] for event in printed(done, 0, "stop")}
            starts = started(done, 0, COLL) + started(done, 0, CHANNEL)
            return [ns for event in starts for ns in (event["cpu_ns"], stops[event["id"]])]

        self.assertEqual(times(), [0] * 4)
        self.assertEqual([ns > 0 for ns in times(CPU_CLOCK=1)], [True, True, False, False])
        for clock, now in ((1, time.monotonic_ns), (2, time.time_ns)):
            before, during, after = now(), times(CPU_CLOCK=clock, GPU_CLOCK_SYNC=1), now()
            self.assertTrue(all(before < ns < after for ns in during), (before, during, after))

    def test_the_mask_brings_ancestors_and_may_change(self):
        def kinds(**settings):
            done = play(2, "AllReduce:1 Shift:1", NCCL_PROFILER_PLUGIN=recorder(5), **settings)
            return [event["type"] for event in printed(done, 0, "start")]

        self.assertEqual(kinds(MASK="0"), [])
        self.assertEqual(kinds(MASK="1"), [GROUP_API, GROUP] * 2)
        self.assertEqual(kinds(MASK="2", LATER_MASK="0"), [GROUP_API, GROUP, COLL_API, COLL])

    def test_a_failed_call_stops_its_events_without_a_time(self):
        done = play(2, "0=AllReduce:1 1=AllReduce:2", NCCL_PROFILER_PLUGIN=recorder(5))
        self.assertIn("ranks disagree", done.stderr)
        self.assertEqual(len(started(done, 0, CHANNEL)), 1)
        self.assertEqual(len(printed(done, 0, "start")), len(printed(done, 0, "stop")))
        self.assertNotIn(22, [event["state"] for event in printed(done, 0, "state")])

    def test_a_plugin_that_cannot_run_warns(self):
        for settings, cause in [
            ({"NCCL_PROFILER_PLUGIN": "absent"}, "there is no absent or libnccl-profiler-absent.so"),
            ({"NCCL_PROFILER_PLUGIN": recorder(3)}, "it exports none of ncclProfiler_v4 to ncclProfiler_v8"),
            ({"NCCL_PROFILER_PLUGIN": recorder(5), "INIT_ERROR": "1"}, "its init returned error 3"),
        ]:
            done = play(2, "AllReduce:1", **settings)
            self.assertRegex(done.stderr, f"runs without the profiler plugin .*{cause}")
            self.assertEqual(done.stdout, "")
        self.assertEqual(play(2, "AllReduce:1", NCCL_PROFILER_PLUGIN="none").stderr, "")


if __name__ == "__main__":
    main()
