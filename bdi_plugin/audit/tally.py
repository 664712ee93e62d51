"""`Tally`: an audit's counts for each rule, which take the same room however many calls it sees."""

from dataclasses import dataclass, field
from typing import Any

from bdi_plugin.audit.replay import Judged
from bdi_plugin.policy import Policy

_EXAMPLES = 3


@dataclass
class RuleCount:
    """The calls that broke one rule."""

    rule: str
    log_only: bool = False
    calls: int = 0
    in_right_runs: int = 0
    in_wrong_runs: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


class Tally:
    """Counts judged calls. A call that breaks several rules counts for each of them."""

    def __init__(self, policy: Policy) -> None:
        self.calls = self.refused = 0
        self.rules = {
            name: RuleCount(name, not policy.enforces(name)) for name in policy.rule_names
        }

    def add(self, judged: Judged) -> None:
        self.calls += 1
        self.refused += judged.verdict.reason is not None
        for name, breach in {one.rule or "": one for one in judged.verdict.breaches}.items():
            count = self.rules.setdefault(name, RuleCount(name))
            count.calls += 1
            count.in_right_runs += judged.right is True
            count.in_wrong_runs += judged.right is False
            # A refusal in a right run may be a false alarm, so it is the example to look at first.
            count.examples.append({**describe(judged), "reason": breach.message})
            count.examples = sorted(count.examples, key=lambda one: not one["right"])[:_EXAMPLES]


def describe(judged: Judged) -> dict[str, Any]:
    """Return a refused call as `bdi audit --json` lists it."""
    return {
        "run": judged.run.id,
        "thread": judged.run.thread,
        "tool": judged.call.tool,
        "args": judged.call.args,
        "reason": judged.verdict.reason,
        "rules": judged.verdict.marks.get("refused_by", []),
        "right": judged.right,
    }
