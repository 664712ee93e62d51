"""Reads a plan in any form, strictly or leniently."""

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.json_form import decode_plan
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.prose import among_prose, bare, unfenced
from bdi_plugin.plans.steps import BasePlan


def read_source(source: object, parsing: ParseOptions) -> BasePlan:
    """Read a plan in any form. Raises `PlanSyntaxError`."""
    if not isinstance(source, str | bytes):
        return decode_plan(source, parsing)
    text = source_text(source, parsing)
    try:
        return bare(unfenced(text), parsing)
    except PlanSyntaxError as error:
        if not parsing.lenient:
            raise
        parsing.notes.clear()
        found = among_prose(text, parsing)
        if found is None:
            raise error from None
    parsing.note("prose", "took the plan out of the text around it")
    return found


def source_text(source: str | bytes, parsing: ParseOptions) -> str:
    """Decode a plan's text, check its size, and normalise its line endings."""
    limit = parsing.limits.plan_bytes
    try:
        if len(source) > limit or (isinstance(source, str) and len(source.encode()) > limit):
            raise PlanSyntaxError(f"the plan is past the limit of {limit:,} bytes")
        text = source.decode() if isinstance(source, bytes) else source
    except UnicodeError:
        raise PlanSyntaxError("the plan is not valid Unicode text") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
