"""tutti bench."""

import csv
import json
import tempfile
import unittest
from pathlib import Path

from support.job import ROOT, TUTTI, compile_c, run
from support.testing import main


def bench(*arguments, **settings):
    return run(TUTTI, "bench", "--iters", 2, *arguments, **settings)


def rows_of(table):
    return [line.split() for line in table.splitlines() if not line.startswith("#")]


class Table(unittest.TestCase):
    def test_has_nccl_tests_columns_and_what_ran(self):
        table = bench(
            "-n", 4, "-b", "1K", "-e", "16K", "-f", 4, NCCL_ALGO="tree", NCCL_PROTO="ll128", NCCL_MIN_NCHANNELS="2"
        ).stdout
        rows = rows_of(table)
        self.assertEqual(
            [row[:5] for row in rows], [[str(4 * n), str(n), "float", "sum", "-1"] for n in (256, 1024, 4096)]
        )
        for row in rows:
            self.assertEqual([row[8], *row[12:]], ["0", "0", "TREE", "LL128", "2"])
            self.assertAlmostEqual(float(row[6]), int(row[0]) / float(row[5]) / 1000, delta=0.02)
            self.assertAlmostEqual(float(row[7]), 1.5 * float(row[6]), delta=0.02)
        self.assertIn("# Out of bounds values : 0 OK\n", table)

    def test_every_collective_type_operator_and_root(self):
        for collective, rows in [
            ("all_reduce", 72),
            ("reduce", 216),
            ("ReduceScatter", 72),
            ("allgather", 12),
            ("broadcast", 36),
            ("alltoall", 12),
            ("gather", 36),
            ("scatter", 36),
            ("sendrecv", 12),
        ]:
            table = bench(collective, "-n", 3, "-b", 2000, "-e", 2000, "-d", "all", "-o", "all", "-r", "all").stdout
            self.assertEqual([row[8] for row in rows_of(table)], ["0"] * rows, collective)

    def test_sizes(self):
        self.assertEqual(
            [row[0] for row in rows_of(bench("-n", 1, "-b", 0, "-e", 20, "-i", 8).stdout)], ["0", "8", "16"]
        )
        row = rows_of(bench("allgather", "-n", 3, "-b", 100, "-e", 100, "-c", 0).stdout)[0]
        self.assertEqual([row[0], row[1], row[8]], ["96", "8", "N/A"])

    def test_a_wrong_bit_fails_the_run(self):
        with tempfile.TemporaryDirectory() as folder:
            flip_bit = Path(folder) / "flip_bit.so"
            compile_c(Path(__file__).with_name("flip_bit.c"), flip_bit, "-shared", "-fPIC", f"-I{ROOT / 'include'}")
            done = bench(
                "-b", "4K", "-e", "4K", status=1, LD_PRELOAD=str(flip_bit), ASAN_OPTIONS="verify_asan_link_order=0"
            )
        self.assertIn("# Out of bounds values : 4 FAILED", done.stdout)

    def test_joins_a_launchers_job(self):
        table = run(TUTTI, "run", "-n", 3, "--", TUTTI, "bench", "-e", 8, "--iters", 2).stdout
        self.assertEqual((table.count("#  Rank"), len(rows_of(table))), (3, 1))
        self.assertIn("leave -n out", bench("-n", 20, status=2, RANK="0", WORLD_SIZE="2").stderr)

    def test_mistakes_are_named(self):
        for arguments, text in [
            (["allreduse"], "unknown collective 'allreduse'"),
            (["all"], "unknown collective"),
            (["-d", "int4"], "unknown type"),
            (["-o", "xor"], "unknown operator"),
            (["-b", "8Q"], "not '8Q'"),
            (["-b", "-1"], "not '-1'"),
            (["-b", "2K", "-e", "1K"], "larger than -e"),
            (["reduce", "-r", "2"], "ranks are 0 to 1"),
            (["-g", "8"], "unknown option -g"),
        ]:
            self.assertIn(text, bench(*arguments, status=2).stderr)
        self.assertIn("NCCL_ALGO=rign", bench(status=1, NCCL_ALGO="rign").stderr)
        self.assertIn("cannot write /no/such/file", bench("--csv", "/no/such/file", status=1).stderr)
        self.assertIn("cannot write /dev/full", bench("-e", 8, "--json", "/dev/full", status=1).stderr)


class Files(unittest.TestCase):
    def test_csv_and_json_hold_the_tables_figures(self):
        with tempfile.TemporaryDirectory() as folder:
            as_csv, as_json = Path(folder) / "out.csv", Path(folder) / "out.json"
            row = rows_of(
                bench("reducescatter", "-b", 64, "-e", 64, "-o", "max", "--csv", as_csv, "--json", as_json).stdout
            )[0]
            records, document = list(csv.DictReader(as_csv.read_text().splitlines())), json.loads(as_json.read_text())
        self.assertEqual(
            list(records[1].values())[:8], ["reducescatter", "64", "2", "1", "default", "default", "-1", "1"]
        )
        self.assertEqual(
            [records[0][key] for key in ("op", "wrong", "ran_algorithm", "ran_protocol")],
            ["max", "0", row[13], row[14]],
        )
        self.assertEqual((document["format"], document["version"], document["complete"]), ("tutti-bench", 1, True))
        for index, column in enumerate((5, 9)):
            self.assertAlmostEqual(float(records[index]["time_us"]), float(row[column]), delta=0.51)
            self.assertAlmostEqual(document["results"][index]["time_us"], float(row[column]), delta=0.51)

    def test_a_forced_run_is_labelled_in_a_rule_files_words(self):
        text = bench("-e", 8, "--csv", "-", NCCL_ALGO="halving", NCCL_PROTO="simple").stdout
        self.assertTrue(text.splitlines()[1].startswith("allreduce,8,2,1,pat,simple,1,0,"), text)


if __name__ == "__main__":
    main()
