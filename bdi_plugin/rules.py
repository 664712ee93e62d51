"""`Rule`, a named condition on calls, and `ResultFacts`, the facts that it can require."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any

from bdi_plugin.catalog.arguments import as_received
from bdi_plugin.catalog.catalog import Catalog, suggest
from bdi_plugin.catalog.fact_patterns import RESULT, FactPattern, Ground, matching, path_fault, show
from bdi_plugin.catalog.facts import EQUALS
from bdi_plugin.records.run import Call
from bdi_plugin.records.thread import Thread
from bdi_plugin.tool_names import matches

Beliefs = dict[Ground, Call]
"""The facts that hold, each with the call that established it."""


@dataclass(frozen=True)
class Rule:
    """A named condition that a call must meet. Give `requires`, `confirm` or `check`, or several.

    Args:
        name: What refusals, the audit and the dashboard call the rule.
        tools: The tool or tools that it applies to. `*` matches any run of characters.
        requires: Facts about the call's arguments that must hold, as "card({payment_id})" or
            "not cabin({reservation}, basic)". `Policy.facts` says where they come from.
        confirm: Whether the user's latest message must be a yes to the assistant. A regular
            expression replaces the built-in English test.
        check: A function of the call and the thread. It returns the reason to refuse, or None.
        message: What the model is told, beside the condition that was not met.

    Raises:
        ValueError: The rule is malformed.
    """

    name: str
    tools: str | Sequence[str]
    _: KW_ONLY
    requires: str | Sequence[str] = ()
    confirm: bool | str = False
    check: Callable[[Call, Thread], str | None] | None = None
    message: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ValueError(f"a rule's name must be text, not {self.name!r}")
        try:
            self._validate()
        except (ValueError, re.error) as error:
            raise ValueError(f"the rule `{self.name}` is malformed: {error}") from None

    def _validate(self) -> None:
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise ValueError("`tools` takes a tool's name, or a list of names")
        if not isinstance(self.confirm, bool | str):
            raise ValueError("`confirm` takes True, False or a regular expression")
        if isinstance(self.confirm, str):
            re.compile(self.confirm)
        if self.check is not None and not callable(self.check):
            raise ValueError("`check` takes a Python function of the call and the thread")
        if not isinstance(self.message, str):
            raise ValueError("`message` takes text")
        if not (self.patterns or self.confirm or self.check):
            raise ValueError("it needs `requires`, `confirm` or `check`")

    @classmethod
    def of(cls, given: object) -> "Rule":
        """Return a rule as it is, or build one from a dict of its fields."""
        if isinstance(given, Rule):
            return given
        known = [field.name for field in fields(cls)]
        for key in (key for key in given if key not in known) if isinstance(given, dict) else ():
            raise ValueError(f"a rule has no field `{key}`{suggest(str(key), known)}")
        if not isinstance(given, dict) or not {"name", "tools"} <= given.keys():
            raise ValueError(f"a rule needs a `name` and `tools`, which {given!r} lacks")
        return cls(**given)

    @cached_property
    def names(self) -> list[str]:
        """`tools`, as a list."""
        return _listed(self.tools)

    @cached_property
    def patterns(self) -> list[FactPattern]:
        """`requires`, parsed."""
        return [FactPattern.read(text) for text in _listed(self.requires)]

    def covers(self, tool: str) -> bool:
        """Return whether the rule applies to the tool with this name."""
        return any(matches(tool, name) for name in self.names)


class ResultFacts:
    """The parsed `Policy.facts`: what each tool's successful calls establish and retract."""

    def __init__(self, given: Mapping[str, str | Sequence[str]]) -> None:
        if not isinstance(given, Mapping):
            raise ValueError('Policy.facts takes facts by tool, as {"pay": ["paid({order})"]}')
        self._stated = [
            (tool, FactPattern.read(text)) for tool in given for text in _listed(given[tool])
        ]
        for tool, one in self._stated:
            if one.terms[0] == EQUALS or (one.positive and None in one.terms):
                raise ValueError(f"the facts of `{tool}` cannot establish an equality or a `*`")

    def validate(self, rules: Iterable[Rule]) -> None:
        """Raise `ValueError` if a fact is required or retracted, but no tool establishes it."""
        known = dict.fromkeys(one.signature for _, one in self._stated if one.positive)
        used = [(f"the rule `{r.name}` requires", one) for r in rules for one in r.patterns]
        used += [(f"`{tool}` retracts", one) for tool, one in self._stated if not one.positive]
        for subject, one in used:
            if one.terms[0] != EQUALS and one.signature not in known:
                raise ValueError(
                    f"{subject} `{one.signature}` (a name and a number of terms), which nothing "
                    f"in Policy.facts establishes{suggest(one.signature, known)}"
                )

    def path_faults(self, rules: Iterable[Rule], catalog: Catalog) -> Iterator[str]:
        """Yield a message for each path that the schema of its tool rules out."""
        required = [(name, one) for rule in rules for name in rule.names for one in rule.patterns]
        for name, one in [*self._stated, *required]:
            tools = [tool for tool in catalog if matches(tool.name, name)]
            for path in one.paths:
                faults = [
                    path_fault(tool.gives, path[1:])
                    if path[0] == RESULT and (name, one) in self._stated
                    else path_fault(tool.takes, path)
                    for tool in tools
                ]
                if faults and all(faults):
                    yield f"the policy reads {{{'.'.join(path)}}} of `{name}`, but {faults[0]}"

    def affects(self, tool: str, rule: Rule) -> bool:
        """Return whether a call of a tool can change a fact that a rule requires."""
        wanted = {one.signature for one in rule.patterns}
        return any(one.signature in wanted and matches(tool, name) for name, one in self._stated)

    def after(self, calls: Iterable[Call], catalog: Catalog) -> Beliefs:
        """Return the facts that hold once the calls have taken effect, in order.

        A call retracts before it establishes. A repeated look-up replaces its earlier facts.
        """
        known: Beliefs = {}
        for call in calls:
            if not (own := [one for name, one in self._stated if matches(call.tool, name)]):
                continue
            values = {**_arguments(call, catalog, own), RESULT: call.result}
            if call.succeeded and not catalog.writes(call.tool):
                known = {f: by for f, by in known.items() if not by.same_as(call.tool, call.args)}
            for one in sorted(own, key=lambda one: one.positive):
                for fact in one.ground(values):
                    if one.positive:
                        known[fact] = call
                    else:
                        for stale in matching(fact, known):
                            del known[stale]
        return known

    def unmet(self, rule: Rule, call: Call, catalog: Catalog, known: Beliefs) -> str | None:
        """Say which fact that a rule requires of a call is not as it should be, or return None."""
        values = _arguments(call, catalog, rule.patterns)
        for one in rule.patterns:
            for fact in one.ground(values):
                if bool(found := matching(fact, known)) == one.positive:
                    continue
                needs = f"`{call.tool}` needs {'' if one.positive else 'not '}{show(fact)}"
                if fact[0] == EQUALS:
                    first, second = (show((term,)) for term in fact[1:])
                    return f"`{call.tool}` needs {one.text}, but these are {first} and {second}"
                if found:
                    return f"{needs}, but `{known[found[0]].tool}` established {show(found[0])}"
                stated = (t for t, p in self._stated if p.positive and p.signature == one.signature)
                sources = " or ".join(f"`{tool}`" for tool in dict.fromkeys(stated))
                return f"{needs}, which only an earlier result of {sources} can establish"
        return None


def _arguments(call: Call, catalog: Catalog, patterns: list[FactPattern]) -> Mapping[str, Any]:
    """Return the arguments that patterns read, converted and defaulted as the tool does."""
    if (tool := catalog.get(call.tool)) is None:
        return call.args
    names = {path[0] for one in patterns for path in one.paths}
    given = {name: call.args.get(name, tool.default(name)) for name in names}
    return {name: as_received(value, tool.takes.at(name)) for name, value in given.items()}


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
