"""Cuts a right turn at each of the adapter's lines, and scores an attempt at such a line."""

import difflib
from dataclasses import replace
from typing import NamedTuple

from bdi_adapters.stages import first_line
from bdi_plugin.extend import (
    DONE,
    MISTAKES,
    Exchange,
    Scope,
    Thread,
    Transcript,
    TranscriptFormat,
    UnusableLineError,
    in_written_order,
    read_line,
)

UNREADABLE = -1.0


class ExpertLine(NamedTuple):
    prompt: str
    """The transcript before the line."""
    scope: Scope
    text: str

    def reward(self, written: str) -> float:
        """Return the similarity of the first line in `written` to this one, or -1 if unreadable."""
        line = first_line(written)
        try:
            if line not in (DONE, self.text):
                read_line(line, self.scope, lambda target, _: target.value)
        except UnusableLineError as error:
            if error.reason in MISTAKES:
                return UNREADABLE
        return difflib.SequenceMatcher(None, line, self.text, autojunk=False).ratio()


def expert_lines(thread: Thread, turn: int, format: TranscriptFormat) -> list[ExpertLine]:
    """Return the lines of a turn that supervised training would have a loss on."""
    *before, exchange = thread.exchanges[: turn + 1]
    whole = Transcript(replace(thread, exchanges=(*before, exchange)), format)
    texts = [
        line.text[:-1] for line in whole.lines if (line.author, line.turn) == ("adapter", turn)
    ]
    shown = in_written_order([*filter(whole.is_shown, exchange.calls)], exchange.request, format)
    lines = []
    for at, text in enumerate(texts):
        begun = replace(thread, exchanges=(*before, Exchange(exchange.request, (*shown[:at],))))
        so_far = Transcript(begun, format, unfinished=True)
        lines.append(ExpertLine(so_far.prompt(), so_far.scope, text))
    return lines
