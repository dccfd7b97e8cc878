"""Runs a test's body on every rank of a process group, in forks that share one import of PyTorch."""

import functools
from datetime import timedelta

import support.binding  # noqa: F401
from support.job import run_ranks

# isort: split
import torch
import torch.distributed as dist
import torch.distributed.tensor  # which assert_close would otherwise import in every fork
from tutti._torch_entry import register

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
