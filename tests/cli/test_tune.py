"""tutti tune on seeded sweeps whose answer is known."""

import math
import re
from pathlib import Path

from support.job import TUTTI, run
from support.testing import ScratchTest, main
from synthetic import HEADER, SIZES, Noise, no_gain, planted, sweep

WINNER = ("tree", "ll", 4)
GAIN = planted(1.3, WINNER, 1 << 14, 1 << 18)
CLUSTERS = 30  # each is a sweep of its own, told apart by its rank count


def rules_in(path):
    return [line.split(",") for line in Path(path).read_text().splitlines() if not line.startswith("#")]


def explain(plugin, ranks, **variables):
    """The sizes and setting of each of the plugin's choices for AllReduce."""
    lines = run(TUTTI, "plugin", "explain", plugin, "-n", ranks, **variables).stdout.splitlines()
    return [" ".join(line.split()[1:]) for line in lines if line.startswith("AllReduce") and line.count("default") < 3]


class Tune(ScratchTest):
    def tune(self, rows, *flags, header=HEADER, status=0):
        self.done = run(TUTTI, "tune", self.write("in.csv", [header, *rows]), "-o", "rules.csv", *flags, status=status)
        return rules_in("rules.csv") if status == 0 else None

    def tune_many(self, noise, speed):
        return self.tune(row for seed in range(CLUSTERS) for row in sweep(seed, noise, speed, ranks=seed + 2))


class Rules(Tune):
    def test_pure_noise_gives_no_rules(self):
        kinds = [
            Noise(0.1),
            Noise(0.3, placements=1),
            Noise(0.05, repeats=2),
            Noise(0.05, repeats=1),
            Noise(0.15, repeats=1, placements=1),
        ]
        for noise in [*kinds, Noise(run=0.05), Noise(outliers=0.05), Noise(outliers=0.05, repeats=1)]:
            self.assertEqual(self.tune_many(noise, no_gain), [], noise)
            verdicts = re.findall("The default is right|Too noisy to tell", self.done.stdout)
            self.assertEqual(len(verdicts), CLUSTERS)

    def test_the_default_is_right_only_where_a_gain_would_have_shown(self):
        self.tune_many(Noise(0.02), no_gain)
        self.assertEqual(self.done.stdout.count("The default is right"), CLUSTERS)
        self.tune_many(Noise(0.3), no_gain)
        self.assertEqual(self.done.stdout.count("Too noisy to tell"), CLUSTERS)

    def test_the_runs_that_it_asks_for_do_tell(self):
        speed, found = planted(1.2, WINNER, 0, 1 << 30), 0
        for seed in range(10):
            if not self.tune(sweep(seed, Noise(0.4), speed)):
                self.assertIn("too noisy", Path("rules.csv").read_text())
                more = int(re.search(r"About (\d+) more run", self.done.stdout)[1])
                self.assertLess(more, 200)
                self.tune(sweep(seed, Noise(0.4, repeats=3 + more), speed))
            found += any(rule[3:6] == ["tree", "ll", "4"] for rule in rules_in("rules.csv"))
        self.assertGreaterEqual(found, 5)

    def test_a_rule_from_one_size_reaches_around_it(self):
        (rule,) = self.tune(row for row in sweep(1, Noise(), GAIN) if ",65536," in row)
        self.assertEqual(rule[1:3], ["52429", "81920"])
        self.assertIn("Only one size was measured", self.done.stderr)

    def test_a_planted_gain_is_found(self):
        for noise in (
            Noise(),
            Noise(0.05, repeats=2),
            Noise(0.04, repeats=1),
            Noise(outliers=0.03),
            Noise(outliers=0.03, repeats=2),
        ):
            rules = [rule for rule in self.tune_many(noise, GAIN) if rule[3:7] == ["tree", "ll", "4", "1"]]
            self.assertEqual({int(rule[7]) for rule in rules}, set(range(2, CLUSTERS + 2)), noise)

    def test_rules_are_few_contiguous_and_read_by_the_plugin(self):
        def speed(setting, size):
            return {WINNER: 1.5 if size <= 4096 else 0.5, ("ring", "ll", -1): 1.25 if size <= 1 << 16 else 0.5}.get(
                setting, 1
            )

        first, second = self.tune(sweep(1, Noise(0.005), speed))
        self.assertEqual(
            (first[:2], first[3:], second[3:]),
            (["allreduce", "0"], ["tree", "ll", "4", "1", "8"], ["ring", "ll", "-1", "1", "8"]),
        )
        self.assertEqual(int(first[2]) + 1, int(second[1]))
        self.assertTrue(4096 <= int(first[2]) < 5800 and 1 << 16 <= int(second[2]) < 92700, (first, second))
        printed = float(re.search(r"2 rules give (\S+)x", self.done.stdout)[1])
        self.assertAlmostEqual(printed, (1.5**5 * 1.25**4) ** (1 / len(SIZES)), delta=0.005)
        self.assertEqual(len(explain("csv", 8, NCCL_TUNER_CONFIG_FILE="rules.csv")), 2)
        self.assertEqual(explain("csv", 7, NCCL_TUNER_CONFIG_FILE="rules.csv"), [])

    def test_a_small_gain_needs_a_lower_threshold(self):
        rows = sweep(1, Noise(0.003), planted(1.04, WINNER, 1 << 14, 1 << 18))
        self.assertEqual(self.tune(rows), [])
        self.assertEqual(len(self.tune(rows, "--min-gain", "3%")), 1)

    def test_a_size_that_loses_splits_a_rule(self):
        rules = self.tune(
            sweep(
                1,
                Noise(0.003),
                lambda setting, size: GAIN(setting, size) * (0.74 if (setting, size) == (WINNER, 1 << 16) else 1),
            )
        )
        self.assertTrue(len(rules) == 2 and int(rules[0][2]) < 1 << 16 < int(rules[1][1]), rules)

    def test_one_size_needs_repeats(self):
        speed = planted(2.4, WINNER, 1 << 19, 1 << 19)
        self.assertEqual(len(self.tune(sweep(1, Noise(), speed))), 1)
        self.assertEqual(self.tune(sweep(1, Noise(repeats=1), speed)), [])
        self.assertIn("may be an outlier", self.done.stderr)

    def test_types_are_never_pooled(self):
        loss = planted(0.9, WINNER, 0, 1 << 30)
        rows = [row + ",float" for row in sweep(1, Noise(), GAIN)] + [row + ",half" for row in sweep(2, Noise(), loss)]
        self.assertEqual(self.tune(rows, header=HEADER + ",type"), [])
        self.assertEqual(len(self.tune(rows, "--type", "float32", header=HEADER + ",type")), 1)
        apart = [row for row in rows if ("default" in row) == ("half" in row)]
        self.tune(apart, header=HEADER + ",type", status=1)

    def test_a_pair_that_was_ever_wrong_gets_no_rule(self):
        rows = [row + ",ok" for row in sweep(1, Noise(), GAIN)] + ["allreduce,256,8,1,tree,ll,16,0,20,wrong"]
        self.assertEqual(self.tune(rows, header=HEADER + ",check"), [])
        self.assertIn("tree/ll gave wrong results", self.done.stderr)

    def test_no_gain_over_a_default_that_ran_the_same(self):
        rows = [row + ",tree,ll,4" for row in sweep(1, Noise(), GAIN) if "default" in row or "tree,ll,4" in row]
        self.assertEqual(self.tune(rows, header=HEADER + ",ran_algorithm,ran_protocol,ran_channels"), [])

    def test_ll128_comes_with_a_warning(self):
        rows = sweep(1, Noise(), GAIN)
        self.tune(rows)
        self.assertEqual(self.done.stderr, "")
        self.tune(row.replace(",ll,", ",ll128,") for row in rows)
        self.assertIn("LL128 is unsafe", self.done.stderr)

    def test_high_noise_comes_with_a_warning(self):
        self.tune(sweep(1, Noise(0.3)))
        self.assertIn("only large gains can be seen", self.done.stderr)

    def test_refusals_leave_the_old_file(self):
        rows = sweep(1, Noise(), GAIN)
        cases = [
            (sweep(1, Noise(), GAIN, ranks=1), ["--ranks", 8], "had one rank"),
            ([row for row in rows if "default" not in row], [], "no run of the default"),
            ([row for row in rows if "default" in row], [], "only the default"),
            ([row.replace("allreduce", "alltoall") for row in rows], [], "tuners are not asked"),
            ([row.replace(",8,1,", ",8,,") for row in rows], [], "add --ranks and --nodes"),
            ([row.replace("tree", "Direct") for row in rows if "ring" not in row], [], "no rule can name"),
            (rows, ["absent"], "cannot read absent"),
            (rows, ["--html", "absent/page.html"], "cannot write absent/page.html"),
        ]
        for some, flags, cause in cases:
            self.write("rules.csv", "old")
            self.tune(some, *flags, status=1)
            self.assertIn(cause, self.done.stderr)
            self.assertEqual(sorted(path.name for path in Path().iterdir()), ["in.csv", "rules.csv"])
            self.assertEqual(Path("rules.csv").read_text(), "old")

    def test_usage(self):
        self.write("rules.csv", "by hand")
        for arguments in (
            [],
            ["-n", 1],
            ["-n", 2],
            ["a", "--verify"],
            ["a", "--min-gain", "x"],
            ["rules.csv", "-o", "rules.csv"],
        ):
            run(TUTTI, "tune", *arguments, status=2)
        self.assertEqual(Path("rules.csv").read_text(), "by hand")


class Model(Tune):
    def test_it_serves_clusters_between_those_measured(self):
        rows = []
        for ranks in (3, 4, 6):
            for size in (8 * 4**step for step in range(11)):
                rows.append(f"allreduce,{size},{ranks},1,default,default,-1,0,{10 + size / 1000}")
                rows.append(f"allreduce,{size},{ranks},1,ring,ll,-1,0,{(ranks - 1) + size / 500}")
        self.tune(rows, "--model", "model.txt")
        (choice,) = explain("model", 5, TUTTI_TUNER_MODEL="model.txt")
        first, last, *setting = choice.split()
        self.assertEqual((first, setting), ("1", ["RING", "LL", "default"]))
        self.assertAlmostEqual(int(last), (10 / 1.05 - 4) / (0.002 - 0.001 / 1.05), delta=10)
        self.assertEqual(explain("model", 16, TUTTI_TUNER_MODEL="model.txt"), [])

    def test_its_error_is_of_sizes_left_out(self):
        def quality(rows):
            self.tune(rows, "--model", "model.txt")
            return [
                float(number) for number in re.search(r"error is (\S+)% .* give (\S+)x,", self.done.stdout).groups()
            ]

        error, gain = quality(sweep(1, Noise(0.002), planted(1.3, WINNER, 0, 1 << 30)))
        self.assertLess(error, 0.5)
        self.assertAlmostEqual(gain, 1.3, delta=0.01)
        # Lines through every point would fit this perfectly, but cannot foresee one.
        zigzag = [
            f"allreduce,{size},8,1,{label},0,{20 * (1 + math.log2(size) % 2)}"
            for size in SIZES
            for label in ("default,default,-1", "ring,ll,-1")
        ]
        self.assertGreater(quality(zigzag)[0], 30)


class Page(Tune):
    def test_it_stands_alone_and_has_every_series(self):
        rules = self.tune(sweep(1, Noise(), GAIN), "--html", "page.html")
        page = Path("page.html").read_text()
        self.assertNotRegex(page, r"<script|<link|src=|href=|url\(")
        for name in ("default", "with the rules", "tree/ll, 4 channels", "ring/simple"):
            self.assertEqual(page.count(f"<title>{name}: "), 2 * len(SIZES))
        self.assertIn(",".join(rules[0]), page)


if __name__ == "__main__":
    main()
