"""The envelopes that `bdi import` reads, one in each module. This is a built-in plugin."""

from bdi_plugin.logs.formats import chat, export, langsmith, message_lines, otel, tracers
from bdi_plugin.logs.items import Reader
from bdi_plugin.plugins.specs import hookimpl

FORMATS = (
    export.FORMAT,
    langsmith.FORMAT,
    otel.FORMAT,
    *tracers.FORMATS,
    chat.FORMAT,
    message_lines.FORMAT,
)
"""A record is read by the first of these that recognises it."""


@hookimpl
def bdi_log_formats() -> dict[str, Reader]:
    return dict(FORMATS)
