"""Measures planners on held-out tasks and conversations, and gates adapters."""
