"""Decides whether a write that is asked for a second time in a turn must run again.

A repeat is usually a mistake, and gets the first result. It runs if a write since then may have
changed what it does.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plans.values import literals
from bdi_plugin.records.run import Call

_MADE = ("ok", "withheld", "unknown")
_SETTERS = frozenset("set update put change switch toggle move write edit select assign".split())
_SETTINGS = frozenset("state status mode value level".split())
_MAKERS = frozenset("add create insert put book open start enable grant attach activate on".split())
_UNDOERS = frozenset(
    "remove delete clear reset drop cancel close stop disable revoke detach off".split()
)


def first_result(
    name: str,
    args: dict[str, Any],
    calls: Sequence[Call],
    catalog: Catalog,
    is_new: Callable[[Call, Call], bool],
) -> Call | None:
    """Return the earlier write that stands for this one, or None if this one must run.

    Args:
        name: The tool that is asked for.
        args: Its arguments.
        calls: The calls of this turn that come before it, oldest first.
        catalog: The tools.
        is_new: Given the earlier write and a later one, whether the later one is news to whoever
            asked for the earlier. If so, the repeat is taken to be deliberate.
    """
    tool = catalog.get(name)
    if tool is None or tool.traits.read_only or tool.traits.repeatable:
        return None
    since: list[Call] = []
    for call in reversed(calls):
        if call.status not in _MADE:
            continue
        if call.tool == name and catalog.same_args(name, call.args, args):
            changed = any(
                tool.traits.idempotent or is_new(call, later) or _undoes(later, call, catalog)
                for later in since
            )
            return None if changed and call.status == "ok" else call
        if catalog.writes(call.tool):
            since.append(call)
    return None


def _undoes(later: Call, call: Call, catalog: Catalog) -> bool:
    """Return whether a later write overwrote or undid a call, by declared effects or by names."""
    tool, other = catalog.get(call.tool), catalog.get(later.tool)
    if tool is None or other is None:
        return False
    if tool.traits.effects and other.traits.effects:
        first, second = tool.action(call.args), other.action(later.args)
        return bool(first.adds & second.deletes or first.deletes & second.adds)
    words, others = _words(call.tool), _words(later.tool)
    if tool is other:
        return bool(words & _SETTERS) or _only_settings_differ(tool, call.args, later.args)
    opposite = any(
        (one & _MAKERS and two & _UNDOERS)
        or two & {f"{p}{w}" for w in one for p in ("un", "de", "dis")}
        for one, two in ((words, others), (others, words))
    )
    touched = set(literals(later.args))
    return opposite and (not touched or not touched.isdisjoint(literals([call.args, call.result])))


def _only_settings_differ(tool: Tool, first: dict[str, Any], second: dict[str, Any]) -> bool:
    first, second = tool.completed(first), tool.completed(second)
    return all(
        name in _SETTINGS or isinstance(value, bool)
        for name, value in first.items()
        if value != second.get(name)
    )


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)}
