"""Dead, late and disagreeing ranks, and Ctrl-C."""

import threading
import unittest
from datetime import timedelta

from groups import init, on_ranks, run_ranks

# isort: split
import torch
import torch.distributed as dist
from support.binding import signal_when_in
from support.testing import main
from torch.nn.parallel import DistributedDataParallel

BRIEF = timedelta(seconds=0.2)
DIED = r"rank 1 \(host .*, pid \d+\) died"


def ddp_loss():
    """After two steps, DDP's forward pass no longer communicates."""
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    for _ in range(2):
        model(torch.ones(2)).backward()
    return model, model(torch.ones(2))


class Failures(unittest.TestCase):
    @on_ranks(4)
    def test_a_death_reaches_calls_works_and_futures(self, me):
        tensor = torch.ones(1)
        work = dist.all_reduce(tensor, async_op=True) if me.rank > 1 else None
        future = work.get_future() if me.rank == 3 else None
        me.barrier("started")
        if me.rank == 1:
            me.die()
        with self.assertRaisesRegex(RuntimeError if future else dist.DistBackendError, DIED):
            (future or work).wait() if work else dist.all_reduce(tensor)
        self.assertRaisesRegex(dist.DistBackendError, DIED, dist.recv, tensor, 1)

    @on_ranks(2)
    def test_a_death_in_ddps_backward_pass(self, me):
        model, loss = ddp_loss()
        me.barrier("trained")
        if me.rank == 1:
            me.die()
        self.assertRaisesRegex(RuntimeError, DIED, loss.backward)

    @on_ranks(2)
    def test_a_mismatch(self, me):
        with self.assertRaisesRegex(dist.DistBackendError, "ranks disagree on call 1") as caught:
            dist.all_reduce(torch.ones(3, dtype=(torch.float32, torch.bfloat16)[me.rank]))
        self.assertIn("AllReduce(count 3, bf16, Sum)", str(caught.exception))

    @on_ranks(2)
    def test_the_groups_timeout(self, me):
        tensor = torch.ones(1)
        for call in [
            lambda group: dist.all_reduce(tensor, group=group),
            lambda group: dist.all_reduce(tensor, group=group, async_op=True).get_future().wait(),
            lambda group: dist.recv(tensor, 1, group),
        ]:
            group = dist.new_group(timeout=timedelta(seconds=1))
            if me.rank == 0:
                self.assertRaisesRegex(RuntimeError, "timed out: rank 0 has waited 1.* for rank 1", call, group)
            dist.barrier()

    @on_ranks(2)
    def test_a_waits_timeout_leaves_the_work_running(self, me):
        if me.rank == 1:
            me.expect("timed out")
        work = dist.all_reduce(tensor := torch.ones(1), async_op=True)
        if me.rank == 0:
            self.assertRaisesRegex(dist.DistBackendError, "timed out", work.wait, BRIEF)
            me.post("timed out")
        work.wait()
        self.assertEqual(tensor.item(), 2)

    @on_ranks(3)
    def test_a_monitored_barrier_lists_the_absent(self, me):
        dist.group.WORLD.monitored_barrier(timedelta(seconds=60))
        if me.rank == 0:
            self.assertRaisesRegex(
                dist.DistError, "ranks 1, 2 did not reach", dist.group.WORLD.monitored_barrier, BRIEF
            )
        me.barrier("done")

    def test_init_names_the_ranks_that_never_came(self):
        for present, text in (0, "ranks 1, 2 of the group had not come"), (1, "rank 0 of the group did not join"):

            def body(me, present=present, text=text):
                if me.rank == present:
                    self.assertRaisesRegex(dist.DistBackendError, text, init, me, timeout=0.3)

            run_ranks(3, body)

    def test_rank_0_passes_on_why_it_cannot_start(self):
        def body(me):
            self.assertRaisesRegex(dist.DistBackendError, "NCCL_SOCKET_IFNAME", init, me)

        run_ranks(2, body, NCCL_SOCKET_IFNAME="=nowhere")

    @on_ranks(2)
    def test_ctrl_c(self, me):
        tensor = torch.ones(1)
        for function, call in [
            ("all_reduce", lambda group: dist.all_reduce(tensor, group=group)),
            ("wait", lambda group: dist.all_reduce(tensor, group=group, async_op=True).wait()),
            ("recv", lambda group: dist.recv(tensor, 1, group)),
            ("new_group", lambda group: dist.new_group()),
        ]:
            group = dist.new_group()
            if me.rank == 0:
                signal_when_in(function.replace("all_reduce", "all_reduce"))
                self.assertRaises(KeyboardInterrupt, call, group)
            me.barrier(function)
            group.abort()

    @on_ranks(2)
    def test_ctrl_c_in_ddps_backward_pass(self, me):
        model, loss = ddp_loss()
        if me.rank == 0:
            signal_when_in("backward")
            self.assertRaises(KeyboardInterrupt, loss.backward)
        me.barrier("done")

    @on_ranks(2)
    def test_destroying_after_ctrl_c_does_not_wait_for_the_stuck_work(self, me):
        if me.rank == 0:
            signal_when_in("wait")
            with self.assertRaises(KeyboardInterrupt):
                try:
                    dist.barrier(async_op=True).wait()
                finally:
                    dist.destroy_process_group()
        me.barrier("done")

    @on_ranks(2)
    def test_abort_from_another_thread(self, me):
        if me.rank == 0:
            threading.Timer(0.1, dist.group.WORLD.abort).start()
            self.assertRaisesRegex(dist.DistBackendError, "aborted", dist.barrier)
        me.barrier("done")

    @on_ranks(2)
    def test_destroying_does_not_wait_for_a_message_that_never_comes(self, me):
        work = dist.irecv(torch.ones(1), 1 - me.rank)
        dist.destroy_process_group()
        self.assertRaisesRegex(dist.DistBackendError, "aborted", work.wait)


if __name__ == "__main__":
    main()
