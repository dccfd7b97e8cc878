"""tutti run, the command's front page, and the examples."""

import os
import signal
import subprocess
import unittest
from pathlib import Path

from support.job import BUILD, SANITIZERS, TUTTI, environment, run, wait_until
from support.testing import main


def ranks_of(script, ranks=3, *options, **arguments):
    return run(TUTTI, "run", "-n", ranks, *options, "--", "sh", "-c", script, **arguments)


@unittest.skipIf(SANITIZERS, "sanitizer: a shell cannot preload a library that is built with a sanitizer")
class Run(unittest.TestCase):
    def test_each_rank_knows_its_place_and_the_job(self):
        lines = ranks_of("echo $RANK $WORLD_SIZE $NCCL_SOCKET_IFNAME $NCCL_COMM_ID $TUTTI_SECRET").stdout.splitlines()
        self.assertEqual(sorted(line[:6] for line in lines), ["0 3 lo", "1 3 lo", "2 3 lo"])
        self.assertEqual(len({line[6:] for line in lines}), 1)
        self.assertRegex(lines[0], r" 127\.0\.0\.1:\d+ [0-9a-f]{32}$")

    def test_exits_with_the_first_failure_and_stops_the_rest(self):
        done = ranks_of('[ $RANK = 1 ] && exit 7; trap "exit 9" TERM; while :; do sleep 0.1; done', status=7)
        self.assertRegex(done.stderr, r"^tutti run: rank 1 \(pid \d+\) exited with status 7\n$")
        self.assertIn("signal 9", ranks_of("[ $RANK = 0 ] || kill -9 $$", status=137).stderr)

    def test_can_let_the_others_go_on(self):
        done = ranks_of("[ $RANK = 0 ] && exit 4; sleep 1.5; echo finished", 2, "--keep-going", status=4)
        self.assertEqual(done.stdout, "finished\n")

    def test_passes_signals_on(self):
        script = 'trap "echo got; exit 0" USR1 TERM; echo ready; while :; do sleep 0.05; done'
        for number in (signal.SIGTERM, signal.SIGUSR1):
            command = [TUTTI, "run", "-n", "2", "sh", "-c", script]
            with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as job:
                self.assertEqual([job.stdout.readline(), job.stdout.readline()], ["ready\n"] * 2)
                job.send_signal(number)
                self.assertEqual(job.stdout.read(), "got\n" * 2)
            self.assertEqual(job.returncode, 0)

    def test_ending_a_job_ends_what_the_ranks_have_started(self):
        # One program is the wrapper's child, and one has left its session and ignores TERM.
        started = "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 60' & sh -c 'echo $$; exec sleep 60'; echo never"
        for ending in ("a rank fails", signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
            script = started if ending in ("a rank fails", signal.SIGKILL) else started.replace('trap "" TERM;', "")
            command = [TUTTI, "run", "-n", "2", "bash", "-c", f"[ $RANK = 0 ] && read -r line && exit 3; {script}"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with self.subTest(ending), subprocess.Popen(command, env=environment(), text=True, **pipes) as job:
                programs = [Path("/proc", job.stdout.readline().strip()) for _ in range(2)]
                self.assertTrue(all(path.exists() for path in programs))
                if ending == "a rank fails":
                    print(file=job.stdin, flush=True)
                else:
                    job.send_signal(ending)
                self.assertEqual(job.stdout.read(), "")
                wait_until(lambda programs=programs: not any(path.exists() for path in programs), "the programs' end")

    def test_a_job_that_ends_well_leaves_its_daemons_alone(self):
        daemon = int(ranks_of("sleep 60 >&- 2>&- & echo $!", 1).stdout)
        self.addCleanup(os.kill, daemon, signal.SIGKILL)
        self.assertRegex(Path(f"/proc/{daemon}/status").read_text(), r"State:\s+[RSD]")

    def test_binds_ranks_to_different_processors(self):
        lines = ranks_of("grep Cpus_allowed_list /proc/self/status", 2, "--bind").stdout.splitlines()
        self.assertEqual(len(set(lines)), min(2, int(run("nproc").stdout)))


class Usage(unittest.TestCase):
    def test_mistakes_are_named(self):
        cases = [
            (["run", "true"], 2, "-n 4"),
            (["run", "-n", "0", "true"], 2, "not '0'"),
            (["run", "-n", "2"], 2, "name the program"),
            (["run", "--fake-gpus", "0", "true"], 2, "--fake-gpus"),
            (["run", "--ranks"], 2, "needs a value"),
            (["run", "-n", "2", "--wat", "true"], 2, "unknown option --wat"),
            (["run", "-n", "2", "/no/such/program"], 127, "cannot run /no/such/program: No such file"),
            (["launch"], 2, "unknown command 'launch'"),
        ]
        for arguments, status, text in cases:
            self.assertEqual(run(TUTTI, *arguments, status=status).stderr.count(text), 1, arguments)

    def test_every_command_has_help_with_examples(self):
        commands = [line.split()[0] for line in run(TUTTI, "--help").stdout.splitlines() if line.startswith("  ")]
        self.assertGreaterEqual(len(commands), 2)
        for command in commands:
            self.assertRegex(run(TUTTI, command, "--help").stdout, rf"(?s)^Usage: tutti {command}.*Examples:")
        self.assertRegex(run(TUTTI, "--version").stdout, r"^tutti \d+\.\d+\.\d+\n$")


class Examples(unittest.TestCase):
    def test_each_way_of_starting(self):
        examples = BUILD / "examples"
        self.assertEqual(run(TUTTI, "run", "-n", 4, examples / "launched").stdout.count("add up to 6\n"), 4)
        self.assertEqual(run(examples / "processes").stdout.count("gathered 0 10 20 30\n"), 4)
        self.assertEqual(run(examples / "threads").stdout.count("average is 1.5\n"), 4)
        self.assertIn("rank 0 received 30\nrank 1 received 0\n", run(examples / "one_thread").stdout)

    def test_without_a_launcher_the_error_says_what_to_do(self):
        self.assertIn("tutti run", run(BUILD / "examples" / "launched", status=1).stderr)


if __name__ == "__main__":
    main()
