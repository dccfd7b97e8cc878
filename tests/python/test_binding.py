"""The Python binding. The tests that need NumPy skip without it, and run in `make test-torch`."""

import ctypes
import functools
import gc
import mmap
import signal
import sys
import threading
import unittest
import weakref
from array import array

from support.binding import signal_when_in
from support.job import BINDING_SETTINGS, ROOT, TUTTI, run, run_ranks
from support.testing import main

# isort: split
import tutti

try:
    import numpy
except ImportError:
    numpy = None


def join(me, **options):
    if me.rank == 0:
        me.post("id", tutti.unique_id())
    return tutti.Communicator(me.expect("id"), me.rank, me.size, **options)


def on_ranks(size, timeout=None, **settings):
    def decorate(test):
        def body(self, me):
            with join(me, timeout=timeout) as comm:
                test(self, comm, me)

        return functools.wraps(test)(lambda self: run_ranks(size, functools.partial(body, self), **settings))

    return decorate


def ints(*values):
    return array("i", values)


def python(code, *launcher, status=0, **settings):
    settings = {**BINDING_SETTINGS, "PYTHONPATH": str(ROOT / "python"), **settings}
    return run(*launcher, sys.executable, "-c", code, status=status, **settings)


class Calls(unittest.TestCase):
    def check_every_call(self, comm):
        rank = comm.rank
        data, out, whole = ints(rank + 1, -rank), ints(0, 0), ints(*[9] * 6)
        for op, expected in {"sum": (6, -3), "prod": (6, 0), "max": (3, 0), "min": (1, -2), "avg": (2, -1)}.items():
            comm.all_reduce(data, out, op=op)
            self.assertEqual(out, ints(*expected), op)
        comm.gather(data, whole if rank == 1 else None, root=1)
        self.assertEqual(whole, ints(1, 0, 2, -1, 3, -2) if rank == 1 else ints(*[9] * 6))
        comm.all_gather(data, whole)
        self.assertEqual(whole, ints(1, 0, 2, -1, 3, -2))
        comm.reduce_scatter(whole, out)
        self.assertEqual(out, ints(3 * rank + 3, -3 * rank))
        comm.scatter(ints(*range(6)) if rank == 2 else None, out, root=2)
        self.assertEqual(out, ints(2 * rank, 2 * rank + 1))
        comm.reduce(data, root=2)
        self.assertEqual(data, ints(6, -3) if rank == 2 else ints(rank + 1, -rank))
        parts = ints(10 * rank, 10 * rank + 1, 10 * rank + 2)
        comm.all_to_all(parts)
        self.assertEqual(parts, ints(rank, 10 + rank, 20 + rank))
        text = b"tutti" if rank == 1 else bytearray(5)
        comm.broadcast(text, root=1)
        self.assertEqual(text, b"tutti")
        received = bytearray(3 << 20)
        with comm.group():
            comm.send(bytes([rank]) * len(received), (rank + 1) % 3)
            comm.recv(received, (rank - 1) % 3)
        self.assertTrue(received == bytes([(rank - 1) % 3]) * len(received))
        comm.barrier()

    @on_ranks(3)
    def test_every_call(self, comm, me):
        self.assertEqual((comm.rank, comm.size), (me.rank, 3))
        self.check_every_call(comm)

    @on_ranks(3, NCCL_COMM_BLOCKING="0", NCCL_SHM_DISABLE="1")
    def test_every_call_on_a_non_blocking_communicator(self, comm, me):
        with comm.split(0) as twin:
            self.check_every_call(twin)

    @on_ranks(2, NCCL_ALGO="ring", NCCL_PROTO="LL128")
    def test_last_call(self, comm, me):
        comm.all_reduce(array("d", [1] * 100))
        self.assertEqual(comm.last_call(), ("AllReduce", "RING", "LL128", "SHM", "setting", 1, 800, 1))

    @on_ranks(2)
    def test_kinds_of_buffer(self, comm, me):
        buffers = [array(code, [me.rank + 1]) for code in "bBiIlLqQfd"]
        buffers += [(ctypes.c_double * 1)(me.rank + 1), memoryview(mmap.mmap(-1, 8)).cast("q")]
        buffers[-1][0] = me.rank + 1
        for buffer in buffers:
            comm.all_reduce(buffer)
            self.assertEqual(buffer[0], 3, buffer)
        bits = array("H", [0x3FC0])  # 1.5
        comm.all_reduce(bits, dtype="bfloat16")
        self.assertEqual(bits[0], 0x4040)
        comm.all_reduce(array("f"))

    @unittest.skipUnless(numpy, "numpy: it is not installed")
    @on_ranks(2)
    def test_numpy(self, comm, me):
        for dtype in "i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16":
            unit = numpy.arange(6).reshape(2, 3) * (1 + 2j if "c" in dtype else 1)
            data = (unit * (me.rank + 1)).astype(dtype)
            comm.all_reduce(data)
            numpy.testing.assert_array_equal(data, 3 * unit)
        for op, expected in ("sum", [1, 1, 0]), ("prod", [1, 0, 0]):
            flags = numpy.array([True, me.rank == 0, False])
            comm.all_reduce(flags, op=op)
            self.assertEqual(flags.view("uint8").tolist(), expected)
        fields = [("Old", "i2"), ("b", "f8")]
        records, both = numpy.array([(me.rank, 0.5)], fields), numpy.zeros(2, fields)
        records.flags.writeable = False
        comm.all_gather(records, both)
        self.assertEqual(both.tolist(), [(0, 0.5), (1, 0.5)])
        for error, text, data in [
            (ValueError, "not contiguous", numpy.zeros((2, 3)).T),
            (TypeError, "Python objects", numpy.array([None])),
            (TypeError, "cannot be reduced", numpy.zeros(2, ">f4")),
            (TypeError, "int16, which cannot be reduced", numpy.zeros(2, "int16")),
        ]:
            self.assertRaisesRegex(error, text, comm.all_reduce, data)

    @on_ranks(2)
    def test_bad_arguments_leave_the_communicator_usable(self, comm, me):
        two, octets = ints(1, 2), memoryview(bytearray(5))
        for error, text, call in [
            (TypeError, "data must be a NumPy array or another buffer", lambda: comm.all_reduce([1, 2])),
            (ValueError, "data is read-only", lambda: comm.all_reduce(b"abc")),
            (ValueError, "out has 4 bytes, and needs 8", lambda: comm.all_reduce(two, ints(0))),
            (ValueError, "out has 8 bytes, and needs 16", lambda: comm.all_gather(two, ints(0, 0))),
            (ValueError, "data has 8 bytes, and needs 16", lambda: comm.reduce_scatter(two, ints(0, 0))),
            (TypeError, "out holds float32, but data holds int32", lambda: comm.all_reduce(two, array("f", two))),
            (ValueError, "2 equal parts", lambda: comm.all_to_all(array("h", [1, 2, 3]))),
            (ValueError, "op is 'mean'", lambda: comm.all_reduce(two, op="mean")),
            (ValueError, "no whole number of int32", lambda: comm.all_reduce(bytearray(5), dtype="int32")),
            (ValueError, "root is 4294967296", lambda: comm.broadcast(two, root=1 << 32)),
            (ValueError, "peer is 2, and must be from 0 to 1", lambda: comm.send(two, 2)),
            (TypeError, "stream must be", lambda: comm.barrier(stream=1)),
            (tutti.UsageError, "overlap", lambda: comm.all_reduce(octets[:4], octets[1:])),
            (ValueError, "128 bytes, not 2", lambda: tutti.Communicator(b"id", 0, 1)),
            (ValueError, "timeout is 0", lambda: tutti.Communicator.from_env(timeout=0)),
        ]:
            self.assertRaisesRegex(error, text, call)
        with self.assertRaises(KeyError), comm.group():
            comm.all_reduce(two)
            raise KeyError
        comm.all_reduce(two)
        self.assertEqual(two, ints(2, 4))
        comm.close()
        self.assertRaisesRegex(tutti.UsageError, "has been closed", comm.barrier)

    @on_ranks(3)
    def test_outputs_are_allocated(self, comm, me):
        self.assertEqual(comm.all_gather(bytes([me.rank])), bytearray([0, 1, 2]))
        self.assertEqual(comm.gather(ints(me.rank), root=1), ints(0, 1, 2) if me.rank == 1 else None)
        self.assertEqual(comm.reduce_scatter(ints(1, 2, 3)), ints(3 * me.rank + 3))
        self.assertEqual(comm.scatter(ints(4, 5, 6) if me.rank == 2 else None, root=2), ints(4 + me.rank))
        self.assertRaisesRegex(ValueError, "3 equal parts", comm.reduce_scatter, ints(1, 2))
        self.assertRaises(ValueError if me.rank == 0 else tutti.UsageError, comm.scatter, ints(1, 2))
        if numpy:
            rows = numpy.arange(12, dtype="f4").reshape(6, 2)
            own = rows[2 * me.rank :][:2]
            for result, expected in (comm.all_gather(own), rows), (comm.scatter(rows if me.rank == 0 else None), own):
                self.assertEqual((result.tolist(), result.dtype), (expected.tolist(), rows.dtype))
            self.assertEqual(comm.all_gather(numpy.int64(me.rank)).tolist(), [0, 1, 2])

    @on_ranks(3)
    def test_objects(self, comm, me):
        values = [None, {"text": "x" * 3_000_000}, (1.5, {2})]
        own = values[me.rank]
        self.assertEqual(comm.broadcast_object(own, root=1), values[1])
        self.assertEqual(comm.all_gather_object(own), values)
        self.assertEqual(comm.gather_object(own, root=2), values if me.rank == 2 else None)
        self.assertEqual(comm.scatter_object(values if me.rank == 1 else None, root=1), own)
        for call in comm.broadcast_object, comm.all_gather_object, comm.gather_object, comm.scatter_object:
            error, text = (TypeError, "cannot pickle") if me.rank == 0 else (tutti.UsageError, "rank 0 has a value")
            self.assertRaisesRegex(error, text, call, [threading.Lock() if me.rank == 0 else None] * 3)
        with comm.group():
            self.assertRaisesRegex(ValueError, "cannot be in a group", comm.broadcast_object, 1)
        self.assertEqual(comm.all_gather_object(me.rank), [0, 1, 2])

    @on_ranks(1)
    def test_collecting_a_closed_communicator_leaves_the_others_open(self, comm, me):
        comm.split(0).close()
        gc.collect()
        self.assertEqual(comm.all_gather(ints(5)), ints(5))

    @on_ranks(3)
    def test_split(self, comm, me):
        part = comm.split(None if me.rank == 1 else 7, key=-me.rank)
        if me.rank == 1:
            self.assertIsNone(part)
            return
        ranks = ints(0, 0)
        part.all_gather(ints(me.rank), ranks)
        self.assertEqual(ranks, ints(2, 0))


class Streams(unittest.TestCase):
    @on_ranks(2)
    def test_calls_return_at_once_and_keep_their_buffers(self, comm, me):
        if me.rank == 1:
            me.expect("queued")
        stream, data, out = tutti.Stream(), ints(*[me.rank + 1] * 100_000), ints(*[0] * 100_000)
        comm.all_reduce(data, out, stream=stream)
        comm.all_reduce(out, stream=stream)
        event, alive = stream.record(), weakref.ref(data)
        del data, stream
        gc.collect()
        if me.rank == 0:
            self.assertFalse(event.query() or event.wait(0.01))
            self.assertIsNotNone(alive())
            self.assertRaises(BufferError, out.append, 0)
            me.post("queued")
        comm.all_reduce(out)  # waits its turn
        self.assertEqual(set(out), {12})
        self.assertEqual(event.last_call().number, 2)
        comm.barrier()
        self.assertIsNone(alive())

    @on_ranks(2)
    def test_streams_advance_independently(self, comm, me):
        sending, receiving, received = tutti.Stream(), tutti.Stream(), bytearray(4 << 20)
        comm.send(bytes([me.rank + 1]) * len(received), 1 - me.rank, stream=sending)
        with comm.group(stream=receiving):
            comm.recv(received, 1 - me.rank)
        receiving.synchronize()
        self.assertEqual(set(received), {2 - me.rank})

    @on_ranks(2)
    def test_a_stream_waits_for_anothers_event(self, comm, me):
        summing, copying, total, copy = tutti.Stream(), tutti.Stream(), ints(1), ints(0)
        with comm.split(me.rank) as alone:
            if me.rank == 1:
                me.expect("queued")
            comm.all_reduce(total, stream=summing)
            copying.wait_event(summing.record())
            alone.all_gather(total, copy, stream=copying)
            me.post("queued")
            copying.synchronize()
        self.assertEqual(copy, ints(2))


class Failures(unittest.TestCase):
    @on_ranks(3)
    def test_survivors_hear_of_a_death_and_shrink(self, comm, me):
        me.barrier("joined")
        if me.rank == 1:
            me.die()
        stream = tutti.Stream() if me.rank == 2 else None
        with self.assertRaisesRegex(tutti.RemoteError, r"rank 1 \(host .*\) died") as caught:
            comm.barrier(stream=stream)
            stream.synchronize()
        self.assertEqual(caught.exception.code, 6)
        with comm.shrink([1]) as survivors:
            total = ints(me.rank)
            survivors.all_reduce(total)
        self.assertEqual(total, ints(2))

    @on_ranks(2)
    def test_a_mismatch(self, comm, me):
        self.assertRaisesRegex(tutti.UsageError, "ranks disagree on call 1", comm.all_reduce, bytearray(me.rank + 1))

    def test_timeouts(self):
        def body(me):
            with join(me, timeout=1) as comm:
                if me.rank == 0:
                    self.assertRaisesRegex(tutti.Timeout, "has waited 1.* for rank 1", comm.barrier)
                else:
                    with self.assertRaisesRegex(tutti.Timeout, "did not all join within 0.1 s"):
                        tutti.Communicator(tutti.unique_id(), 0, 2, timeout=0.1)
                me.barrier("done")

        run_ranks(2, body)

    @on_ranks(2)
    def test_ctrl_c_ends_a_blocking_call_and_tells_the_peers(self, comm, me):
        if me.rank == 0:
            signal_when_in("run")
            self.assertRaises(KeyboardInterrupt, comm.barrier)
            me.post("interrupted")
        me.expect("interrupted")
        self.assertRaisesRegex(tutti.RemoteError, "rank 0 .* was interrupted", comm.recv, bytearray(1), 1 - me.rank)
        me.barrier("done")

    @on_ranks(2)
    def test_ctrl_c_ends_a_wait_but_not_the_call(self, comm, me):
        stream, total = tutti.Stream(), ints(1)
        if me.rank == 1:
            me.expect("interrupted")
        comm.all_reduce(total, stream=stream)
        if me.rank == 0:
            signal_when_in("synchronize")
            self.assertRaises(KeyboardInterrupt, stream.synchronize)
            me.post("interrupted")
        stream.synchronize()
        self.assertEqual(total, ints(2))

    def test_ctrl_c_ends_joining(self):
        def body(me):
            signal_when_in("join")
            self.assertRaises(KeyboardInterrupt, tutti.Communicator, tutti.unique_id(), 0, 2)

        run_ranks(1, body)

    @on_ranks(2)
    def test_a_handler_that_returns_lets_the_call_go_on(self, comm, me):
        if me.rank == 0:
            signal.signal(signal.SIGUSR1, lambda *_: me.post("handled"))
            signal_when_in("run", signal.SIGUSR1)
        else:
            me.expect("handled")
        comm.barrier()

    @on_ranks(2)
    def test_a_handler_can_close_the_communicator(self, comm, me):
        if me.rank == 0:
            signal.signal(signal.SIGTERM, lambda *_: comm.close())
            signal_when_in("run", signal.SIGTERM)
            self.assertRaisesRegex(tutti.Error, "interrupted", comm.barrier)
            self.assertRaisesRegex(tutti.UsageError, "has been closed", comm.barrier)
        me.barrier("done")

    @on_ranks(2)
    def test_another_thread_can_abort(self, comm, me):
        if me.rank == 0:
            threading.Timer(0.1, comm.abort).start()
            self.assertRaisesRegex(tutti.UsageError, "aborted", comm.barrier)
        me.barrier("done")


class Programs(unittest.TestCase):
    @unittest.skipUnless(numpy, "numpy: it is not installed")
    def test_the_example_in_the_manual(self):
        example = (ROOT / "docs" / "python.md").read_text().split("```python\n")[1].split("```")[0]
        self.assertEqual(python(example, TUTTI, "run", "-n", "3", "--").stdout.count("[3. 3. 3. 3.]"), 3)

    def test_exit_with_a_call_that_never_ends(self):
        code = "import tutti; c = tutti.Communicator.from_env(); c.barrier(); "
        code += "c.recv(bytearray(1 << 24), 1 - c.rank, stream=tutti.Stream()) if c.rank == 0 else None"
        self.assertEqual(python(code, TUTTI, "run", "-n", "2", "--").stderr, "")

    def test_no_launcher_and_no_library(self):
        code = "import tutti; print('imported'); tutti.Communicator.from_env()"
        self.assertIn("no launcher started this process", python(code, status=1).stderr)
        for library in "/nowhere/libtutti.so", "libm.so.6":
            done = python(code, status=1, TUTTI_LIBRARY=library)
            self.assertEqual(done.stdout, "imported\n")
            self.assertIn(f"cannot use {library} as Tutti's library", done.stderr)

    def test_the_version_is_the_headers(self):
        version = python("import tutti; print(tutti.library_version())").stdout.strip()
        self.assertIn(f'#define TUTTI_VERSION "{version}"', (ROOT / "include/tutti/tutti.h").read_text())


if __name__ == "__main__":
    main()
