"""The hook specifications. An implementation may leave out arguments that it does not use."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from bdi_plugin.catalog.catalog import Catalog
    from bdi_plugin.plans.plan import Plan
    from bdi_plugin.plugins.context import Context
    from bdi_plugin.plugins.node import Node
    from bdi_plugin.plugins.problems import Fix, Problem, Report
    from bdi_plugin.records.run import Call, Feedback, Run

PROJECT = "bdi_plugin"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def bdi_nodes() -> Iterable[Node]:
    """Return nodes to add to the planning loop. Fires once, when the agent is built.

    Every plugin is asked. A node with a built-in node's name replaces that node. Any other node
    names the built-in node that it runs `after`.
    """


@hookspec
def bdi_check(plan: Plan, catalog: Catalog, context: Context) -> Iterable[Problem] | None:
    """Return or yield the problems with a whole plan. Fires before any of the plan runs.

    `catalog` holds the tools, and `context` the facts, the policy and the run so far. Every plugin
    is asked, and if one raises, the plan is refused. In plan mode, a problem that names a step also
    stops that call when the host agent makes it itself.
    """


@hookspec(firstresult=True)
def bdi_repair(plan: Plan, catalog: Catalog, context: Context, report: Report) -> Fix | None:
    """Return a `Fix` for a plan that failed verification, or None. The first result wins.

    `report` lists the problems, and the other arguments are those of `bdi_check`. The fixed plan is
    verified, and the hook fires again while problems remain. If it raises, the plan stays as it is.
    """


@hookspec(firstresult=True)
def bdi_before_step(call: Call, context: Context) -> str | None:
    """Return a reason to veto a call, or None to allow it. Fires just before the call is made.

    `call` has the real arguments, and `context` the run so far. The first reason wins, and raising
    counts as a veto. In plan mode it fires for the host agent's own calls too.
    """


@hookspec(firstresult=True)
def bdi_after_step(call: Call, context: Context) -> str | None:
    """Return a reason to withhold a call's result, or None. Fires after a tool call succeeds.

    `call` has the result, and `context` the run so far. The call has already been made, but later
    steps and models never see a withheld result. The first reason wins, and raising withholds the
    result too.
    """


@hookspec
def bdi_score(run: Run) -> float | Feedback | None:
    """Return a score from 0 to 1 or a `Feedback` for a run, or None. Fires when the run ends.

    Every plugin is asked, and the lowest score counts unless a person scores the run. A hook that
    raises gives no score.
    """


@hookspec(firstresult=True)
def bdi_graph_score(plan: Plan, parts: int) -> float | None:
    """Return a score from 0 to 1 for a plan's graph, or None. Fires in Flow-GRPO, for a success.

    `parts` is the number of independent things that were asked for. The first score counts, and
    the plugin loaded last is asked first. An exception ends the training.
    """


@hookspec
def bdi_redact(run: Run, key: bytes) -> Run | None:
    """Return a copy of a run that is safe to store, or None to leave it. Fires before each write.

    Every plugin is asked, and each gets the previous one's result. If one raises, only the run's
    metadata is stored. `key` is the secret from which stand-in values are derived, and is empty
    unless the run's privacy is "stand-ins".
    """


@hookspec
def bdi_run_finished(run: Run) -> None:
    """Observe a finished run, redacted as it was stored. Fires after the write to the store.

    Every plugin is called, and results are ignored. An exception is logged and not raised. It does
    not fire in an agent with `store=False`.
    """


@hookspec
def bdi_trainers() -> Mapping[str, Callable[..., Any] | str]:
    """Return training methods for `bdi train`, by name. Fires when methods are looked up.

    Each is a function from a `Job` to a `Trained`, or a "module:name" string that is imported when
    needed. Every plugin is asked, and the one loaded last wins a name.
    """


@hookspec
def bdi_environments() -> Mapping[str, Callable[[], Any] | str]:
    """Return environments for `--env`, by name. Fires when an environment is looked up.

    Each is a function that builds the environment, or a "module:name" string that is imported when
    needed. Every plugin is asked, and the one loaded last wins a name.
    """


@hookspec
def bdi_backends() -> Mapping[str, Callable[..., Any] | str]:
    """Return inference back ends for `LocalPlanner`, by name. Fires when a planner is built.

    Each is a callable that builds a `Backend` from the weights and the planner's `options`, or a
    "module:name" string that is imported when needed. Every plugin is asked, and the one loaded
    last wins a name.
    """


@hookspec
def bdi_log_formats() -> Mapping[str, Callable[[dict[str, Any]], Iterable[Any] | None]]:
    """Return log formats for `bdi import`, by name. Fires when an import starts.

    Each is a function of one record. It returns None for a record of another format, or else the
    record's conversations, each a dict with `messages` and, if it has them, `tools`, `thread_id`
    and `score`. A `ValueError` is reported as a bad line. Every plugin is asked, and the formats of
    the one loaded last are tried first.
    """


@hookspec
def bdi_commands(app: Any) -> None:
    """Add commands to `app`, the Typer application of `bdi`. Fires when the command line starts.

    Every plugin is called, and results are ignored. Import heavy libraries inside the commands.
    """
