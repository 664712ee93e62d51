"""`bdi runs`, `bdi show` and `bdi feedback`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from bdi_plugin.cli.options import (
    AgentOption,
    AnyAgentOption,
    HomeOption,
    JsonOption,
    NamespaceOption,
    StoreOption,
    open_store,
    parse_age,
)
from bdi_plugin.cli.output import format_time, print_json, print_table, print_text
from bdi_plugin.errors import BDIError
from bdi_plugin.files import read_text
from bdi_plugin.home import DEFAULT_AGENT
from bdi_plugin.limits import DEFAULT_LIMITS

if TYPE_CHECKING:
    from bdi_plugin.records.run import Run

ThreadOption = Annotated[str | None, typer.Option(help="A thread id.")]


def runs(
    namespace: NamespaceOption = None,
    thread: ThreadOption = None,
    status: Annotated[
        str | None,
        typer.Option(help="Only runs with this status, such as completed, failed or waiting."),
    ] = None,
    scored: Annotated[
        bool | None,
        typer.Option("--scored/--unscored", help="Only scored runs, or only unscored runs."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="Only runs newer than this age, such as 2h.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=0, help="The most runs to list; 0 lists them all.")
    ] = 50,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first. Example: bdi runs --unscored --since 1d"""
    from bdi_plugin.records.run import Status
    from bdi_plugin.store.queries import agents_in

    if status is not None and status not in get_args(Status):
        raise BDIError(f"a status is one of {', '.join(get_args(Status))}")
    found = (opened := open_store(store, home, agent)).runs(
        namespace=namespace,
        thread=thread,
        status=status,
        scored=scored,
        since=datetime.now() - parse_age(since) if since else None,
        newest_first=True,
        limit=limit or None,
    )
    rows = [_summary(run) for run in found]
    if as_json:
        print_json(rows)
    elif not rows:
        others = [name for name in agents_in(opened) if name != agent]
        hint = f" The store also has runs of --agent {', '.join(others)}." if others else ""
        print_text(f"No runs match.{hint}")
    else:
        print_table(
            ("id", "when", "status", "score", "calls", "request"),
            [
                (
                    r["id"],
                    format_time(r["created"]),
                    r["status"],
                    r["score"],
                    r["calls"],
                    r["request"][:60],
                )
                for r in rows
            ],
        )


def _summary(run: "Run") -> dict[str, Any]:
    names = (
        "id",
        "created",
        "agent",
        "namespace",
        "thread",
        "mode",
        "status",
        "score",
        "request",
        "adapter",
    )
    return {
        **{name: getattr(run, name) for name in names},
        "calls": len(run.steps),
        "model_calls": run.model_calls,
    }


def show(
    run_id: str, home: HomeOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Show one run: its plan, calls, problems and feedback. Example: bdi show RUN_ID"""
    from bdi_plugin.cli.drawing import draw_plan
    from bdi_plugin.prompts import describe_calls

    run = open_store(store, home).get(run_id)
    if as_json:
        print_json({**run.model_dump(mode="json"), "score": run.score})
        return
    print_text(
        f"{run.id}  {format_time(run.created)}  {run.mode}  {run.status}"
        + (f": {run.error}" if run.error else "")
    )
    print_text(f"{run.model_calls} model calls, {run.tokens:,} tokens, {run.seconds:.2f} s")
    print_text(f"\nRequest: {run.request}")
    for number, turn in enumerate(run.turns, 1):
        for title, findings in (("problem", turn.problems), ("edit", turn.edits)):
            for finding in findings:
                print_text(
                    f"Turn {number} {title} [{finding.code}] {finding.step or ''} {finding.message}"
                )
    if run.plan is not None:
        author = f"by the {run.planned_by}" if run.planned_by else "lifted from the calls"
        print_text(f"\nPlan ({author}):\n{draw_plan(run.plan)}")
    print_text(
        "\n".join(["", *describe_calls(run.steps, []).split("\n")[1:], f"Answer: {run.answer}"])
    )
    if run.shadow:
        print_text(f"Shadow plan, {run.shadow.agreement:.0%} in agreement:\n{run.shadow.plan}")
    sources = {"user": "feedback", "hook": "scored by a hook", "model": "model-labelled"}
    for one in run.feedback:
        print_text(
            f"Score {one.score} ({sources[one.source]}) {one.comment or ''}"
            + (f"\n{one.plan}" if one.plan else "")
        )
    if run.score is None:
        print_text(f"Unscored. To score it: bdi feedback {run.id} --score 1")


def feedback(
    run_id: Annotated[str | None, typer.Argument()] = None,
    score: Annotated[float | None, typer.Option(help="From 0 (wrong) to 1 (right).")] = None,
    comment: Annotated[str | None, typer.Option(help="What was wrong. SDPO reads it.")] = None,
    plan: Annotated[
        str | None, typer.Option(help="A file with the plan that the run should have followed.")
    ] = None,
    thread: ThreadOption = None,
    namespace: NamespaceOption = None,
    agent: AnyAgentOption = None,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give feedback on a run or thread. Example: bdi feedback RUN_ID --score 0 --plan better.txt"""
    if score is None and comment is None and plan is None:
        raise BDIError("give --score, --comment or --plan")
    corrected = read_text(plan, DEFAULT_LIMITS.plan_bytes) if plan else None
    open_store(store, home, agent).feedback(
        run_id, score, comment, corrected, thread=thread, namespace=namespace
    )
    if as_json:
        print_json({"run": run_id, "thread": thread, "recorded": True})
    else:
        print_text("Recorded.")
