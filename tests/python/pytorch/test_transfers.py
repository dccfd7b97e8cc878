"""send and recv: tags, any source, and receives that idle."""

import time
import unittest
from datetime import timedelta

from groups import on_ranks, same
from support.testing import main

# isort: split
import torch
import torch.distributed as dist
from test_operations import sample, strided


class Transfers(unittest.TestCase):
    @on_ranks(3)
    def test_a_ring_of_large_batches(self, me):
        for hop, lay_out in (1, torch.clone), (2, strided), (0, strided):
            received = lay_out(torch.zeros(1 << 20))
            sending = dist.P2POp(dist.isend, lay_out(sample(me.rank, 1 << 20)), (me.rank + hop) % 3)
            for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, received, (me.rank - hop) % 3)]):
                work.wait()
            same(received, sample((me.rank - hop) % 3, 1 << 20))

    @on_ranks(2)
    def test_large_sends_that_face_each_other_need_isend_as_on_gloo(self, me):
        peer, sent, received = 1 - me.rank, sample(me.rank, 1 << 21), torch.zeros(1 << 21)
        work = dist.isend(sent, peer)
        dist.recv(received, peer)
        work.wait()
        same(received, sample(peer, 1 << 21))
        group = dist.new_group(timeout=timedelta(seconds=2))
        self.assertRaisesRegex(dist.DistBackendError, r"Send\(count 2097152.*timed out", dist.send, sent, peer, group)

    @on_ranks(2)
    def test_collectives_pass_a_pending_receive(self, me):
        letter, exchanged = torch.tensor([7 * me.rank]), torch.zeros(2, dtype=int)
        work = dist.irecv(letter, 1) if me.rank == 0 else None
        dist.all_to_all_single(exchanged, torch.full((2,), me.rank), [1, 1], [1, 1])
        work.wait() if work else dist.send(letter, 0)
        self.assertEqual((letter.item(), exchanged.tolist()), (7, [0, 1]))

    @on_ranks(2)
    def test_tags_match_in_any_order_with_the_senders_handles_dropped(self, me):
        sizes = {-5: 1 << 20, 0: 3, 7: 0, 8: 1}
        for peer in 1 - me.rank, me.rank:
            for tag, size in sizes.items():
                dist.isend(strided(sample(tag + 10 + me.rank, size)), peer, tag=tag)
            for tag, size in reversed(sizes.items()):
                dist.irecv(tensor := strided(torch.zeros(size)), peer, tag=tag).wait()
                same(tensor, sample(tag + 10 + peer, size))

    def check_any_source(self, me):
        """Each sender has gone before the next one sends, and the first before anything is asked of it."""
        tensor = torch.tensor([me.rank])
        if me.rank > 0:
            if me.rank == 2:
                me.expect("asked")
            dist.send(tensor, 0, tag=4)
            dist.destroy_process_group()
            me.post(f"gone{me.rank}")
            return
        me.expect("gone1")
        self.assertEqual((dist.recv(tensor, tag=4), tensor.item()), (1, 1))
        work = dist.irecv(tensor, tag=4)
        self.assertRaisesRegex(dist.DistError, "still running", work.wait, timedelta(seconds=0.2))
        me.post("asked")
        while not work.is_completed():
            time.sleep(0.001)
        self.assertEqual((work._source_rank(), tensor.item()), (2, 2))

    test_any_source_and_senders_that_have_gone = on_ranks(3)(check_any_source)
    test_the_same_over_tcp = on_ranks(3, NCCL_SHM_DISABLE="1")(check_any_source)

    @on_ranks(2)
    def test_a_receive_may_idle_for_longer_than_the_timeout(self, me):
        group, tensor = dist.new_group(timeout=timedelta(seconds=2)), torch.tensor([me.rank])
        work = dist.irecv(tensor, 1, group) if me.rank == 0 else None
        time.sleep(2.5)
        me.barrier("idled")
        work.wait() if work else dist.send(tensor, 0, group)
        self.assertEqual(tensor.item(), 1)

    @on_ranks(2)
    def test_a_callback_can_wait_for_another_message(self, me):
        if me.rank == 1:
            me.expect("chained")
            for tag in 0, 1:
                dist.send(torch.tensor([tag + 3]), 0, tag=tag)
            return
        first, second = (dist.irecv(torch.tensor([0]), 1, tag=tag).get_future() for tag in (0, 1))
        product = first.then(lambda _: first.value()[0] * second.wait()[0])
        me.post("chained")
        self.assertEqual(product.wait().item(), 12)

    @on_ranks(2)
    def test_sizes_that_differ_raise_on_both_ranks(self, me):
        with self.assertRaisesRegex(dist.DistBackendError, "ranks disagree"):
            (dist.send, dist.recv)[me.rank](torch.ones((1 << 20) + me.rank), 1 - me.rank)
        dist.barrier()


if __name__ == "__main__":
    main()
