"""PyTorch's parallel training must reach the weights that one process does."""

import random
import time
import unittest

from groups import on_ranks
from support.testing import main

# isort: split
import torch
import torch._dynamo  # which every fork's optimizer would otherwise import for itself
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

BATCH, STEPS = 12, 5


def make_model(seed=0, sparse=False):
    torch.manual_seed(seed)
    layers = nn.Embedding(20, 7, sparse=sparse), nn.Linear(7, 10), nn.Tanh(), nn.Linear(10, 5)
    return nn.Sequential(*layers).double()


def train(model, part=0, parts=1):
    generator = torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(STEPS):
        tokens, labels = (torch.randint(most, (BATCH,), generator=generator).chunk(parts)[part] for most in (20, 5))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), labels).backward()
        optimizer.step()
    return model


def weights_of(model):
    return [weight.full_tensor() if isinstance(weight, DTensor) else weight for weight in model.parameters()]


def split_layers(model, mesh):
    return parallelize_module(model, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})


def shard(model, mesh):
    for layer in model[1], model[3], model:
        fully_shard(layer, mesh=mesh)
    return model


class Training(unittest.TestCase):
    def check(self, model, part=0, parts=1):
        expected = weights_of(train(make_model()))
        for trained, initial in zip(expected, weights_of(make_model())):
            self.assertGreater((trained - initial).abs().max(), 1e-3)
        torch.testing.assert_close(weights_of(train(model, part, parts)), expected, rtol=0, atol=1e-12)

    @on_ranks(3)
    def test_ddp(self, me):
        for options in {}, {"find_unused_parameters": True}, {"static_graph": True}, {"gradient_as_bucket_view": True}:
            self.check(DistributedDataParallel(make_model(me.rank), bucket_cap_mb=1e-4, **options), me.rank, 3)

    @on_ranks(2)
    def test_ddp_with_a_hook_and_with_sparse_gradients(self, me):
        model = DistributedDataParallel(make_model(me.rank), bucket_cap_mb=1e-4)
        model.register_comm_hook(None, default_hooks.allreduce_hook)
        self.check(model, me.rank, 2)
        self.check(DistributedDataParallel(make_model(me.rank, sparse=True)), me.rank, 2)

    @on_ranks(3)
    def test_ddp_with_a_hook_whose_callback_communicates(self, me):
        def average_in_two_calls(_, bucket):
            def again(future):
                return dist.all_reduce(future.value()[0], dist.ReduceOp.MAX, async_op=True).get_future().wait()[0]

            time.sleep(random.Random().random() / 500)  # so that the ranks meet the callbacks at different points
            return dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, async_op=True).get_future().then(again)

        model = DistributedDataParallel(make_model(me.rank), bucket_cap_mb=1e-4)
        model.register_comm_hook(None, average_in_two_calls)
        self.check(model, me.rank, 3)

    @on_ranks(2)
    def test_built_in_hooks_give_gloos_weights(self, me):
        gloo = dist.new_group(backend="gloo")
        for kind in dist.BuiltinCommHookType.ALLREDUCE, dist.BuiltinCommHookType.FP16_COMPRESS:
            models = [DistributedDataParallel(make_model(), process_group=g, bucket_cap_mb=1e-4) for g in (None, gloo)]
            for model in models:
                model._register_builtin_comm_hook(kind)
            torch.testing.assert_close(*(weights_of(train(model, me.rank, 2)) for model in models), rtol=0, atol=0)

    @on_ranks(2)
    def test_power_sgd_over_several_buckets(self, me):
        """Of full rank, its approximation is exact."""
        model = DistributedDataParallel(make_model(me.rank), bucket_cap_mb=1e-4)
        state = powerSGD_hook.PowerSGDState(None, 20, start_powerSGD_iter=2, min_compression_rate=0.1)
        for layer in model.module[0], model.module[1]:
            layer.weight.register_hook(lambda _: time.sleep(random.Random().random() / 200))
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        torch.testing.assert_close(weights_of(train(model, me.rank, 2)), weights_of(train(make_model())))

    @on_ranks(2)
    def test_hooks_do_not_hold_up_the_backward_pass(self, me):
        for register in [
            lambda model: model.register_comm_hook(None, default_hooks.allreduce_hook),
            lambda model: model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS),
        ]:
            register(model := DistributedDataParallel(make_model(), bucket_cap_mb=1e-4))
            loss = train(model, me.rank, 2)(torch.arange(3)).sum()
            name = f"reached the first layer {register.__code__.co_firstlineno}"
            if me.rank == 0:
                model.module[0].weight.register_hook(lambda _, name=name: me.post(name))
            else:
                me.expect(name)
            loss.backward()

    @on_ranks(2)
    def test_ddp_compiled_in_either_order(self, me):
        self.check(torch.compile(DistributedDataParallel(make_model(me.rank)), backend="eager"), me.rank, 2)
        self.check(DistributedDataParallel(torch.compile(make_model(me.rank), backend="eager")), me.rank, 2)

    @on_ranks(2)
    def test_modes_see_the_calls(self, me):
        model = shard(make_model(), init_device_mesh("cpu", (2,)))
        with CommDebugMode() as mode:
            model(torch.arange(3)).sum().backward()
        with CommDebugMode() as plain:
            work = dist.all_reduce(tensor := torch.ones(1), async_op=True)
            work.wait()
            dist.all_gather(parts := [torch.ones(1), torch.ones(1)], tensor * me.rank)
            dist.barrier()
        self.assertEqual((mode.get_total_counts(), plain.get_total_counts()), (8, 2))
        self.assertEqual((torch.cat(parts).tolist(), work.is_completed()), ([0, 2], True))

    @on_ranks(2)
    def test_tensors_without_data_are_not_sent(self, me):
        if me.rank == 0:
            dist.all_reduce(torch.ones(2, device="meta"))
            with FakeTensorMode():
                dist.all_gather_into_tensor(torch.ones(4), torch.ones(2))
                dist.broadcast(torch.ones(4), 0, async_op=True).wait()
        dist.all_reduce(tensor := torch.ones(1))
        self.assertEqual(tensor.item(), 2)

    @on_ranks(3)
    def test_fsdp2_and_its_checkpoint(self, me):
        mesh = init_device_mesh("cpu", (3,))
        self.check(model := shard(make_model(), mesh), me.rank, 3)
        checkpoint.async_save(model.state_dict(), checkpoint_id=me.folder / "saved").result()
        dist.barrier()
        restored = make_model(1)
        checkpoint.load(restored.state_dict(), checkpoint_id=me.folder / "saved")
        torch.testing.assert_close(weights_of(restored), weights_of(model), rtol=0, atol=0)

    @on_ranks(2)
    def test_tensor_parallel(self, me):
        self.check(split_layers(make_model(), init_device_mesh("cpu", (2,))))

    @on_ranks(4)
    def test_meshes_of_two_dimensions(self, me):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
        self.assertEqual(dist.get_backend(mesh.get_group("data")), "tutti")
        self.check(shard(make_model(), mesh), me.rank, 4)
        self.check(shard(split_layers(make_model(), mesh["model"]), mesh["data"]), mesh.get_local_rank("data"), 2)

    @on_ranks(3)
    def test_dtensor_redistribution(self, me):
        whole = torch.arange(35.0).view(5, 7)
        tensor = distribute_tensor(whole * (me.rank == 0), init_device_mesh("cpu", (3,)), [Shard(0)])
        for placement in Shard(1), Replicate(), Shard(0):
            tensor = tensor.redistribute(placements=[placement])
            self.assertTrue(torch.equal((tensor.t() @ tensor).full_tensor(), whole.t() @ whole))
        self.assertRaisesRegex(TypeError, "cannot communicate a DTensor", dist.group.WORLD.allreduce, tensor)

    @on_ranks(2)
    def test_a_compiled_function(self, me):
        @torch.compile(backend="aot_eager", fullgraph=True)
        def double_the_sum(tensor):
            dist.all_reduce(tensor)
            return 2 * tensor

        self.assertEqual(double_the_sum(torch.tensor([me.rank + 1.0])).item(), 6)


if __name__ == "__main__":
    main()
