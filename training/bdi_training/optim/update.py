"""Computes the loss and the gradient of one step's samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean

import torch

from bdi_training.optim import objectives
from bdi_training.optim.lanes import Loss, backward_in_lanes, shares_of
from bdi_training.optim.policy import ChoiceLogprobs, Choices, Lora, LoraPolicy
from bdi_training.optim.recomputation import make_room_for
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
    where_better: bool = False
    """Whether to distil only the tokens that the teacher finds likelier than the student does."""
    in_lanes: bool = False
    """Whether a CPU may process two halves of the samples in parallel threads."""


@dataclass
class _Pack:
    """The samples of one prefix tree, with what the reference and the teacher make of them."""

    samples: list[Sample]
    choices: list[Choices]
    reference: torch.Tensor | None = None
    taught: ChoiceLogprobs | None = None

    @property
    def tokens(self) -> list[int]:
        pairs = zip(self.samples, self.choices, strict=True)
        return [sample.tokens[at] for sample, positions in pairs for at in positions]


def backward(
    policy: LoraPolicy, samples: Sequence[Sample], objective: Objective
) -> dict[str, float]:
    """Accumulate the loss's gradient, one prefix tree at a time, and return the metrics."""
    in_lanes = objective.in_lanes and policy.device == "cpu"
    lanes = [[*_packs(policy, some)] for some in (shares_of(samples) if in_lanes else [samples])]
    _consult(policy, packs := [pack for lane in lanes for pack in lane], objective)
    loss_of = partial(_loss, policy, objective)
    if in_lanes:
        make_room_for(max((len(sample.tokens) for sample in samples), default=0))
        done = backward_in_lanes(loss_of, lanes, list(policy.trainable.values()))
    else:
        done = []
        for loss, figures in map(loss_of, packs):
            loss.backward()
            done.append((loss, figures))
    measured = defaultdict[str, list[float]](list)
    for name, values in (pair for _, figures in done for pair in figures.items()):
        measured[name] += values.tolist()
    total = sum((float(loss.detach()) for loss, _ in done), 0.0)
    return {"loss": total, **{name: fmean(values) for name, values in measured.items() if values}}


def _packs(policy: LoraPolicy, samples: Sequence[Sample]) -> Iterator[_Pack]:
    packed, choices_of = policy.tree_tokens, cache(policy.choices)
    for batch in forests(samples, packed) if packed else ([sample] for sample in samples):
        choices = [
            choices_of(Sample((), s.tokens, language=s.language, learned=s.learned)) for s in batch
        ]
        if any(choices):
            yield _Pack(batch, choices)


def _consult(policy: LoraPolicy, packs: Sequence[_Pack], objective: Objective) -> None:
    """Run the reference and the teacher first: weights must not change during a backward pass."""
    if objective.reference is not None:
        with policy.using_weights(objective.reference):
            for pack in packs:
                reading = policy.read(pack.samples, pack.choices)
                pack.reference = reading.logprobs[reading.rows, pack.tokens]
    if objective.teacher is not None:
        with policy.using_weights(objective.teacher):
            for pack in packs:
                pairs = zip(pack.samples, pack.choices, strict=True)
                if shown := [(s, c) for s, c in pairs if c and s.distil and s.teacher]:
                    told = [replace(s, prompt=s.teacher or ()) for s, _ in shown]
                    pack.taught = policy.read(told, [c for _, c in shown])


def _loss(policy: LoraPolicy, objective: Objective, pack: _Pack) -> Loss:
    samples, choices, reference, taught = pack.samples, pack.choices, pack.reference, pack.taught
    chosen = [(s, at) for s, positions in zip(samples, choices, strict=True) for at in positions]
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
    reading = policy.read(samples, choices)
    logprobs = reading.logprobs[reading.rows, pack.tokens]
    ratio = ((logprobs - old) * sampled).exp()
    losses = torch.where(
        sampled > 0, objectives.clipped(ratio, advantage, objective.clip), -advantage * logprobs
    )
    # The entropy costs a pass over the vocabulary, so supervised training estimates it.
    measured = reading.rows[sampled > 0] if sampled.any() else reading.rows[::16]
    every = reading.logprobs.detach()[measured]
    figures = {"entropy": -torch.linalg.vecdot(every.exp(), every)}
    if (judged := (sampled > 0) & (advantage != 0)).any():
        figures["clipped"] = ((ratio.detach()[judged] - 1).abs() > objective.clip).float()
    if reference is not None:
        drift = objectives.kl_estimate(logprobs, reference) * sampled
        losses, figures["kl"] = losses + objective.beta * drift, drift.detach()[sampled > 0]
    loss = (weight * losses).sum()
    if taught is not None:
        divergences = _teacher_divergences(reading, distil > 0, taught, objective)
        scale = (weight * distil * ratio.detach().clamp(max=_MOST_RATIO))[distil > 0]
        if objective.where_better:
            tokens = torch.tensor(pack.tokens, device=policy.device)[distil > 0]
            scale *= taught.logprobs[taught.rows, tokens] > logprobs[distil > 0]
        loss, figures["divergence"] = loss + (scale * divergences).sum(), divergences.detach()
    return loss, figures


def _teacher_divergences(
    student: ChoiceLogprobs, wanted: torch.Tensor, teacher: ChoiceLogprobs, objective: Objective
) -> torch.Tensor:
    top = student.logprobs.topk(objective.top_k)
    rows = student.rows[wanted]
    theirs = teacher.logprobs[teacher.rows[:, None], top.indices[rows]]
    return objectives.divergence(top.values[rows], theirs, objective.divergence)
