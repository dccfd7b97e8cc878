"""Making and ending process groups."""

import multiprocessing
import os
import random
import time
import unittest
from datetime import timedelta

from groups import init, on_ranks, run_ranks
from support.testing import main

# isort: split
import torch
import torch.distributed as dist
import tutti


def total(value, group=None):
    dist.all_reduce(tensor := torch.tensor([value]), group=group)
    return tensor.item()


class Groups(unittest.TestCase):
    @on_ranks(4)
    def test_subgroups(self, me):
        odd, half = dist.new_group([1, 3]), dist.new_subgroups(2)[0]
        dist.all_reduce(tensor := torch.tensor([me.rank]), group=half)
        self.assertEqual((tensor.item(), dist.get_backend(half), half.name()), (me.rank // 2 * 4 + 1, "tutti", "tutti"))
        if me.rank % 2:
            dist.broadcast(tensor, 3, odd)
            dist.destroy_process_group(odd)
            self.assertEqual(tensor.item(), 5)
        dist.all_reduce(tensor, group=dist.new_group(backend="gloo"))
        self.assertEqual(tensor.item(), 16)

    def test_one_store_serves_one_group_after_another_with_ranks_out_of_step(self):
        def body(me):
            os.environ["TORCHELASTIC_RESTART_COUNT"] = str(me.rank)
            for round in range(12):
                time.sleep(random.Random().random() / 20)
                init(me)
                if round % 2:
                    self.assertEqual(total(1), 3)
                dist.destroy_process_group()

        run_ranks(3, body)

    def test_an_attempt_that_failed_leaves_nothing_that_misleads_the_next(self):
        def body(me):
            for turn in 1, 0:
                if me.rank == turn:
                    self.assertRaises(dist.DistBackendError, create, me, 0.05)
                me.barrier(f"tried{turn}")
            create(me, 60).allreduce(tensor := torch.ones(1)).wait()
            self.assertEqual((tensor.item(), dist.is_initialized()), (2, False))

        def create(me, seconds):
            store = dist.FileStore(str(me.folder / "store"), -1)
            return tutti.torch.create_process_group(store, me.rank, me.size, timedelta(seconds=seconds))

        run_ranks(2, body)

    @on_ranks(4)
    def test_split(self, me):
        if torch.__version__ >= "2.15":
            part = dist.split_group(split_ranks=[[2, 0], [1]])
            part = None if part == dist.GroupMember.NON_GROUP_MEMBER else part
        else:  # where the function needs a GPU
            part = dist.group.WORLD.split_group([1] if me.rank == 1 else [2, 0])
        if me.rank == 3:
            self.assertIsNone(part)
            return
        part.allreduce(tensor := torch.tensor([me.rank + 1])).wait()
        self.assertEqual((part.rank(), tensor.item()), [(1, 4), (0, 2), (0, 4)][me.rank])

    @on_ranks(4)
    def test_shrink_after_a_death_and_at_will(self, me):
        me.barrier("joined")
        if me.rank == 1:
            me.die()
        self.assertRaisesRegex(dist.DistBackendError, "died", total, 1)
        me.post(f"told{me.rank}")
        for rank in 0, 2, 3:
            me.expect(f"told{rank}")
        dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        self.assertEqual((dist.get_world_size(), total(me.rank)), (3, 5))
        if me.rank != 3:
            dist.shrink_group([2])
            work = dist.all_reduce(tensor := torch.tensor([me.rank]), async_op=True)
            self.assertEqual((work.wait(), work.is_completed(), tensor.item()), (True, True, 2))

    @on_ranks(2)
    def test_destroying_inside_an_except_finishes_the_work(self, me):
        time.sleep(1.5 * me.rank)
        dist.all_reduce(tensor := torch.ones(1), async_op=True)
        try:
            raise KeyError
        except KeyError:
            dist.destroy_process_group()
        self.assertEqual(tensor.item(), 2)

    @on_ranks(2)
    def test_a_forked_worker_destroys_the_inherited_group_and_makes_its_own(self, me):
        def work():
            dist.destroy_process_group()
            dist.init_process_group("tutti", f"file://{me.folder}/workers", rank=me.rank, world_size=2)
            future = dist.all_reduce(torch.tensor([5]), async_op=True).get_future()
            torch.ops.tutti.all_reduce_(future.wait()[0], tutti.torch.handle())
            me.post(f"worked{me.rank}", b"%d" % future.value()[0])

        tutti.torch.handle()
        pending = dist.irecv(letter := torch.zeros(1), 1 - me.rank).get_future()
        dist.barrier(async_op=True).get_future().wait()
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        self.assertEqual((worker.exitcode, me.expect(f"worked{me.rank}"), total(1)), (0, b"20", 2))
        dist.send(torch.ones(1), 1 - me.rank)
        pending.wait()
        self.assertEqual(letter.item(), 1)


if __name__ == "__main__":
    main()
