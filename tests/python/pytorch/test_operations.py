"""Every operation of torch.distributed, against results that each rank works out alone."""

import functools
import itertools
import random
import time
import unittest
from pathlib import Path
from unittest import mock

from groups import init, on_ranks, run_ranks, same
from support.job import wait_until
from support.testing import main

# isort: split
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import tutti
from torch.distributed import ReduceOp

FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def sample(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums and products every type holds exactly."""
    generator = torch.Generator().manual_seed(seed)
    parts = torch.randint(0, 2 if dtype == torch.bool else 6, (2, *shape), generator=generator)
    return (parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]).to(dtype).clone()


def strided(tensor):
    """The same values, not contiguous."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def is_mixed():
    """PyTorch then stands between the program and Tutti, and passes on neither is_completed nor gather_single."""
    return "," in dist.get_backend()


def blocking(operation, *arguments, **named):
    assert operation(*arguments, **named) is None


def waited(operation, *arguments, **named):
    work = operation(*arguments, **named, async_op=True)
    assert work.wait() and (work.is_completed() or is_mixed())


def by_future(operation, *arguments, **named):
    operation(*arguments, **named, async_op=True).get_future().wait()


class Collectives(unittest.TestCase):
    def check_movement(self, rank, size, run, lay_out, dtype, width):
        def of(owner, rows=2):
            return lay_out(sample(owner, rows, width, dtype=dtype))

        def blank(rows=2):
            return of(99, rows)

        ranks, root = range(size), size - 1
        everyones = [of(other) for other in ranks]
        run(dist.broadcast, tensor := of(rank), root)
        same(tensor, of(root))
        run(dist.all_gather, parts := [blank() for _ in ranks], of(rank))
        same(parts, everyones)
        run(dist.all_gather, parts := [blank(other) for other in ranks], of(rank, rank))
        same(parts, [of(other, other) for other in ranks])
        run(dist.all_gather_into_tensor, tensor := blank(2 * size), of(rank))
        same(tensor, torch.cat(everyones))
        run(dist.gather, of(rank), parts := [blank() for _ in ranks if rank == root], root)
        same(parts, everyones if rank == root else [])
        if hasattr(dist, "gather_single") and not is_mixed():
            run(dist.gather_single, of(rank), tensor := blank(2 * size), root)
            same(tensor, torch.cat(everyones) if rank == root else blank(2 * size))
        run(dist.scatter, tensor := blank(), everyones if rank == root else None, root)
        same(tensor, of(rank))
        run(dist.all_to_all_single, tensor := blank(size), of(rank, size))
        same(tensor, torch.stack([of(other, size)[rank] for other in ranks]))

        def letter(sender, receiver):
            return of(10 * sender + receiver, sender + 2 * receiver)

        sent, due = [letter(rank, other) for other in ranks], [letter(other, rank) for other in ranks]
        run(dist.all_to_all, parts := [blank(len(part)) for part in due], sent)
        same(parts, due)
        rows = [[len(part) for part in parts] for parts in (due, sent)]
        run(dist.all_to_all_single, tensor := blank(sum(rows[0])), lay_out(torch.cat(sent)), *rows)
        same(tensor, torch.cat(due))

    def check_reductions(self, rank, size, run, lay_out, dtype, width, op, fold):
        def of(owner):
            return sample(owner, 2 * size, width, dtype=dtype)

        total, root = fold([of(other) for other in range(size)]), size - 1
        run(dist.all_reduce, tensor := lay_out(of(rank)), op)
        same(tensor, total)
        run(dist.reduce, tensor := lay_out(of(rank)), root, op)
        same(tensor, total if rank == root else of(rank))
        run(dist.reduce_scatter_tensor, part := lay_out(of(99)[:2]), tensor := lay_out(of(rank)), op)
        same((part, tensor), (total.chunk(size)[rank], of(rank)))
        for rows in [2] * size, [0] * root + [2 * size]:
            run(dist.reduce_scatter, part := lay_out(of(99)[: rows[rank]]), list(tensor.split(rows)), op)
            same((part, tensor), (total.split(rows)[rank], of(rank)))

    def check_all(self, me, dtypes, widths):
        ways = [(blocking, torch.clone), (blocking, strided), (waited, strided), (by_future, torch.clone)]
        for way, dtype, width in itertools.product(ways, dtypes, widths):
            self.check_movement(me.rank, me.size, *way, dtype, width)
            for op in list(FOLDS)[: 1 if dtype.is_complex else 4 if dtype.is_floating_point else None]:
                fold = functools.partial(functools.reduce, FOLDS[op])
                self.check_reductions(me.rank, me.size, *way, dtype, width, op, fold)

    @on_ranks(3)
    def test_types_and_operators(self, me):
        dtypes = torch.bool, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.float16, torch.complex64
        self.check_all(me, dtypes, [3])

    @on_ranks(2)
    def test_large_and_empty(self, me):
        self.check_all(me, [torch.float64], [0, 20_000])

    @on_ranks(3, NCCL_SHM_DISABLE="1")
    def test_over_tcp(self, me):
        self.check_all(me, [torch.int32], [5])

    @on_ranks(1)
    def test_one_rank(self, me):
        self.check_all(me, [torch.int8, torch.float32], [3])

    @on_ranks(2)
    def test_average_and_premultiplied_sum(self, me):
        self.check_reductions(me.rank, 2, waited, strided, torch.bfloat16, 3, ReduceOp.AVG, lambda all: sum(all) / 2)
        for factor in 0.25, torch.tensor([0.25]):
            op = dist._make_nccl_premul_sum(factor)
            self.check_reductions(me.rank, 2, blocking, torch.clone, torch.float32, 3, op, lambda all: sum(all) / 4)

    @on_ranks(2)
    def test_tensors_of_odd_kinds(self, me):
        dist.all_reduce(scalar := torch.tensor(me.rank + 1))
        dist.all_reduce(parameter := torch.nn.Parameter(torch.ones(2, 3).t()))
        dist.all_reduce(pending := functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD))
        dist.reduce(conjugate := torch.tensor([1 + 2j]).conj(), 0)
        with torch.inference_mode():
            inferred = strided(torch.ones(2))
        by_future(dist.all_reduce, inferred)
        same((scalar, parameter), (torch.tensor(3), torch.full((3, 2), 2.0)))
        same((pending + 0, inferred), (torch.full((2,), 4.0), torch.full((2,), 2.0)))
        self.assertEqual(conjugate.item(), (2 - me.rank) * (1 - 2j))
        dist.broadcast(small := torch.tensor([me.rank + 1.0]).to(torch.float8_e4m3fnuz), 1)
        self.assertEqual(small.item(), 2)

    @on_ranks(2)
    def test_inputs_that_overlap_outputs(self, me):
        for start in range(3):
            tensor = torch.arange(4) + 10 * me.rank
            dist.all_gather_into_tensor(tensor, tensor[start : start + 2])
            self.assertEqual(tensor.tolist(), [start, start + 1, start + 10, start + 11])
            tensor = torch.arange(4)
            dist.reduce_scatter_tensor(tensor[start : start + 2], tensor)
            self.assertEqual(tensor[start : start + 2].tolist(), [4 * me.rank, 4 * me.rank + 2])
        tensor = torch.full((2 << 20,), me.rank)
        dist.all_to_all_single(tensor, tensor, [1 << 20] * 2, [1 << 20] * 2)
        same(tensor, torch.arange(2).repeat_interleave(1 << 20))

    @on_ranks(3)
    def test_sparse(self, me):
        def of(rank):
            return (sample(rank, 5, 2) * (torch.arange(5) < 2 * rank)[:, None]).to_sparse(1)

        for run in blocking, by_future:
            run(dist.all_reduce, tensor := of(me.rank))
            same(tensor.to_dense(), sum(of(rank).to_dense() for rank in range(3)))

    @on_ranks(2)
    def test_coalesced_and_functional(self, me):
        def pair(rank):
            return [sample(rank, 2), sample(rank, 4, 3)]

        totals, world = [a + b for a, b in zip(pair(0), pair(1))], dist.group.WORLD
        same(dist.all_reduce_coalesced(pair(me.rank), async_op=True).wait(), totals)
        dist.all_gather_coalesced(lists := [pair(9), pair(9)], pair(me.rank))
        same(lists, [pair(0), pair(1)])
        shares = [total.chunk(2)[me.rank] * 0 for total in totals]
        with dist._coalescing_manager():
            for share, tensor in zip(shares, pair(me.rank)):
                dist.reduce_scatter_tensor(share, tensor)
        same([whole + 0 for whole in functional.all_gather_into_tensor_coalesced(shares, world)], totals)
        same(functional.all_to_all_single(torch.arange(2), None, None, world) + 0, torch.full((2,), me.rank))
        same(functional.broadcast(sample(me.rank, 3), 1, world) + 0, sample(1, 3))

    @on_ranks(2)
    def test_short_forms_on_the_group(self, me):
        group, tensor, parts = dist.group.WORLD, torch.tensor([me.rank + 1]), list(torch.zeros(2, 1, dtype=int))
        group.allgather(parts, tensor).wait()
        group.allreduce(tensor).wait()
        group.allreduce([tensor], op=ReduceOp.PRODUCT).wait()
        group.reduce(tensor, 1, ReduceOp.SUM).wait()
        group.broadcast(root=1, tensor=tensor).wait()
        group.barrier().wait()
        self.assertEqual((torch.cat(parts).tolist(), tensor.item()), ([1, 2], 18))

    @on_ranks(3)
    def test_objects(self, me):
        dist.all_gather_object(objects := [None] * 3, {"rank": "x" * me.rank})
        self.assertEqual(objects, [{"rank": "x" * rank} for rank in range(3)])
        dist.gather_object(me.rank, gathered := [None] * 3 if me.rank == 1 else None, 1)
        self.assertEqual(gathered, [0, 1, 2] if me.rank == 1 else None)
        dist.broadcast_object_list(objects := [me.rank, str(me.rank)], 2)
        dist.scatter_object_list(share := [None], ["a", "bb", "ccc"], 0)
        self.assertEqual((objects, share), ([2, "2"], [["a", "bb", "ccc"][me.rank]]))
        if me.rank == 0:
            dist.send_object_list([{1}], 2)
        if me.rank == 2:
            dist.recv_object_list(share, 0)
            self.assertEqual(share, [{1}])

    @on_ranks(2)
    def test_bad_arguments_leave_the_group_usable(self, me):
        two, three = torch.ones(2), torch.ones(3)
        for error, text, call in [
            (ValueError, "has 3 elements, and needs 4", lambda: dist.all_gather_into_tensor(three, two)),
            (ValueError, "has 3 elements, and needs 4", lambda: dist.reduce_scatter_tensor(two, three)),
            (TypeError, "holds torch.int64", lambda: dist.all_gather_into_tensor(torch.arange(4), two)),
            (ValueError, "has 1 entries", lambda: dist.all_gather([two], two)),
            (ValueError, "do not divide", lambda: dist.all_to_all_single(three, three)),
            (ValueError, r"split sizes are \[1, 1\]", lambda: dist.all_to_all_single(three, two, [1, 1], [1, 1])),
            (ValueError, "is rank 2, but", lambda: dist.broadcast(two, group_src=2)),
            (ValueError, "is rank 2, but", lambda: dist.isend(two, group_dst=2)),
            (TypeError, "float32 with ReduceOp.BAND", lambda: dist.all_reduce(two, ReduceOp.BAND)),
            (TypeError, "bool with ReduceOp.AVG", lambda: dist.all_reduce(two > 0, ReduceOp.AVG)),
            (TypeError, "layout", lambda: dist.broadcast(two.to_sparse(), 0)),
            (TypeError, "nested", lambda: dist.all_reduce(torch.nested.nested_tensor([two, three]))),
            (ValueError, "tag is 4294967296", lambda: dist.isend(two, 0, tag=1 << 32)),
        ]:
            self.assertRaisesRegex(error, text, call)
        dist.all_reduce(two)
        self.assertEqual(two.tolist(), [2, 2])


class MixedGroups(unittest.TestCase):
    def test_beside_another_backend_in_one_group(self):
        def body(me):
            if torch.__version__ < "2.14":
                self.assertRaisesRegex(ValueError, "2.14 or later", init, me, "cpu:tutti,cuda:gloo")
                return
            init(me, "cpu:tutti,cuda:gloo")
            self.assertEqual(dist.group.WORLD._get_backend(torch.device("cpu")).name(), "tutti")
            Collectives().check_all(me, [torch.int32], [3])
            (dist.send, dist.recv)[me.rank](letter := torch.tensor([7 - me.rank]), 1 - me.rank)
            dist.all_reduce(letter, group=dist.split_group(split_ranks=[[1, 0]], backend="cpu:tutti"))
            self.assertEqual(letter.item(), 14)
            dist.barrier()
            dist.destroy_process_group()

        run_ranks(2, body)


class Asynchrony(unittest.TestCase):
    @on_ranks(2)
    def test_work_goes_on_while_nobody_waits(self, me):
        tensor = torch.ones(4 << 20)
        if me.rank == 0:
            work = dist.all_reduce(tensor, async_op=True)
            self.assertFalse(work.is_completed())
            work.get_future().then(lambda future: me.post("called", b"%d" % future.value()[0][-1]))
            me.post("started")
            self.assertEqual(me.expect("called"), b"2")
        else:
            me.expect("started")
            dist.all_reduce(tensor)

    @on_ranks(2)
    def test_a_blocking_call_sees_the_results_of_earlier_ones(self, me):
        tensor = strided(torch.ones(100_000))
        dist.all_reduce(tensor, async_op=True)
        dist.all_reduce(torch.ones(1 << 20), async_op=True)  # whose tensor nobody keeps
        dist.all_reduce(tensor)
        same(tensor, torch.full((100_000,), 4.0))

    @on_ranks(2)
    def test_a_callback_can_wait_for_another_operation(self, me):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        if me.rank == 1:
            me.expect("chained")
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
        me.post("chained")
        self.assertEqual(future.wait().item(), 4)

    @on_ranks(3)
    def test_callbacks_that_communicate_keep_the_programs_order(self, me):
        def add_second_sum(number, future):
            time.sleep(random.Random().random() / 300)
            dist.all_reduce(second := torch.tensor([100 * number]))
            return future.value()[0] + second

        futures = []
        for number in range(30):
            future = dist.all_reduce(torch.tensor([number]), async_op=True).get_future()
            time.sleep(random.Random().random() / 300)
            futures.append(future.then(functools.partial(add_second_sum, number)))
        dist.all_reduce(last := torch.tensor([-1]))
        self.assertEqual([last.item(), *(future.wait().item() for future in futures)], [-3, *range(0, 9090, 303)])

    @on_ranks(2)
    def test_a_callback_can_wait_for_a_later_future(self, me):
        if me.rank == 1:
            me.expect("chained")
        first, second = (dist.all_reduce(torch.tensor([value]), async_op=True).get_future() for value in (1, 10))
        both = first.then(lambda _: first.value()[0] + second.wait()[0])
        me.post("chained")
        self.assertEqual(both.wait().item(), 22)

    @on_ranks(2)
    def test_blocking_collectives_start_no_thread(self, me):
        def threads():
            return {path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")}

        tensor = torch.ones(1 << 20)
        dist.all_reduce(tensor)
        dist.barrier()
        self.assertNotIn("tutti-progress", threads())
        waited(dist.barrier)
        wait_until(lambda: "tutti-progress" in threads(), "the thread to name itself")

    @on_ranks(2, NCCL_ALGO="ring", NCCL_PROTO="LL128")
    def test_the_profiler_shows_what_ran(self, me):
        tensor = torch.ones(100)
        with torch.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(tensor)
            waited(dist.broadcast, tensor, 0)
            (dist.send, dist.recv)[me.rank](tensor, 1 - me.rank)
        events = [event for event in profile.events() if event.name.startswith("tutti:")]
        ran = {"all_reduce": "RING", "broadcast": "RING", ("send", "recv")[me.rank]: "P2P"}
        expected = [f"tutti:{name}{mark}" for name in ran for mark in ("", f" {ran[name]}/LL128")]
        self.assertEqual([event.name for event in events], expected)
        self.assertEqual((events[0].input_shapes, events[1].kwinputs["bytes"]), ([[100]], 400))


class PretendedCuda(torch.Tensor):
    is_cpu, is_cuda = False, True

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()


class Cuda(unittest.TestCase):
    """With no GPU: host streams stand in for CUDA's, which shows only which stream each call is given."""

    @on_ranks(2)
    def test_collectives_take_the_current_stream_and_transfers_go_through_the_host(self, me):
        host, peer = tutti.Stream(), 1 - me.rank
        cuda = mock.MagicMock(**{"current_stream.return_value": mock.Mock(cuda_stream=host._handle.value)})
        tensor, sent, received = (torch.full((1 << 20,), value).as_subclass(PretendedCuda) for value in (1, me.rank, 9))
        with mock.patch("torch.cuda", cuda):
            if me.rank == 1:
                me.expect("returned")
            dist.all_reduce(tensor)
            works = dist.batch_isend_irecv([dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, received, peer)])
            me.post("returned")
            for work in works:
                work.wait()
            self.assertEqual(host.record().last_call().collective, "AllReduce")
            self.assertEqual((tensor.unique().item(), received.unique().item()), (2, peer))

            dist.all_reduce(tensor[: 1 + me.rank], async_op=True)
            self.assertRaises(tutti.UsageError, host.synchronize)
            me.barrier("told")
            self.assertRaisesRegex(dist.DistBackendError, "ranks disagree", dist.destroy_process_group)


if __name__ == "__main__":
    main(warnings="ignore")  # deprecated operations are tested too
