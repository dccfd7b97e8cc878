"""Runs jobs in NVIDIA's library on the rig of rig/rig.h, and reads from their output what it chose.

As a program: rig.py RELEASE NODES RANKS_PER_NODE WORD... prints the output of one job. rig/job.c lists the words.
"""

import os
import re
import sys
from dataclasses import dataclass

from support.job import BUILD, Process

FOLDER = BUILD / "tests" / "nccl"
ALGORITHMS = ["TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"]
PROTOCOLS = ["LL", "LL128", "SIMPLE"]
COLLECTIVES = ["Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"]

# The job can reach nothing but its own loopback, and what it leaves in /dev/shm goes with it.
SANDBOX = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec"]
SANDBOX += ['PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; mount -t tmpfs tmpfs /dev/shm; exec "$@"', "sh"]

SETTINGS = {
    "LD_LIBRARY_PATH": f"{FOLDER}:{BUILD / 'lib'}",
    "NCCL_NET_PLUGIN": "libnvidia-ml.so.1",
    "NCCL_TOPO_FILE": FOLDER / "topology.xml",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,TUNING",
    "NCCL_IB_DISABLE": 1,
    "NCCL_CUMEM_ENABLE": 1,
    "NCCL_NVLS_ENABLE": 0,
    **{f"NCCL_{name}_ENABLE": 0 for name in ["RAS", "MNNVL", "GIN", "WIN", "CUMEM_HOST"]},
}


def version(release):
    return tuple(int(part) for part in release.split("."))


def library(release):
    return BUILD / "nccl" / release / "nvidia" / "nccl" / "lib" / "libnccl.so.2"


def topology():
    """Eight GPUs on an NVSwitch, each on a PCI switch with a NIC of 400 Gb/s."""
    link = 'vendor="0x10de" device="0x0" subsystem_vendor="0x0" subsystem_device="0x0"'
    link += ' link_speed="32.0 GT/s PCIe" link_width="16"'
    switches = [
        f'<pci busid="0000:{0x30 + i:x}:00.0" class="0x060400" {link}>'
        f'<pci busid="0000:{0x10 + i:x}:00.0" class="0x030200" {link}><gpu dev="{i}" sm="90" gdr="1">'
        '<nvlink target="0000:50:00.0" count="18" tclass="0x068000"/></gpu></pci>'
        f'<pci busid="0000:{0x20 + i:x}:00.0" class="0x020700" {link}><nic><net name="nic{i}"/></nic></pci></pci>'
        for i in range(8)
    ]
    processor = 'affinity="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143"'
    processors = [f'<cpu numaid="{i}" {processor}>{"".join(switches[4 * i : 4 * i + 4])}</cpu>' for i in range(2)]
    return f'<system version="1">{"".join(processors)}</system>\n'


def start(release, nodes, local_ranks, words, **settings):
    """Returns the job's `Process`."""
    draft = FOLDER / f"topology.{os.getpid()}"
    draft.write_text(topology())
    draft.replace(SETTINGS["NCCL_TOPO_FILE"])
    job = [BUILD / "tests" / "nccl_job", library(release), nodes, local_ranks, *words]
    return Process(*SANDBOX, *job, **{**SETTINGS, **settings})


def play(release, nodes, local_ranks, words, status=0, **settings):
    """Runs a job to its end, and returns its output."""
    job = start(release, nodes, local_ranks, words, **settings)
    try:
        return job.finish(status)
    finally:
        job.close()


@dataclass(frozen=True)
class Choice:
    algorithm: str
    protocol: str
    blocks: int  # of the kernel: one for each channel
    threads: int  # in a block
    kernel: str  # its mangled name

    @property
    def cell(self):
        return self.algorithm, self.protocol


def function_rows(release):
    """The algorithm and protocol of each row in the table of device functions of NCCL 2.19 to 2.21."""
    with_parts = ["RING", "NVLS"] if version(release) < (2, 20) else ["RING", "COLLNET_DIRECT", "NVLS"]
    reductions = 5 * 10  # operators and types
    algorithms = with_parts + ["RING"] + ALGORITHMS[:6] * reductions + ["RING"] * reductions + with_parts * reductions
    return [None] + [(algorithm, protocol) for algorithm in algorithms for protocol in PROTOCOLS]


def choices(release, output):
    """What rank 0 ran for each word that launched a collective: by NCCL's log, or else by the work that it launched."""
    found = {}
    for part in output.split("rig: word ")[1:]:
        launch = re.search(r"rig: launch blocks (\d+) threads (\d+)(?: row (\d+))? kernel (\S+)", part)
        logged = re.search(r"Bytes -> Algo (\w+) proto (\w+)", part)
        if launch and launch[3]:
            cell = function_rows(release)[int(launch[3])]
        elif launch and logged and logged[1].isdigit():
            cell = ALGORITHMS[int(logged[1])], PROTOCOLS[int(logged[2])]
        else:
            cell = launch and logged and logged.groups()
        if cell:
            found[part.split()[0]] = Choice(*cell, int(launch[1]), int(launch[2]), launch[4])
    return found


if __name__ == "__main__":
    inherited = {name: value for name, value in os.environ.items() if name.startswith(("NCCL_", "TUTTI_"))}
    print(play(*sys.argv[1:4], sys.argv[4:], **inherited), end="")
