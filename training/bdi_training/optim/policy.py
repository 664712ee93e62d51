"""The model being trained, and the probabilities that it gives to samples."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, PeftModel, get_peft_model

from bdi_adapters.decoding.architecture import context_of
from bdi_adapters.decoding.cursor import Cursor, Grammars
from bdi_adapters.decoding.weights import cached_revision, load_base
from bdi_adapters.tokens import tokens_of
from bdi_training.optim.bfloat16 import frozen_in_bfloat16, has_fast_bfloat16
from bdi_training.optim.fused_lora import fuse_lora
from bdi_training.optim.recomputation import recompute_long_samples
from bdi_training.optim.samples import Sample
from bdi_training.optim.trees import Tree

Lora = Mapping[str, torch.Tensor]
Choices = dict[int, torch.Tensor | None]
"""The positions in a completion that the grammar did not force, each with its forbidden tokens."""


class ChoiceLogprobs(NamedTuple):
    logprobs: torch.Tensor
    """One row of logprobs over the vocabulary for each distinct position that has a choice."""
    rows: torch.Tensor
    """The index into `logprobs` of each choice of each sample, in order."""


class LoraPolicy:
    """A base model with a trainable LoRA adapter, which is new or loaded from `parent`."""

    def __init__(
        self,
        base: str,
        revision: str | None,
        parent: Path | None,
        rank: int,
        device: str,
        bfloat16: bool = False,
    ) -> None:
        self.tokens, self.device = tokens_of(base, revision), device
        halved = bfloat16 and device == "cpu" and has_fast_bfloat16()
        model = load_base(base, device, revision)
        model = frozen_in_bfloat16(model) if halved else model
        self.base, self.revision = base, revision or cached_revision(base)
        self.context = context_of(model.config)
        if parent:
            self.model: Any = PeftModel.from_pretrained(model, str(parent), is_trainable=True)
        else:
            lora = LoraConfig(
                r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
            )
            self.model = get_peft_model(model, lora)
        if bfloat16 and device == "cpu":
            fuse_lora(self.model)
            recompute_long_samples(self.model)
        self.trainable = {n: w for n, w in self.model.named_parameters() if w.requires_grad}
        self.grammars: Grammars | None = None
        """Set by the decoder that samples for this policy."""

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: weight.detach().clone() for name, weight in self.trainable.items()}

    @torch.no_grad()
    def load(self, weights: Lora) -> None:
        for name, weight in self.trainable.items():
            weight.copy_(weights[name])

    @contextmanager
    def using_weights(self, weights: Lora) -> Iterator[None]:
        """Temporarily use a teacher's or the reference's LoRA weights, without gradients."""
        own = self.weights()
        self.load(weights)
        try:
            with torch.no_grad():
                yield
        finally:
            self.load(own)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(str(folder), save_embedding_layers=False)

    def choices(self, sample: Sample) -> Choices:
        """Find the positions that have a loss. Tokens that the grammar forced have none."""
        if sample.language is None:
            return dict.fromkeys(sample.learned or range(len(sample.tokens)))
        assert self.grammars is not None
        cursor, found, forced = Cursor(self.grammars, sample.language), Choices(), list[int]()
        for at, token in enumerate(sample.tokens):
            if not (forced := forced[1:] or cursor.forced()):
                found[at] = cursor.forbidden()
            if at + 1 < len(sample.tokens):
                cursor.take(token)
        return found

    def read(self, samples: Sequence[Sample], choices: Sequence[Choices]) -> ChoiceLogprobs:
        """Compute logprobs in one forward pass, with logits only at the positions in `choices`."""
        tree = Tree(sample.prompt + sample.tokens[:-1] for sample in samples)
        points: dict[tuple[int, bool], int] = {}
        rows, masks = [], {}
        for sample, path, chosen in zip(samples, tree.paths, choices, strict=True):
            for at, forbidden in chosen.items():
                point = (path[len(sample.prompt) + at - 1], forbidden is None)
                rows.append(points.setdefault(point, len(points)))
                if forbidden is not None:
                    masks[rows[-1]] = forbidden
        keep = torch.tensor([node for node, _ in points], dtype=torch.long, device=self.device)
        output = self.model(**tree.inputs(self.model), logits_to_keep=keep, use_cache=False)
        logits = output.logits[0].float()
        if masks:
            ruled_out = torch.zeros(logits.shape, dtype=torch.bool)
            ruled_out[list(masks)] = torch.stack(list(masks.values()))
            logits = logits.masked_fill(ruled_out.to(self.device), -1e9)
        return ChoiceLogprobs(logits.log_softmax(1), keep.new_tensor(rows))

    @torch.no_grad()
    def likelihood(self, samples: Sequence[Sample]) -> float:
        """Return the mean logprob per token of supervised samples."""
        reading = self.read(samples, [self.choices(sample) for sample in samples])
        tokens = [token for sample in samples for token in sample.tokens]
        return float(reading.logprobs[reading.rows, tokens].mean())
