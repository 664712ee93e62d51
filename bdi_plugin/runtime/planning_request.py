"""`PlanningRequest`: the inputs of a planning call as typed values, sent beside its prompt."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from langchain_core.messages import BaseMessage

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.records.run import Message, Run
from bdi_plugin.records.thread import Thread
from bdi_plugin.store.store import Store

PLANNING_KEY = "bdi_planning"

NEXT_KEY = "bdi_next"
"""The `response_metadata` key in which a planner that works in stages says who acts next.

Its value is "stage" if the planner is to be asked again after this plan has run, "answer" if the
turn needs no more calls, and "host" if the planner leaves the rest to another model.
"""


class PlanningRequest:
    """The typed values behind a planner's prompt, for planners that build a prompt of their own.

    It travels in the system message's `response_metadata`, which providers are never sent. It is
    neither a dataclass nor a model, so that tracers do not write the whole run out again.

    Args:
        run: The run so far, with its request and history.
        catalog: The tools that may be called.
        outline: The `tool_outline` of that catalog.
        stepwise: Whether one call is wanted at a time.
        store: Opens the agent's store, if it has one.
        thread: Builds the conversation so far.
        subgoal: The goal to plan, with its data, if it is not the whole request.
        attempts: Earlier plans for the same goal, each followed by what came of it.
    """

    def __init__(
        self,
        run: Run,
        catalog: Catalog,
        outline: dict[str, Any],
        stepwise: bool = False,
        store: Callable[[], Store] | None = None,
        thread: Callable[[], Thread] = Thread,
        subgoal: str = "",
        attempts: Sequence[Message] = (),
    ) -> None:
        self.run, self.catalog, self.outline = run, catalog, outline
        self.stepwise, self.store, self.thread = stepwise, store, thread
        self.subgoal, self.attempts = subgoal, attempts

    def __repr__(self) -> str:
        return "PlanningRequest()"

    def __deepcopy__(self, _: object) -> Self:
        return self


def planning_request_of(given: object) -> PlanningRequest | None:
    """Return the `PlanningRequest` attached to a chat model's input messages, or None."""
    first = given[0] if isinstance(given, Sequence) and given else None
    found = first.response_metadata.get(PLANNING_KEY) if isinstance(first, BaseMessage) else None
    return found if isinstance(found, PlanningRequest) else None
