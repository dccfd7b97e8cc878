"""srun, Open MPI's and MPICH's mpirun, and torchrun, each really starting ranks on hosts in network namespaces."""

import os
import re
import shlex
import shutil
import unittest
from pathlib import Path

from support.hosts import Host, Switch, isolate, name_hosts
from support.job import BUILD, TUTTI, wait_until
from support.testing import TestCase, main

NO_SANDBOX = isolate()
IS_REAL_ROOT = Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]
LAUNCHED = BUILD / "examples" / "launched"
BENCH = (TUTTI, "bench", "-b", "8", "-e", "1K", "--iters", "2")
TORCHRUN = shutil.which("torchrun")
OPEN_MPI = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")

SLURM_CONF = """
ClusterName=test
SlurmctldHost=alpha(10.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
MpiDefault=none
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=alpha NodeAddr=10.0.0.1 CPUs=4
NodeName=node08 NodeAddr=10.0.0.2 CPUs=4
NodeName=node09 NodeAddr=10.0.0.3 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Launchers(TestCase):
    def setUp(self):
        switch, self.hosts = Switch(self), [Host(self, name) for name in ("alpha", "node08", "node09")]
        self.alpha = self.hosts[0]
        for number, host in enumerate(self.hosts, 1):
            switch.connect(host, "eth0", f"10.0.0.{number}/24")
        name_hosts({host: f"10.0.0.{number}" for number, host in enumerate(self.hosts, 1)})

    def check(self, launchers, ranks, name, root, over_tcp):
        """Runs a program, the benchmark and the doctor. `launchers` has a host and a command for each to start."""

        def output_of(*program):
            started = [host.start(*command, *program, TUTTI_INIT_TIMEOUT=60) for host, command in launchers]
            return "".join(process.finish() for process in started)

        output = output_of(LAUNCHED)
        for rank in range(ranks):
            self.assertIn(f"rank {rank} of {ranks}: the ranks add up to {sum(range(ranks))}", output)
        self.assertRegex(output_of(*BENCH), r"(?m)^ *1024 ")
        report = output_of(TUTTI, "doctor")
        self.assertRegex(report, rf"{name} +rank 0 of {ranks}\n +root +{root}")
        self.assertRegex(report, rf"rank 0 .* and {over_tcp} over TCP")
        self.assertIn("No problems found", report)

    def remote_shell(self):
        """Stands in for ssh: it runs a command on another host, in a fresh environment."""
        cases = "".join(f"  {host.name}) enter={shlex.quote(' '.join(host.nsenter))} ;;\n" for host in self.hosts)
        script = self.new_folder() / "shell"
        script.write_text(f'#!/bin/sh\ncase $1 in\n{cases}esac\nshift\nexec env -i PATH="$PATH" $enter sh -c "$*"\n')
        script.chmod(0o755)
        return script

    def start_slurm(self):
        if not IS_REAL_ROOT:
            self.skipTest("root: Slurm's daemons need it")
        folder = self.new_folder()
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        files = [f"--{kind}={folder}/munge.{kind}" for kind in ("socket", "pid-file", "seed-file")]
        self.alpha.start("munged", "--foreground", f"--key-file={folder}/key", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        slurm = ("env", f"SLURM_CONF={folder}/slurm.conf")
        controller = self.alpha.start(*slurm, "slurmctld", "-D")
        wait_until(lambda: "Running as primary" in controller.output(), "slurmctld")
        for host in self.hosts:
            host.start(*slurm, "slurmd", "-D")
        idle = (*slurm, "sinfo", "--noheader", "--format=%D %T")
        wait_until(lambda: self.alpha.start(*idle).finish() == "3 idle\n", "Slurm's nodes")
        return slurm

    def test_srun(self):
        slurm = self.start_slurm()
        srun, salloc = (*slurm, "srun"), (*slurm, "salloc", "-N", "3")
        self.check([(self.alpha, (*srun, "-N1", "-n3"))], 3, "Slurm", "127.0.0.1:", 0)
        self.check([(self.alpha, (*srun, "-N3", "-n5"))], 5, "Slurm", r"10.0.0.1:\d+ \(from SLURM_STEP_NODELIST", 3)
        part_of_a_job = (*salloc, "srun", "--mpi=pmi2", "-N2", "-n2", "-w", "node[08-09]")
        self.check([(self.alpha, part_of_a_job)], 2, "Slurm", "10.0.0.2:", 1)

    def test_srun_with_fake_gpus_on_several_hosts(self):
        srun = (*self.start_slurm(), "srun", "-N3", "-n3", TUTTI, "run", "--fake-gpus", "1")
        self.assertEqual(self.alpha.start(*srun, *BENCH, "--device", "cuda").finish().count("Tutti fake GPU"), 3)

    def test_mpirun_in_a_slurm_job(self):
        salloc = (*self.start_slurm(), "salloc", "-N", "3", "-n", "3")
        root = r"10.0.0.1:\d+ \(from SLURM_JOB_NODELIST"
        self.check([(self.alpha, (*salloc, *OPEN_MPI, "--map-by", "node", "-n", "3"))], 3, "Open MPI", root, 2)
        self.check([(self.alpha, (*salloc, "mpirun.mpich", "-n", "3"))], 3, "MPICH", root, 2)

    def test_open_mpi(self):
        self.check([(self.alpha, (*OPEN_MPI, "-n", "3"))], 3, "Open MPI", "127.0.0.1:", 0)
        across = (*OPEN_MPI, "--mca", "plm_rsh_agent", self.remote_shell(), "--host", "alpha:2,node08:1", "-n", "3")
        self.assertIn("set NCCL_COMM_ID=host:port", self.alpha.start(*across, LAUNCHED).finish(1))
        self.check([(self.alpha, (*across, "-x", "NCCL_COMM_ID=alpha:5000"))], 3, "Open MPI", "10.0.0.1:5000", 1)

    def test_mpirun_inside_tutti_run_and_around_it(self):
        fake_gpus = (TUTTI, "run", "--fake-gpus", "2")
        for mpirun in ((*OPEN_MPI, "-n", "3"), ("mpirun.mpich", "-n", "3")):
            for command in ((*fake_gpus, "-n", "1", *mpirun), (*fake_gpus, *mpirun), (*mpirun, *fake_gpus)):
                table = self.alpha.start(*command, *BENCH, "--device", "cuda").finish()
                self.assertEqual(re.findall(r"device +(\d) \[cuda\] Tutti fake GPU", table), ["0", "1", "0"], command)

    def test_mpich(self):
        self.check([(self.alpha, ("mpirun.mpich", "-n", "3"))], 3, "MPICH", "127.0.0.1:", 0)
        across = ("mpirun.mpich", "-launcher", "rsh", "-launcher-exec", self.remote_shell(), "-n", "3")
        across += ("-hosts", "alpha:2,node08:1", "-genv", "MASTER_ADDR", "alpha")
        self.check([(self.alpha, across)], 3, "MPICH", "10.0.0.1:22500", 1)

    @unittest.skipUnless(TORCHRUN, "there is no torchrun on the path; 'pip install torch' adds it")
    def test_torchrun(self):
        torchrun = (TORCHRUN, "--nproc-per-node=2", "--no-python")
        self.check([(self.alpha, (*torchrun, "--standalone"))], 2, "RANK and WORLD_SIZE", r".*\(from MASTER_ADDR", 0)
        nodes = [
            (host, (*torchrun, "--nnodes=2", f"--node-rank={node}", "--master-addr=alpha"))
            for node, host in enumerate(self.hosts[:2])
        ]
        self.check(nodes, 4, "RANK and WORLD_SIZE", "10.0.0.1:22500", 2)


if __name__ == "__main__":
    main()
