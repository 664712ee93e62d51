"""Reuse of a proven plan for a request that differs only in its argument values.

A miss costs only one planning call, but a wrong match causes a wrong side effect. So a plan is not
reused if there is any doubt.
"""

import hashlib
import re
from typing import Any, NamedTuple

from bdi_plugin.catalog.arguments import shape_at
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.plans.canonical import normalized
from bdi_plugin.plans.identifiers import identifiers, mentions
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.stand_ins import split_on
from bdi_plugin.plans.steps import CONTROL, Step
from bdi_plugin.plans.values import (
    Path,
    Ref,
    Text,
    as_text,
    computes,
    interpolate,
    substitute,
)

_TOKEN = re.compile(r'"[^"\n]{1,200}"|\w(?:[\w.@+\-/]*\w)?|\S')
_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,6})?")
_ID_PARTS = re.compile(r"^([A-Za-z]{1,3})(?![A-Za-z])|[^\W\d_]+|\d+")
# Times in am or pm prevent reuse: a plan may copy the 12 of "12 pm", but "3 pm" would need 15.
_CLOCK = re.compile(r"(?i)\d\s*[ap]\.?m\b")
_LONGEST = 2_000


class Template(NamedTuple):
    """A proven plan with placeholders where the request's values go."""

    fixed: dict[str, str]
    """Hashes, by position, of the values that the plan does not use. A new request must match."""
    plan: str
    """The plan's text, with a reference to `text_N` or `number_N` wherever the Nth value goes."""
    words: str = ""
    """If the plan copies words from the request, a case-sensitive hash of the request's words."""


class Wording(NamedTuple):
    skeleton: str
    """The request with each possible value replaced by its form, such as `<number>`."""
    values: list[str]


def wording(request: str) -> Wording:
    """Split a request into its fixed wording and the values in it."""
    parts, values = [], []
    for token in _TOKEN.findall(request[: _LONGEST + 1]):
        if form := _form(token):
            values.append(token.strip('"'))
        parts.append(f"<{form}>" if form else token.casefold())
    return Wording(" ".join(parts), values)


def _form(token: str) -> str | None:
    """Return the kind of value that a token is, such as "number", or None if it is not a value.

    Plain words are never values, or else "Nowhere" could replace "Oslo", and "no" replace "all".
    """
    if len(token) > 2 and token[0] == '"':
        return "quoted"
    if _NUMBER.fullmatch(token):
        return "number"
    if identifiers(token) != [token]:
        return None
    if "@" in token:
        return "address"
    if re.fullmatch(r"[0-9a-f\-]{12,}", token):
        return f"hex{len(token)}"
    # A short prefix says what kind of thing an id is, as in ORD-17 and CUS-17.
    return _ID_PARTS.sub(lambda run: run[1] or ("9" if run[0].isdigit() else "a"), token)


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def template(request: str, plan: Plan, catalog: Catalog) -> Template | None:
    """Make a template of a plan, or return None if it is not safe to reuse.

    Every value in the plan must come from the request or from a tool's schema.
    """
    values = wording(request).values
    if (
        len(request) > _LONGEST
        or len(set(map(_normalized_value, values))) < len(values)
        or _CLOCK.search(request)
    ):
        return None
    builder = _TemplateBuilder(request, values, catalog)
    try:
        text = plan.with_steps(map(builder.step, plan.steps)).to_text()
    except _NotReusableError:
        return None
    fixed = {str(at): text_hash(v) for at, v in enumerate(values) if at not in builder.used}
    return Template(fixed, text, text_hash(builder.words) if builder.copies_words else "")


def filled(given: Template, request: str) -> Plan | None:
    """Fill a template from a request with the same skeleton, or return None if it does not fit."""
    values = wording(request).values
    if len(request) > _LONGEST or len(set(map(_normalized_value, values))) < len(values):
        return None
    if any(text_hash(values[int(at)]) != fixed for at, fixed in given.fixed.items()):
        return None

    if given.words not in ("", text_hash(_words(request))):
        return None

    def fill(ref: Ref) -> Any:
        kind, _, at = ref.step.partition("_")
        if kind not in ("text", "number"):
            return ref
        value = values[int(at)]
        return value if kind == "text" else float(value) if "." in value else int(value)

    plan = Plan.parse(given.plan)
    return plan.with_steps(
        Step(s.id, s.tool, substitute(s.args, fill), s.after) for s in plan.steps
    )


def _words(request: str) -> str:
    return " ".join(token for token in _TOKEN.findall(request) if not _form(token))


def _normalized_value(value: str) -> str:
    return as_text(normalized(float(value))) if _NUMBER.fullmatch(value) else value


class _NotReusableError(Exception):
    pass


class _TemplateBuilder:
    """Replaces the request's values in each step by placeholders, or raises `_NotReusableError`."""

    def __init__(self, request: str, values: list[str], catalog: Catalog) -> None:
        self.values, self.catalog = values, catalog
        self.words, self.copies_words = _words(request), False
        self.used: dict[int, Path] = {}

    def step(self, step: Step) -> Step:
        if (
            step.tool in CONTROL
            or step.tool not in self.catalog
            or (step.when, step.each) != (None, None)
            # The request's values may have decided what is computed, and not only its operands.
            or computes(step.args)
        ):
            raise _NotReusableError
        return Step(step.id, step.tool, self._value(step.args, step.tool, ()), step.after)

    def _value(self, value: Any, tool: str, path: Path) -> Any:
        if isinstance(value, dict):
            if len(path) and any(key in self.values for key in value):
                raise _NotReusableError
            return {key: self._value(item, tool, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, tool, (*path, at)) for at, item in enumerate(value)]
        if isinstance(value, Ref):
            return value
        shape = shape_at(self.catalog[tool].takes, path)
        default = shape is not None and value == shape.note("default")
        if value is None or isinstance(value, bool):
            # A boolean may be derived from a number in the request, as `on` is from a level of 0.
            if not default and any(map(_NUMBER.fullmatch, self.values)):
                raise _NotReusableError
            return value
        known = [
            _normalized_value(one) if not isinstance(value, str) else one for one in self.values
        ]
        if not isinstance(value, Text) and (text := as_text(normalized(value))) in known:
            at = known.index(text)
            # A number may match by chance: as a default, or as another parameter's value.
            if _NUMBER.fullmatch(text) and (default or self.used.get(at, path) != path):
                raise _NotReusableError
            self.used[at] = path
            return Ref(f"{'text' if isinstance(value, str) else 'number'}_{at}")
        if default or (
            shape is not None and value in shape.choices and mentions(self.words, as_text(value))
        ):
            return value
        return self._text(value)

    def _text(self, value: Any) -> Any:
        """Put placeholders in a string, the rest of which must be the request's own words.

        Any other word may have been derived from the values in a way that a template cannot repeat.
        """
        if not isinstance(value, str | Text):
            raise _NotReusableError
        parts: list[Any] = []
        for part in value.parts if isinstance(value, Text) else (value,):
            for piece, hit in (
                [(part, False)] if isinstance(part, Ref) else split_on(part, self.values)
            ):
                if hit:
                    at = self.values.index(str(piece))
                    self.used.setdefault(at, ())
                    piece = Ref(f"text_{at}")
                elif isinstance(piece, str) and not all(
                    mentions(self.words, w) for w in re.findall(r"\w+", piece)
                ):
                    raise _NotReusableError
                self.copies_words |= isinstance(piece, str) and any(map(str.isalpha, piece))
                parts.append(piece)
        return interpolate(parts)
