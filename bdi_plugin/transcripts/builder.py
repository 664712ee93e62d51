"""Builds a thread's transcript, for training, serving, the gate and export alike.

    User: A double room for two nights, please.
    find rooms kind double
    < double, double with balcony
    book room @double; nights 2
    done
    Agent: Anything else?

The adapter writes the calls and `done`. As a conversation grows, lines are only ever appended.
"""

import hashlib
import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from bdi_plugin.plans.ordering import request_order
from bdi_plugin.plans.steps import CONTROL, REPLAN
from bdi_plugin.records.lifting import lift
from bdi_plugin.records.run import Call, Run
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.transcripts.format import DONE, TranscriptFormat
from bdi_plugin.transcripts.lines import write_line
from bdi_plugin.transcripts.references import Result, Scope
from bdi_plugin.transcripts.results import went_through
from bdi_plugin.transcripts.views import show

_SENTENCE_END = re.compile(r"(?<=[.!?\u3002])\s+|\n+")
_CUT = "..."
_NO_TURN = -1

Author = Literal["system", "user", "adapter", "view", "agent"]


class Line(NamedTuple):
    author: Author
    text: str
    """The line's text, including its newline."""
    turn: int
    """The index of the turn that the line is trained with, or -1 if it is never trained on."""


class Transcript:
    """A conversation's lines, and the scope in which the next line's references are resolved.

    With `unfinished`, the last turn is still in progress, so it has no `done` and no reply.
    """

    def __init__(
        self, thread: Thread, format: TranscriptFormat, *, unfinished: bool = False
    ) -> None:
        self.format, self.scope = format, Scope(format, messages=[thread.instructions])
        self.lines: list[Line] = []
        self._turn = _NO_TURN
        if unusual := _unusual(thread.instructions, format.usual_instructions):
            self._append("system", f"System: {unusual}")
        for self._turn, exchange in enumerate(thread.exchanges):
            is_open = unfinished and self._turn == len(thread.exchanges) - 1
            self._add(exchange, is_open)

    def _add(self, exchange: Exchange, is_open: bool) -> None:
        self.scope.messages.append(exchange.request)
        self._append("user", f"User: {exchange.request}")
        calls = [call for call in exchange.calls if self.is_shown(call)]
        # Failed calls are not shown, so the calls after one would make no sense and are not taught.
        failure = _first_lasting_failure(exchange)
        for call in calls if is_open else in_written_order(calls, exchange.request, self.format):
            self._turn = _NO_TURN if call.wave > failure else self._turn
            self.add_call(call, write_line(call, self.scope))
        self._turn = _NO_TURN if failure < math.inf else self._turn
        if not is_open and (exchange.calls or exchange.reply):
            self._append("adapter", DONE)
            self.scope.messages.append(exchange.reply)
            if reply := end_of(exchange.reply, self.format.reply_characters):
                self._append("agent", f"Agent: {reply}")

    def add_call(self, call: Call, line: str) -> None:
        """Append a call's line, and the view of its result unless that is still awaited."""
        self._append("adapter", line)
        self.scope.results.append(result := Result(call))
        tool = self.format.tools.get(call.tool)
        if tool and tool.views and not result.awaited and (view := show(tool.views, result.fields)):
            self._append("view", f"< {view}")

    def is_shown(self, call: Call) -> bool:
        """Whether a call gets a line. Failed calls, built-in steps and host-only reads do not.

        A read that is left to the host changes nothing, so the adapter need not know of it.
        """
        tool = self.format.tools.get(call.tool)
        left_out = tool is not None and tool.host_only and tool.read_only
        return went_through(call) and not left_out and not call.tool.startswith("bdi.")

    def _append(self, author: Author, text: str) -> None:
        # Whitespace is collapsed, so that a user's text cannot pose as a call or a result line.
        text = text if author == "adapter" else " ".join(text.split())
        if len(raw := text.encode(errors="replace")) > (most := self.format.window // 4):
            halves = (raw[: most // 2 - 2], raw[-(most // 2 - 2) :])
            text = _CUT.join(half.decode(errors="ignore") for half in halves)
        self.lines.append(Line(author, f"{text}\n", self._turn))

    def windows(self) -> Iterator[tuple[list[Line], int]]:
        """Yield each context window's lines, and how many at its start were carried over.

        When a transcript outgrows its window, the oldest lines are dropped until it fills half,
        from the start of a turn if that is possible. Between those jumps it is only appended to.
        """
        head = [line for line in self.lines[:1] if line.author == "system"]
        kept: list[Line] = []
        room, size, repeats = self.format.window - _size(head), 0, 0
        for line in self.lines[len(head) :]:
            if size + _size([line]) > room:
                yield [*head, *kept], len(head) + repeats
                while size > room // 2:
                    size -= _size([kept.pop(0)])
                first = next((at for at, one in enumerate(kept) if one.author == "user"), 0)
                kept = kept[first:]
                size, repeats = _size(kept), len(kept)
            kept.append(line)
            size += _size([line])
        yield [*head, *kept], len(head) + repeats

    def prompt(self) -> str:
        """Return the text that the adapter reads before it writes its next line."""
        *_, (lines, _) = self.windows()
        return "".join(line.text for line in lines)

    def samples(self, taught: Collection[int]) -> Iterator[list[tuple[str, bool]]]:
        """Yield a training sample for each window: its lines, and whether each one has loss.

        `taught` holds the indexes of the turns to train on.
        """
        for lines, repeats in self.windows():
            marked = [
                (line.text, line.author == "adapter" and line.turn in taught and at >= repeats)
                for at, line in enumerate(lines)
            ]
            while marked and not marked[-1][1]:
                marked.pop()
            if marked:
                yield marked


def _first_lasting_failure(exchange: Exchange) -> float:
    """Return the wave of the first failed call whose tool did not succeed later, or infinity."""
    good = {call.tool: call.wave for call in exchange.calls if went_through(call)}
    failed = (c for c in exchange.calls if not went_through(c) and c.tool not in CONTROL)
    return min((c.wave for c in failed if good.get(c.tool, -1) < c.wave), default=math.inf)


def as_messages(sample: Sequence[tuple[str, bool]]) -> list[dict[str, str]]:
    """Turn a sample into chat messages, whose contents concatenate to the transcript."""
    return [
        {"role": "assistant" if learned else "user", "content": "".join(text for text, _ in lines)}
        for learned, lines in groupby(sample, key=lambda line: line[1])
    ]


def in_written_order(calls: list[Call], request: str, format: TranscriptFormat) -> list[Call]:
    """Order parallel calls so that each chain of dependent calls ends before the next begins.

    Then `@` nearly always means the call just before, which a small model learns far better.
    """
    if len({call.wave for call in calls}) == len(calls):
        return calls
    reads = [{"name": n, "bdi": {"read_only": t.read_only}} for n, t in format.tools.items()]
    calls = sorted(calls, key=lambda call: call.wave)
    plan = lift(Run(request=request, steps=[c.but(status="ok") for c in calls], tools=reads))
    made = [at for at, step in enumerate(plan.steps) if step.tool != REPLAN]
    by_position = dict(zip(made, calls, strict=True))
    return [by_position[at] for at in request_order(plan, request) if at in by_position]


def end_of(reply: str, most: int) -> str:
    """Return a reply's last words, up to `most` characters, where its question or offer is."""
    reply = " ".join(reply.split())
    return reply if len(reply) <= most else reply[-most - 1 :].split(" ", 1)[-1]


def sentences_of(instructions: str) -> dict[str, str]:
    """The sentences of a system prompt, by their hashes."""
    sentences = filter(None, map(str.strip, _SENTENCE_END.split(instructions)))
    return {hashlib.sha256(s.encode(errors="replace")).hexdigest()[:12]: s for s in sentences}


def _unusual(instructions: str, usual: frozenset[str] | None) -> str:
    """Return the system prompt's sentences whose hashes are not in `usual`."""
    if usual is None:
        return ""
    return " ".join(text for key, text in sentences_of(instructions).items() if key not in usual)


def _size(lines: Sequence[Line]) -> int:
    return sum(len(line.text.encode(errors="replace")) for line in lines)
