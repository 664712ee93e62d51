"""Decides what comes next once nothing more can run: answer, ask, decompose, replan or give up."""

from bdi_plugin.catalog.facts import holds, show
from bdi_plugin.planning import prompt
from bdi_plugin.planning.session import ANSWER, PLAN, Draft, Session
from bdi_plugin.plans.canonical import label
from bdi_plugin.plans.plan import ASK, REPLAN, SUBGOAL, Step
from bdi_plugin.plans.values import as_text
from bdi_plugin.store.records import Message


def review(session: Session) -> None:
    progress, loop = session.progress, session.loop
    open_steps = [
        s for s in session.plan.steps if progress.outcomes[s.id] not in ("done", "skipped")
    ]
    reached = {
        kind: [s for s in open_steps if s.tool == kind and progress.outcomes[s.id] == "reached"]
        for kind in (ASK, SUBGOAL, REPLAN)
    }
    failed = {step.id for step in open_steps if progress.outcomes[step.id] == "failed"}
    progress.next = ANSWER
    if failed:
        _after_failure(session, failed, open_steps)
    elif reached[ASK]:
        schedule, results = session.schedule(), session.results()
        progress.question = "\n".join(
            as_text(schedule.arguments(s, results)["question"]) for s in reached[ASK]
        )
    elif reached[SUBGOAL]:
        progress.drafts = [_decompose(session, step) for step in reached[SUBGOAL]]
        progress.next = PLAN
    elif progress.staged or (loop.stepwise and not progress.concluded):
        _go_on(session)
    elif open_steps:
        _replan(session, "the planner kept stopping to look")
    elif progress.goal:
        context = session.context()
        facts = context.facts_now()
        if unmet := [str(one) for one in context.goal if not holds(one, facts)]:
            _replan(session, f"the goal was not reached: {', '.join(unmet)}")


def _after_failure(session: Session, failed: set[str], open_steps: list[Step]) -> None:
    calls = [call for call in session.run.steps if call.step in failed and not call.succeeded]
    cause = "; ".join(f"`{call.tool}`: {call.error}" for call in calls[:3])
    left = "\n".join(sorted(map(label, open_steps)))
    if any(call.status == "rejected" for call in calls):
        # A person has said no. Looking for another way round is not the planner's business.
        session.give_up(f"a call was rejected: {cause}")
    elif left in session.progress.tried:
        session.give_up(f"the same plan failed again: {cause}")
    else:
        session.progress.tried.append(left)
        _replan(session, cause)


def _replan(session: Session, cause: str) -> None:
    if session.progress.replans >= (most := session.loop.limits.replans):
        session.give_up(f"the limit of {most} replans is used up: {cause}")
    else:
        session.progress.replans += 1
        _go_on(session)


def _go_on(session: Session) -> None:
    asked = prompt.continuation(_so_far(session), stepwise=session.loop.stepwise)
    accepted = (t for t in reversed(session.run.turns) if t.accepted and t.kind != "stage")
    last = next((turn.output for turn in accepted if not turn.subgoal), "")
    exchange = [
        Message(role="assistant", content=last or session.plan.to_text()),
        Message(role="user", content=asked),
    ]
    session.progress.drafts = [Draft(kind="replan", exchange=exchange)]
    session.progress.next = PLAN


def _decompose(session: Session, step: Step) -> Draft:
    args = session.schedule().arguments(step, session.results())
    last = session.progress.levels.get(step.id, 1) + 1 >= session.loop.limits.depth
    exchange = [
        Message(role="assistant", content=session.plan.to_text()),
        Message(
            role="user", content=prompt.decomposition(_so_far(session), step.id, args, last=last)
        ),
    ]
    return Draft(kind="subgoal", subgoal=step.id, exchange=exchange)


def _so_far(session: Session) -> str:
    session.show_results()
    return prompt.progress(
        session.run.steps, sorted(map(show, session.context().facts_now()))[: prompt.MOST_FACTS]
    )
