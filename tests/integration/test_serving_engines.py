"""A real language model, split over ranks by transformers and by vLLM. make test-serving installs what this needs."""

import json
import re
import shutil
import sys
import tempfile
import time
import unittest
from pathlib import Path

from support.hosts import Host, Switch, isolate, name_hosts
from support.job import ROOT, run
from support.testing import TestCase, main

NO_SANDBOX = isolate()
SETTINGS = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": None,  # or each process would compile vLLM's source again
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "COLL,TUNING",
}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# vLLM gets the model's first layers alone, since it takes many minutes to compile all 30.
VLLM_LAYERS = 2
# Two for each of 16 tokens, on each of 3 ranks.
ALL_REDUCES_A_LAYER = 2 * 16 * 3
LIMIT_S = 600


def python(*arguments, **settings):
    return run(sys.executable, *arguments, timeout=LIMIT_S, **SETTINGS, **settings).stdout


def count_all_reduces(output):
    return output.count("AllReduce: opCount")


def copy_first_layers(folder):
    from huggingface_hub import try_to_load_from_cache
    from safetensors.numpy import save_file
    from safetensors.torch import load_file

    source = Path(try_to_load_from_cache(MODEL, "config.json")).parent
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": VLLM_LAYERS}))
    weights = {
        name: tensor.float().numpy()
        for name, tensor in load_file(source / "model.safetensors").items()
        if not name.startswith("model.layers.") or int(name.split(".")[2]) < VLLM_LAYERS
    }
    save_file(weights, folder / "model.safetensors")


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Example(unittest.TestCase):
    def test_three_ranks_give_the_tokens_of_one_process(self):
        example = ROOT / "examples/generate.py", "--json", "--tokens=16"
        launcher = "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=3"
        alone, split = python(*example), python(*launcher, *example)
        self.assertEqual(*[json.loads(re.search(r'\{"tokens".*\}', output)[0])["tokens"] for output in (alone, split)])
        self.assertGreaterEqual(count_all_reduces(split), 30 * ALL_REDUCES_A_LAYER)


@unittest.skipIf(NO_SANDBOX, NO_SANDBOX)
class Vllm(TestCase):
    FLAGS = "--dtype=float32", "--max-model-len=128", "--max-num-batched-tokens=128", "--max-num-seqs=1"

    @classmethod
    def setUpClass(cls):
        model = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        copy_first_layers(model)
        cls.job = ROOT / "tests/integration/vllm_job.py", f"--model={model}", *cls.FLAGS
        cls.alone = python(*cls.job, "--enforce-eager")

    def check(self, output):
        (tokens, scores), (own_tokens, own_scores) = (
            json.loads(re.search(r"generated: (\[.*\]\])", text)[1]) for text in (self.alone, output)
        )
        self.assertEqual(own_tokens, tokens)
        self.assertLess(max(abs(own - score) for own, score in zip(own_scores, scores)), 1e-3)
        self.assertGreaterEqual(count_all_reduces(output), VLLM_LAYERS * ALL_REDUCES_A_LAYER)

    def test_the_plugin_is_off_unless_asked_for(self):
        self.assertNotIn("tutti", self.alone.lower())

    def test_compiled_on_one_host(self):
        cache = self.new_folder()
        self.check(python(*self.job, "-tp=3", TUTTI_VLLM="1", VLLM_CACHE_ROOT=cache))
        self.assertIn("torch.ops.tutti.all_reduce", "".join(path.read_text() for path in cache.rglob("*.py")))

    def test_eager_on_three_hosts(self):
        switch, addresses = Switch(self), {Host(self, f"node{rank}"): f"10.0.0.{rank + 1}" for rank in range(3)}
        name_hosts(addresses)
        processes = []
        for rank, (host, address) in enumerate(addresses.items()):
            switch.connect(host, "eth0", f"{address}/24")
            place = "-tp=3", "--nnodes=3", f"--node-rank={rank}", "--master-addr=10.0.0.1"
            settings = {**SETTINGS, "TUTTI_VLLM": "1", "VLLM_HOST_IP": address, "GLOO_SOCKET_IFNAME": "eth0"}
            processes.append(host.start(sys.executable, *self.job, *place, "--enforce-eager", **settings))
        deadline = time.monotonic() + LIMIT_S
        while time.monotonic() < deadline and all(process.child.poll() is None for process in processes):
            time.sleep(0.1)
        self.assertIn("generated:", processes[0].output(), "".join(process.output() for process in processes[1:]))
        self.check(processes[0].finish() + processes[1].output() + processes[2].output())
        self.assertRegex(processes[0].output(), r"AllReduce: \d+ Bytes -> Algo \w+ proto TCP")


if __name__ == "__main__":
    main()
