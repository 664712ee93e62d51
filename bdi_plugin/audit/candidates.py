"""`Candidates`: the rules that the writes of right runs hint at, before they are put to a test."""

import re
from collections import defaultdict
from typing import Any

from bdi_plugin.audit.replay import Judged
from bdi_plugin.policy import Policy
from bdi_plugin.records.run import Call

_WORD = re.compile(r"[A-Za-z_][\w\-]{0,63}")
_STATE = re.compile(r"[a-z][a-z_\-]{0,23}|[A-Z][A-Z_]{3,23}")
_MOST_STATES = 6
"""A field with more values than this is data, and not a state that a rule could name."""


class Candidates:
    """Gathers rules from scored calls. Each is kept as a policy that has only that rule."""

    def __init__(self) -> None:
        self._orders: set[tuple[str, str]] = set()
        self._counts: dict[str, int] = {}
        self._largest: dict[tuple[str, str, str], float] = {}
        self._lookups: set[tuple[str, str, str, str]] = set()
        self._states: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, judged: Judged) -> None:
        call, catalog = judged.call, judged.context.catalog
        if call.succeeded and isinstance(call.result, dict) and len(call.result) <= 100:
            for name, value in call.result.items():
                if isinstance(value, bool | str) and _WORD.fullmatch(name):
                    states = self._states[call.tool, name]
                    if len(states) <= _MOST_STATES:
                        states.add(str(value).lower() if isinstance(value, bool) else value[:50])
        if not (judged.right and catalog.writes(call.tool)):
            return
        earlier = judged.context.thread.calls
        count = 1 + sum(c.tool == call.tool and c.attempted for c in earlier)
        count += sum(c.tool == call.tool and c.status == "pending" for c in judged.context.calls)
        self._counts[call.tool] = max(count, self._counts.get(call.tool, 0))
        for name, value in call.args.items():
            if type(value) in (int, float, list):
                key = (call.tool, name, "maxItems" if isinstance(value, list) else "maximum")
                size = len(value) if isinstance(value, list) else value
                self._largest[key] = max(size, self._largest.get(key, size))
        for other in (c for c in earlier if c.succeeded and c.tool != call.tool):
            self._orders.add((other.tool, call.tool))
            self._note_lookups(call, other)

    def _note_lookups(self, write: Call, other: Call) -> None:
        for name, value in write.args.items():
            for key, given in other.args.items() if isinstance(value, str) else ():
                entry = (write.tool, name, other.tool, key)
                if given == value and all(map(_WORD.fullmatch, entry)):
                    self._lookups.add(entry)

    def policies(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """Return, by the rule's name, the tool that it guards and the fields of its policy."""
        found: dict[str, tuple[str, dict[str, Any]]] = {"grounded": ("*", {"grounded": True})}

        def named(name: str, tool: str, facts: dict[str, list[str]], **condition: Any) -> None:
            rule = {"name": name, "tools": tool, **condition}
            found[name] = (tool, {"facts": facts, "rules": [rule]})

        for first, tool in sorted(self._orders):
            found[Policy.name_of("before", first, tool)] = (tool, {"before": [[first, tool]]})
        for tool, count in sorted(self._counts.items()):
            found[Policy.name_of("max_calls", tool)] = (tool, {"max_calls": {tool: count}})
            named(f"confirm {tool}", tool, {}, confirm=True)
        for (tool, name, keyword), size in sorted(self._largest.items()):
            bounds = {tool: {name: {keyword: size}}}
            found[Policy.name_of("bounds", tool, name)] = (tool, {"bounds": bounds})
        for tool, name, source, key in sorted(self._lookups):
            fact = f"{source}.{key}"
            stated = {source: [f"{fact}({{{key}}})"]}
            named(f"{tool}: {name} from {fact}", tool, stated, requires=f"{fact}({{{name}}})")
            for (owner, field), states in sorted(self._states.items()):
                if owner == source and 1 < len(states) <= _MOST_STATES:
                    stated = {source: [f"{fact}.{field}({{{key}}}, {{result.{field}}})"]}
                    for state in sorted(filter(_STATE.fullmatch, states)):
                        title = f"{tool}: {name} with no {field} {state} in {fact}"
                        named(
                            title, tool, stated, requires=f"not {fact}.{field}({{{name}}}, {state})"
                        )
        return found
