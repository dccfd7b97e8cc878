"""tutti results reads every form of benchmark output, and says what it skips or guesses."""

import csv
import gzip
import json
import os
from pathlib import Path

from nccl_tests_text import HEADER, footer, half, log, preamble, row, start
from support.job import TUTTI, run
from support.testing import ScratchTest, main
from synthetic import HEADER as CSV_HEADER

M = 1 << 20
ROWS = row(M, 50.25, 51.5) + row(2 * M, 80.5, 81.75)
PLAIN = preamble() + HEADER + ROWS + footer()
TIMES = [f"{M},0,50.25", f"{M},1,51.5", f"{2 * M},0,80.5", f"{2 * M},1,81.75"]
TIMING, CLUSTER, SETTING = "bytes in_place time_us", "collective ranks nodes", "algorithm protocol channels"
RCCL_HEADER = "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong\n"


class Results(ScratchTest):
    def read(self, content, *flags, name="out.txt", status=0):
        self.done = run(TUTTI, "results", self.write(name, content), *flags, status=status)
        return self

    def cells(self, names):
        rows = csv.DictReader(self.done.stdout.splitlines())
        return [",".join(one[name] for name in names.split()) for one in rows]

    def distinct(self, names):
        return list(dict.fromkeys(self.cells(names)))

    def says(self, text):
        self.assertIn(text, self.done.stderr)
        return self


class Tables(Results):
    def test_a_plain_run(self):
        self.read(PLAIN, name="default.txt")
        self.assertTrue(self.done.stdout.startswith(CSV_HEADER + ",type,op,"))
        self.assertEqual(self.cells(TIMING), TIMES)
        self.assertEqual(
            self.distinct(f"{CLUSTER} {SETTING} type op check"), ["allreduce,4,2,default,default,-1,float,sum,ok"]
        )

    def test_what_is_not_known_is_empty(self):
        self.read(HEADER + row(M, 50, factor=0.75)).says("add --collective --ranks --nodes --algorithm")
        self.assertEqual(self.distinct(f"{CLUSTER} {SETTING}"), [",,,,,"])

    def test_prefixes_and_encodings_change_nothing(self):
        expected = self.read(PLAIN).done.stdout
        lines = PLAIN.splitlines(keepends=True)
        prefixes = [
            " 0: ",
            "[1,0]<stdout>:",
            "run(), common.cu:9, ",
            "2026-01-02T03:04:05.6Z ",
            "\033[32m",
            "[pod/a-0] ",
        ]
        forms = ["".join(prefix + line for line in lines) for prefix in prefixes]
        forms += ["".join("[STAT]:" + line.lstrip() for line in lines), PLAIN.replace("\n", "\r\n"), PLAIN.rstrip()]
        forms += [PLAIN.encode("utf-16"), PLAIN.encode("utf-8-sig"), PLAIN.replace("  ", "\t")]
        for form in forms:
            self.assertEqual(self.read(form).done.stdout, expected, form)

    def test_prefixes_inside_a_row(self):
        for tag in ("[1,0]<stdout>:", "0: "):
            self.read(HEADER + tag + start(M) + tag + half(M, 50.25) + tag + half(M, 51.5) + "\n")
            self.assertEqual(self.cells(TIMING), TIMES[:2])

    def test_log_lines_split_rows_and_tell_what_ran(self):
        choice = log(f"AllGather: {M // 4} Bytes -> Algo RING proto LL128 channel{{Lo..Hi}}={{0..5}}")
        # The host's name starts with a digit, and is glued to the root and then to #wrong.
        text = start(M) + choice + choice + half(M, 50.25, factor=0.75) + choice + half(M, 51.5, factor=0.75) + "\n"
        self.read(preamble(program=None) + HEADER + text, name="tree.log")
        self.assertEqual(self.cells(TIMING), TIMES[:2])
        self.assertEqual(self.distinct(f"collective {SETTING} check"), ["allgather,ring,ll128,6,ok"])
        self.read(HEADER + text, name="default.log")
        self.assertEqual(self.distinct(f"{SETTING} ran_algorithm"), ["default,default,-1,ring"])

    def test_old_and_new_columns(self):
        def old(time_us):
            return half(M, time_us, "2e-07")

        extra = "  49.1  52.3  52.2  1.25"
        forms = {
            "size count type time algbw busbw error time algbw busbw error": "float" + old(50.25) + old(51.5),
            "size count type redop time algbw busbw error time algbw busbw error": "float sum" + old(50.25) + old(51.5),
            "size count type root time algbw busbw error time algbw busbw error": "float 3" + old(50.25) + old(51.5),
            "size count type redop root" + " time algbw busbw #wrong i_min i_max i_p99 i_cv%" * 2 + " timestamp": (
                "float sum -1" + half(M, 50.25) + extra + half(M, 51.5) + extra + " 2026-01-02 03:04:05"
            ),
        }
        for header, fields in forms.items():
            for top in (f"# {header}\n", "")[: 1 if "i_min" in header else 2]:
                self.read(f"{top}  {M} {M // 4} {fields}\n")
                self.assertEqual(self.cells(TIMING), TIMES[:2], header)
                self.assertEqual(self.distinct("check"), ["ok"])

    def test_cells_that_are_not_available(self):
        self.read(HEADER + start(M) + half(M, 50.25, "N/A") + "  N/A  N/A  N/A  N/A\n")
        self.assertEqual(self.cells(TIMING + " check"), [TIMES[0] + ","])

    def test_several_runs_keep_apart(self):
        crash = preamble(8, 1) + HEADER + "1gpu: Test NCCL failure common.cu:393 'unhandled cuda error'\n"
        other = preamble(2, 1, "broadcast_perf") + HEADER + row(M, 9, wrong=3, factor=1) + row(2 * M, 19, factor=1)
        self.read(PLAIN + crash + other + footer(1) + HEADER + ROWS).says("no rows: Test NCCL failure").says(
            "wrong results"
        )
        self.assertEqual(
            self.distinct(CLUSTER + " check"), ["allreduce,4,2,ok", "broadcast,2,1,wrong", "allreduce,,,ok"]
        )

    def test_the_footer_alone_can_fail_a_run(self):
        self.assertEqual(self.read(HEADER + ROWS + footer(2)).distinct("check"), ["wrong"])

    def test_processes_that_each_run_alone(self):
        self.read(preamble(1, 1) * 3 + (HEADER + row(M, 5, factor=0)) * 3 + footer() * 3).says("has one rank")
        self.assertEqual(self.cells(CLUSTER), ["allreduce,1,1"] * 6)

    def test_a_rank_list_that_was_shortened_is_not_believed(self):
        self.read(preamble(2, 1) + HEADER + ROWS).says("busbw shows another number")
        self.assertEqual(self.distinct(CLUSTER), ["allreduce,,"])

    def test_rccls_direct_is_not_tuttis(self):
        header = HEADER.replace("#wrong\n", "#wrong algo proto nchannels\n")
        text = header + row(M, 50)[:-1] + " Direct SIMPLE 32\n" + row(2 * M, 80)[:-1] + " RING LL 8\n"
        self.assertEqual(self.read(text).says("Direct has no name").distinct(SETTING), [",simple,32", "ring,ll,8"])

    def test_labels_and_echoed_commands(self):
        text = f"### ALGO=Tree\n{ROWS}### ALGO=CollnetChain\n### PROTO=LL\n{ROWS}{footer()}"
        text += "$ NCCL_ALGO=Ring NCCL_PROTO=Simple ./build/reduce_perf\n" + HEADER + row(M, 9, factor=1) + footer()
        self.read(text + HEADER + log("NCCL_ALGO set by environment to ^Ring") + ROWS).says("no single setting")
        expected = ["allreduce,tree,default", "allreduce,default,ll", "reduce,ring,simple", "allreduce,,"]
        self.assertEqual(self.distinct("collective algorithm protocol"), expected)

    def test_spoilt_rows_are_named(self):
        self.read(HEADER + ROWS + start(4 * M) + "  12").says("out.txt:5: the row for 4194304 bytes is cut short")
        self.assertEqual(self.cells(TIMING), TIMES)
        self.read(HEADER + ROWS + start(64 * M) + log("x") + half(M, 50) + "\n").says("do not make 20.97 GB/s")
        self.assertEqual(self.cells(TIMING), TIMES)
        self.read(HEADER.replace("   time", "cputime") + ROWS, status=1).says("run without -C")


class Names(Results):
    def test_names_tell_what_the_file_does_not(self):
        cases = {
            "all_reduce__RING_LL128.txt": "allreduce,ring,ll128,-1",
            "ReduceScatter-TreeLL-16ch.2.log": "reducescatter,tree,ll,16",
            "bcast_REF_rep1.out": "broadcast,default,default,-1",
            "auto_ll/2026-02-22.txt": ",default,ll,-1",
            "allgather/nvls_tree.txt": "allgather,nvls_tree,default,-1",
            "llama_string_patch.txt": ",,,",
            "ring_vs_tree.txt": ",,,",
        }
        for name, expected in cases.items():
            self.read(HEADER + row(M, 50, factor=1), name=name)
            self.assertEqual(self.distinct("collective " + SETTING), [expected], name)
            self.assertEqual("taken from the name" in self.done.stderr, expected != ",,,")

    def test_the_file_beats_its_name_and_flags_beat_both(self):
        self.assertEqual(self.read(PLAIN, name="reduce_tree.txt").distinct("collective algorithm"), ["allreduce,tree"])
        self.read(
            PLAIN,
            "--collective=all_gather",
            "--ranks=8",
            "--nodes=4",
            "--algorithm=pat",
            "--channels=2",
            name="tree_ll",
        )
        self.assertEqual(self.distinct(f"{CLUSTER} {SETTING}"), ["allgather,8,4,pat,ll,2"])
        self.assertEqual(
            self.read(PLAIN, "--algorithm=default", name="tree_ll").distinct(SETTING), ["default,default,-1"]
        )


class Sheets(Results):
    def test_it_reads_what_it_prints(self):
        text = preamble() + HEADER + ROWS + footer() + preamble() + HEADER + row(M, 1234.5, wrong=7, kind="half")
        printed = self.read(text, name="ring_ll.txt").done.stdout
        spreadsheet = printed.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
        for form in (
            printed,
            "Our cluster, in May\n\n" + printed,
            spreadsheet.encode("utf-8-sig"),
            printed.replace(",", "\t"),
        ):
            self.assertEqual(self.read(form, name="tree.csv").done.stdout, printed)

    def test_decimal_marks(self):
        def times(*texts, separator=";", status=0):
            lines = [f"bytes{separator}time_us", *(f'8{separator}"{text}"' for text in texts)]
            return self.read(lines, status=status).cells("time_us")

        self.assertEqual(times("\uff11\uff12.5"), ["12.5"])
        self.assertEqual(times("1e-305", "7"), ["7"])
        self.assertEqual(times("1,234", "12,5"), ["1.234", "12.5"])
        self.assertEqual(times("1.234", "12,5"), ["1234", "12.5"])
        self.assertEqual(times("1,234", "12.5", "1,234.5", separator=","), ["1234", "12.5", "1234.5"])
        self.assertEqual(times("1,234", "7", separator=","), ["7"])
        self.says("out.txt:2: row skipped: the ',' in its time could start a fraction")

    def test_rccl_tests(self):
        def line(ranks, wrong=0):
            return f'0,"AllReduce",1,{ranks},{ranks},1,4096,"float","sum",1,38.460441,0.1,0.2,"{wrong}"\n'

        self.read(RCCL_HEADER + line(8) + line(8)[:-9] + "\n").says("cut short").says("add --nodes if that is wrong")
        self.assertEqual(self.cells(f"{CLUSTER} {TIMING} check"), ["allreduce,8,1,4096,1,38.460441,ok"])
        self.assertEqual(self.read(RCCL_HEADER + line(16) + line(16, 5)).cells("ranks nodes check"), ["16,,wrong"] * 2)
        self.assertEqual(self.read(RCCL_HEADER + line(16), name="a-2x8/b.csv").cells("ranks nodes"), ["16,2"])

    def test_optimize_config_input(self):
        header = (
            "collective,size_bytes,algorithm,protocol,channels,nodes,ranks,pipeOps,regBuff,bandwidth_gbps,latency_us"
        )
        self.read([header, "allgather,1024,tree,simple,2,1,8,-1,1,45.2,12.5"])
        self.assertEqual(
            self.cells(f"{CLUSTER} {SETTING} {TIMING} pipe_ops reg_buff"), ["allgather,8,1,tree,simple,2,1024,,12.5,,1"]
        )

    def test_a_converted_table_has_its_columns_twice(self):
        header = "size,count,type,redop,root" + ",time,algbw,busbw,#wrong" * 2
        self.read([header, *(",".join(line.split()) for line in ROWS.splitlines())])
        self.assertEqual(self.cells(TIMING), TIMES)

    def test_bad_rows_are_named_and_never_become_others(self):
        good = "allreduce,8,2,1,ring,ll,1,0,5"
        bad = [
            "allreduce,8,2,1,rink,ll,1,0,5",
            "allreduce,4.29497E+09,2,1,ring,ll,1,0,5",
            good + ",5",
            good[:-1] + "-5",
            good[:-1],
        ]
        self.read([CSV_HEADER, good, *bad]).says(":3: row skipped: algorithm 'rink'").says("rounded by a spreadsheet")
        self.says(":5: row skipped: it has 10 fields").says(
            ":6: row skipped: its time is -5 (and 1 more like it: line 7)"
        )
        self.assertEqual(self.cells("time_us"), ["5"])

    def test_units_in_the_header_or_below_it(self):
        for lines in (
            ["Size (MB),Time (ms)", "64,2.5"],
            ["size_kb,time_s", "65536,0.0025"],
            ["size,time,busbw", "(MB),(ms),(GB/s)", "64,2.5,26.84"],
            ["size;latency", "MiB;ns", "64;2500000"],
            ["Size [B],Time (µs)", f"{64 * M},2500"],
        ):
            self.assertEqual(self.read(lines).cells("bytes time_us"), [f"{64 * M},2500"], lines)
        self.read(["bytes,time (cycles)", "8,5"], status=1).says("no measurements")
        self.read(["size,time", "(elements),(us)", "8,5"], status=1).says("the unit of its size or its time")

    def test_a_markdown_table(self):
        lines = [
            "| size (B) | in-place time (us) | out-of-place time (ms) |",
            "|---|--:|--:|",
            f"| {M} | 51.5 | 0.05025 |",
        ]
        self.assertEqual(self.read(lines).cells(TIMING), TIMES[1::-1])


class Contexts(Results):
    def test_gzip(self):
        packed = gzip.compress(PLAIN.encode())
        self.assertEqual(self.read(packed).cells(TIMING), TIMES)
        self.read(packed[:-20], status=1).says("it is compressed, and cut off")

    def test_the_release_the_variables_and_the_hosts_survive_a_round_trip(self):
        top = "export NCCL_IB_HCA=mlx5_0,mlx5_1 TUTTI_SECRET=hush NCCL_API_TOKEN=hush AWS_REGION=hush NCCL_DEBUG=INFO\n"
        top += "# nccl-tests version 2.17.1 nccl-headers=22703 nccl-library=22803\n"
        text = top + preamble().replace("2gpu", "=cmd|x") + log("NCCL_BUFFSIZE set by environment to 4096.") + HEADER
        printed = self.read(text + ROWS).done.stdout
        expected = "2.28.3,NCCL_BUFFSIZE=4096 NCCL_IB_HCA=mlx5_0,mlx5_1,1gpu _cmd_x"
        self.assertEqual(self.distinct("library settings hosts"), [expected])
        self.assertNotIn("hush", printed + self.done.stderr)
        self.assertEqual(self.read(printed).done.stdout, printed)

    def test_a_list_for_single_collectives(self):
        for value, expected in [
            ("allreduce:tree", "tree,"),
            ("ring;AllReduce:Tree;broadcast:ring", "tree,"),
            ("ring;allgather:pat", "ring,"),
            ("allgather:pat", "default,"),
            ("allreduce:tree,nvls", ",NCCL_ALGO=tree,nvls"),
        ]:
            self.read(preamble() + log(f"NCCL_ALGO set by environment to {value}") + HEADER + ROWS)
            self.assertEqual(self.distinct("algorithm settings"), [expected], value)

    def test_a_heading_covers_the_runs_below_it(self):
        text = (
            f"## NCCL_ALGO=Tree\n{PLAIN}{PLAIN}### Run 3\n{PLAIN}### NCCL_PROTO=LL\n{PLAIN}## Baseline\n{PLAIN}{PLAIN}"
        )
        text += f"=== NCCL_PROTO=Simple ===\n{PLAIN}=== run 2 ===\n{PLAIN}=== Other cables ===\n{PLAIN}"
        expected = ["tree,default"] * 3 + ["tree,ll"] + ["default,default"] * 2 + ["default,simple"] * 2 + [","]
        self.assertEqual(self.read(text).cells("algorithm protocol")[::4], expected)

    def test_a_name_does_not_label_the_rest_of_a_file_with_labels(self):
        for name in ("default-vs-simple.md", "simple.md"):
            self.read(f"## Untouched\n{PLAIN}## With NCCL_PROTO=Simple\n{PLAIN}", name=name)
            self.assertEqual(self.cells("protocol"), [""] * 4 + ["simple"] * 4)
        self.assertEqual(self.read(PLAIN, name="default_vs_tree.txt").distinct("algorithm"), [""])


class Json(Results):
    def test_nccl_tests(self):
        result = {
            "size": M,
            "type": "float",
            "redop": "sum",
            "out_of_place": {"time": 50.25, "nwrong": 0.0},
            "in_place": {"time": 51.5, "nwrong": None},
        }
        devices = [{"rank": 4 * r, "group": 0, "hostname": f"h{r}"} for r in range(2)]
        whole = {
            "args": ["./build/all_gather_perf"],
            "env": ["HOME=/"],
            "config": {"nthreads": 1, "ngpus": 4, "devices": devices},
            "results": [result],
        }
        self.read(json.dumps(whole))
        self.assertEqual(self.cells(TIMING), TIMES[:2])
        self.assertEqual(self.distinct(f"{CLUSTER} {SETTING}"), ["allgather,8,2,default,default,-1"])
        self.read(json.dumps({**whole, "env": ["NCCL_PROTO=LL"], "out_of_bounds": {"okay": False}}))
        self.assertEqual(self.distinct(SETTING + " check"), ["default,ll,-1,wrong"])
        self.read(json.dumps({**whole, "nccl_version": 22803, "out_of_bounds": {"okay": "false"}}))
        self.assertEqual(self.distinct("check library settings hosts"), ["wrong,2.28.3,,h0 h1"])
        self.assertEqual(self.read(json.dumps({**whole, "env": ["NCCL_TUNER_PLUGIN=x"]})).distinct(SETTING), [",,"])
        self.read(json.dumps(whole, indent=1)[:-30], status=1).says("broken or cut short")

    def test_rccl_tests(self):
        rows = [
            {"name": "Reduce", "gpus": 4, "size": M, "inPlace": i, "time": t, "wrong": "0"}
            for i, t in enumerate((50.25, 51.5))
        ]
        pasted = ["```json", json.dumps([{**one, "size": float(M)} for one in rows]), "```"]
        for form in ([json.dumps(one) for one in rows], json.dumps(rows), pasted):
            self.assertEqual(self.read(form).cells(TIMING), TIMES[:2])
            self.assertEqual(self.distinct(CLUSTER + " check"), ["reduce,4,1,ok"])


class Command(Results):
    def test_the_three_forms_of_tutti_bench_agree(self):
        for variables, expected in (
            ({}, "default,default,-1"),
            ({"NCCL_ALGO": "nvls", "NCCL_PROTO": "ll"}, "nvls,ll,1"),
        ):
            bench = [TUTTI, "bench", "allgather", "-b", "64", "-e", "128", "--iters", 3, "--csv", "a", "--json", "b"]
            forms = [run(*bench, **variables).stdout, Path("a").read_text(), Path("b").read_text()]
            for form in forms:
                self.assertEqual(self.read(form).distinct(f"{CLUSTER} {SETTING}"), ["allgather,2,1," + expected])
                self.assertEqual(self.cells("bytes in_place"), ["64,0", "64,1", "128,0", "128,1"])
                self.assertEqual(self.done.stderr, "")

    def test_files_without_rows_fail_and_the_others_are_printed(self):
        for content, cause in (
            ("", "it is empty"),
            ("hello\n", "neither a benchmark's table"),
            (b"PK\3\4\0\0", "not text"),
            ("{}", "not the JSON"),
        ):
            self.read(PLAIN, self.write("bad", content), status=1).says(cause)
            self.assertEqual(self.cells(TIMING), TIMES)
        self.read(PLAIN, "absent", status=1).says("cannot read absent: No such file")

    def test_folders_and_files_named_twice(self):
        self.write("runs/deep/notes.txt", "hello")
        os.symlink("..", "runs/deep/loop")
        self.assertEqual(self.read(PLAIN, "runs", name="runs/a.txt").says("read already").cells(TIMING), TIMES)

    def test_the_output_never_replaces_an_input(self):
        self.read(PLAIN, "-o", "./out.txt", status=2)
        self.assertEqual(Path("out.txt").read_text(), PLAIN)


if __name__ == "__main__":
    main()
