"""A real language model, split over ranks by transformers and by vLLM. make test-serving installs what this needs."""

import functools
import json
import re
import sys
import unittest

from support.hosts import isolate
from support.job import ROOT, run
from support.testing import main

NO_SANDBOX = isolate()
SETTINGS = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "COLL",
}
# Of 30 layers, each with two, for each of at least 16 tokens on 3 ranks.
LEAST_ALL_REDUCES = 30 * 2 * 16 * 3


def python(*arguments, **settings):
    """The output, and how many AllReduces Tutti has logged in it."""
    done = run(sys.executable, *arguments, timeout=1200, **SETTINGS, **settings)
    return done.stdout, done.stdout.count("AllReduce: opCount")


@functools.lru_cache(maxsize=None)
def vllm(ranks, mode, **settings):
    output, calls = python(ROOT / "tests/integration/vllm_job.py", ranks, mode, **settings)
    return re.search(r"^tokens:((?: \d+){16})$", output, re.MULTILINE)[1], calls


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Generation(unittest.TestCase):
    def test_the_example(self):
        example = ROOT / "examples/generate.py", "--json", "--tokens=16"
        launcher = "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=3"
        (alone, _), (split, calls) = python(*example), python(*launcher, *example)
        tokens = [json.loads(re.search(r'\{"tokens".*\}', output)[0])["tokens"] for output in (alone, split)]
        self.assertEqual(*tokens)
        self.assertGreaterEqual(calls, LEAST_ALL_REDUCES)

    def check_vllm(self, mode, **settings):
        tokens, calls = vllm(3, mode, TUTTI_VLLM="1", **settings)
        self.assertEqual((tokens, 0), vllm(1, "eager"))
        self.assertGreaterEqual(calls, LEAST_ALL_REDUCES)

    def test_vllm_over_tcp(self):
        self.check_vllm("eager", NCCL_SHM_DISABLE="1")

    def test_vllm_compiled(self):
        self.check_vllm("compiled")


if __name__ == "__main__":
    main()
