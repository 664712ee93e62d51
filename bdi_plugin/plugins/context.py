"""`Context`: the information that a hook is given beside the plan or call that it checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import Fact, FactLiteral, fact_literals
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.plugins.problems import Problem
from bdi_plugin.policy import Policy
from bdi_plugin.records.run import Call
from bdi_plugin.records.thread import Thread


@dataclass(frozen=True, kw_only=True)
class Context:
    """The tools, facts, policy and run history against which a hook checks a plan or a call."""

    catalog: Catalog
    beliefs: frozenset[Fact] = frozenset()
    """The facts that held at the start. Any fact not listed is taken to be false."""
    goal: tuple[FactLiteral, ...] = ()
    request: str | None = None
    """The text that values may come from. In an agent: instructions, history and request."""
    policy: Policy | None = None
    limits: Limits = DEFAULT_LIMITS
    connected: bool = False
    """Whether a plan whose graph has several disconnected parts is an error."""
    in_agent: bool = False
    """Whether the plan would really be run. If so, repairs may not add or drop a write."""
    calls: Sequence[Call] = ()
    """This run's calls so far, including those still running."""
    finished: frozenset[str] = frozenset()
    """The ids of the plan's steps that have already run."""
    seen: frozenset[str] = frozenset()
    """The tools whose results have been read by the model that wrote this plan or call."""
    made_up: frozenset[str] = frozenset()
    """The made-up values in the examples that the model was shown, which it should not copy."""
    breaches: list[Problem] = field(default_factory=list)
    """Where the policy's `bdi_before_step` lists every rule that the call breaks."""

    read_thread: Callable[[], Thread] | None = None
    """Builds `thread`, which most checks never need. None if there is no conversation."""

    @cached_property
    def thread(self) -> Thread:
        """The conversation: every earlier turn, and the calls of this one that have ended."""
        return self.read_thread() if self.read_thread else Thread()

    def facts_now(self) -> set[Fact]:
        """Return the beliefs, updated by the declared effects of the calls that succeeded."""
        facts = set(self.beliefs)
        done = [call for call in self.calls if call.status == "ok"]
        for call in sorted(done, key=lambda call: call.started + call.seconds):
            if (tool := self.catalog.get(call.tool)) and tool.traits.effects:
                action = tool.action(call.args)
                facts -= action.deletes
                facts |= action.adds
        return facts


def believed(beliefs: object) -> frozenset[Fact]:
    """Return the positive facts among a user's beliefs. An unlisted fact is false anyway."""
    return frozenset(one.fact for one in fact_literals(beliefs) if one.positive)
