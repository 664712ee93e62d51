"""Sandboxes in which a planner can act and be judged."""
