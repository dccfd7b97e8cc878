"""The operators torch.ops.tutti."""

import os
import signal
import unittest

from groups import init, on_ranks, same
from support.testing import main

# isort: split
import torch
import torch._dynamo  # which every fork would otherwise import for itself
import torch.distributed as dist
import tutti.torch
from support.binding import signal_when_in
from test_operations import sample, strided

ops = torch.ops.tutti
# Inductor needs a C++ compiler, and half a minute.
COMPILER = os.environ.get("TORCH_COMPILER", "aot_eager")


class Operators(unittest.TestCase):
    def check_values(self, me):
        handle = tutti.torch.handle()
        for dtype in torch.bfloat16, torch.float64, torch.int32:
            for lay_out, width in (torch.clone, 5), (strided, 5), (torch.clone, 0), (torch.clone, 100_000):
                each = [sample(rank, 6, width, dtype=dtype) for rank in range(3)]
                own, total, whole = lay_out(each[me.rank]), sum(each), torch.cat(each)
                share = total.chunk(3)[me.rank]
                results = ops.all_reduce(own, handle), ops.all_gather(own, handle), ops.reduce_scatter(own, handle)
                same(results, (total, whole, share))
                ops.all_gather_(gathered := lay_out(whole * 0), own, handle)
                ops.reduce_scatter_(part := lay_out(share * 0), own, handle)
                ops.all_reduce_(own, handle)
                same((own, gathered, part), (total, whole, share))
        same(ops.all_gather(torch.tensor(me.rank == 1), handle), torch.tensor([False, True, False]))
        same(ops.all_gather(torch.tensor([1j]).conj(), handle), torch.tensor([-1j] * 3))

    test_values = on_ranks(3)(check_values)
    test_values_over_tcp_without_blocking = on_ranks(3, NCCL_SHM_DISABLE="1", NCCL_COMM_BLOCKING="0")(check_values)

    @on_ranks(2)
    def test_refusals_leave_the_handle_usable(self, me):
        group = dist.new_group()
        handle, two, three = tutti.torch.handle(group), torch.ones(2), torch.ones(3)
        for text, call in [
            ("cannot sum torch.bool", lambda: ops.all_reduce_(two > 0, handle)),
            ("has 3 elements, and needs 4", lambda: ops.all_gather_(three, two, handle)),
            ("holds torch.int64", lambda: ops.all_gather_(torch.arange(4), two, handle)),
            ("3 rows, which do not divide", lambda: ops.reduce_scatter(three, handle)),
            ("Sparse", lambda: ops.all_reduce_(two.to_sparse(), handle)),
            ("-1 is not from tutti.torch.handle", lambda: ops.all_reduce_(two, -1)),
            ("is not from tutti.torch.handle", lambda: ops.all_reduce_(two, handle + 1)),
        ]:
            self.assertRaisesRegex(RuntimeError, text, call)
        self.assertRaisesRegex(ValueError, "a gloo group", tutti.torch.handle, dist.new_group(backend="gloo"))
        ops.all_reduce_(two, handle)
        self.assertEqual(two.tolist(), [2, 2])
        self.assertRaisesRegex(RuntimeError, "ranks disagree", ops.all_reduce_, torch.ones(1 + me.rank), handle)
        dist.barrier(group)
        dist.destroy_process_group(group)
        self.assertRaisesRegex(RuntimeError, "has been destroyed", ops.all_reduce_, two, handle)

    @on_ranks(2)
    def test_the_plugins_call(self, me):
        tutti.torch.handle()
        plain_sum, tensor = dist.group.WORLD._state.plain_sum, torch.ones(2, 3, dtype=torch.bfloat16)
        self.assertEqual([plain_sum(each) for each in (tensor.t(), tensor > 0, tensor)], [False, False, True])
        same(tensor, torch.full_like(tensor, 2))

    @on_ranks(2)
    def test_a_signal_handler_can_destroy_the_group_of_a_stuck_operator(self, me):
        def stuck():
            ops.all_reduce_(torch.ones(1), handle)

        handle = tutti.torch.handle()
        if me.rank == 0:
            signal.signal(signal.SIGTERM, lambda *_: dist.destroy_process_group())
            signal_when_in("stuck", signal.SIGTERM)
            self.assertRaisesRegex(RuntimeError, "interrupted", stuck)
        me.barrier("done")

    @on_ranks(2)
    def test_compiled_graphs_keep_every_call_in_order(self, me):
        @torch.compile(backend=COMPILER, fullgraph=True)
        def layer(x, group):
            handle = tutti.torch.handle(group)
            unused_on_rank_1, whole, part = x + 100, x.new_empty(8), x.new_empty(4)
            ops.all_reduce_(unused_on_rank_1, handle)
            ops.all_reduce_(x, tutti.torch.handle(group))
            ops.all_gather_(whole, x * (me.rank + 1), handle)
            ops.reduce_scatter_(part, whole, handle)
            return part + unused_on_rank_1 if me.rank == 0 else part

        for _ in range(2):
            dist.destroy_process_group()
            init(me)
            result = layer(x := torch.full((4,), me.rank + 1.0), dist.new_group())
            same((x, result), (torch.full((4,), 3.0), torch.full((4,), (6 + 203.0, 12.0)[me.rank])))


if __name__ == "__main__":
    main()
