"""Files that Tutti 0.1.0 wrote, in version 1 of each format. They must always load, so never regenerate them."""

import os
import shutil
from pathlib import Path

from support.job import TUTTI, run
from support.testing import ScratchTest, main

SAMPLES = Path(__file__).resolve().parent / "version1"
BENCH = "tutti bench -n 2 -b 1K -e 4K -f 4 --iters 2 -w 0 --csv -"


def output(*arguments, **variables):
    done = run(TUTTI, *arguments, **variables)
    assert done.stderr == "", done.stderr
    return done.stdout


def words(text):
    return " ".join(text.split())


class VersionOne(ScratchTest):
    def test_traces(self):
        summary = words(output("trace", "--arrivals", SAMPLES / "traces"))
        self.assertIn("2 traces of 1 communicator, with 50 records over 759 µs", summary)
        self.assertIn("AllReduce 2 4 KiB HALVING SIMPLE 1 model 6 81.3 µs 13.6 µs 3% 0.31 0.31", summary)
        self.assertIn("rank 0 costs the most: it arrives last at 11 of 25 calls", summary)

    def test_results_and_the_json_of_bench(self):
        expected = (SAMPLES / "results.csv").read_text()
        self.assertEqual(output("results", SAMPLES / "results.csv"), expected)
        header, *rows = expected.splitlines()
        self.assertEqual(
            output("results", SAMPLES / "bench.json").splitlines(),
            [header + ",library,settings,hosts", *(row + ",Tutti 0.1.0,," for row in rows)],
        )

    def test_the_csv_of_bench(self):
        self.assertEqual(
            output("results", SAMPLES / "bench.csv").splitlines()[1:],
            [
                "allreduce,1024,2,1,default,default,-1,0,58.722,float,sum,ok,pat,ll,1,,,",
                "allreduce,1024,2,1,default,default,-1,1,4.391,float,sum,ok,pat,ll,1,,,",
                "allreduce,4096,2,1,default,default,-1,0,41.968,float,sum,ok,pat,simple,1,,,",
                "allreduce,4096,2,1,default,default,-1,1,0.791,float,sum,ok,pat,simple,1,,,",
            ],
        )

    def test_a_sweep_is_read_and_resumed(self):
        files = sorted((SAMPLES / "sweep" / "results").iterdir())
        rows = [row for path in files for row in path.read_text().splitlines()[1:]]
        self.assertEqual(len(rows), 16)
        self.assertEqual(output("results", SAMPLES / "sweep").splitlines()[1:], rows)
        shutil.copytree(SAMPLES / "sweep", "sweep")
        flags = "-o sweep -r 3 --algorithms ring --protocols simple --channels -1 --"
        run(TUTTI, "sweep", *flags.split(), *BENCH.split(), PATH=f"{TUTTI.parent}:{os.environ['PATH']}")
        resumed = output("results", "sweep").splitlines()[1:]
        self.assertEqual(len(resumed), 24)
        self.assertEqual([row for row in rows if row not in resumed], [])

    def test_rules(self):
        choices = output("plugin", "explain", "csv", "-n", 8, NCCL_TUNER_CONFIG_FILE=str(SAMPLES / "rules.csv"))
        self.assertIn("AllReduce 11265 352K TREE LL 4", words(choices))

    def test_a_model(self):
        choices = output("plugin", "explain", "model", "-n", 8, TUTTI_TUNER_MODEL=str(SAMPLES / "tuner.model"))
        self.assertIn("AllReduce 8193 399265 TREE LL 4", words(choices))


if __name__ == "__main__":
    main()
