"""The execute node: runs the plan, and then decides whether to answer or to plan more."""

from typing import Literal

from bdi_plugin import prompts
from bdi_plugin.catalog.facts import holds, show_fact
from bdi_plugin.effects import Work
from bdi_plugin.plans.canonical import step_label
from bdi_plugin.plans.steps import ASK, SUBGOAL, Step
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Message
from bdi_plugin.runtime.execution.dataflow import run_steps
from bdi_plugin.runtime.schedule import SETTLED
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import ANSWER, EXECUTE, PLAN, Draft


def execute(session: Session) -> Work[Literal["bdi_answer", "bdi_plan", "bdi_execute"]]:
    yield from run_steps(session)
    return EXECUTE if session.steps_left else review(session)


def review(session: Session) -> Literal["bdi_answer", "bdi_plan"]:
    """Once no step can run, open a draft for a revision or for each subgoal, or go on to answer.

    The middleware calls this itself, after the host has made the plan's calls.
    """
    state = session.state
    open_steps = [s for s in session.plan.steps if state.outcomes[s.id] not in SETTLED]
    reached = [step for step in open_steps if state.outcomes[step.id] == "reached"]
    if "dropped" in state.outcomes.values() and not open_steps:
        return ANSWER
    if failed := {step.id for step in open_steps if state.outcomes[step.id] == "failed"}:
        _after_failure(session, failed, open_steps)
    elif questions := [step for step in reached if step.tool == ASK]:
        schedule, results = session.schedule(), session.results()
        state.question = "\n".join(
            as_text(schedule.arguments(step, results)["question"]) for step in questions
        )
    elif subgoals := [step for step in reached if step.tool == SUBGOAL]:
        state.drafts = [_decompose(session, step) for step in subgoals]
    elif state.staged or (session.settings.stepwise and not state.concluded):
        _open_revision(session)
    elif open_steps:
        _replan(session, "the planner kept stopping to look")
    elif state.goal:
        context = session.context()
        facts = context.facts_now()
        if unmet := [str(one) for one in context.goal if not holds(one, facts)]:
            _replan(session, f"the goal was not reached: {', '.join(unmet)}")
    return PLAN if state.drafts else ANSWER


def _after_failure(session: Session, failed: set[str], open_steps: list[Step]) -> None:
    calls = [call for call in session.run.steps if call.step in failed and not call.succeeded]
    cause = "; ".join(f"`{call.tool}`: {call.error}" for call in calls[:3])
    left = "\n".join(sorted(map(step_label, open_steps)))
    if any(call.status == "rejected" for call in calls):
        # A person rejected the call, so the planner must not look for a way around that.
        session.give_up(f"a call was rejected: {cause}")
    elif left in session.state.tried:
        session.give_up(f"the same plan failed again: {cause}")
    else:
        session.state.tried.append(left)
        _replan(session, cause)


def _replan(session: Session, cause: str) -> None:
    if session.state.replans >= (most := session.settings.limits.replans):
        session.give_up(f"the limit of {most} replans is used up: {cause}")
    else:
        session.state.replans += 1
        _open_revision(session)


def _open_revision(session: Session) -> None:
    asked = prompts.continuation(_describe_progress(session), stepwise=session.settings.stepwise)
    accepted = (t for t in reversed(session.run.turns) if t.accepted and t.kind != "stage")
    last = next((turn.output for turn in accepted if not turn.subgoal), "")
    exchange = [
        Message(role="assistant", content=last or session.plan.to_text()),
        Message(role="user", content=asked),
    ]
    session.state.drafts = [Draft(kind="replan", exchange=exchange)]


def _decompose(session: Session, step: Step) -> Draft:
    args = session.schedule().arguments(step, session.results())
    last = session.state.levels.get(step.id, 1) + 1 >= session.settings.limits.depth
    exchange = [
        Message(role="assistant", content=session.plan.to_text()),
        Message(
            role="user",
            content=prompts.decomposition(_describe_progress(session), step.id, args, last=last),
        ),
    ]
    return Draft(kind="subgoal", subgoal=step.id, exchange=exchange)


def _describe_progress(session: Session) -> str:
    session.show_results()
    return prompts.describe_calls(
        session.run.steps,
        sorted(map(show_fact, session.context().facts_now()))[: prompts.MOST_FACTS],
    )
