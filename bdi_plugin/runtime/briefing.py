"""Builds the planner's system message for one run."""

from functools import partial
from typing import Any

from bdi_plugin import prompts
from bdi_plugin.catalog.facts import FactLiteral, show_fact
from bdi_plugin.effects import Work, blocking
from bdi_plugin.plans.plan import Plan
from bdi_plugin.runtime.session import Session

_NOTHING_LEARNED: dict[str, Any] = {}


def briefing_for(session: Session, *, host: bool, wider: bool = False) -> Work[str]:
    """Return the briefing: the cacheable start of the system message, which lists the tools.

    `host` picks the wording for a host model that plans through `submit_plan`. A catalog larger
    than `max_tools` is narrowed to that many tools, or to three times as many with `wider`.
    """
    deps, namespace = session.deps, session.run.namespace
    views = deps.catalogs.views(session.catalog)
    learned = deps.run_writer.learned(namespace) if deps.run_writer else _NOTHING_LEARNED
    tools = [
        tool
        for tool in views.catalog
        if deps.settings.policy is None or deps.settings.policy.permits(tool.name)
    ]
    narrowed = len(tools) > (count := deps.settings.max_tools * (3 if wider else 1))
    if narrowed:
        useful = {step.tool for _, text in session.examples for step in Plan.parse(text).steps}
        asked = " ".join([*(m.content for m in session.run.history[-2:]), session.run.request])
        tools = yield blocking(partial(views.selector.choose, asked, count, useful, tools))
    elif (known := views.briefings.get((host, namespace))) and known[0] is learned:
        return known[1]
    text = (
        prompts.host_briefing(tools, learned)
        if host
        else prompts.briefing(tools, learned, stepwise=deps.settings.stepwise)
    )
    if not narrowed:
        views.briefings[host, namespace] = (learned, text)
    return text


def run_details(session: Session, instructions: str) -> str:
    """Return the per-run end of the system message: instructions, examples, facts and goal."""
    state = session.state
    facts = {
        "Facts at the start": [show_fact(fact) for fact in state.beliefs[: prompts.MOST_FACTS]],
        "The plan must end with": [str(FactLiteral(*one)) for one in state.goal],
    }
    if session.run.history and state.seen:
        instructions = f"{instructions}\n\n{prompts.EARLIER_RESULTS}".lstrip()
    return prompts.details(instructions, state.examples, state.motifs, facts)
