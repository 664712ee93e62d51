"""The loop's built-in nodes, one in each module."""
