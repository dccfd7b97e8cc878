"""The methods that torch.distributed calls on a group, under the names of every release."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any, Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd import profiler

from .._library import Error
from .._mailbox import ANY_SOURCE
from .compiler import never_compiled
from .dispatch import count_modes
from .group_state import GroupState
from .plan import Plan, is_ordinary
from .profiling import profile
from .reductions import NATIVE
from .rendezvous import name_ranks
from .work import Work, translate

Method = Callable[..., Work]
Tensors = Sequence[Tensor]

_OPTION_FIELDS = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}
# Whether compiled graphs may wait for a collective, through a registry that holds only the built-in backends' work.
_graphs_wait = c10d._allow_inflight_collective_as_graph_input


def _depth_of(operand: Any) -> int:
    """Of the lists around a tensor. An empty list may have any."""
    return 0 if isinstance(operand, Tensor) else 1 if operand and isinstance(operand[0], Tensor) else 2


def _spell_out(options: Any, depths: Sequence[int], values: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
    """A group also has short forms, such as `broadcast(tensor, root=1)` for `broadcast([tensor], options)`."""
    keywords = sorted(set(named) - {"opts", *_OPTION_FIELDS}, key=lambda name: ("split" in name, "input" in name))
    values = [*values, *(named[name] for name in keywords)]
    operands = [[value] if _depth_of(value) < depth else value for value, depth in zip(values, depths)]
    rest = values[len(depths) :]
    opts = rest[0] if rest and isinstance(rest[0], options) else named.get("opts")
    if opts is None:
        opts = options()
        names = [name for name, field in _OPTION_FIELDS.items() if hasattr(opts, field)]
        for name, value in {**dict(zip(names, rest)), **named}.items():
            if name in names and value is not None:
                setattr(opts, _OPTION_FIELDS[name], value)
    return (*operands, opts)


def _collective(name: str, options: Any, *depths: int) -> Callable[[Callable[..., Plan]], Method]:
    """Makes an operation of a method that plans it. `depths` says how deep in lists each operand's tensors are."""

    def decorate(make_plan: Callable[..., Plan]) -> Method:
        def run(self: Operations, arguments: tuple[Any, ...]) -> Work:
            is_async = arguments[-1].asyncOp and not _graphs_wait()
            state = self._state
            try:
                if not is_async:
                    state.queue.drain()  # before any tensor is read
                state.collectives += 1
                return state.queue.run(make_plan(self, *arguments), is_async)
            except Error as error:
                raise translate(error) from None

        @functools.wraps(make_plan)
        def method(self: Operations, *arguments: Any, **named: Any) -> Work:
            if named or not arguments or type(arguments[-1]) is not options:
                arguments = _spell_out(options, depths, arguments, named)
            return self._route(make_plan.__name__.lstrip("_"), name, arguments, lambda: run(self, arguments))

        return method

    return decorate


def _only(operands: Sequence[Any]) -> Any:
    if len(operands) != 1:
        raise ValueError(f"Tutti takes one tensor from each process, not {len(operands)}")
    return operands[0]


def _pairs(outputs: Sequence[Any], inputs: Sequence[Any]) -> zip[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise ValueError(f"there are {len(inputs)} inputs, but {len(outputs)} outputs")
    return zip(outputs, inputs)


def _gloos_verdict(rank: int, absent: Sequence[int], timeout: timedelta) -> str:
    """Programs, and PyTorch's tests, look for these words in the error of a monitored barrier."""
    if rank != 0:
        return (
            f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting for send/recv from "
            "rank 0"
        )
    if not timeout:
        return "Rank 0 timed out in monitoredBarrier"
    return f"{name_ranks(absent).capitalize()} failed to pass monitoredBarrier"


@never_compiled
class Operations:
    supports_splitting = supports_shrinking = True
    supports_coalescing = supports_tensor_alloc = False
    supports_time_estimate = _supports_time_estimate = supports_reconfigure = supports_window = False

    def __init__(self, state: GroupState) -> None:
        self._state, self._planner = state, state.planner

    def getBackendName(self) -> str:
        return "tutti"

    def as_group(self) -> Any:
        """A whole ProcessGroup over the same communicators."""
        raise NotImplementedError

    def shrink(self, ranks_to_exclude: Sequence[int], shrink_flags: int = 0, opts_override: Any = None) -> Operations:
        return type(self)(self._state.shrink(ranks_to_exclude, shrink_flags))

    def eager_connect_single_device(self, device: torch.device) -> None:
        """The ranks are connected from the start."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Ranks outside a new group take no part in making it."""

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from 0."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._state.set_timeout(timeout)

    def _get_sequence_number_for_group(self) -> int:
        return self._state.collectives

    def shutdown(self) -> None:
        self._state.close()

    def abort(self) -> None:
        self._state.abort()

    def allreduce(self, *arguments: Any, **named: Any) -> Work:
        """Planning would take longer than a small call on an ordinary tensor, so that skips it."""
        if len(arguments) != 2 or named or profiler._is_profiler_enabled or count_modes():
            return self._allreduce(*arguments, **named)
        tensors, opts = arguments
        if type(opts) is not c10d.AllreduceOptions or type(tensors) is not list or len(tensors) != 1:
            return self._allreduce(tensors, opts)
        tensor, state, op = tensors[0], self._state, int(opts.reduceOp.op)
        if not opts.asyncOp or _graphs_wait():
            return Work(tensors) if state.all_reduce_at_once(tensor, op) else self._allreduce(tensors, opts)
        native = NATIVE.get((tensor.dtype, op))
        if native is None or not is_ordinary(tensor):
            return self._allreduce(tensors, opts)
        state.collectives += 1
        address = tensor.data_ptr()
        try:
            return state.queue.start(
                [("ncclAllReduce", (address, address, tensor.numel(), *native))], [tensor], tensor, None
            )
        except Error as error:
            raise translate(error) from None

    @_collective("all_reduce", c10d.AllreduceOptions, 1)
    def _allreduce(self, tensors: Tensors, opts: Any) -> Plan:
        tensor = _only(tensors)
        plan = Plan([tensor])
        if tensor.is_sparse:
            self._plan_sparse_sum(plan, tensor, opts.reduceOp)
        else:
            self._planner.all_reduce(plan, tensor, opts.reduceOp)
        return plan

    def _plan_sparse_sum(self, plan: Plan, tensor: Tensor, op: Any) -> None:
        """Waits for the other ranks, to learn how much will come."""
        if op != dist.ReduceOp.SUM:
            raise ValueError(f"sparse tensors can only be summed, not reduced with ReduceOp.{op.op.name}")
        own = tensor.detach().coalesce()
        header = torch.tensor([own._nnz(), own.sparse_dim(), *own.shape], device="cpu")
        headers = header.new_empty((self._planner.size, len(header)))
        self._state.queue.drain()
        self._planner.all_gather(exchange := Plan([]), headers, header)
        self._state.queue.run(exchange, False)
        if not (headers[:, 1:] == header[1:]).all():
            raise ValueError(f"the ranks' sparse tensors differ in shape or in sparse_dim: {headers[:, 1:].tolist()}")
        self._planner.sparse_all_reduce(plan, tensor, own, headers[:, 0].tolist())

    @_collective("all_reduce", c10d.AllreduceCoalescedOptions, 1)
    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Plan:
        plan = Plan(list(tensors))
        for tensor in tensors:
            self._planner.all_reduce(plan, tensor, opts.reduceOp)
        return plan

    @_collective("reduce", c10d.ReduceOptions, 1)
    def reduce(self, tensors: Tensors, opts: Any) -> Plan:
        plan = Plan(list(tensors))
        self._planner.reduce(plan, _only(tensors), tensors[0], opts.reduceOp, opts.rootRank)
        return plan

    @_collective("broadcast", c10d.BroadcastOptions, 1)
    def broadcast(self, tensors: Tensors, opts: Any) -> Plan:
        plan = Plan(list(tensors))
        self._planner.broadcast(plan, _only(tensors), opts.rootRank)
        return plan

    @_collective("all_gather", c10d.AllgatherOptions, 2, 1)
    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Plan:
        plan = Plan(list(_only(outputs)))
        self._planner.all_gather_list(plan, outputs[0], _only(inputs))
        return plan

    @_collective("all_gather", c10d.AllgatherOptions, 2, 1)
    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Plan:
        """The outer list has an entry for each rank."""
        plan = Plan([tensor for tensors in outputs for tensor in tensors])
        by_input = zip(*([output for output, _ in _pairs(tensors, inputs)] for tensors in outputs))
        for targets, source in _pairs(list(by_input), inputs):
            self._planner.all_gather_list(plan, targets, source)
        return plan

    @_collective("all_gather", c10d.AllgatherOptions, 0, 0)
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Plan:
        plan = Plan([output])
        self._planner.all_gather(plan, output, input)
        return plan

    @_collective("all_gather", c10d.AllgatherOptions, 1, 1)
    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Plan:
        plan = Plan(list(outputs))
        for target, source in _pairs(outputs, inputs):
            self._planner.all_gather(plan, target, source)
        return plan

    @_collective("reduce_scatter", c10d.ReduceScatterOptions, 1, 2)
    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Plan:
        plan = Plan(list(outputs))
        self._planner.reduce_scatter_list(plan, _only(outputs), _only(inputs), opts.reduceOp)
        return plan

    @_collective("reduce_scatter", c10d.ReduceScatterOptions, 0, 0)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Plan:
        plan = Plan([output])
        self._planner.reduce_scatter(plan, output, input, opts.reduceOp)
        return plan

    @_collective("reduce_scatter", c10d.ReduceScatterOptions, 1, 1)
    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Plan:
        plan = Plan(list(outputs))
        for target, source in _pairs(outputs, inputs):
            self._planner.reduce_scatter(plan, target, source, opts.reduceOp)
        return plan

    @_collective("gather", c10d.GatherOptions, 2, 1)
    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Plan:
        plan = Plan(list(_only(outputs)) if outputs else [])
        self._planner.gather_list(plan, plan.result, _only(inputs), opts.rootRank)
        return plan

    @_collective("gather", c10d.GatherOptions, 0, 0)
    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Plan:
        plan = Plan([output])
        self._planner.gather(plan, output, input, opts.rootRank)
        return plan

    @_collective("scatter", c10d.ScatterOptions, 1, 2)
    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Plan:
        plan = Plan(list(outputs))
        self._planner.scatter_list(plan, _only(outputs), _only(inputs) if inputs else [], opts.rootRank)
        return plan

    @_collective("all_to_all", c10d.AllToAllOptions, 0, 0, 0, 0)
    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: Sequence[int], input_rows: Sequence[int], opts: Any
    ) -> Plan:
        plan = Plan([output])
        self._planner.all_to_all(plan, output, input, list(output_rows), list(input_rows))
        return plan

    @_collective("all_to_all", c10d.AllToAllOptions, 1, 1)
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Plan:
        plan = Plan(list(outputs))
        self._planner.all_to_all_list(plan, outputs, inputs)
        return plan

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @_collective("barrier", c10d.BarrierOptions)
    def _barrier(self, opts: Any) -> Plan:
        plan = Plan([])
        self._planner.all_reduce(plan, torch.zeros(1, dtype=torch.bool, device="cpu"), dist.ReduceOp(dist.ReduceOp.MAX))
        return plan

    def barrier(self, *arguments: Any, **named: Any) -> Work:
        (opts,) = _spell_out(c10d.BarrierOptions, (), arguments, named)
        if opts.asyncOp or opts.timeout <= timedelta(0):
            return self._barrier(opts)
        with self._state.limited_to(opts.timeout):
            return self._barrier(opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """C++ passes options in place of the timeout."""
        limit = self._state.timeout if timeout is None else getattr(timeout, "timeout", timeout)
        opts = c10d.BarrierOptions()
        opts.asyncOp, opts.timeout = False, max(limit, timedelta(milliseconds=1))
        self._state.answer_roll_call()
        try:
            self.barrier(opts)
        except dist.DistBackendError as error:
            if not (absent := self._state.absent_ranks()):
                raise
            verdict = _gloos_verdict(self._planner.rank, absent if wait_all_ranks else absent[:1], limit)
            raise dist.DistBackendError(f"{error}; {name_ranks(absent)} did not reach the barrier. {verdict}") from None

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        return self._transfer("send", tensors, self._planner.check_rank("peer", dstRank), tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        return self._transfer("recv", tensors, self._planner.check_rank("peer", srcRank), tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._transfer("recv_anysource", tensors, ANY_SOURCE, tag)

    def _transfer(self, name: str, tensors: Tensors, peer: int, tag: int) -> Work:
        def start() -> Work:
            try:
                return self._state.transfers.start(name == "send", _only(tensors), peer, tag)
            except Error as error:
                raise translate(error) from None

        arguments = (tensors, tag) if peer == ANY_SOURCE else (tensors, peer, tag)
        return self._route(name, "send" if name == "send" else "recv", arguments, start)

    def _route(self, method: str, name: str, arguments: tuple[Any, ...], run: Callable[[], Work]) -> Work:
        """Runs an operation. `method` is its name in a ProcessGroup, and `name` in a profile."""
        if profiler._is_profiler_enabled:
            return profile(name, self._state.queue.handle, arguments, run)
        return run()
