"""Prepares a run for storage: applies the redactors, the privacy mode and the result size limit."""

import logging
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from lru import LRU
from pluggy import PluginManager

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.rewriting import Rewriter, rewrite_arguments, rewrite_value
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import Operation, Ref, Text, Variable, as_text, children
from bdi_plugin.records.run import Call, Finding, Message, Run, Turn
from bdi_plugin.store.embedded_json import embedded_json
from bdi_plugin.store.stand_in_key import stand_in_key

log = logging.getLogger(__name__)

FieldNames = tuple[str, ...]
_LABELS, _VALUES = (
    ("name", "Name", "key", "Key", "ParameterKey"),
    ("value", "Value", "ParameterValue"),
)
_FIELD = re.compile(r"_*[a-z][A-Za-z_]{0,18}")
_LONGEST_CACHED = 20_000


class Redactor:
    """Passes a run through every `bdi_redact` hook, and then truncates its long results.

    `homes` are the folders that may hold the key for stand-ins.
    """

    def __init__(self, manager: PluginManager, homes: list[Path], result_bytes: int) -> None:
        self.hook = manager.hook.bdi_redact
        self.homes = homes
        self.result_bytes = result_bytes
        self._cleaned: LRU[object, tuple[Any, Any]] = LRU(256)

    def __call__(self, run: Run) -> Run:
        if run.privacy == "metadata":
            return metadata_only(run)
        given: dict[str, Any] = {"key": self._key if run.privacy == "stand-ins" else b""}
        redacted = run
        try:
            for plugin in reversed(self.hook.get_hookimpls()):
                given["run"] = redacted
                result = plugin.function(*(given[name] for name in plugin.argnames))
                if result is not None and not isinstance(result, Run):
                    raise TypeError(f"bdi_redact must return a Run, not {type(result).__name__}")
                redacted = result or redacted
        except Exception:
            log.warning("A bdi_redact hook raised, so only metadata is stored", exc_info=True)
            return metadata_only(run)
        # Truncate last: a secret that was cut in half would no longer be recognised.
        return redacted.but(steps=[self._cut(call) for call in redacted.steps])

    def shared(self, value: Any) -> Any:
        """Redact a briefing or a catalog. In a schema, only prose, defaults and examples change."""
        # Runs share one catalog list. The cache holds on to it, so that its `id` is not reused.
        key = value if isinstance(value, str) else id(value)
        if (known := self._cleaned.get(key)) is None:
            known = self._cleaned[key] = (value, self._schema(value, ""))
        return known[1]

    def with_shared(self, run: Run) -> Run:
        """Redact a run's catalog and briefings, which `__call__` leaves to be done once for all."""
        turns = [turn.but(briefing=self.shared(turn.briefing)) for turn in run.turns]
        return run.but(tools=self.shared(run.tools), turns=turns)

    def _schema(self, value: Any, name: str) -> Any:
        if isinstance(value, str):
            return self._redact_value("", value) or ""
        if isinstance(value, list):
            return [item if isinstance(item, str) else self._schema(item, name) for item in value]
        if not isinstance(value, dict):
            return value

        def entry(key: str, item: Any) -> Any:
            if key in ("default", "examples", "example") and not name.endswith("properties"):
                return self._redact_value(name, item)
            return (
                item if isinstance(item, str) and key != "description" else self._schema(item, key)
            )

        return {key: entry(key, item) for key, item in value.items()}

    def _redact_value(self, name: str, value: Any) -> Any:
        [call] = self(Run(steps=[Call(tool="", args={name: value})])).steps
        return next(iter(call.args.values()), None)

    def _cut(self, call: Call) -> Call:
        call = _without_paths(call)
        text = as_text(call.result).encode(errors="replace")
        if call.cut or len(text) <= self.result_bytes:
            return call
        return call.but(result=text[: self.result_bytes].decode(errors="ignore"), cut=True)

    @cached_property
    def _key(self) -> bytes:
        return stand_in_key(self.homes)


def _without_paths(call: Call) -> Call:
    """Mark a whole result as inexact if a part is, since a path's keys may be private."""
    return call.but(inexact=[[]]) if call.inexact else call


def run_payload(run: Run) -> list[Any]:
    """Return everything in a run that came from a user, a model or a tool."""
    plans = [run.plan, run.shadow and run.shadow.plan, *(one.plan for one in run.feedback)]
    data = [
        *([call.args, call.result, call.error, call.reasoning] for call in run.steps),
        *([step.args, step.each, step.when] for plan in plans if plan for step in plan.steps),
    ]
    texts = [
        *(run.request, run.instructions, run.answer, run.error),
        *(message.content for message in run.history),
        *(message.content for turn in run.turns for message in turn.prompt),
        *(text for turn in run.turns for text in (turn.output, turn.handover)),
        *(one.message for turn in run.turns for one in (*turn.problems, *turn.edits)),
        *(one.comment for one in run.feedback),
    ]
    return [*data, *filter(None, texts)]


def run_values(run: Run) -> Iterator[tuple[FieldNames, Any]]:
    """Yield each string and number in `run_payload`, with the names of its enclosing fields.

    Keys that may be data are yielded too, and so are the values of any JSON inside a string.
    """
    return _named(run_payload(run), ())


def _named(value: Any, names: FieldNames) -> Iterator[tuple[FieldNames, Any]]:
    if isinstance(value, dict):
        # Settings and headers often come as pairs of a name and a value.
        label = next((value[k] for k in _LABELS if isinstance(value.get(k), str)), None)
        for key, item in value.items():
            if not _is_field(key):
                yield (), key
            yield from _named(item, (*names, label if label and key in _VALUES else key))
    elif isinstance(value, list) and [type(item) for item in value] == [str, str]:
        # Headers also come as a list of a name and a value.
        yield from _named(value[0], names)
        yield from _named(value[1], names)
        if len(value[0]) < 40 and " " not in value[0]:
            yield (*names, value[0]), value[1]
    elif isinstance(value, list | Text):
        for item in value.parts if isinstance(value, Text) else value:
            yield from _named(item, () if isinstance(value, Text) else names)
    elif isinstance(value, Ref | Variable | Operation):
        # An operand may become the argument, as in `password=s1.old or "hunter2"`.
        yield from _named(list(children(value)), names)
        yield from (((), key) for key in value.path if isinstance(key, str) and not _is_field(key))
    elif type(value) in (str, int, float):
        yield names, value
        if isinstance(value, str) and ":" in value:
            yield from (_inside if len(value) > _LONGEST_CACHED else _inside_known)(value)


def _inside(text: str) -> list[tuple[FieldNames, Any]]:
    return list(_named(embedded_json(text), ()))


# Every turn of a thread brings the earlier messages again.
_inside_known = lru_cache(maxsize=1024)(_inside)


def _is_field(key: str) -> bool:
    """Return whether a key is written as fields are, unlike a person's name, an id or a secret."""
    return _FIELD.fullmatch(key) is not None


def rewrite_run(run: Run, change: Rewriter) -> Run:
    """Apply `change` to every string and number that came from a user, a model or a tool."""

    def messages(given: list[Message]) -> list[Message]:
        return [message.but(content=change(message.content)) for message in given]

    def findings(given: list[Finding]) -> list[Finding]:
        return [finding.but(message=change(finding.message)) for finding in given]

    def turn(old: Turn) -> Turn:
        output = change(old.output)
        # The token ids could be decoded back into the text that was just redacted.
        tokens = {} if output == old.output else {"token_ids": None, "logprobs": None}
        return old.but(
            prompt=messages(old.prompt),
            output=output,
            handover=old.handover and change(old.handover),
            problems=findings(old.problems),
            edits=findings(old.edits),
            **tokens,
        )

    def fields(record: Any, *names: str) -> dict[str, Any]:
        return {name: rewrite_value(getattr(record, name), change, _is_field) for name in names}

    def call(old: Call) -> Call:
        args = rewrite_arguments(old.args, change, _is_field)
        return old.but(args=args, **fields(old, "result", "error", "reasoning"))

    return run.but(
        **fields(run, "request", "instructions", "answer", "error", "plan"),
        history=messages(run.history),
        turns=[turn(one) for one in run.turns],
        steps=[call(one) for one in run.steps],
        shadow=run.shadow and run.shadow.but(**fields(run.shadow, "plan")),
        feedback=[one.but(**fields(one, "comment", "plan")) for one in run.feedback],
    )


def skeleton(plan: Plan | None) -> Plan | None:
    """Return a plan's tools and edges, without its values."""
    return plan and Plan(tuple(Step(s.id, s.tool, {}, s.depends_on) for s in plan.steps))


def metadata_only(run: Run) -> Run:
    """Strip a run of all text and values. Tools, edges, states, codes, counts and times remain."""

    steps = [_without_paths(call).but(args={}, result=None) for call in run.steps]
    blank = rewrite_run(run.but(steps=steps, plan=None, shadow=None, feedback=[]), lambda _: "")
    return blank.but(
        privacy="metadata",
        history=[],
        turns=[turn.but(prompt=[]) for turn in blank.turns],
        plan=skeleton(run.plan),
        shadow=run.shadow and run.shadow.but(plan=skeleton(run.shadow.plan)),
        feedback=[one.but(comment=None, plan=None) for one in run.feedback],
    )
