"""Summarises what a library holds, for the dashboard."""

from collections import defaultdict
from typing import NamedTuple

from bdi_plugin.library.library import CALLED_TOOLS, Example, Library, as_example
from bdi_plugin.plans.plan import Plan


class LibraryOverview(NamedTuple):
    namespaces: list[str]
    patterns: list[tuple[Example, int]]
    """The commonest sequences of tools, each as its newest entry and its number of entries."""
    motifs: list[tuple[Plan, int]]


def library_overview(library: Library, namespace: str, most: int) -> LibraryOverview | None:
    """Return the `most` commonest patterns and motifs, or None if the index is still loading."""
    if not library._refresh(patient=False):
        return None
    namespaces, entries, motifs = library._contents(namespace)
    alike = defaultdict(list)
    for shown in entries:
        alike[tuple(CALLED_TOOLS.findall(shown[1].plan))].append(shown)
    commonest = sorted(alike.values(), key=len, reverse=True)[:most]
    patterns = [(as_example(same[-1], 1.0), len(same)) for same in commonest]
    return LibraryOverview(namespaces, patterns, motifs[:most])
