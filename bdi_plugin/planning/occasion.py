"""What a planning call is for, given apart from its prompt to planners that can use it."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from langchain_core.messages import BaseMessage

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.store.records import Run
from bdi_plugin.store.store import Store
from bdi_plugin.thread import Thread

KEY = "bdi_planning"

NEXT = "bdi_next"
"""In the `response_metadata` of a planner that works in stages: who acts after this plan has run.

It is "stage" if the planner is to be asked again, "answer" if the turn needs nothing more, and
"host" if the planner leaves the rest to another model.
"""


class Occasion:
    """It travels in the system message's `response_metadata`, which providers are never sent.

    It is neither a dataclass nor a model, so that tracers do not write the whole run out again.
    """

    def __init__(
        self,
        run: Run,
        catalog: Catalog,
        outline: dict[str, Any],
        stepwise: bool = False,
        store: Callable[[], Store] | None = None,
        thread: Callable[[], Thread] = Thread,
    ) -> None:
        self.run, self.catalog, self.outline = run, catalog, outline
        self.stepwise, self.store, self.thread = stepwise, store, thread

    def __repr__(self) -> str:
        return "Occasion()"

    def __deepcopy__(self, _: object) -> Self:
        return self


def occasion_of(messages: Sequence[BaseMessage]) -> Occasion | None:
    found = messages[0].response_metadata.get(KEY) if messages else None
    return found if isinstance(found, Occasion) else None
