"""Reads chat messages in any provider's or library's layout, whatever envelope they came in."""
