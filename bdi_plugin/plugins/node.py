"""`Node`: what a `bdi_nodes` plugin adds to the planning loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Node:
    """A node of the planning loop.

    Args:
        name: The node's name in the graph. A built-in node's name replaces that node.
        run: A function that is called with the run's `Session`.
        after: For a new node, the name of the built-in node that it follows.
    """

    name: str
    run: Callable[[Any], Any]
    after: str | None = None
