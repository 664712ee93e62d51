"""Tells when a tool's parameters have changed, and which of its schemas to train on."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bdi_plugin.catalog.arguments import argument_faults
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.shapes import Shape
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.records.run import Run
from bdi_plugin.transcripts.renames import Rename

LEAST_NEW_CALLS = 20
"""The calls under a tool's new schema that training needs before it takes that schema up."""

_DEEPEST, _MOST_PLACES, _RECENT_RUNS = 4, 200, 200
Types = Mapping[str, Sequence[str]]


def parameter_types(shape: Shape) -> dict[str, list[str]]:
    """Return the JSON types that each nested parameter takes, by its path. [] means any type."""
    return dict(_places(shape))


@lru_cache(maxsize=512)
def _places(shape: Shape) -> tuple[tuple[str, list[str]], ...]:
    found, level = list[tuple[str, list[str]]](), [("", shape)]
    for _ in range(_DEEPEST):
        level = [inner for outer in level for inner in _inside(*outer)]
        if found and len(found) + len(level) > _MOST_PLACES:
            break
        for path, one in level:
            kinds = {"number" if kind == "integer" else kind for kind in one.kinds or ()}
            found.append((path, sorted(kinds - {"null"})))
    return tuple(found)


def _inside(path: str, shape: Shape) -> Iterator[tuple[str, Shape]]:
    keys: list[Any] = [*shape.fields, *([-1] if "array" in (shape.kinds or ()) else [])]
    for key in keys:
        if (inner := shape.at(key)) is not None:
            yield f"{path}/{'*' if key == -1 else key}", inner


def has_changed(old: Types, new: Types) -> bool:
    """Whether a parameter or a nested field was added, removed, renamed or given another type.

    What only one schema spells out is no change, since a log's schema and a function's rarely
    agree in every detail.
    """
    parents = [{path.rpartition("/")[0] for path in side} for side in (old, new)]
    compared = (parents[0] & parents[1]) | {""}
    return any(path.rpartition("/")[0] in compared for path in old.keys() ^ new.keys()) or any(
        old[path] and new[path] and set(old[path]).isdisjoint(new[path])
        for path in old.keys() & new.keys()
    )


@dataclass
class _Version:
    """One schema of a tool, with its number of calls and the index of the last run that had it."""

    tool: Tool
    calls: int = 0
    latest: int = -1


def _chosen(versions: list[_Version]) -> Tool:
    """Choose from versions in order of appearance, so that two in use at once do not take turns."""
    called = [one for one in versions if one.calls >= LEAST_NEW_CALLS] or versions
    latest = max(one.latest for one in called)
    return [one for one in called if one.latest > latest - _RECENT_RUNS][-1].tool


class Schemas:
    """Chooses a schema for each tool in some runs: the newest that has been called enough.

    Until a new schema has been, an adapter is trained on the old one, so it goes on handing that
    tool's calls to the host.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        lists = {id(run.tools): run.tools for run in runs}
        self._catalogs = {key: Catalog(listed) for key, listed in lists.items()}
        calls = Counter((id(run.tools), call.tool) for run in runs for call in run.steps)
        latest = {id(run.tools): at for at, run in enumerate(runs)}
        versions: dict[str, list[_Version]] = {}
        for key, catalog in self._catalogs.items():
            for tool in catalog:
                known = versions.setdefault(tool.name, [])
                if not (same := next((v for v in known if not schemas_differ(v.tool, tool)), None)):
                    known.append(same := _Version(tool))
                same.calls += calls[key, tool.name]
                if latest[key] > same.latest:
                    same.tool, same.latest = tool, latest[key]
        self.catalog = Catalog(map(_chosen, versions.values()))
        self._changed = {name for name, known in versions.items() if len(known) > 1}
        self.renames = [
            rename
            for name, known in versions.items()
            for one in known
            if (rename := _rename(one.tool, self.catalog[name]))
        ]
        """The parameters that may have been renamed on the way to a chosen schema."""

    def misfits(self, run: Run) -> bool:
        """Whether one of these runs made a call that the chosen schema would not take."""
        for call in (call for call in run.steps if call.tool in self._changed):
            own, chosen = self._catalogs[id(run.tools)].get(call.tool), self.catalog[call.tool]
            if own and schemas_differ(own, chosen) and any(argument_faults(chosen, call.args)):
                return True
        return False


def schemas_differ(first: Tool, second: Tool) -> bool:
    """Whether two versions of a tool take other parameters, in the sense of `has_changed`."""
    return has_changed(parameter_types(first.takes), parameter_types(second.takes))


def _rename(old: Tool, new: Tool) -> Rename | None:
    before, now = set(old.takes.fields), set(new.takes.fields)
    gone, come = before - now, now - before
    return Rename(new.name, *gone, *come) if len(gone) == len(come) == 1 else None
