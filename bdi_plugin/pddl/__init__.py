"""Loads a STRIPS domain and problem from PDDL as a catalog, beliefs and a goal."""

from bdi_plugin.pddl.expressions import PDDLError
from bdi_plugin.pddl.task import load_pddl

__all__ = ["PDDLError", "load_pddl"]
