"""Turns logged runs into examples, and says why the others cannot be used."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from bdi_adapters.grammar import in_schema_order
from bdi_adapters.style import Chat, Style
from bdi_plugin import Catalog, Plan, Run, verify
from bdi_plugin.errors import BDIError
from bdi_plugin.planning.prompt import outline
from bdi_plugin.store.entries import Standing, standing_of
from bdi_plugin.store.lessons import lesson

_HELD_OUT_SHARE = 0.1
_LEARNABLE_TOOLS = 100


@dataclass(frozen=True)
class Example:
    run_id: str
    said: Chat
    """The history, then the request."""
    instructions: str
    catalog: Catalog
    plan: Plan

    @property
    def request(self) -> str:
        return self.said[-1]["content"]

    def prompt(self, style: Style) -> Chat:
        listed = outline(self.catalog) if style.tools == "listed" else {}
        return style.prompt({**listed, "instructions": self.instructions}, self.said)


@dataclass
class Dataset:
    examples: list[Example] = field(default_factory=list)
    unusable: Counter[str] = field(default_factory=Counter)

    def describe(self) -> str:
        total = len(self.examples) + self.unusable.total()
        reasons = "".join(
            f"\n  {count:,} {reason}" for reason, count in self.unusable.most_common()
        )
        return f"{len(self.examples):,} of {total:,} runs are usable.{reasons}"


def same_request(request: str) -> str:
    return " ".join(request.casefold().split())


def collect(
    runs: Iterable[Run],
    *,
    reserved: Collection[str] = (),
    unscored: bool = False,
    mixed: bool = False,
) -> Dataset:
    """`reserved` holds the requests of evaluation tasks. `mixed` allows several namespaces."""
    dataset = Dataset()
    catalogs: dict[int, tuple[Any, Catalog]] = {}
    namespaces = set()
    latest: dict[tuple[str, ...], Example] = {}
    for run in runs:
        reason, plan = _unusable(run, reserved, unscored), None
        if reason is None and (plan := lesson(run)) is None:
            reason = "copy a value out of a result that no reference can reach"
        if plan is not None:
            key = id(run.tools) if run.tools else 0
            if key not in catalogs:
                catalogs[key] = (run.tools, Catalog(run.tools))
            catalog = catalogs[key][1]
            problems = verify(plan, catalog).problems if run.tools else []
            if any(problem.code not in ("precondition", "conflict") for problem in problems):
                reason = "have a plan that does not fit their tools"
            else:
                said = [
                    *(m.model_dump() for m in run.history),
                    {"role": "user", "content": run.request},
                ]
                twin = (run.namespace, run.instructions, *(m["content"] for m in said))
                reason = "repeat another run's request" if twin in latest else None
                latest[twin] = Example(
                    run.id, said, run.instructions, catalog, in_schema_order(plan, catalog)
                )
                namespaces.add(run.namespace)
        if reason is not None:
            dataset.unusable[reason] += 1
    if len(namespaces) > 1 and not mixed:
        raise BDIError(
            f"the runs come from {len(namespaces)} namespaces, and an adapter can repeat what "
            "it was trained on; choose one with --namespace, or pass --all-namespaces"
        )
    dataset.examples = list(latest.values())
    return dataset


def _unusable(run: Run, reserved: Collection[str], unscored: bool) -> str | None:
    if run.evaluation or same_request(run.request) in reserved:
        return "are evaluation tasks"
    if run.privacy == "metadata":
        return "were stored as metadata only"
    if not run.finished:
        return "never finished"
    standing = standing_of(run)
    if standing == Standing.PROVEN or (unscored and standing == Standing.UNSCORED):
        return None if run.request.strip() else "have no request"
    if standing == Standing.UNSCORED:
        return "are unscored (score them with `bdi feedback`, or pass --unscored)"
    return "were scored as wrong" if standing == Standing.REFUTED else "had errors and no feedback"


def is_held_out(example: Example) -> bool:
    """Decided by the request alone, so that it never changes sides as the logs grow."""
    return (
        hashlib.sha256(same_request(example.request).encode()).digest()[0] < 256 * _HELD_OUT_SHARE
    )


def style_for(examples: list[Example]) -> Style:
    """Learn whatever stays the same from run to run, and keep in the prompt what does not."""
    instructions = Counter(example.instructions for example in examples)
    varying = len(instructions) > max(3, len(examples) // 20)
    parameters: dict[str, list[str]] = {}
    for catalog in dict.fromkeys(example.catalog for example in examples):
        parameters |= outline(catalog)["parameters"]
    catalogs = len({example.catalog.names for example in examples})
    if len(parameters) > _LEARNABLE_TOOLS and catalogs > 3:
        return Style(tools="listed", instructions=varying)
    described = all(len(example.catalog) for example in examples)
    return Style(parameters=parameters if described else None, instructions=varying)
