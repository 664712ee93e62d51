"""The review page, where a person marks runs right or wrong and corrects their plans."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from bdi_dashboard.figures.graph import states_of
from bdi_dashboard.site import Data, Form, Scope, Site, link, page
from bdi_plugin import Plan, PlanSyntaxError, Run
from bdi_plugin.extend import (
    BDIError,
    RunScope,
    give_verdict,
    new_id,
    problems_with,
    retract_verdict,
    thread_around,
)

router = APIRouter()

_CONSIDERED, _LISTED, _EARLIER, _UNDOABLE = 300, 12, 10, 10
_KEY = re.compile(r"[0-9a-f]{28}")

Done = Annotated[tuple[str, ...], Query()]
"""The latest verdicts given in this tab, oldest first, each as "FEEDBACK_ID:RUN_ID"."""


def doubt(run: Run) -> tuple[float, str]:
    """Return a run's priority for review, from 0 to 1, and the main reason to doubt the run."""
    turns = run.turns
    signs = [
        (0.9 * bool(run.error), "it did not finish as planned"),
        (0.7 * any(call.error for call in run.steps), "a call failed"),
        (0.6 * any(turn.problems for turn in turns), "its first plan was refused"),
        (
            0.4 * any(turn.handover in ("unfamiliar", "unsure") for turn in turns),
            "new to the adapter",
        ),
        *(
            (1 - t.confidence, f"{t.confidence:.0%} confident")
            for t in turns
            if t.confidence is not None
        ),
        *([(0.8 * (1 - run.shadow.agreement), "the shadow plan differs")] if run.shadow else []),
    ]
    return max([(0.01, ""), *signs], key=lambda sign: sign[0])


@router.get("/review")
def review(request: Request, site: Data, scope: Scope, run: str = "", done: Done = ()) -> Response:
    return _review_page(request, site, scope, run, done)


def _review_page(
    request: Request,
    site: Site,
    scope: RunScope,
    run_id: str,
    done: Sequence[str],
    typed: Form | None = None,
    refusal: str = "",
) -> Response:
    unscored = site.store.runs(
        agent=scope.agent,
        namespace=scope.namespace or None,
        since=datetime.fromtimestamp(scope.since) if scope.since else None,
        scored=False,
        newest_first=True,
        limit=_CONSIDERED,
    )
    waiting = [r for r in unscored if r.finished and not r.evaluation and r.privacy != "metadata"]
    queue = sorted(((one, *doubt(one)) for one in waiting), key=lambda entry: -entry[1])
    ids = [entry[0].id for entry in queue]
    run = site.store.get(run_id) if run_id else queue[0][0] if queue else None
    at = ids.index(run.id) if run and run.id in ids else -1
    plan = run and (run.correction or run.plan)
    turns, skipped, _ = thread_around(site.store, run, _EARLIER, 0) if run else ([], 0, 0)
    return page(
        request,
        "review.html",
        status=400 if refusal else 200,
        run=run,
        earlier=turns[:-1],
        skipped=skipped,
        states=run and states_of(run),
        reason=run and doubt(run)[1],
        queue=queue[max(at - 2, 0) :][:_LISTED],
        waiting=len(queue),
        previous=ids[at - 1] if at > 0 else "",
        following=ids[at + 1] if at + 1 < len(ids) else "",
        typed={"comment": "", "plan": plan.to_text() if plan else "", **(typed or {})},
        refusal=refusal,
        key=new_id(),
        done=list(done),
    )


@router.post("/review")
def judge(request: Request, site: Data, scope: Scope, form: Form, done: Done = ()) -> Response:
    """Record a verdict. A page's form has one key, so sending it twice gives one verdict."""
    run, verdict = site.store.get(form.get("run", "")), form.get("verdict")
    if verdict not in ("right", "wrong", "corrected"):
        raise BDIError("the verdict must be right, wrong or corrected")
    score, comment = {"right": 1, "wrong": 0}.get(verdict), form.get("comment", "").strip()
    key = form["key"] if _KEY.fullmatch(form.get("key", "")) else new_id()
    try:
        plan = Plan.parse(form.get("plan", "")) if verdict == "corrected" else None
        give_verdict(site.store, run, key, score, comment or None, plan)
    except BDIError as error:
        return _review_page(request, site, scope, run.id, done, form, str(error))
    done = (*done, f"{key}:{run.id}")[-_UNDOABLE:]
    return RedirectResponse(link(request, "/review", run=form.get("following"), done=done), 303)


@router.post("/review/undo")
def undo(request: Request, site: Data, done: Done = ()) -> Response:
    """Take back the last verdict, and show its run again."""
    if not done:
        raise BDIError("there is no verdict to undo")
    key, _, run_id = done[-1].partition(":")
    retract_verdict(site.store, site.store.get(run_id), key)
    return RedirectResponse(link(request, "/review", run=run_id, done=done[:-1]), 303)


@router.post("/review/verify")
def verify(request: Request, site: Data, form: Form) -> Response:
    run = site.store.get(form.get("run", ""))
    try:
        plan = Plan.parse(form.get("plan", ""))
    except PlanSyntaxError as error:
        return page(request, "verdict.html", plan=None, problems=[error], states={})
    problems = problems_with(plan, run)
    states = {problem.step: "error" for problem in problems}
    return page(request, "verdict.html", plan=plan, problems=problems[:20], states=states)
