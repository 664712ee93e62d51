"""Runs the checks and repairs that plugins provide."""
