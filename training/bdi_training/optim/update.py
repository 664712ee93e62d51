"""Computes the loss and the gradient of one step's samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean

import torch

from bdi_training.optim import objectives
from bdi_training.optim.lanes import Loss, backward_in_lanes
from bdi_training.optim.policy import ChoiceLogprobs, Choices, Lora, LoraPolicy
from bdi_training.optim.samples import Sample
from bdi_training.optim.trees import forests

_MOST_RATIO = 2.0


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The options of the loss for one step."""

    clip: float = 0.2
    least_tokens: int = 1
    """A shorter sample's loss is averaged as if it had this many tokens."""
    beta: float = 0.0
    reference: Lora | None = None
    """The reference adapter. If given, the KL from it is measured, and penalised by `beta`."""
    teacher: Lora | None = None
    top_k: int = 100
    divergence: objectives.Divergence = "jensen-shannon"
    in_lanes: bool = False
    """Whether a CPU may process two halves of the samples in parallel threads.

    It must be off with a `reference` or a `teacher`, whose weights are swapped into the model.
    """


def backward(
    policy: LoraPolicy, samples: Sequence[Sample], objective: Objective
) -> dict[str, float]:
    """Accumulate the loss's gradient, one prefix tree at a time, and return the metrics."""
    measured = defaultdict[str, list[float]](list)
    losses = partial(_losses, policy, objective)
    if objective.in_lanes and policy.device == "cpu":
        done = backward_in_lanes(losses, samples, list(policy.trainable.values()))
    else:
        done = []
        for loss, figures in losses(samples):
            loss.backward()
            done.append((loss, figures))
    for name, values in (pair for _, figures in done for pair in figures.items()):
        measured[name] += values.tolist()
    total = sum((float(loss.detach()) for loss, _ in done), 0.0)
    return {"loss": total, **{name: fmean(values) for name, values in measured.items() if values}}


def _losses(policy: LoraPolicy, objective: Objective, samples: Sequence[Sample]) -> Iterator[Loss]:
    packed = policy.tree_tokens
    for batch in forests(samples, packed) if packed else ([sample] for sample in samples):
        choices_of = cache(policy.choices)
        choices = [
            choices_of(Sample((), s.tokens, language=s.language, learned=s.learned)) for s in batch
        ]
        if any(choices):
            yield _loss(policy, batch, choices, objective)


def _loss(
    policy: LoraPolicy, samples: list[Sample], choices: list[Choices], objective: Objective
) -> Loss:
    chosen = [(s, at) for s, positions in zip(samples, choices, strict=True) for at in positions]
    tokens = [sample.tokens[at] for sample, at in chosen]
    columns = [
        (
            s.weight / max(len(s.tokens), objective.least_tokens),
            s.advantage,
            s.distil,
            *((s.logprobs[at], 1) if s.logprobs else (0, 0)),
        )
        for s, at in chosen
    ]
    weight, advantage, distil, old, sampled = torch.tensor(columns, device=policy.device).unbind(1)

    # The reference and teacher go first: weights must not change between forward and backward.
    reference = taught = None
    if objective.reference is not None:
        with policy.using_weights(objective.reference):
            reading = policy.read(samples, choices)
            reference = reading.logprobs[reading.rows, tokens]
    if objective.teacher is not None and distil.any():
        shown = [(s, c) for s, c in zip(samples, choices, strict=True) if s.distil and s.teacher]
        with policy.using_weights(objective.teacher):
            told = [replace(s, prompt=s.teacher or ()) for s, _ in shown]
            taught = policy.read(told, [c for _, c in shown])

    reading = policy.read(samples, choices)
    logprobs = reading.logprobs[reading.rows, tokens]
    ratio = ((logprobs - old) * sampled).exp()
    losses = torch.where(
        sampled > 0, objectives.clipped(ratio, advantage, objective.clip), -advantage * logprobs
    )
    # The entropy costs a pass over the vocabulary, so supervised training estimates it.
    measured = reading.rows[sampled > 0] if sampled.any() else reading.rows[::16]
    every = reading.logprobs.detach()[measured]
    figures = {"entropy": -torch.linalg.vecdot(every.exp(), every)}
    if reference is not None:
        drift = objectives.kl_estimate(logprobs, reference) * sampled
        losses, figures["kl"] = losses + objective.beta * drift, drift.detach()[sampled > 0]
    loss = (weight * losses).sum()
    if taught is not None:
        divergences = _teacher_divergences(reading, distil > 0, taught, objective)
        scale = (weight * distil * ratio.detach().clamp(max=_MOST_RATIO))[distil > 0]
        loss, figures["divergence"] = loss + (scale * divergences).sum(), divergences.detach()
    return loss, figures


def _teacher_divergences(
    student: ChoiceLogprobs, wanted: torch.Tensor, teacher: ChoiceLogprobs, objective: Objective
) -> torch.Tensor:
    top = student.logprobs.topk(objective.top_k)
    rows = student.rows[wanted]
    theirs = teacher.logprobs[teacher.rows[:, None], top.indices[rows]]
    return objectives.divergence(top.values[rows], theirs, objective.divergence)
