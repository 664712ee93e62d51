"""Turns logged runs into examples, and says why the others cannot be used."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from bdi_adapters.grammar import in_schema_order
from bdi_plugin import Catalog, Plan, PlanSyntaxError, Problem, Run
from bdi_plugin.extend import (
    BDIError,
    clipped,
    link_conversations,
    problems_with,
    retry_message,
    subgoal_arguments,
    subgoal_text,
    target_plan,
    why_unreadable,
    why_unusable,
)
from bdi_training.data.examples import PlanExample
from bdi_training.data.splits import Splitter, same_request

_MOST_TRAFFIC = 20_000


@dataclass
class Dataset:
    """The training data collected from logged runs, with counts of why runs were unusable."""

    examples: list[PlanExample] = field(default_factory=list)
    fixes: list[PlanExample] = field(default_factory=list)
    """Failed plans, each with the right one."""
    traffic: list[Run] = field(default_factory=list)
    """The newest usable runs, plus the newest readable runs whatever their score."""
    held: set[str] = field(default_factory=set)
    """The ids of the runs that are held out for the gate."""
    held_runs: list[Run] = field(default_factory=list)
    unusable: Counter[str] = field(default_factory=Counter)

    def describe(self) -> str:
        usable = len({example.run_id for example in self.examples})
        reasons = "".join(
            f"\n  {count:,} {reason}" for reason, count in self.unusable.most_common()
        )
        return f"{usable:,} of {usable + self.unusable.total():,} runs are usable.{reasons}"


def collect(
    runs: Iterable[Run],
    *,
    reserved: Collection[str] = (),
    unscored: bool = False,
    mixed: bool = False,
) -> Dataset:
    """Build a dataset from logged runs, given oldest first.

    Runs whose request is in `reserved` (those of evaluation tasks) are left out. `unscored` also
    accepts unscored runs that had no error, and `mixed` allows several namespaces.
    """
    dataset, splitter = Dataset(), Splitter()
    catalogs: dict[int, tuple[Any, Catalog]] = {}
    latest: dict[tuple[str, ...], tuple[list[PlanExample], list[PlanExample]]] = {}
    traffic, right = (deque[Run](maxlen=_MOST_TRAFFIC) for _ in range(2))
    runs = list(runs)
    for conversation in link_conversations(run for run in runs if _excluded(run, reserved) is None):
        if splitter.holds_out(conversation[0]):
            dataset.held.update(run.id for run in conversation)
            dataset.held_runs += conversation
    for run in runs:
        if (reason := _excluded(run, reserved)) is None:
            traffic.append(run)
            reason = why_unusable(run, unscored=unscored)
        if reason is None:
            if (key := id(run.tools) if run.tools else 0) not in catalogs:
                catalogs[key] = (run.tools, Catalog(run.tools))
            if (plan := target_plan(run)) is None:
                reason = "copy a value out of a result that no reference can reach"
            elif (example := example_of(run, plan, catalogs[key][1])) is None:
                reason = "have a plan that does not fit their tools"
            else:
                right.append(run)
                twin = (run.namespace, run.instructions, *(m["content"] for m in example.said))
                reason = "repeat another run's request" if twin in latest else None
                latest[twin] = (_by_subgoal(run, example) or [example], [*_fixes(run, example)])
        if reason is not None:
            dataset.unusable[reason] += 1
    namespaces = {twin[0] for twin in latest} or {run.namespace for run in traffic}
    if len(namespaces) > 1 and not mixed:
        raise BDIError(
            f"the runs come from {len(namespaces)} namespaces, and an adapter can repeat what "
            "it was trained on; choose one with --namespace, or pass --all-namespaces"
        )
    dataset.examples = [example for examples, _ in latest.values() for example in examples]
    dataset.fixes = [fix for _, fixes in latest.values() for fix in fixes]
    kept = {run.id: run for run in (*right, *traffic)}.values()
    dataset.traffic = [run for run in kept if mixed or run.namespace in namespaces]
    return dataset


def _excluded(run: Run, reserved: Collection[str]) -> str | None:
    """Return why a run cannot be used even as unlabelled traffic, or None if it can."""
    return "are evaluation tasks" if same_request(run.request) in reserved else why_unreadable(run)


def example_of(run: Run, plan: Plan, catalog: Catalog) -> PlanExample | None:
    """Make an example from a run and its right plan, or None if the plan does not fit the tools."""
    if problems_with(plan, run, catalog):
        return None
    said = [*(m.model_dump() for m in run.history), {"role": "user", "content": run.request}]
    reasons = {call.tool: call.reasoning for call in run.steps if call.reasoning.strip()}
    ordered = in_schema_order(plan, catalog)
    return PlanExample(run.id, said, run.instructions, catalog, ordered, reasons=reasons)


def _by_subgoal(run: Run, whole: PlanExample) -> list[PlanExample]:
    """Split a run that used subgoals into one example for each planning turn.

    The list is empty if the run was corrected or replanned, or if a turn's plan is not valid by
    itself.
    """
    if run.shape.levels < 2 or run.correction or any(t.kind == "replan" for t in run.turns):
        return []
    parts, subgoals = [], subgoal_arguments(run)
    for turn in (turn for turn in run.turns if turn.accepted):
        try:
            plan = Plan.parse(turn.output)
        except PlanSyntaxError:
            return []
        goal = subgoal_text(subgoals[turn.subgoal]) if turn.subgoal in subgoals else ""
        if problems_with(plan, run, whole.catalog) or bool(goal) != bool(turn.subgoal):
            return []
        plan = in_schema_order(plan.renumbered(plan.graph.order), whole.catalog)
        parts.append(replace(whole, plan=plan, goal=goal))
    return parts


def _fixes(run: Run, right: PlanExample) -> Iterator[PlanExample]:
    """Yield the run's failed plan and its fix, if any, as the retry that an agent would request."""
    first = next((turn for turn in run.turns if turn.kind == "plan"), None)
    if first and not first.accepted:
        failed, problems = (
            first.output,
            [Problem(p.code, p.step, p.message) for p in first.problems],
        )
    elif run.plan and run.correction and run.plan.canonical() != run.correction.canonical():
        comments = [one.comment for one in run.feedback if one.comment]
        failed = run.plan.to_text()
        problems = [
            Problem("refused", None, text) for text in comments or ["it is not what was asked"]
        ]
    else:
        return
    yield replace(
        right,
        problems=problems,
        later=[
            {"role": "assistant", "content": clipped(failed.strip()) or "(nothing)"},
            {"role": "user", "content": retry_message(problems, None, ())},
        ],
    )
