"""tutti compare, on runs and traces whose differences are known."""

import itertools
from pathlib import Path

from nccl_tests_text import HEADER, log, output, preamble, start
from support.job import TUTTI, run
from support.testing import ScratchTest, main
from test_trace_command import Page, call, flat, trace_text

TIMES = {1 << power: 20 + (1 << power) / 4e4 for power in range(16, 26)}


def scaled(factor, least=0):
    return {size: us * (factor if size >= least else 1) for size, us in TIMES.items()}


def compare(*arguments, status=0):
    return flat(run(TUTTI, "compare", *arguments, status=status).stdout)


class Runs(ScratchTest):
    seeds = itertools.count()

    def runs(self, folder, times=TIMES, repeats=3, name="run", **options):
        for repeat in range(repeats):
            self.write(f"{folder}/{name}{repeat}.log", output(times, seed=next(self.seeds), **options))
        return folder


class BeforeAndAfter(Runs):
    def test_a_regression_and_what_else_changed(self):
        top = log("NCCL_BUFFSIZE set by environment to 4096.") + log("NCCL_ALGO set by environment to Tree")
        sides = self.runs("a"), self.runs("b", scaled(1.4, 8 << 20), release=22803, top=top)
        report = compare(*sides, status=1)
        self.assertIn("Regression: of 10 sizes compared, 3 got slower and 0 faster", report)
        self.assertRegex(report, r"1\.(39|40|41) times slower from 8 MiB to 32 MiB")
        for change in ("from 2.27.3 to 2.28.3", "NCCL_BUFFSIZE=4096", "from default to tree/any"):
            self.assertIn(change, report)
        self.assertIn("times faster from 8 MiB", compare(*reversed(sides)))
        self.assertIn("No regression", compare(*sides, "--min-change", 50))

    def test_the_log_shows_where_the_algorithm_changed(self):
        for side, switch in (("a", 1 << 20), ("b", 8 << 20)):
            text = output({size: us * (1.5 if 1 << 20 <= size < switch else 1) for size, us in TIMES.items()})
            for size in TIMES:
                choice = f"AllReduce: {size} Bytes -> Algo {'TREE' if size < switch else 'RING'} proto SIMPLE"
                text = text.replace(start(size), log(choice + " channel{Lo..Hi}={0..3}") + start(size))
            self.write(side, text)
        report = compare("a", "b", status=1)
        self.assertIn("1.50 times slower from 1 MiB to 4 MiB", report)
        self.assertEqual(report.count("ring/simple, 4 channels -> tree/simple, 4 channels"), 3)

    def test_single_runs(self):
        self.runs("a", repeats=1), self.runs("b", scaled(1.4, 8 << 20), repeats=1)
        self.assertIn("3 got slower", compare("a/run0.log", "b/run0.log", status=1))

    def test_noise_is_no_regression(self):
        for noise, repeats, _ in itertools.product((0.01, 0.1, 0.3), (1, 3), range(8)):
            sides = [self.runs(f"{side}{repeats}", repeats=repeats, noise=noise) for side in "ab"]
            self.assertIn("No regression", compare(*sides))

    def test_settings_and_releases_within_a_side_are_not_pooled(self):
        for side, factor in (("a", 1), ("b", 1.3)):
            self.runs(side, name="default"), self.runs(side, scaled(2 * factor), name="tree")
        self.assertRegex(compare("a", "b", status=1), r"10 got slower.* tree/any 1\.(29|30|31) times slower")
        self.runs("c"), self.runs("c", scaled(2), name="new", release=22803), self.runs("d", release=22903)
        self.assertIn("Not compared", compare("c", "d", status=2))

    def test_wrong_results_and_failures_are_regressions(self):
        self.write("wrong", output(TIMES).replace("0 OK", "3 FAILED"))
        self.write("failed", preamble(2, 2) + HEADER + "1gpu: Test NCCL failure common.cu:1 'internal error'\n")
        self.assertIn("gave wrong results", compare(self.runs("a"), "wrong", status=1))
        self.assertIn("1 run failed", compare("a", "failed", status=1))

    def test_what_cannot_be_compared_is_no_pass(self):
        self.runs("a"), self.runs("wider", hosts="abcd")
        self.write("trace", trace_text(0, 1, [call(1, 0, 1)]))
        for arguments in (["a", "wider"], ["a", "absent"], ["a", "trace"], ["a"], ["a", "-"], ["--hosts", "a"]):
            self.assertNotEqual(run(TUTTI, "compare", *arguments, status=2).stderr, "")

    def test_the_page(self):
        top = log("NCCL_NET set by environment to <script>x</script>")
        compare(self.runs("a"), self.runs("b", scaled(1.4), top=top), "--html", "page.html", status=1)
        page = Page(Path("page.html").read_text())
        self.assertEqual((page.tags.count("figure"), page.tags.count("script")), (1, 0))
        self.assertIn("NCCL_NET=<script>x</script>", page.text)


class Traces(ScratchTest):
    def job(self, folder, large_us, name="AllReduce_Sum_f32_RING", **header):
        calls = [call(seq, 1e4 * seq, 50 + seq % 3, size=1024) for seq in range(1, 11)]
        calls += [call(seq, 1e4 * seq, large_us + seq % 3, name) for seq in range(11, 21)]
        for rank in range(2):
            self.write(f"{folder}/{rank}.json", trace_text(rank, 2, calls, **header))
        return folder

    def test_a_slower_size_with_another_algorithm(self):
        before = self.job("a", 1000, library="NCCL 2.27.3")
        report = compare(before, self.job("b", 1500, "AllReduce_Sum_f32_TREE", library="NCCL 2.28.3"), status=1)
        self.assertRegex(report, "1 got slower.* from 2.27.3 to 2.28.3.* 1.50 times slower at 3.81 MiB")
        self.assertIn("RING/SIMPLE -> TREE/SIMPLE", report)
        self.assertIn("No regression: of 2 sizes", compare(before, self.job("c", 1020)))

    def test_logs_show_a_new_network(self):
        self.write("a", log("Using network IB"))
        self.write("b", log("NET/IB : No device found.") + log("Using network Socket"))
        self.assertIn("The network went from IB to Socket", compare("a", "b", status=1))


class Hosts(Runs):
    def pairs(self, factor, hosts="abcdef", least=0):
        folder = f"pairs{next(self.seeds)}"
        for pair in itertools.combinations(hosts, 2):
            names = [f"node-{host}" for host in pair]
            text = output(scaled(factor("".join(pair)) or 1, least), hosts=names, seed=next(self.seeds), noise=0.02)
            failed = text[: text.index(HEADER)] + HEADER + "x: Test NCCL failure common.cu:1 'remote error'\n"
            self.write(f"{folder}/{'_'.join(names)}.log", text if factor("".join(pair)) else failed)
        return folder

    def test_the_bad_node(self):
        for hosts, least in (("abcdef", 0), ("abd", 0), ("abcdef", 1 << 20)):
            report = compare("--hosts", self.pairs(lambda pair: 2.5 if "d" in pair else 1, hosts, least), status=1)
            self.assertRegex(
                report, rf"Bad node: node-d\. .* all {len(hosts) - 1} pairs with it are 2\.[45]\d times slower"
            )
            self.assertEqual(report.count("node-"), 1)

    def test_two_bad_nodes_of_which_one_fails(self):
        report = compare("--hosts", self.pairs(lambda pair: 0 if "a" in pair else 2 if "e" in pair else 1), status=1)
        self.assertRegex(report, "node-e. .* all 4 pairs with it are .* node-a. Runs fail .* all 5 pairs")
        self.assertEqual(report.count("node-"), 2)

    def test_one_slow_pair_blames_no_host(self):
        report = compare("--hosts", self.pairs(lambda pair: 2 if pair == "bc" else 1), status=1)
        self.assertRegex(report, "times slower: node-b node-c. No single host explains")
        self.assertNotIn("Bad node", report)

    def test_a_healthy_cluster_and_the_page(self):
        self.assertIn("No bad node", compare("--hosts", self.pairs(lambda pair: 1), "--html", "page.html"))
        page = Page(Path("page.html").read_text())
        self.assertEqual(page.tags.count("figure"), 1)
        self.assertIn("node-f", page.text)


if __name__ == "__main__":
    main()
