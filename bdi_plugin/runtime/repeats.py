"""Decides whether a write that is asked for a second time in a turn must run again.

A repeat is usually a mistake, and gets the first result. It runs if a write since then may have
changed what it does. Declarations decide that where they can, and the tools' names otherwise.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from bdi_plugin.catalog.arguments import coerced
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plans.values import literals
from bdi_plugin.records.run import Call

_MADE = ("ok", "withheld", "unknown")


def _among(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READS = _among("get list read search find fetch lookup look query check poll show view count")
_NOT_ONLY_READS = _among("and or in out")
_SETTERS = _among(
    "set update put change switch toggle move write save edit select assign rename replace cd"
)
_SETTINGS = _among("state status mode value level")
_MAKERS = _SETTERS | _among(
    "add create insert book open start enable grant attach activate resume login on"
)
_WIPERS = _among("clear reset empty")
_UNDOERS = _WIPERS | _among(
    "remove rm delete drop cancel close stop disable revoke detach pause logout off"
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
        is_new: Given the earlier write and a later one, whether the later one was decided on
            afterwards. If so, the repeat is taken to be deliberate.
    """
    tool = catalog.get(name)
    if tool is None or tool.traits.read_only or tool.traits.repeatable:
        return None
    harmless = tool.traits.idempotent or is_named_like_a_read(name)
    since: list[Call] = []
    for call in reversed(calls):
        if call.tool == name and _as_received(tool, call.args) == _as_received(tool, args):
            if call.status == "error":
                return None
            if call.status in _MADE:
                changed = (harmless or is_new(call, c) or _undoes(c, call, catalog) for c in since)
                return None if call.status == "ok" and any(changed) else call
        elif call.status in _MADE and catalog.writes(call.tool):
            since += [] if is_named_like_a_read(call.tool) else [call]
    return None


def is_named_like_a_read(name: str) -> bool:
    words = _words(name)
    return bool(words) and words[0] in _READS and _NOT_ONLY_READS.isdisjoint(words)


def _as_received(tool: Tool, args: dict[str, Any]) -> dict[str, Any]:
    """Return arguments as the tool gets them: converted, with defaults, and with no stray key."""
    known = {name: value for name, value in args.items() if tool.takes.at(name) is not None}
    return tool.completed(coerced(known, tool.takes))


def _undoes(later: Call, call: Call, catalog: Catalog) -> bool:
    """Return whether a later write overwrote or undid a call."""
    tool, other = catalog.get(call.tool), catalog.get(later.tool)
    if tool is None or other is None:
        return False
    if tool.traits.effects and other.traits.effects:
        made, unmade = tool.action(call.args), other.action(later.args)
        return bool(made.adds & unmade.deletes or made.deletes & unmade.adds)
    first, second = _as_received(tool, call.args), _as_received(other, later.args)
    differing = [name for name in first if name in second and first[name] != second[name]]
    words, others = set(_words(call.tool)), set(_words(later.tool))
    if tool is other:
        if all(name in _SETTINGS or isinstance(first[name], bool) for name in differing):
            return True
        # The first of several parameters names the thing that is set.
        same_target = len(first) == 1 or next(iter(first)) not in differing
        return bool(words & _SETTERS) and same_target and "amount" not in differing
    if differing or not (_reverses(words, others) or _reverses(others, words)):
        return False
    nouns, other_nouns = words - _MAKERS - _UNDOERS, others - _MAKERS - _UNDOERS
    related = nouns & other_nouns or not (nouns and other_nouns) or others & _WIPERS
    touched = set(literals(later.args))
    if not touched.isdisjoint(set(literals(call.result)) - set(literals(call.args))):
        return True
    return bool(related or _negates(words, others) or _negates(others, words)) and (
        not touched or not touched.isdisjoint(literals(call.args))
    )


def _reverses(words: set[str], others: set[str]) -> bool:
    return bool(words & _MAKERS and others & _UNDOERS) or _negates(words, others)


def _negates(words: set[str], others: set[str]) -> bool:
    return any(prefix + word in others for word in words for prefix in ("un", "de", "dis"))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)]
