"""Runs a test's body on every rank of a process group, in forks that share one import of PyTorch."""

import functools
import sys
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

from forks import run_ranks  # noqa: E402

# isort: split
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from tutti._torch_entry import register  # noqa: E402

register()
same = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


def init(me, backend="tutti", timeout=600):
    store = dist.FileStore(str(me.folder / "store"), -1)
    dist.init_process_group(backend, store=store, rank=me.rank, world_size=me.size, timeout=timedelta(seconds=timeout))


def on_ranks(size, **settings):
    def decorate(test):
        def body(self, me):
            init(me)
            test(self, me)
            if dist.is_initialized():
                dist.destroy_process_group()

        return functools.wraps(test)(lambda self: run_ranks(size, functools.partial(body, self), **settings))

    return decorate
