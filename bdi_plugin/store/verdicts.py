"""Feedback from the dashboard, which can be sent twice without harm, and taken back."""

from bdi_plugin.plans.plan import Plan
from bdi_plugin.records.run import Run
from bdi_plugin.store.corrections import check_correction, stored_feedback
from bdi_plugin.store.store import Store


def give_verdict(
    store: Store, run: Run, key: str, score: float | None, comment: str | None, plan: Plan | None
) -> None:
    """Record feedback with `key` as its id, unless the run already has feedback with that id."""
    if plan is not None:
        check_correction(plan, run)
    given = stored_feedback(run, store._redact, score, comment, plan).but(id=key)
    with store._database.write() as connection:
        store._runs.add_feedback(connection, {run.id: [given]})


def retract_verdict(store: Store, run: Run, key: str) -> None:
    store._runs.retract(run.id, key)
