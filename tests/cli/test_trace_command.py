"""tutti trace, on real jobs and on traces and logs whose answers are known."""

import json
import unittest
from html.parser import HTMLParser

from support.job import SANITIZERS, TUTTI, run
from support.testing import main
from support.tracing import TracingTest, load_traces, play


def call(seq, ts, dur, name="AllReduce_Sum_f32_RING", size=4_000_000, **args):
    """An event as Tutti writes it. One without a duration is unfinished."""
    known = {"algo": name.split("_")[-1], "proto": "SIMPLE", "channels": 2, "bytes": size, "transport": "SHM"}
    text = json.dumps({"name": name, "pid": 7, "args": {**known, "chooser": "model", **args}}, separators=(",", ":"))
    end = '"ph":"B"' if dur is None else f'"dur":{dur:.3f},"ph":"X"'
    return f'{text[:-2]},"seq":{seq}}},"tid":1,"ts":{ts:.3f},{end}}}'


def trace_text(rank, ranks, calls, dropped=0, closed=True, pid=0, incomplete=None, **header):
    known = {"format": 1, "source": "library", "comm": "0xc0", "rank": rank, "ranks": ranks, "host": f"node{rank}"}
    known.update({"clock": "0x1", "opened_ts": 0, "opened_unix_us": 10**15, **header})
    first = json.dumps({"name": "tutti_trace", "ph": "M", "pid": pid, "args": known}, ensure_ascii=False)
    ending = {"dropped": dropped, "closed": closed, **({"incomplete": incomplete} if incomplete else {})}
    last = json.dumps({"name": "tutti_end", "ph": "M", "args": ending})
    return "[" + ",\n".join([first, *calls, last]) + "]\n"


def flat(text):
    return " ".join(text.split())


def trace(*arguments, status=0):
    return run(TUTTI, "trace", *arguments, status=status)


class CommandTest(TracingTest):
    def job(self, *ranks_calls, **options):
        """A folder of traces. A rank is a list of calls, or that and options of its own."""
        folder = self.new_folder()
        for rank, calls in enumerate(ranks_calls):
            calls, own = calls if isinstance(calls, tuple) else (calls, {})
            (folder / f"{rank}.json").write_text(trace_text(rank, len(ranks_calls), calls, **{**options, **own}))
        return folder

    def report(self, *ranks_calls, **options):
        return flat(trace("--arrivals", self.job(*ranks_calls, **options)).stdout)

    def file(self, content, name="input"):
        path = self.new_folder() / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path


class RealJobs(CommandTest):
    def test_the_delayed_rank_is_named(self):
        for late in [0, 2]:
            folder = self.new_folder()
            play(4, f"AllReduce:1 repeat:5 {late}=sleep:60 AllReduce:1000", TUTTI_TRACE=str(folder))
            done = trace(folder)
            worst = json.loads(trace(folder, "--json").stdout)["findings"][0]
            self.assertEqual((worst["kind"], worst["global_rank"], done.stderr), ("late_rank", late, ""))
            self.assertGreater(worst["cost_us"], 5 * 60e3 / 2)
            self.assertIn("Divergence None", flat(done.stdout))

    def test_ranks_that_diverge(self):
        folder = self.new_folder()
        play(2, "AllReduce:4 AllGather:2 0=AllReduce:4 1=AllReduce:5", TUTTI_TRACE=str(folder), NCCL_ALGO="ring")
        sides = "rank 0: AllReduce_Sum_f32_RING, 16 bytes.* rank 1: AllReduce_Sum_f32_RING, 20 bytes"
        self.assertRegex(flat(trace(folder).stdout), f"diverge at call 3, .* {sides}")

    def test_tuttis_own_log_agrees_with_its_trace(self):
        folder = self.new_folder()
        settings = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING,COLL", "TUTTI_TRACE": str(folder)}
        log = self.file(play(2, "repeat:3 AllGather:256", **settings).stdout)
        ran = load_traces(folder)[0].calls[0]["args"]
        choice = f"1 KiB {ran['algo']} {ran['proto']} {ran['channels']}"
        self.assertIn(f"AllGather 2 {choice} 3 ", flat(trace(log).stdout))
        self.assertIn(f"AllGather 2 {choice} model 3 ", flat(trace(folder).stdout))


class Sums(CommandTest):
    EARLY = [call(1, 0, 4000), call(2, 5000, 1000)]
    LATE = [call(1, 3000, 1000), call(2, 5000, 1000)]

    def test_time_waiting_and_bandwidth(self):
        report = self.report(self.EARLY, self.EARLY, self.LATE, self.EARLY)
        self.assertIn("AllReduce 4 3.81 MiB RING SIMPLE 2 model 2 4.25 ms 2.12 ms 53% 4.00 6.00", report)
        self.assertIn(
            "rank 2 costs the most: it arrives last at 1 of 2 calls, and waiting for it takes 2.25 ms", report
        )

    def test_ranks_without_a_common_clock(self):
        elsewhere = [call(1, 90, 1000), call(2, 2090, 1000)], {"clock": "0x2"}
        report = self.report(self.EARLY, self.EARLY, elsewhere, self.EARLY)
        self.assertRegex(report, "rank 2 costs the most: .* takes 2.25 ms.* share no clock")

    def test_a_rank_that_holds_nobody_up_costs_nothing(self):
        root, late = ([call(1, start, 10, "Broadcast_f32_RING", root=0)] for start in (0, 5000))
        self.assertIn("waiting for it takes 0 µs", self.report(root, late))

    def test_kinds_of_calls(self):
        def calls(protocol):
            gathers = [call(seq, 0, 1000, "AllGather_i8_PAT", size) for seq, size in enumerate([600, 1024, 10**6], 1)]
            return [*gathers, call(4, 0, 1000, proto=protocol)]

        report = self.report(calls("LL"), calls("TCP"))
        self.assertIn("AllGather 2 600 B-1 KiB PAT SIMPLE 2 model 2 ", report)
        self.assertIn("AllGather 2 977 KiB PAT SIMPLE 2 model 1 1 ms 1 ms 0% 2.00 1.00", report)
        self.assertRegex(report, r"RING LL\+TCP .* Divergence None")

    def test_two_runs_with_one_id_and_files_given_twice(self):
        first, second = self.job(self.EARLY, self.LATE), self.job(self.LATE, self.EARLY, opened_unix_us=2 * 10**15)
        done = trace("--arrivals", second, first, first / "0.json", self.file((first / "1.json").read_text()))
        self.assertRegex(flat(done.stdout), "4 traces of 2 communicators, with 8 records")
        self.assertIn("0xc0, rank 1 costs", done.stdout)
        self.assertIn("0xc0#2, rank 0 costs", done.stdout)
        self.assertEqual(done.stderr.count("it is a copy of"), 1)

    @unittest.skipIf(SANITIZERS, "sanitizer: the sanitizers need address space of their own")
    def test_memory_does_not_grow_with_the_calls(self):
        before, after = call(999, 1, 1).split("999")
        calls = [f"{before}{seq}{after}" for seq in range(1, 200_001)]
        folder = self.job(calls, calls)
        done = run("prlimit", f"--as={48 << 20}", TUTTI, "trace", folder, "--merge", folder / "merged")
        self.assertIn("with 400000 records", done.stdout)
        self.assertGreater((folder / "merged").stat().st_size, 64 << 20)


class Divergence(CommandTest):
    GOOD = [call(1, 0, 1), call(2, 10, 1), call(3, 20, 1)]

    def test_each_kind_of_difference(self):
        for odd in [{"name": "AllReduce_Max_f32_RING"}, {"size": 8}, {"channels": 1}, {"proto": "LL"}, {"root": 1}]:
            report = self.report(*[self.GOOD] * 3, [self.GOOD[0], call(2, 10, 1, **odd), call(3, 20, 1, size=1)])
            self.assertRegex(report, "diverge at call 2, 10 µs into the run: ranks 0-2: .* rank 3: ", odd)

    def test_a_call_that_is_missing(self):
        short = self.GOOD[:2]
        self.assertRegex(self.report(self.GOOD, short), "diverge at call 3, .* rank 1: never made this call")
        self.assertIn("some traces stop before call 3", self.report(self.GOOD, (short, {"closed": False})))
        for calls in [short, self.GOOD[::2]]:
            done = trace(self.job(self.GOOD, (calls, {"dropped": 1})))
            self.assertIn("Divergence None", flat(done.stdout))
            self.assertIn("1.json lacks 1 call", done.stderr)

    def test_a_hang_outweighs_traces_that_stop_early(self):
        hung = [*self.GOOD, call(4, 30, None)]
        report = self.report(hung, hung, self.GOOD[:1], closed=False)
        self.assertRegex(report, "not all ranks finish call 4, .* ranks 0-1: .*: unfinished rank 2: the trace stops")

    def test_transfers(self):
        sends = [call(seq, seq, 1, "Send_f32_P2P", 8, peer=1) for seq in (1, 2, 3)]

        def receives(*sizes):
            return [call(seq, 9, 1, "Recv_f32_P2P", size, peer=0) for seq, size in enumerate(sizes, 1)]

        self.assertIn("Divergence None", self.report(sends, receives(8, 8, 8)))
        self.assertRegex(
            self.report(sends, receives(8, 4, 4)), "transfer 2 from rank 0 to rank 1, .* 8 bytes.* 4 bytes"
        )
        self.assertRegex(self.report(sends, receives(8)), "transfer 2 from .* rank 1: never made its half")

    def test_traces_that_may_be_incomplete_do_not_vouch_for_the_job(self):
        gap = "Some Broadcasts are missing; NCCL_X=0 mends that"
        untimed = call(2, 10, 0, "AllReduce_unknown", proto="unknown", channels=0, status="untimed")
        report = self.report(self.GOOD, ([self.GOOD[0], untimed], {"incomplete": [gap, "More"]}), self.GOOD)
        self.assertIn(f"The traces may be incomplete: {gap} (1 of 3 traces).", report)
        self.assertIn("None among the calls that the traces hold, but some may be missing", report)
        self.assertRegex(report, r"RING SIMPLE 2 model 3 [\d.]+ µs 1 µs ")
        self.assertNotIn("agree", report + self.report([], []))
        self.assertIn("The traces hold no calls", self.report([], []))

    def test_a_rank_without_a_trace(self):
        folder = self.job(self.GOOD, self.GOOD, self.GOOD)
        (folder / "1.json").unlink()
        self.assertRegex(trace(folder).stderr, "only 2 of the 3 ranks .* the first without one is rank 1")


class Input(CommandTest):
    TEXT = trace_text(0, 1, [call(seq, seq, 2) for seq in range(1, 201)], comm_name="é𝄞")
    LOG = (
        "NCCL version 2.22.3+cuda12.4\n"
        "a:1:2 [0] NCCL INFO AllGather: opCount 0 sendbuff 0x1 recvbuff 0x2 count 16 datatype 7 op 0 root 0 comm 0x3"
        " [nranks=8] stream 0x4\n"
        "a:1:3 [1] NCCL INFO Reduce: opCount 0 sendbuff 0x1 count 128 datatype 7 op 0 comm 0x5 [nranks=8] stream 0x4\n"
        "a:1:2 [0] NCCL INFO 512 Bytes -> Algo 1 proto 0 time 12.500000\n"
        "a:1:2 [0] NCCL INFO 4096 Bytes -> Algo 0 proto 1 time 20.000000\n"
        "[1,0]<stdout>:a:1:2 [0] NCCL INFO Broadcast: 8 Bytes -> Algo 1 proto 2 time 7.000000\n"
        "   8  2  float  sum  -1a:1:2 [0] NCCL INFO AllReduce: 1024 Bytes -> Algo NVLS_TREE proto SIMPLE"
        " channel{Lo..Hi}={4..7}a:1:2 [0] NCCL INFO AllReduce: 1024 Bytes -> Algo NVLS_TREE proto SIMPLE"
        " channel{Lo..Hi}={0..1} cgaClusterSize 4\n"
        "a:1:2 [0] NCCL INFO AllReduce [Symmetric]: 2048 Bytes -> Kernel AllReduce_AGxLL_R nchannels 3 nthreads 512\n"
    )

    def test_logs_of_every_age(self):
        done = trace(self.file(self.LOG))
        self.assertEqual(done.stderr, "")
        self.assertIn(
            "AllGather 8 64 B RING LL - 1 64 B 12.5 µs AllReduce - 1 KiB NVLS_TREE SIMPLE 2-4 2 2 KiB - "
            "AllReduce - 2 KiB AllReduce_AGxLL_R unknown 3 1 2 KiB - Broadcast - 8 B RING SIMPLE - 1 8 B 7 µs "
            "Reduce 8 512 B unknown unknown - 1 512 B - unknown - 4 KiB TREE LL128 - 1 4 KiB 20 µs",
            flat(done.stdout),
        )

    def test_a_log_line_that_is_cut_off_is_not_misread(self):
        done = trace(self.file(self.LOG + "a:1:2 [0] NCCL INFO Reduce: 8 Bytes -> Algo RING proto LL"))
        self.assertEqual(done.stdout, trace(self.file(self.LOG)).stdout)
        self.assertIn("skipped 1 TUNING line that is cut off or garbled, first at line 9", done.stderr)

    def test_however_a_file_was_saved(self):
        events = json.loads(self.TEXT)
        layouts = [json.dumps(events, indent=2, sort_keys=True), json.dumps({"traceEvents": events})]
        for text, others in [(self.TEXT, layouts), (self.LOG, [self.LOG.replace("\n", "\r")])]:
            expected = trace(self.file(text)).stdout
            encoded = [text.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "utf-16-be"]]
            for content in [*others, *encoded, text.replace("\n", "\r\n"), text.rstrip()]:
                done = trace(self.file(content))
                self.assertEqual((done.stdout, done.stderr), (expected, ""))
            self.assertEqual(run("sh", "-c", 'cat "$1" | "$0" trace -', TUTTI, self.file(text)).stdout, expected)
        self.assertIn("é𝄞", trace(self.file(self.TEXT.encode("utf-16")), "--merge", "-").stdout)

    def test_wide_characters_across_buffers_and_halves_of_them(self):
        expected = trace(self.file(self.LOG)).stdout
        for filler in ["𝄞" * 9000, "x" + "𝄞" * 9000, "\ud834 \udd1e" * 3000]:
            done = trace(self.file(f"{filler}\n{self.LOG}".encode("utf-16", "surrogatepass") + b"x"))
            self.assertEqual((done.stdout, done.stderr), (expected, ""))

    def test_links_in_a_folder_may_loop_or_lead_nowhere(self):
        folder = self.job([call(1, 1, 2)])
        expected = trace(folder).stdout
        (folder / "loop").symlink_to(folder)
        (folder / "nowhere").symlink_to("absent")
        done = trace(folder)
        self.assertEqual((done.stdout, done.stderr), (expected, ""))

    def test_a_trace_that_is_cut_anywhere_is_read_that_far(self):
        whole = self.TEXT.encode()
        for length in [*range(len(whole) - 330, len(whole) - 2, 7), 400, 9000]:
            for padding in [b"", bytes(100)]:
                done = trace(self.file(whole[:length] + padding))
                records = whole[:length].count(b'"X"}')
                self.assertIn(f"with {records} record", done.stdout)
                self.assertRegex(done.stderr, "warning: .*input is cut off at line")
        self.assertIn("cut off before its first call", trace(self.file(whole[:50]), self.file(whole)).stderr)

    def test_anything_else_is_named_with_its_cause(self):
        for content, cause in [
            ("", "it is empty"),
            (b"\x1f\x8b\x08", "it is compressed"),
            (bytes(range(256)) * 99, "neither a trace of Tutti's nor a log"),
            ('{"traceEvents": [{"ph": "X", "name": "aten::mm"}]}', "does not start as Tutti's traces do"),
            (self.TEXT.replace('"format": 1', '"format": 2'), "format 2, which needs a newer Tutti"),
            (self.TEXT.replace('"rank": 0', '"rank": 1'), "rank 1 of 1"),
            (self.TEXT.replace('"seq":3}', '"seq":3'), "as far as line 5"),
            (self.TEXT.replace('"seq":3}', '"seq":1}'), "call 1 follows call 2"),
            (self.TEXT.replace('"ts":3.000', '"ts":-3e99'), "line 4: a call's ts is missing or out of range"),
            (self.TEXT.replace('"bytes":4000000', '"bytes":"many"'), "line 2: a call is incomplete"),
            (self.TEXT * 2, "a second trace starts"),
        ]:
            self.assertRegex(trace(self.file(content), status=1).stderr, f"^tutti trace: /.*/input.*{cause}")
        self.assertIn("absent: No such file", trace(self.new_folder() / "absent", status=1).stderr)
        self.assertIn("holds no trace and no log", trace(self.new_folder(), status=1).stderr)
        self.assertIn("needs traces", trace(self.file(self.LOG), "--merge", "-", status=1).stderr)
        self.assertIn("--help", trace(status=2).stderr)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


class Output(CommandTest):
    def test_the_timeline_puts_every_call_on_one_axis(self):
        elsewhere = {"clock": "0x2", "opened_ts": 7000, "opened_unix_us": 10**15 + 50}
        same_clock = {"opened_ts": 20, "opened_unix_us": 10**15 + 999}
        calls = [call(1, 100.001, 2.5), call(2, 200, None)]
        folder = self.job(calls, ([call(1, 100.002, 2)], same_clock), ([call(1, 7060, 1)], elsewhere))
        events = json.loads(trace(folder, "--merge", "-").stdout)
        names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
        self.assertCountEqual(
            [(names[each["pid"]].split(",")[0], each["ts"], each.get("dur")) for each in events if each["ph"] != "M"],
            [
                ("rank 0 on node0", 100.001, 2.5),
                ("rank 0 on node0", 200, None),
                ("rank 1 on node1", 100.002, 2),
                ("rank 2 on node2", 110, 1),
            ],
        )
        first = next(event for event in events if event["ph"] == "X")
        self.assertEqual(first["args"], {**json.loads(calls[0])["args"], "comm": "0xc0"})

    def test_text_from_the_input_stays_text(self):
        bad = '</pre></svg><img src=x onerror="a">&amp;\\%s'
        sizes = [[call(seq, 0, 9, bad, 8**seq, proto=bad, chooser=bad + "\x1b[2J") for seq in range(1, 6)]] * 2
        folder = self.job([*sizes[0], call(6, 0, 1, bad)], sizes[1], host=bad, comm_name=bad)
        (folder / "<script>\x1b").write_text("stray")
        done = trace(folder, "--html", folder / "page.html", "--merge", folder / "merged.json")
        self.assertNotIn("\x1b", done.stdout + done.stderr)
        page = Page((folder / "page.html").read_text())
        self.assertFalse({"img", "script", "link"} & set(page.tags) or {"src", "href", "onerror"} & page.attributes)
        self.assertGreater(page.text.count(bad), 10)
        self.assertEqual(page.tags.count("figure"), 3)
        self.assertIn(bad, [event["name"] for event in json.loads((folder / "merged.json").read_text())])

    def test_the_page_has_the_reports_figures(self):
        calls = [call(seq, 100 * seq, 10, size=1000 * 4**seq) for seq in range(1, 5)]
        folder = self.job(calls, calls)
        page = Page(trace(folder, "--html", "-").stdout)
        for title in [
            "Where the time goes",
            "Bandwidth of AllReduce on 2 ranks",
            "Time lost waiting",
            "Through the run",
        ]:
            self.assertIn(title, page.text)
        self.assertIn("25.60", page.text)
        self.assertIn("The most frequent calls", trace(self.file(Input.LOG), "--html", "-").stdout)

    def test_output_beside_the_input_is_harmless(self):
        folder = self.job(Sums.EARLY, Sums.LATE)
        outputs = ["--html", folder / "page.html", "--merge", folder / "merged.json"]
        first, again = trace(folder, *outputs), trace(folder, *outputs)
        self.assertEqual(again.stdout, first.stdout)
        self.assertIn("it is a merged timeline", again.stderr)
        self.assertIn("would overwrite", trace(folder, "--merge", folder / "0.json", status=1).stderr)
        self.assertIn("cannot write /dev/full", trace(folder, "--merge", "/dev/full", status=1).stderr)
        self.assertEqual(trace(folder).stdout, first.stdout)


if __name__ == "__main__":
    main()
