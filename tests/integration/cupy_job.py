"""A program written for CuPy's NCCL binding, which knows nothing of Tutti. Its buffers are NumPy arrays."""

import os
import sys

import numpy as np
from cupy.cuda import nccl

STREAM = 0
COUNT = 40_000
TYPES = {np.int32: nccl.NCCL_INT32, np.float16: nccl.NCCL_FLOAT16, np.float64: nccl.NCCL_FLOAT64}
OPERATORS = {nccl.NCCL_SUM: np.sum, nccl.NCCL_PROD: np.prod, nccl.NCCL_MAX: np.max, nccl.NCCL_MIN: np.min}


def check(call, source, wanted, *arguments):
    result = np.zeros_like(wanted)
    call(source.ctypes.data, result.ctypes.data, *arguments, STREAM)
    np.testing.assert_array_equal(result, wanted)


def collectives(comm, dtype, code):
    rank, ranks = comm.rank_id(), comm.size()
    inputs = np.random.default_rng(7).integers(-5, 6, (ranks, ranks * COUNT)).astype(dtype)
    own, whole = inputs[rank], ranks * COUNT
    for op, fold in OPERATORS.items():
        folded = fold(inputs, axis=0).astype(dtype)
        check(comm.allReduce, own, folded, whole, code, op)
        check(comm.reduceScatter, own, folded.reshape(ranks, COUNT)[rank], COUNT, code, op)
        check(comm.reduce, own, folded if rank == 1 else np.zeros_like(own), whole, code, op, 1)
    check(comm.allGather, own, inputs, whole, code)
    check(comm.broadcast, own, inputs[1], whole, code, 1)

    received = np.zeros_like(own)
    nccl.groupStart()
    comm.send(own.ctypes.data, whole, code, (rank + 1) % ranks, STREAM)
    comm.recv(received.ctypes.data, whole, code, (rank - 1) % ranks, STREAM)
    nccl.groupEnd()
    np.testing.assert_array_equal(received, inputs[rank - 1])


def as_one_rank():
    comm = nccl.NcclCommunicator(int(os.environ["WORLD_SIZE"]), nccl.get_unique_id(), int(os.environ["RANK"]))
    for dtype, code in TYPES.items():
        collectives(comm, dtype, code)
    with np.testing.assert_raises_regex(nccl.NcclError, "INVALID_ARGUMENT"):
        comm.broadcast(0, 0, 1, nccl.NCCL_INT32, comm.size(), STREAM)
    comm.check_async_error()
    comm.destroy()


def as_all_ranks():
    comms = nccl.NcclCommunicator.initAll(4)
    values = np.arange(8, dtype=np.int32).reshape(4, 2)
    nccl.groupStart()
    for comm, row in zip(comms, values):
        comm.allReduce(row.ctypes.data, row.ctypes.data, 2, nccl.NCCL_INT32, nccl.NCCL_SUM, STREAM)
    nccl.groupEnd()
    np.testing.assert_array_equal(values, [[12, 16]] * 4)
    for comm in comms:
        comm.destroy()


as_one_rank() if "RANK" in os.environ else as_all_ranks()
sys.stdout.write(f"passed on NCCL {nccl.get_version()}\n")
