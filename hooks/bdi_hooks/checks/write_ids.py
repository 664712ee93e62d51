"""Enforces `Policy(grounded=True)`: the ids in a write were not made up by the model."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from bdi_plugin import Problem
from bdi_plugin.extend import CONTROL, Context, as_text, identifiers, leaves, mentions, shape_at

_NAMES_AN_ID = re.compile(r"(?:^|_)(?i:ids?|uuid|sku)$|[a-z](?:Id|ID)s?$")
# A model rightly rewrites dates, times and amounts, so they are not ids.
_DATE_OR_AMOUNT = re.compile(
    r"\d{4}[-/]\d\d?(?:[-/]\d\d?(?:T[\d:.+\-]*Z?)?)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d[\d.+\-]*Z"
    r"|\d*\.\d+"
)
_MOST_SHOWN = 5


def ungrounded_ids(
    step: str | None, tool: str, args: Mapping[str, Any], context: Context
) -> Iterator[Problem]:
    """Yield a problem if a write has ids that no user, result or schema gave."""
    if not context.catalog.writes(tool):
        return
    if context.read_thread is None and context.request is None:
        message = f"the ids given to `{tool}` are checked just before the call"
        yield Problem("deferred", step, message, notice=True)
        return
    missing = list(dict.fromkeys(_ids(tool, args, context)))
    for text in _sources(context):
        if not (missing := [one for one in missing if not mentions(text, one)]):
            return
    if missing:
        shown = ", ".join(f"`{one[:80]}`" for one in missing[:_MOST_SHOWN])
        message = (
            f"policy: the ids given to `{tool}` must be grounded, but neither the user nor a "
            f"result gave {shown}; look that up, or ask the user"
        )
        yield Problem("policy_grounded", step, message, rule="grounded")


def _ids(tool: str, args: Mapping[str, Any], context: Context) -> Iterator[str]:
    known = context.catalog.get(tool)
    for path, leaf in leaves(dict(args)):
        if type(leaf) not in (str, int) or not (text := str(leaf).strip()):
            continue
        if known and (shape := shape_at(known.takes, path)) and shape.offers(leaf):
            continue
        if _NAMES_AN_ID.search(next(key for key in reversed(path) if isinstance(key, str))):
            yield text
        elif isinstance(leaf, str) and not _DATE_OR_AMOUNT.fullmatch(text):
            for token in identifiers(text):
                worded = "@" in token or any(map(str.isalpha, token))
                if token == text or (worded and not _DATE_OR_AMOUNT.fullmatch(token)):
                    yield token


def _sources(context: Context) -> Iterator[str]:
    """Yield the texts that ids may come from. The model's own words and errors are not such."""
    thread = context.thread
    if context.read_thread is None:
        yield context.request or ""
    yield "\n".join(exchange.request for exchange in thread.exchanges)
    for call in reversed(thread.calls):
        if call.succeeded and call.tool not in CONTROL:
            yield as_text(call.result)
    yield thread.instructions
    yield "\n".join(str(term) for fact in context.beliefs for term in fact[1:])
