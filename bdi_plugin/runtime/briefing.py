"""Builds what a planner is told: a separate one's system message, or the notes for a host."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from bdi_plugin import prompts
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import FactLiteral, show_fact
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.effects import Work, blocking
from bdi_plugin.plans.plan import Plan
from bdi_plugin.runtime.examples import with_library
from bdi_plugin.runtime.options import Settings
from bdi_plugin.runtime.session import Session

_NOTHING_LEARNED: dict[str, Any] = {}
_MOST_NOTES = 4_000


def briefing_for(session: Session, *, wider: bool = False) -> Work[str]:
    """Return the briefing: the cacheable start of the system message, which lists the tools.

    A catalog larger than `max_tools` is narrowed to that many tools, or to three times as many
    with `wider`.
    """
    views, namespace = session.deps.catalogs.views(session.catalog), session.run.namespace
    learned, tools = (yield from _learned(session)), _permitted(session.catalog, session.settings)
    narrowed = len(tools) > (count := session.settings.max_tools * (3 if wider else 1))
    if narrowed:
        tools = yield from _narrowed(session, tools, count)
    elif (known := views.briefings.get(namespace)) and known[0] is learned:
        return known[1]
    text = prompts.briefing(tools, learned, stepwise=session.settings.stepwise)
    if not narrowed:
        views.briefings[namespace] = (learned, text)
    return text


def run_details(session: Session, instructions: str) -> str:
    """Return the per-run end of the system message: instructions, examples, facts and goal."""
    state = session.state
    if session.run.history and state.seen:
        instructions = f"{instructions}\n\n{prompts.EARLIER_RESULTS}".lstrip()
    return prompts.details(instructions, state.examples, state.motifs, _facts(session))


def host_briefing(catalog: Catalog, settings: Settings) -> str:
    """Return what is added to the host's system prompt. It depends on nothing but the tools."""
    tools = _permitted(catalog, settings)
    lines = prompts.declared_results(tools) if len(tools) <= settings.max_tools else []
    return "\n".join([prompts.RESULTS, *lines]) if lines else ""


def host_details(session: Session, shown: str) -> Work[str]:
    """Return the note that helps the host to plan this request, less what it has been `shown`.

    Notes stay in a thread, so once they are long, only the facts and the goal are added.
    """
    state, tools = session.state, _permitted(session.catalog, session.settings)
    results, examples, motifs = [], [], []
    if len(shown) < _MOST_NOTES:
        if len(tools) > session.settings.max_tools:
            tools = yield from _narrowed(session, tools, session.settings.max_tools)
            results = prompts.declared_results(tools)
        results += prompts.learned_results(tools, (yield from _learned(session)), shown)
        # A plan of one call teaches the host nothing.
        examples = [(asked, plan) for asked, plan in state.examples if "\n" in plan.strip()]
        motifs = state.motifs
    return prompts.host_details(
        [line for line in results if line not in shown],
        [example for example in examples if example[1] not in shown],
        [motif for motif in motifs if motif not in shown],
        _facts(session),
    )


def _permitted(catalog: Catalog, settings: Settings) -> list[Tool]:
    policy = settings.policy
    return [tool for tool in catalog if policy is None or policy.permits(tool.name)]


def _learned(session: Session) -> Work[Mapping[str, Any]]:
    if (run_writer := session.deps.run_writer) is None:
        return _NOTHING_LEARNED
    run = session.run
    learned: Mapping[str, Any] = yield blocking(
        partial(run_writer.learned, run.namespace, run.agent)
    )
    return learned


def _narrowed(session: Session, tools: list[Tool], count: int) -> Work[list[Tool]]:
    selector = session.deps.catalogs.views(session.catalog).selector
    useful = {step.tool for _, text in session.examples for step in Plan.parse(text).steps}
    asked = " ".join([*(m.content for m in session.run.history[-2:]), session.run.request])
    similarities = yield from with_library(
        session, lambda library: selector.similarities(asked, library._embeddings)
    )
    return selector.choose(asked, count, useful, tools, similarities)


def _facts(session: Session) -> dict[str, list[str]]:
    state = session.state
    return {
        "Facts at the start": [show_fact(fact) for fact in state.beliefs[: prompts.MOST_FACTS]],
        "The plan must end with": [str(FactLiteral(*one)) for one in state.goal],
    }
