"""The model being trained, and the probabilities that it gives to samples."""

import re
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
from bdi_training.optim.forward import choose_forward
from bdi_training.optim.fused.model import FusedModel
from bdi_training.optim.samples import Sample
from bdi_training.optim.trees import Tree

# A planner reads only text. PEFT cannot wrap a router of experts, or Mamba's `out_proj`.
_UNADAPTED = re.compile(r"vision|visual|audio|\.router$|(mamba|mixer)\.out_proj$")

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
        half_precision: bool = False,
    ) -> None:
        self.tokens, self.device = tokens_of(base, revision), device
        model = load_base(base, device, revision)
        self.base, self.revision = base, revision or cached_revision(base)
        self.context = context_of(model.config)
        if parent:
            self.model: Any = PeftModel.from_pretrained(model, str(parent), is_trainable=True)
        else:
            lora = LoraConfig(
                r=rank,
                lora_alpha=2 * rank,
                target_modules="all-linear",
                exclude_modules=[n for n, _ in model.named_modules() if _UNADAPTED.search(n)]
                or None,
                task_type="CAUSAL_LM",
            )
            self.model = get_peft_model(model, lora)
        self._logits, self.tree_tokens = choose_forward(self.model, half_precision=half_precision)
        self.fused = self._logits if isinstance(self._logits, FusedModel) else None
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
            forced = forced[1:] or cursor.forced()
            if not forced and (sample.learned is None or at in sample.learned):
                found[at] = cursor.forbidden()
            if at + 1 < len(sample.tokens):
                cursor.take(token)
        return found

    def read(self, samples: Sequence[Sample], choices: Sequence[Choices]) -> ChoiceLogprobs:
        """Compute logprobs in one forward pass, with logits only at the positions in `choices`."""
        tree = Tree(
            (sample.prompt + sample.tokens[:-1] for sample in samples), shares=self.tree_tokens > 0
        )
        points: dict[tuple[int, bool], int] = {}
        rows, masks = [], {}
        for sample, path, chosen in zip(samples, tree.paths, choices, strict=True):
            for at, forbidden in chosen.items():
                point = (path[len(sample.prompt) + at - 1], forbidden is None)
                rows.append(points.setdefault(point, len(points)))
                if forbidden is not None:
                    masks[rows[-1]] = forbidden
        logits = self._logits(tree, [node for node, _ in points])
        if masks:
            ruled_out = torch.zeros(logits.shape, dtype=torch.bool)
            ruled_out[list(masks)] = torch.stack(list(masks.values()))
            logits = logits.masked_fill(ruled_out.to(self.device), -1e9)
        return ChoiceLogprobs(logits.log_softmax(1), torch.tensor(rows, device=self.device))

    @torch.no_grad()
    def likelihood(self, samples: Sequence[Sample]) -> float:
        """Return the mean logprob per token of supervised samples."""
        reading = self.read(samples, [self.choices(sample) for sample in samples])
        tokens = [token for sample in samples for token in sample.tokens]
        return float(reading.logprobs[reading.rows, tokens].mean())
