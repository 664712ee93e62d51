"""Reads a plan in any form, strictly or leniently."""

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.json_form import decode_plan
from bdi_plugin.plans.options import Reading
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.prose import among_prose, bare, unfenced


def read(source: object, reading: Reading) -> Plan:
    """Read a plan in any form. Raises `PlanSyntaxError`."""
    if isinstance(source, Plan):
        return source
    if not isinstance(source, str | bytes):
        return decode_plan(source, reading)
    text = clean(source, reading)
    try:
        return bare(unfenced(text), reading)
    except PlanSyntaxError as error:
        if not reading.lenient:
            raise
        reading.notes.clear()
        found = among_prose(text, reading)
        if found is None:
            raise error from None
    reading.note("prose", "took the plan out of the text around it")
    return found


def clean(source: str | bytes, reading: Reading) -> str:
    limit = reading.limits.plan_bytes
    try:
        if len(source) > limit or (isinstance(source, str) and len(source.encode()) > limit):
            raise PlanSyntaxError(f"the plan is past the limit of {limit:,} bytes")
        text = source.decode() if isinstance(source, bytes) else source
    except UnicodeError:
        raise PlanSyntaxError("the plan is not valid Unicode text") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
