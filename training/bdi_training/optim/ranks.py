"""Communication between the processes of an `accelerate launch`. It also works with just one."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

T = TypeVar("T")


class Ranks:
    def __init__(self) -> None:
        state = PartialState(cpu=not torch.cuda.is_available())
        self.index: int = state.process_index
        self.count: int = state.num_processes
        self.device = "cpu" if state.device.type == "cpu" else str(state.device)

    def gather(self, value: T) -> list[T]:
        """Return the value from every rank, in rank order."""
        return list(gather_object([value]))

    def first(self, value: T) -> T:
        """Return rank 0's value on every rank."""
        shared: T = broadcast_object_list([value])[0]
        return shared

    def average_gradients(self, weights: Iterable[Any]) -> None:
        """Average the gradients across ranks.

        DDP cannot do this, because ranks take different numbers of backward passes, and some may
        take none.
        """
        weights = list(weights)
        for weight in weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        if self.count > 1:
            flat = torch.cat([weight.grad.flatten() for weight in weights]) / self.count
            torch.distributed.all_reduce(flat)
            for weight, part in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
                weight.grad.copy_(part.view_as(weight))
