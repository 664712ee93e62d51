"""Every hook. An implementation may leave out arguments that it does not use."""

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
    """Contribute nodes to the planning loop. Fires once, at start.

    A node with a built-in's name replaces it. Any other says which node it runs `after`.
    """


@hookspec
def bdi_check(plan: Plan, catalog: Catalog, context: Context) -> Iterable[Problem] | None:
    """Report what is wrong with a whole plan, before any of it runs. Every plugin is asked.

    A check that raises has failed. In plan mode, a problem that names a step also stops that
    call when the host agent makes it itself.
    """


@hookspec(firstresult=True)
def bdi_repair(plan: Plan, catalog: Catalog, context: Context, report: Report) -> Fix | None:
    """Mend a plan that failed verification, or return None. The first result wins.

    The result is verified, and the hook fires again for as long as problems remain. If it raises,
    the plan stays as it is.
    """


@hookspec(firstresult=True)
def bdi_before_step(call: Call, context: Context) -> str | None:
    """See a call with its real arguments, just before it is made. Return a reason to veto it.

    The first reason wins, and raising is a veto. In plan mode it fires for the host's calls too.
    """


@hookspec(firstresult=True)
def bdi_after_step(call: Call, context: Context) -> str | None:
    """See a call with its result. Return a reason to keep the result from later steps and models.

    The first reason wins, and raising is a veto. The call itself has been made.
    """


@hookspec
def bdi_score(run: Run) -> float | Feedback | None:
    """Say how right a finished run was, from 0 to 1, or return None. The lowest score counts.

    One that raises is left out.
    """


@hookspec
def bdi_redact(run: Run, key: bytes) -> Run | None:
    """Return a copy of a run that is fit to store, or None. Fires before every write.

    Each plugin gets the one before's result. If one raises, only the run's metadata is stored.
    `key` is the secret behind stand-ins, where the run asks for them.
    """


@hookspec
def bdi_run_finished(run: Run) -> None:
    """Observe a run as it was stored. An exception is logged, and goes no further."""


@hookspec
def bdi_trainers() -> Mapping[str, Callable[..., Any] | str]:
    """Offer methods to `bdi train`, by name. A "module:name" string is imported when needed."""


@hookspec
def bdi_environments() -> Mapping[str, Callable[[], Any] | str]:
    """Offer environments to `--env`, by name. A "module:name" string is imported when needed."""


@hookspec
def bdi_backends() -> Mapping[str, Callable[..., Any] | str]:
    """Offer ways for `LocalPlanner` to run a model, by name."""


@hookspec
def bdi_commands(app: Any) -> None:
    """Add commands to `bdi`, which is a Typer application. Import heavy libraries inside them."""
