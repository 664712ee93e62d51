"""The log formats that `bdi import` reads, one in each module."""

from bdi_plugin.logs.formats import chat, export, langsmith, message_lines, otel

FORMATS = (export.FORMAT, langsmith.FORMAT, otel.FORMAT, chat.FORMAT, message_lines.FORMAT)
"""A record is read by the first of these that recognises it."""
