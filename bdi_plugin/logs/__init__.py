"""Reads the logs of other systems as runs, and writes runs out again."""
