"""The binding: collectives on buffers."""

from __future__ import annotations

import contextlib
import operator
import threading
from typing import Any, Iterator, Sequence

from ._buffers import Buffer
from ._handle import Call, Handle
from ._library import CallInfo, UniqueId, check, load
from ._streams import Stream

# Anything with the buffer protocol, which NumPy's stubs declare only from Python 3.12 on.
BufferLike = Any


def unique_id() -> bytes:
    """Starts a rendezvous in this process. Pass the result to every rank, for `Communicator`."""
    made = UniqueId()
    check(load().ncclGetUniqueId(made))
    return bytes(made)


def _integer(name: str, value: int, least: int = 0, most: int = 2**31 - 1) -> int:
    """ctypes would wrap a number that is too large."""
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} is {value}, and must be from {least} to {most}")
    return operator.index(value)


class _Group(threading.local):
    calls: list[Call] | None = None
    buffers: list[Buffer]


class Communicator:
    """One rank's end of a job.

    Buffers must be contiguous in C's order; their shapes do not matter. `dtype` overrides their element type, as for
    "bfloat16". A call is complete on return, unless it is given a stream or made in a group.
    """

    def __init__(self, unique_id: bytes, rank: int, size: int, *, timeout: float | None = None) -> None:
        """Joins the other ranks. That, and any later call, fails after `timeout` seconds without progress."""
        size = _integer("size", size, 1)
        self._adopt(Handle.join(unique_id, _integer("rank", rank, 0, size - 1), size, timeout))

    @classmethod
    def from_env(cls, *, timeout: float | None = None) -> Communicator:
        """Joins the ranks that tutti run, torchrun, mpirun or srun started."""
        return cls.__new__(cls)._adopt(Handle.from_env(timeout))

    def _adopt(self, handle: Handle) -> Communicator:
        self._handle, self._group = handle, _Group()
        return self

    @property
    def rank(self) -> int:
        return self._handle.rank

    @property
    def size(self) -> int:
        return self._handle.size

    def __repr__(self) -> str:
        return f"<tutti.Communicator rank {self.rank} of {self.size}>"

    def all_reduce(
        self,
        data: BufferLike,
        out: BufferLike = None,
        *,
        op: str = "sum",
        dtype: str | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Reduces every rank's `data` into `out`, or in place. `op` is sum, prod, max, min or avg."""
        source, target = self._pair(data, out, dtype)
        self._submit(stream, "ncclAllReduce", (source, target), source.reduction(op))

    def reduce(
        self,
        data: BufferLike,
        out: BufferLike = None,
        *,
        root: int = 0,
        op: str = "sum",
        dtype: str | None = None,
        stream: Stream | None = None,
    ) -> None:
        """As `all_reduce`, but only the root gets the result."""
        source, target = self._pair(data, out, dtype) if self._is(root) else (self._read(data, dtype), None)
        self._submit(stream, "ncclReduce", (source, target), (*source.reduction(op), root))

    def reduce_scatter(
        self,
        data: BufferLike,
        out: BufferLike,
        *,
        op: str = "sum",
        dtype: str | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Reduces every rank's `data`, and gives part r of the result to rank r."""
        source, target = self._read(data, dtype), self._write(out, dtype)
        source.check_is(self.size, target)
        self._submit(stream, "ncclReduceScatter", (source, target), target.reduction(op))

    def broadcast(self, data: BufferLike, *, root: int = 0, stream: Stream | None = None) -> None:
        """Copies the root's `data` into every other rank's."""
        buffer = Buffer(data, "data", None, is_written=not self._is(root))
        self._submit(stream, "ncclBroadcast", (buffer, buffer), (*buffer.elements(), root))

    def all_gather(self, data: BufferLike, out: BufferLike, *, stream: Stream | None = None) -> None:
        """Fills `out` with every rank's `data`, in order."""
        source, target = self._read(data), self._write(out)
        target.check_is(self.size, source)
        self._submit(stream, "ncclAllGather", (source, target), source.elements())

    def gather(self, data: BufferLike, out: BufferLike, *, root: int = 0, stream: Stream | None = None) -> None:
        """As `all_gather`, but only the root's `out` is used."""
        source, target = self._read(data), self._write(out) if self._is(root) else None
        if target is not None:
            target.check_is(self.size, source)
        self._submit(stream, "ncclGather", (source, target), (*source.elements(), root))

    def scatter(self, data: BufferLike, out: BufferLike, *, root: int = 0, stream: Stream | None = None) -> None:
        """Gives part r of the root's `data` to rank r. The other ranks' `data` is not used."""
        source, target = self._read(data) if self._is(root) else None, self._write(out)
        if source is not None:
            source.check_is(self.size, target)
        self._submit(stream, "ncclScatter", (source, target), (*target.elements(), root))

    def all_to_all(self, data: BufferLike, out: BufferLike = None, *, stream: Stream | None = None) -> None:
        """Part r of `data` goes to rank r, and part r of `out`, or of `data` again, comes from it."""
        source, target = self._pair(data, out, None)
        self._submit(stream, "ncclAlltoAll", (source, target), source.elements(self.size))

    def send(self, data: BufferLike, peer: int, *, stream: Stream | None = None) -> None:
        """May wait for the receiver, so put transfers that depend on each other in a group."""
        source = self._read(data)
        self._submit(stream, "ncclSend", (source,), (*source.elements(), self._place("peer", peer)))

    def recv(self, out: BufferLike, peer: int, *, stream: Stream | None = None) -> None:
        """Takes the peer's next message, which must have the size and type of `out`."""
        target = self._write(out)
        self._submit(stream, "ncclRecv", (target,), (*target.elements(), self._place("peer", peer)))

    def barrier(self, *, stream: Stream | None = None) -> None:
        """Ends once every rank has begun it."""
        self.all_reduce(bytearray(1), op="max", stream=stream)

    @contextlib.contextmanager
    def group(self, *, stream: Stream | None = None) -> Iterator[None]:
        """Collects this thread's calls, and starts them together at the end. After an exception, none runs."""
        group = self._group
        if group.calls is not None:
            self._refuse_in_group(stream)
            yield
            return
        calls: list[Call] = []
        buffers: list[Buffer] = []
        group.calls, group.buffers = calls, buffers
        try:
            yield
        finally:
            group.calls, group.buffers = None, []
        self._run(calls, buffers, stream)

    def last_call(self) -> CallInfo:
        """How the last call that finished ran."""
        return self._handle.last_call()

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Ranks of one color form a new communicator, ordered by `key` and then by rank. None stays out."""
        handle = self._handle.split(-1 if color is None else _integer("color", color), _integer("key", key, -(2**31)))
        return None if handle is None else Communicator.__new__(Communicator)._adopt(handle)

    def shrink(self, excluded: Sequence[int]) -> Communicator:
        """Called by the survivors of a failure, who get a communicator of their own. This one can only be closed."""
        handle = self._handle.shrink([self._place("an excluded rank", rank) for rank in excluded])
        return Communicator.__new__(Communicator)._adopt(handle)

    def close(self) -> None:
        """Waits for queued calls, and frees the communicator."""
        self._handle.close()

    def abort(self) -> None:
        """From any thread: fails the calls in flight, and frees the communicator."""
        self._handle.abort()

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._handle.close(None if error is None else 0)

    def _place(self, name: str, rank: int) -> int:
        return _integer(name, rank, 0, self.size - 1)

    def _is(self, root: int) -> bool:
        return self._place("root", root) == self.rank

    @staticmethod
    def _read(data: BufferLike, dtype: str | None = None) -> Buffer:
        return Buffer(data, "data", dtype, is_written=False)

    @staticmethod
    def _write(out: BufferLike, dtype: str | None = None) -> Buffer:
        return Buffer(out, "out", dtype, is_written=True)

    def _pair(self, data: BufferLike, out: BufferLike, dtype: str | None) -> tuple[Buffer, Buffer]:
        source = Buffer(data, "data", dtype, is_written=out is None)
        if out is None:
            return source, source
        target = self._write(out, dtype)
        target.check_is(1, source)
        return source, target

    @staticmethod
    def _refuse_in_group(stream: Stream | None) -> None:
        if stream is not None:
            raise ValueError("inside a group, give the stream to the outermost group and not to its calls")

    def _submit(
        self, stream: Stream | None, name: str, buffers: Sequence[Buffer | None], arguments: tuple[int, ...]
    ) -> None:
        call = (name, (*[buffer and buffer.address for buffer in buffers], *arguments))
        group = self._group
        if group.calls is None:
            self._run([call], buffers, stream)
            return
        self._refuse_in_group(stream)
        group.calls.append(call)
        group.buffers += [buffer for buffer in buffers if buffer is not None]

    def _run(self, calls: list[Call], buffers: object, stream: Stream | None) -> None:
        if stream is None:
            self._handle.complete(calls, buffers)
        elif isinstance(stream, Stream):
            self._handle.enqueue(calls, stream, buffers)
        else:
            raise TypeError(f"stream must be a tutti.Stream, not {type(stream).__name__}")
