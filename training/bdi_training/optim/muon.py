"""The Muon optimiser, which orthogonalises its update so that no few directions dominate it.

torch's Muon works one matrix at a time and in bfloat16. A LoRA adapter has hundreds of thin
matrices, so on a CPU that would cost more than the backward pass. This one batches the matrices of
each shape.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

# The published coefficients of the Newton-Schulz iteration, and the scale that matches AdamW's.
_A, _B, _C, _ITERATIONS, _SCALE = 3.4445, -4.775, 2.0315, 5, 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[torch.Tensor], lr: float, momentum: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__(
            [{"params": same} for same in by_shape.values()], {"lr": lr, "momentum": momentum}
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, momentum = group["params"], group["momentum"]
            gradient = torch.stack(
                [torch.zeros_like(m) if m.grad is None else m.grad for m in matrices]
            )
            average = self.state[matrices[0]].setdefault("average", torch.zeros_like(gradient))
            average.lerp_(gradient, 1 - momentum)
            update = orthogonalised(gradient.lerp_(average, momentum))
            size = group["lr"] * _SCALE * max(matrices[0].shape) ** 0.5
            torch._foreach_add_(matrices, list(update), alpha=-size)


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """Bring each matrix's singular values near 1 by Newton-Schulz iteration.

    Each iteration multiplies by a polynomial of the small Gram matrix. So the iteration runs on
    that, and the matrices themselves are multiplied once.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    wide: torch.Tensor = matrices.mT if tall else matrices
    gram = (wide @ wide.mT).double()
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    identity = torch.eye(gram.shape[1]).to(gram)
    gram, whole = gram / squared_norm, identity * squared_norm.rsqrt()
    for _ in range(_ITERATIONS):
        step = _A * identity + _B * gram + _C * gram @ gram
        gram, whole = step @ gram @ step, step @ whole
    whole = whole.to(matrices.dtype)
    return matrices @ whole.mT if tall else whole @ matrices
