"""The protocols that tutti trace infers from kernels, against those that one release of NVIDIA's library chose.

Usage: test_kernel_protocols.py RELEASE [unittest's arguments]
"""

import json
import sys

import rig
from support.job import TUTTI, run
from support.testing import ScratchTest, main

RELEASE = sys.argv.pop(1)
RANKS = 4
WORDS = [
    f"{collective}:{1 << power}" for collective in rig.COLLECTIVES for power in (6, 10, 12, 13, 14, 15, 17, 20, 28)
]


class Kernels(ScratchTest):
    def infer(self, word, choice):
        """The row for a profile of one launch."""
        collective, size = word.split(":")
        count = int(size) // (RANKS if collective in ("AllGather", "ReduceScatter") else 1)
        args = {"grid": [choice.blocks, 1, 1], "block": [choice.threads, 1, 1], "Collective name": collective}
        args.update({"In msg nelems": count, "Out msg nelems": count, "dtype": "Byte", "Group size": RANKS})
        event = {"ph": "X", "cat": "kernel", "name": choice.kernel, "ts": 0, "dur": 1, "args": args}
        (row,) = json.loads(run(TUTTI, "trace", "--json", self.write("profile", json.dumps([event]))).stdout)["calls"]
        return row

    def test_what_is_inferred_is_what_ran(self):
        inferred = set()
        cases = [(1, {"NCCL_PROTO": protocol, "NCCL_ALGO": "Ring"}) for protocol in rig.PROTOCOLS]
        cases += [(RANKS, {"NCCL_PROTO": protocol}) for protocol in rig.PROTOCOLS] + [(1, {"NCCL_NVLS_ENABLE": 1})]
        for nodes, settings in cases:
            choices = rig.choices(RELEASE, rig.play(RELEASE, nodes, RANKS // nodes, WORDS, **settings))
            self.assertGreater(len(choices), len(WORDS) / 2)
            for word, choice in choices.items():
                row = self.infer(word, choice)
                self.assertEqual(row["collective"], word.split(":")[0])
                self.assertIn(row["algo"], (choice.algorithm, "unknown"), (word, choice))
                self.assertIn(row["proto"], (choice.protocol, "unknown"), (word, choice))
                if choice.algorithm == "RING" and choice.protocol != "LL128" and int(word.split(":")[1]) >= 1 << 17:
                    self.assertEqual(row["proto"], choice.protocol, (word, choice))
                inferred.add(row["proto"])
        self.assertEqual(inferred, {*rig.PROTOCOLS, "unknown"})


if __name__ == "__main__":
    main()
