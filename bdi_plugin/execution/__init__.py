"""Runs a verified plan."""
