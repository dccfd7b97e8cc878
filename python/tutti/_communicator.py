"""The binding: collectives on buffers."""

from __future__ import annotations

import contextlib
import operator
import threading
from typing import Any, Iterator, Sequence

from . import _objects
from ._buffers import Buffer, Layout
from ._handle import Call, Handle
from ._library import OPERATORS, CallInfo, UniqueId, check, load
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
        if dtype is None and self._runs_at_once("ncclAllReduce", data, data if out is None else out, op, stream):
            return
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
        out: BufferLike = None,
        *,
        op: str = "sum",
        dtype: str | None = None,
        stream: Stream | None = None,
    ) -> BufferLike:
        """Reduces every rank's `data`, and gives part r of the result to rank r. Returns `out`, or a new array."""
        if out is None:
            out = Layout.of(data).part(self.size).allocate()
        if dtype is None and self._runs_at_once("ncclReduceScatter", data, out, op, stream):
            return out
        source, target = self._read(data, dtype), self._write(out, dtype)
        source.check_is(self.size, target)
        self._submit(stream, "ncclReduceScatter", (source, target), target.reduction(op))
        return out

    def broadcast(self, data: BufferLike, *, root: int = 0, stream: Stream | None = None) -> None:
        """Copies the root's `data` into every other rank's."""
        buffer = Buffer(data, "data", None, is_written=not self._is(root))
        self._submit(stream, "ncclBroadcast", (buffer, buffer), (*buffer.elements(), root))

    def all_gather(self, data: BufferLike, out: BufferLike = None, *, stream: Stream | None = None) -> BufferLike:
        """Fills `out`, or a new array, with every rank's `data` in order, and returns it."""
        if out is None:
            out = Layout.of(data).times(self.size).allocate()
        if self._runs_at_once("ncclAllGather", data, out, "sum", stream):
            return out
        source, target = self._read(data), self._write(out)
        target.check_is(self.size, source)
        self._submit(stream, "ncclAllGather", (source, target), source.elements())
        return out

    def gather(
        self, data: BufferLike, out: BufferLike = None, *, root: int = 0, stream: Stream | None = None
    ) -> BufferLike:
        """As `all_gather`, but only the root's `out` is used, and the other ranks get None."""
        source, target = self._read(data), None
        if self._is(root):
            out = Layout.of(data).times(self.size).allocate() if out is None else out
            target = self._write(out)
            target.check_is(self.size, source)
        self._submit(stream, "ncclGather", (source, target), (*source.elements(), root))
        return None if target is None else out

    def scatter(
        self, data: BufferLike, out: BufferLike = None, *, root: int = 0, stream: Stream | None = None
    ) -> BufferLike:
        """Gives part r of the root's `data` to rank r, and returns it. The other ranks' `data` is not used.

        Leave `out` out on every rank or on none: the root then first tells the others its type and shape.
        """
        if out is None:
            self._refuse_deferral("scatter without out", stream)
            out = _objects.broadcast(
                self, lambda: Layout.of(data).part(self.size), self._place("root", root)
            ).allocate()
        source, target = self._read(data) if self._is(root) else None, self._write(out)
        if source is not None:
            source.check_is(self.size, target)
        self._submit(stream, "ncclScatter", (source, target), (*target.elements(), root))
        return out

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

    # These four use pickle, so any member of the job can make the others run code.

    def broadcast_object(self, value: Any = None, *, root: int = 0) -> Any:
        """Returns the root's value on every rank."""
        self._refuse_deferral("broadcast_object")
        return _objects.broadcast(self, lambda: value, self._place("root", root))

    def all_gather_object(self, value: Any) -> list[Any]:
        """Returns a list of every rank's value."""
        self._refuse_deferral("all_gather_object")
        return _objects.gather(self, value, None)

    def gather_object(self, value: Any, *, root: int = 0) -> list[Any] | None:
        """Returns a list of every rank's value on the root, and None elsewhere."""
        self._refuse_deferral("gather_object")
        return _objects.gather(self, value, self._place("root", root)) or None

    def scatter_object(self, values: Sequence[Any] | None = None, *, root: int = 0) -> Any:
        """Returns item r of the root's values on rank r."""
        self._refuse_deferral("scatter_object")
        return _objects.scatter(self, values, self._place("root", root))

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

    def _runs_at_once(self, name: str, data: BufferLike, out: BufferLike, op: str, stream: Stream | None) -> bool:
        """Makes a blocking call on plain buffers without looking at them in Python, or else returns False."""
        handle, code = self._handle, OPERATORS.get(op)
        if stream is not None or code is None or self._group.calls is not None:
            return False
        return (not handle._streams or handle.drain(0)) and handle.run((name, data, out, code, handle.size), None, True)

    def _refuse_deferral(self, name: str, stream: Stream | None = None) -> None:
        if stream is not None or self._group.calls is not None:
            raise ValueError(f"{name} must first learn a size from other ranks, so it cannot be in a group or a stream")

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
