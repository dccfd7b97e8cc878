"""Turns each collective of torch.distributed into a plan, and checks its tensors on the way."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from .plan import Plan, elements
from .reductions import add_reduction

# From this size of a list's tensors, a call for each costs less than copying them to or from one buffer.
_SEPARATE_BYTES = 64 * 1024


def _check_size(name: str, tensor: Tensor, count: int, like: Tensor) -> None:
    if tensor.dtype != like.dtype:
        raise TypeError(f"{name} holds {tensor.dtype}, but the other tensor holds {like.dtype}")
    if tensor.numel() != count:
        raise ValueError(f"{name} has {tensor.numel()} elements, and needs {count}")


def _apart(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
    """The calls of a group run side by side, so none may write what another reads."""
    written = {target.untyped_storage()._cdata for target in targets}
    return [source.detach().clone() if source.untyped_storage()._cdata in written else source for source in sources]


class Planner:
    """Each method adds to a plan. A list that is not empty has a tensor for each rank."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = self._place = rank, size

    def check_rank(self, name: str, rank: int) -> int:
        if not 0 <= rank < self.size:
            raise ValueError(f"the {name} is rank {rank}, but the group has ranks 0 to {self.size - 1}")
        return rank

    def all_reduce(self, plan: Plan, tensor: Tensor, op: Any) -> None:
        add_reduction(plan, "ncclAllReduce", tensor, tensor, op, self._place)

    def reduce(self, plan: Plan, target: Tensor, source: Tensor, op: Any, root: int) -> None:
        is_root = self.check_rank("destination", root) == self.rank
        add_reduction(plan, "ncclReduce", source, target if is_root else None, op, self._place, root)

    def broadcast(self, plan: Plan, tensor: Tensor, root: int) -> None:
        address = plan.read(tensor) if self.check_rank("source", root) == self.rank else plan.write(tensor)
        plan.calls.append(("ncclBroadcast", (address, address, *elements(tensor), root)))

    def all_gather(self, plan: Plan, target: Tensor, source: Tensor) -> None:
        _check_size("the output", target, self.size * source.numel(), source)
        addresses = plan.between(source, target, self.rank * source.nbytes)
        plan.calls.append(("ncclAllGather", (*addresses, *elements(source))))

    def all_gather_list(self, plan: Plan, targets: Sequence[Tensor], source: Tensor) -> None:
        if self._goes_as_one("the output list", targets, source):
            self.all_gather(plan, self._rows_for(plan, targets), source)
            return
        own = plan.read(*_apart([source], targets))
        for root, target in enumerate(targets):
            plan.calls.append(("ncclBroadcast", (own, plan.write(target), *elements(target), root)))

    def reduce_scatter(self, plan: Plan, target: Tensor, source: Tensor, op: Any) -> None:
        _check_size("the input", source, self.size * target.numel(), target)
        add_reduction(plan, "ncclReduceScatter", source, target, op, self._place)

    def reduce_scatter_list(self, plan: Plan, target: Tensor, sources: Sequence[Tensor], op: Any) -> None:
        if self._goes_as_one("the input list", sources, target):
            self.reduce_scatter(plan, target, self._joined(sources), op)
            return
        for root, source in enumerate(_apart(sources, [target])):
            self.reduce(plan, target, source, op, root)

    def gather(self, plan: Plan, target: Tensor, source: Tensor, root: int) -> None:
        if self.check_rank("destination", root) != self.rank:
            plan.calls.append(("ncclGather", (plan.read(source), None, *elements(source), root)))
            return
        _check_size("the output", target, self.size * source.numel(), source)
        addresses = plan.between(source, target, self.rank * source.nbytes)
        plan.calls.append(("ncclGather", (*addresses, *elements(source), root)))

    def gather_list(self, plan: Plan, targets: Sequence[Tensor], source: Tensor, root: int) -> None:
        if root == self.rank:
            self._check_even("the output list", targets, source)
        self.gather(plan, self._rows_for(plan, targets) if root == self.rank else source, source, root)

    def scatter_list(self, plan: Plan, target: Tensor, sources: Sequence[Tensor], root: int) -> None:
        address = None
        if self.check_rank("source", root) == self.rank:
            self._check_even("the input list", sources, target)
            address = plan.read(self._joined(sources))
        plan.calls.append(("ncclScatter", (address, plan.write(target), *elements(target), root)))

    def all_to_all(
        self, plan: Plan, target: Tensor, source: Tensor, target_rows: Sequence[int], source_rows: Sequence[int]
    ) -> None:
        if target_rows or source_rows:
            targets = self._split("output", target, target_rows)
            self.all_to_all_list(plan, targets, self._split("input", source, source_rows))
            return
        _check_size("the output", target, source.numel(), source)
        self._even_share("input", source)
        plan.calls.append(("ncclAlltoAll", (*plan.between(source, target), *elements(source, self.size))))

    def all_to_all_list(self, plan: Plan, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        self._check_length("the input list", sources)
        self._check_list("the output list", targets, sources[self.rank])
        for peer, (target, source) in enumerate(zip(targets, _apart(sources, targets))):
            plan.calls.append(("ncclSend", (plan.read(source), *elements(source), peer)))
            plan.calls.append(("ncclRecv", (plan.write(target), *elements(target), peer)))

    def sparse_all_reduce(self, plan: Plan, tensor: Tensor, own: Tensor, counts: Sequence[int]) -> None:
        """`own` is the tensor coalesced, and `counts` has each rank's number of entries."""
        indices = own.indices().new_empty((sum(counts), own.sparse_dim()))
        values = own.values().new_empty((sum(counts), *own.values().shape[1:]))
        plan.steps.append(
            lambda: tensor.copy_(
                torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=True).coalesce()
            )
        )
        self.all_gather_list(plan, indices.split(counts), own.indices().t())
        self.all_gather_list(plan, values.split(counts), own.values())

    def _check_length(self, name: str, tensors: Sequence[object]) -> None:
        if len(tensors) != self.size:
            raise ValueError(f"{name} has {len(tensors)} entries, and needs one for each of the {self.size} ranks")

    def _check_list(self, name: str, tensors: Sequence[Tensor], own: Tensor) -> None:
        self._check_length(name, tensors)
        for rank, tensor in enumerate(tensors):
            _check_size(f"tensor {rank} of {name}", tensor, (own if rank == self.rank else tensor).numel(), own)

    def _check_even(self, name: str, tensors: Sequence[Tensor], own: Tensor) -> None:
        self._check_length(name, tensors)
        for rank, tensor in enumerate(tensors):
            _check_size(f"tensor {rank} of {name}", tensor, own.numel(), own)

    def _goes_as_one(self, name: str, tensors: Sequence[Tensor], own: Tensor) -> bool:
        """Every rank gives the same answer, since the lists have the same sizes on all."""
        self._check_list(name, tensors, own)
        return own.nbytes < _SEPARATE_BYTES and all(tensor.numel() == own.numel() for tensor in tensors)

    def _rows_for(self, plan: Plan, targets: Sequence[Tensor]) -> Tensor:
        rows = torch.empty((self.size, *targets[0].shape), dtype=targets[0].dtype, device=targets[0].device)
        for target, row in zip(targets, rows.unbind()):
            plan.copy(target, row)
        return rows

    @staticmethod
    def _joined(sources: Sequence[Tensor]) -> Tensor:
        return torch.cat([source.detach().reshape(-1) for source in sources])

    def _even_share(self, name: str, tensor: Tensor) -> int:
        rows = len(tensor) if tensor.dim() else 1
        if rows % self.size:
            raise ValueError(f"the {name} has {rows} rows, which do not divide among {self.size} ranks")
        return rows // self.size

    def _split(self, name: str, tensor: Tensor, rows: Sequence[int]) -> Sequence[Tensor]:
        rows = list(rows) or [self._even_share(name, tensor)] * self.size
        self._check_length(f"the list of {name} split sizes", rows)
        if min(rows) < 0 or sum(rows) != len(tensor):
            raise ValueError(f"the {name} split sizes are {rows}, but the {name} has {len(tensor)} rows")
        parts: Sequence[Tensor] = tensor.detach().split(rows)
        return parts
