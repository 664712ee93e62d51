"""Prepares a run for storage: applies the redactors, the privacy mode and the result size limit."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pluggy import PluginManager

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.rewriting import Rewriter, rewrite_value
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import Condition, Text, as_text
from bdi_plugin.records.run import Call, Finding, Message, Run, Turn

log = logging.getLogger(__name__)

FieldNames = tuple[str, ...]
_LABELS, _VALUES = ("name", "Name", "key", "Key"), ("value", "Value")


class Redactor:
    """Passes a run through every `bdi_redact` hook, and then truncates its long results.

    The key for stand-ins comes from `BDI_STAND_IN_KEY`, or else from the first of `homes` that has
    one. If none has, a new key is written to the first.
    """

    def __init__(self, manager: PluginManager, homes: list[Path], result_bytes: int) -> None:
        self.hook = manager.hook.bdi_redact
        self.homes = homes
        self.result_bytes = result_bytes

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

    def shared(self, value: Any, name: str = "") -> Any:
        """Redact a briefing or a catalog. In a schema, only prose, defaults and examples change."""
        if isinstance(value, str):
            return self._redact_value("", value) or ""
        if isinstance(value, list):
            return [item if isinstance(item, str) else self.shared(item, name) for item in value]
        if not isinstance(value, dict):
            return value

        def entry(key: str, item: Any) -> Any:
            if key in ("default", "examples", "example") and not name.endswith("properties"):
                return self._redact_value(name, item)
            return (
                item if isinstance(item, str) and key != "description" else self.shared(item, key)
            )

        return {key: entry(key, item) for key, item in value.items()}

    def _redact_value(self, name: str, value: Any) -> Any:
        [call] = self(Run(steps=[Call(tool="", args={name: value})])).steps
        return next(iter(call.args.values()), None)

    def _cut(self, call: Call) -> Call:
        text = as_text(call.result).encode()
        if call.cut or len(text) <= self.result_bytes:
            return call
        return call.but(result=text[: self.result_bytes].decode(errors="ignore"), cut=True)

    @cached_property
    def _key(self) -> bytes:
        """The secret key for stand-ins.

        It is kept out of the database, because whoever has it can test a guess against a stand-in.
        """
        if given := os.environ.get("BDI_STAND_IN_KEY"):
            return given.encode()
        paths, key = [home / "stand-in.key" for home in self.homes], secrets.token_hex(32).encode()
        for path in paths:
            with suppress(OSError):
                return path.read_bytes()
        path = paths[0]
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.touch(0o600)
            draft.write_bytes(key)
            path.hardlink_to(draft)
        except FileExistsError:
            key = path.read_bytes()
        except OSError:
            log.warning(
                "Cannot write %s, so stand-ins will differ after a restart; set BDI_STAND_IN_KEY",
                path,
            )
            return key
        draft.unlink()
        return key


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
        *(turn.output for turn in run.turns),
        *(one.comment for one in run.feedback),
    ]
    return [*data, *filter(None, texts)]


def run_values(run: Run) -> Iterator[tuple[FieldNames, Any]]:
    """Yield each string and number in `run_payload`, with the names of its enclosing fields."""
    return _named(run_payload(run), ())


def _named(value: Any, names: FieldNames) -> Iterator[tuple[FieldNames, Any]]:
    if isinstance(value, dict):
        # Settings and headers often come as pairs of a name and a value.
        label = next((value[k] for k in _LABELS if isinstance(value.get(k), str)), None)
        for key, item in value.items():
            yield from _named(item, (*names, label if label and key in _VALUES else key))
    elif isinstance(value, list | Text):
        for item in value.parts if isinstance(value, Text) else value:
            yield from _named(item, () if isinstance(value, Text) else names)
    elif isinstance(value, Condition):
        yield from _named(list(value.operands), ())
    elif type(value) in (str, int, float):
        yield names, value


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
            problems=findings(old.problems),
            edits=findings(old.edits),
            **tokens,
        )

    def fields(record: Any, *names: str) -> dict[str, Any]:
        return {name: rewrite_value(getattr(record, name), change) for name in names}

    return run.but(
        **fields(run, "request", "instructions", "answer", "error", "plan"),
        history=messages(run.history),
        turns=[turn(one) for one in run.turns],
        steps=[c.but(**fields(c, "args", "result", "error", "reasoning")) for c in run.steps],
        shadow=run.shadow and run.shadow.but(**fields(run.shadow, "plan")),
        feedback=[one.but(**fields(one, "comment", "plan")) for one in run.feedback],
    )


def metadata_only(run: Run) -> Run:
    """Strip a run of all text and values. Tools, edges, states, codes, counts and times remain."""

    def skeleton(plan: Plan | None) -> Plan | None:
        return plan and Plan(tuple(Step(s.id, s.tool, {}, s.depends_on) for s in plan.steps))

    blank = rewrite_run(
        run.but(steps=[c.but(args={}, result=None) for c in run.steps]), lambda _: ""
    )
    return blank.but(
        privacy="metadata",
        history=[],
        turns=[turn.but(prompt=[]) for turn in blank.turns],
        plan=skeleton(run.plan),
        shadow=run.shadow and run.shadow.but(plan=skeleton(run.shadow.plan)),
        feedback=[one.but(comment=None, plan=None) for one in run.feedback],
    )
