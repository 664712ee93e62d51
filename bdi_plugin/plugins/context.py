"""What a hook knows besides the plan or call in front of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import Fact, FactLiteral, fact_literals
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.policy import Policy
from bdi_plugin.records.run import Call
from bdi_plugin.records.thread import Thread


@dataclass(frozen=True, kw_only=True)
class Context:
    catalog: Catalog
    beliefs: frozenset[Fact] = frozenset()
    """The facts that held at the start. Anything else did not."""
    goal: tuple[FactLiteral, ...] = ()
    request: str | None = None
    policy: Policy | None = None
    limits: Limits = DEFAULT_LIMITS
    connected: bool = False
    """Whether a plan in several parts is an error."""
    in_agent: bool = False
    """Whether a repaired plan would really be run."""
    calls: Sequence[Call] = ()
    """This run's calls so far, those under way included."""
    finished: frozenset[str] = frozenset()
    """The ids of the plan's steps that have already run."""
    seen: frozenset[str] = frozenset()
    """The tools whose results the author of this plan or call has read."""
    made_up: frozenset[str] = frozenset()
    """The stand-ins in the examples that its author was shown."""

    read_thread: Callable[[], Thread] | None = None
    """Builds `thread`, which most checks never need. None if there is no conversation."""

    @cached_property
    def thread(self) -> Thread:
        """The conversation: every earlier turn, and the calls of this one that have ended."""
        return self.read_thread() if self.read_thread else Thread()

    def facts_now(self) -> set[Fact]:
        """The beliefs, updated by the declared effects of the calls that have succeeded."""
        facts = set(self.beliefs)
        done = [call for call in self.calls if call.status == "ok"]
        for call in sorted(done, key=lambda call: call.started + call.seconds):
            if (tool := self.catalog.get(call.tool)) and tool.traits.effects:
                action = tool.action(call.args)
                facts -= action.deletes
                facts |= action.adds
        return facts


def believed(beliefs: object) -> frozenset[Fact]:
    """Beliefs as given by a user. A negative one is only the default, said aloud."""
    return frozenset(one.fact for one in fact_literals(beliefs) if one.positive)
