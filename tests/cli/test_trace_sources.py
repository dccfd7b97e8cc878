"""tutti trace on the files of torch.profiler, Nsight Systems and NCCL Inspector, and at the limits of its input."""

import gzip
import json
import sqlite3
import struct
import unittest

import test_trace_command
from support.job import BUILD, SANITIZERS, TUTTI, run
from support.testing import main
from test_trace_command import CommandTest, flat, trace

TEXT, LOG = test_trace_command.Input.TEXT, test_trace_command.Input.LOG

RING = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def described(collective="allreduce", count=1 << 20, out=None, group="0", ranks=(0, 1), dtype="Float"):
    sizes = {"In msg nelems": count, "Out msg nelems": out or count, "dtype": dtype, "Group size": len(ranks)}
    return {
        "Collective name": collective,
        "Process Group Name": group,
        "Process Group Ranks": str(list(ranks)),
        **sizes,
    }


def kernel(ts, dur, name=RING, threads=544, args=None):
    args = {"grid": [8, 1, 1], "block": [threads, 1, 1], **(described() if args is None else args)}
    return {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": dur, "args": args}


def profile(rank, events, **top):
    cpu = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 900 + rank, "tid": 1, "ts": 0, "dur": 1, "args": {}}
    return json.dumps({"schemaVersion": 1, "traceEvents": [cpu, *events], "distributedInfo": {"rank": rank}, **top})


class Sources(CommandTest):
    def diagnose(self, *contents):
        self.done = trace("--json", *map(self.file, contents))
        return json.loads(self.done.stdout)

    def rows(self, keys, *contents):
        return [tuple(row[key] for key in keys.split()) for row in self.diagnose(*contents)["calls"]]

    def late(self, *contents):
        return [(each["global_rank"], each["pid"], each["cost_us"]) for each in self.diagnose(*contents)["findings"]]


class Torch(Sources):
    def test_the_protocol_comes_from_the_block_and_never_from_the_name(self):
        old, tiny = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)", described(count=8)
        for event, expected in [
            (kernel(0, 1, threads=544), ("RING", "SIMPLE", True)),
            (kernel(0, 1, threads=288), ("RING", "SIMPLE", True)),
            (kernel(0, 1, threads=512), ("RING", "LL", True)),
            (kernel(0, 1, threads=320), ("RING", "LL128", True)),
            (kernel(0, 1, threads=640), ("unknown", "unknown", False)),
            (kernel(0, 1, threads=128, args=tiny), ("unknown", "unknown", False)),
            (kernel(0, 1, old, 128, tiny), ("RING", "LL", True)),
            (kernel(0, 1, old, 96, tiny), ("RING", "unknown", False)),
            (kernel(0, 1, RING.replace("RING", "TREE"), 640), ("TREE", "unknown", False)),
            (kernel(0, 1, "ncclSymkDevKernel_AllReduce_AGxLL_R_sum_f32", 512), ("SYMMETRIC", "unknown", False)),
            (kernel(0, 1, "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", 544, {}), ("unknown", "unknown", False)),
        ]:
            self.assertEqual(self.rows("algo proto proto_inferred", profile(0, [event])), [expected], event)
        self.assertIn("SIMPLE (inferred)", trace(self.file(profile(0, [kernel(0, 1)]))).stdout)

    def test_each_kernel_is_one_call_and_nothing_else_is(self):
        others = [{**kernel(5, 9), "cat": "gpu_user_annotation", "name": "nccl:all_reduce"}, kernel(5, 9, "gemm<nccl>")]
        ranks = [profile(rank, [kernel(100, 10.5 + rank), *others, kernel(0, 20)]) for rank in range(2)]
        self.assertEqual(self.rows("collective calls time_us", *ranks), [("AllReduce", 4, 62)])
        self.assertEqual(self.rows("calls", profile(0, others)), [])
        self.assertIn("holds no call of NCCL or RCCL", self.done.stderr)

    def test_sizes_are_a_ranks_part_and_groups_stay_apart(self):
        calls = [
            ("AllGather", described("_allgather_base", 10, 20, dtype="BFloat16")),
            ("AllGather", described("all_gather", 10, 40, "1", range(4), "BFloat16")),
            ("ReduceScatter", described("_reduce_scatter_base", 20, 10, dtype="Long")),
            ("SendRecv", described("all_to_allv", 20, dtype="Float8_e4m3fn")),
        ]
        events = [kernel(10 * i, 1, f"ncclDevKernel_{name}", args=args) for i, (name, args) in enumerate(calls)]
        self.assertEqual(
            self.rows("collective ranks max_bytes", profile(0, events)),
            [("AllGather", 2, 20), ("AllGather", 4, 20), ("AlltoAll", 2, 10), ("ReduceScatter", 2, 80)],
        )

    def test_amd_gpus(self):
        cpu = {"ph": "X", "cat": "cpu_op", "name": "record_param_comms", "args": {"External id": 5, **described()}}
        names = ["ncclDevKernel_Generic_4(x)", "rccl_main_kernel(x)", "void rcclGenericKernel<2, false>(x)", RING]
        for name in [*names, "mscclKernel_Sum_float_LL(x)", "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(x)"]:
            events = [kernel(0, 7, name, 256, {"External id": 5}), cpu]
            text = profile(0, events, deviceProperties=[{"name": "AMD Instinct MI300X"}])
            self.assertEqual(
                self.rows("collective proto max_bytes time_us", text), [("AllReduce", "unknown", 4 << 20, 7)]
            )

    def steps(self, rank, first=0, args=None):
        """Rank 1 is 3 ms late at each of six steps."""
        return profile(
            rank, [kernel(1e4 * step + 3000 * rank, 3100 - 3000 * rank, args=args) for step in range(first, 6)]
        )

    def test_a_late_rank(self):
        self.assertEqual(self.late(self.steps(0), self.steps(1)), [(1, 901, 18_000)])
        self.assertEqual(self.late(self.steps(0, first=2), self.steps(1)), [(1, 901, 12_000)])
        self.assertEqual(self.late(self.steps(0, args={}), self.steps(1, args={})), [(1, 901, 18_000)])

    def test_kernels_of_no_known_group_are_matched_only_if_they_overlap(self):
        apart = profile(1, [kernel(1e4 * step + 5000, 100, args={}) for step in range(6)])
        report = flat(trace(self.file(self.steps(0, args={})), self.file(apart)).stdout)
        self.assertIn("Findings None. Who is slow cannot be told", report)

    def test_a_file_that_is_cut_off_is_read_that_far(self):
        text = profile(0, [kernel(step, 1) for step in range(3000)])
        for content in (text[: len(text) // 2], gzip.compress(text.encode())[:-3000]):
            ((calls,),) = self.rows("calls", content)
            self.assertTrue(1000 < calls < 3000)
            self.assertIn("is cut off", self.done.stderr)

    def test_names_that_are_not_utf8_leave_the_json_valid(self):
        text = profile(0, [kernel(0, 1)], host_name="HOST").encode().replace(b"HOST", b"\xff\\u001b")
        self.assertEqual(len(self.rows("calls", text)), 1)
        self.assertIn("on ??", trace(self.file(text), "--merge", "-").stdout)


class Inspector(Sources):
    def lines(self, rank, calls):
        head = {"header": {"id": "0xab", "rank": rank, "n_ranks": 2, "nnodes": 1}}
        head["metadata"] = {"hostname": "a", "pid": 100 + rank}
        keys = ["coll", "coll_sn", "coll_msg_size_bytes", "coll_exec_time_us"]
        return "".join(json.dumps({**head, "coll_perf": dict(zip(keys, each))}) + "\n" for each in calls)

    def test_calls_are_matched_by_their_kind_and_number(self):
        first = [
            ("AllReduce", 0, 64, 900),
            ("AllGather", 0, 8, 800),
            ("AllReduce", 1, 64, 900),
            ("AllReduce", 2, 64, 900),
        ]
        second = [
            ("AllGather", 0, 8, 800),
            ("AllReduce", 1, 64, 100),
            ("AllReduce", 1, 64, 100),
            ("AllReduce", 2, 64, 100),
        ]
        files = self.lines(0, first), self.lines(1, second)
        self.assertEqual(
            self.rows("collective calls time_us", *files), [("AllGather", 2, 1600), ("AllReduce", 5, 2900)]
        )
        self.assertEqual(self.late(*files), [(1, 101, 1600)])
        self.assertEqual(self.late("".join(files)), [(1, 101, 1600)])


class Nsight(Sources):
    def export(self, has_ranges=False):
        """Two processes, of which the second is 3 ms late at each of six steps."""
        path = self.new_folder() / "report.sqlite"
        database = sqlite3.connect(path)

        def table(name, columns, rows):
            database.execute(f"CREATE TABLE {name} ({columns})")
            database.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", rows)

        launches = [((1 << 48) + (500 + d << 24), d, 10**7 * step + 3 * 10**6 * d) for d in (0, 1) for step in range(6)]
        kernels = [
            (at, at + 3_100_000 - 3 * 10**6 * d, d, pid, at, name, 544, 8) for pid, d, at in launches for name in (1, 2)
        ]
        table("StringIds", "id INTEGER PRIMARY KEY, value", [(1, RING), (2, "gemm")])
        table(
            "CUPTI_ACTIVITY_KIND_KERNEL",
            "start, end, deviceId, globalPid, correlationId, demangledName, blockX, gridX",
            kernels,
        )
        table("TARGET_INFO_SYSTEM_ENV", "name, value", [("Hostname", "gpu7"), ("DeviceEnvironment", "KEY=hush")])
        variables = ['NCCL_ALGO="Ring"', 'HF_TOKEN="hush"', 'TUTTI_SECRET="hush"', 'X="NCCL_Y=hush"']
        table("META_DATA_CAPTURE", "name, value", [("PROCESS_0:ENVIRONMENT_VARIABLE", each) for each in variables])
        if has_ranges:
            entries = [(1, 1 << 24, "NCCL communicator ID", None), (1, 1 << 24, "Message size [bytes]", 8)]
            payload = struct.pack("<6Q", 1, 1 << 24, 16, 32, 0xC0FFEE, 4096)
            table("NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId, schemaId, name, offset", entries)
            table(
                "NVTX_EVENTS",
                "start, end, globalTid, domainId, binaryData",
                [(at - 9, at, pid + 1, 1, payload) for pid, _, at in launches],
            )
            table(
                "CUPTI_ACTIVITY_KIND_RUNTIME",
                "start, globalTid, correlationId",
                [(at - 5, pid + 1, at) for pid, _, at in launches],
            )
        database.commit()
        database.close()
        return path.read_bytes()

    def test_kernels_and_the_late_process(self):
        for content in (self.export(), gzip.compress(self.export())):
            self.assertEqual(
                self.rows("collective proto max_bytes calls time_us", content),
                [("AllReduce", "SIMPLE", None, 12, 19_200)],
            )
            self.assertEqual(self.late(content), [(None, 501, 18_000)])

    def test_nccls_ranges_give_the_size_and_the_communicator(self):
        diagnosis = self.diagnose(self.export(has_ranges=True))
        self.assertEqual([(row["max_bytes"], row["calls"]) for row in diagnosis["calls"]], [(4096, 12)])
        self.assertEqual([(each["host"], each["comm"]) for each in diagnosis["findings"]], [("gpu7", "0xc0ffee")])

    def test_only_the_librarys_variables_are_shown(self):
        path = self.file(self.export())
        self.assertEqual(self.diagnose(self.export())["settings"], {"NCCL_ALGO": "Ring"})
        for flags in ([], ["--json"], ["--html", "-"], ["--merge", "-"]):
            self.assertNotIn("hush", trace(path, *flags).stdout)

    def test_other_and_damaged_databases(self):
        self.assertIn("damaged or cut off", trace(self.file(self.export()[:5000]), status=1).stderr)
        other = self.export().replace(b"CUPTI_", b"OTHER_")
        self.assertIn("without the kernels of Nsight Systems", trace(self.file(other), status=1).stderr)


class Limits(Sources):
    def test_any_file_may_be_gzipped(self):
        for text in (TEXT, LOG, profile(0, [kernel(0, 1)])):
            self.assertEqual(self.diagnose(gzip.compress(text.encode())), self.diagnose(text))

    def test_deep_nesting_and_long_tokens_are_refused(self):
        def padded(value):
            return profile(0, [kernel(0, 1), {"args": "PAD"}, kernel(5, 1)]).replace('"PAD"', value)

        self.assertEqual(self.rows("calls", padded("[" * 61 + "]" * 61)), [(2,)])
        self.assertEqual(self.rows("calls", padded(f'"{"x" * (7 << 20)}"')), [(2,)])
        for content, cause in [
            (padded("[" * 62 + "]" * 62), "nested more than 64 deep"),
            ("[" * 10**6, "nested more than 64 deep"),
            (padded(f'"{"x" * (9 << 20)}"'), "longer than 8 MiB"),
            (padded("1" * (9 << 20)), "longer than 8 MiB"),
        ]:
            self.assertIn(cause, trace(self.file(content), status=1).stderr)

    @unittest.skipIf(SANITIZERS, "sanitizer: the sanitizers need address space of their own")
    def test_other_events_take_no_memory(self):
        text = profile(0, ["PAD", kernel(0, 1)]).replace('"PAD",', (json.dumps(kernel(0, 1, "gemm")) + ",") * 220_000)
        self.assertGreater(len(text), 64 << 20)
        self.assertIn("with 1 record", run("prlimit", f"--as={32 << 20}", TUTTI, "trace", self.file(text)).stdout)

    @unittest.skipIf(SANITIZERS, "sanitizer: this build of the command is made only without them")
    def test_a_build_without_a_library_names_it(self):
        bare = BUILD / "tests" / "tutti_without_libraries"
        self.assertEqual(run(bare, "trace", self.file(LOG)).stdout, trace(self.file(LOG)).stdout)
        table = self.file(run(bare, "bench", "-n", 2, "-e", 8, "--iters", 1, "--csv", "-").stdout)
        self.assertIn("allreduce,8,2", run(bare, "results", table).stdout)
        for arguments, status, library in [
            (["trace", self.file(TEXT)], 1, "YAJL"),
            (["trace", self.file(gzip.compress(b"x"))], 1, "zlib"),
            (["results", self.file(gzip.compress(b"x"))], 1, "zlib"),
            (["trace", self.file(b"SQLite format 3\0")], 1, "SQLite"),
            (["results", self.file("{}")], 1, "Jansson"),
            (["sweep", "-o", self.new_folder(), "true"], 1, "Jansson"),
            (["bench", "--json", "-"], 2, "Jansson"),
        ]:
            self.assertIn(f"built without {library}; install", run(bare, *arguments, status=status).stderr)


if __name__ == "__main__":
    main()
