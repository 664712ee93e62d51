"""Reads other programs' logs, and our own export."""
