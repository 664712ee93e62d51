"""Proposes rules that the runs scored right keep, and that those scored wrong break."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

from bdi_plugin.audit.candidates import Candidates
from bdi_plugin.audit.replay import Judged, Replay
from bdi_plugin.errors import BDIError
from bdi_plugin.policy import Policy
from bdi_plugin.records.run import Run

_LEAST_KEPT, _LEAST_CAUGHT, _FALSE_ALARMS = 3, 2, 0.02
"""The calls that must keep a rule and break it, and the share of right ones that may break it."""

Conversations = Callable[[], Iterable[list[Run]]]


def suggest_policy(conversations: Conversations) -> dict[str, Any]:
    """Return a policy's JSON form, with the `support` of each rule.

    The conversations are read twice: to find candidates, and to replay the calls under them.

    Raises:
        BDIError: The calls are not of both right and wrong runs.
    """
    candidates, scores = Candidates(), set()
    for judged in _scored(conversations, None):
        candidates.add(judged)
        scores.add(judged.right)
    if len(scores) < 2:
        raise BDIError(
            "suggestions need calls in runs scored right and in runs scored wrong; "
            "score them with `bdi feedback`, or import them with --score-field"
        )
    policies = candidates.policies()
    trial = Policy.from_dict(
        _joined(fields for _, fields in policies.values()) | {"log_only": ["*"]}
    )
    right, alarms, caught = Counter[str](), Counter[str](), Counter[frozenset[str]]()
    for judged in _scored(conversations, trial):
        broken = frozenset(judged.verdict.marks.get("flagged_by", ()))
        if not judged.right:
            caught[broken] += 1
        elif judged.context.catalog.writes(judged.call.tool):
            right.update([judged.call.tool, "*"])
            alarms.update(broken)
    kept = {name: right[tool] - alarms[name] for name, (tool, _) in policies.items()}
    sound = [n for n in kept if kept[n] >= _LEAST_KEPT and alarms[n] <= _FALSE_ALARMS * kept[n]]
    support = {
        name: {
            "kept_in_right_runs": kept[name],
            "broken_in_right_runs": alarms[name],
            "broken_in_wrong_runs": sum(n for broken, n in caught.items() if name in broken),
        }
        for name in _fewest(sound, caught)
    }
    return _joined(policies[name][1] for name in support) | {"support": support}


def _scored(conversations: Conversations, policy: Policy | None) -> Iterator[Judged]:
    replay = Replay(policy, installed=False)
    for runs in conversations():
        if any(run.score is not None for run in runs):
            yield from (one for one in replay.conversation(runs) if one.right is not None)


def _fewest(rules: list[str], caught: Counter[frozenset[str]]) -> Iterator[str]:
    """Yield the rule that catches the most wrong calls, then the best for those left, and so on."""
    left = dict(caught)
    while rules:
        gains = {rule: sum(n for broken, n in left.items() if rule in broken) for rule in rules}
        if gains[best := max(gains, key=gains.__getitem__)] < _LEAST_CAUGHT:
            return
        yield best
        left = {broken: n for broken, n in left.items() if best not in broken}


def _joined(policies: Iterable[dict[str, Any]]) -> dict[str, Any]:
    joined: dict[str, Any] = reduce(_merged, policies, {"scope": "thread"})
    return {key: value for key, value in joined.items() if value}


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list):
        return first + [item for item in second if item not in first]
    return second
