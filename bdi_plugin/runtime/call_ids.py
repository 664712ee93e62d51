"""Derives calls' ids and idempotency keys from their run, so that they survive a resume."""

import hashlib
import string

from bdi_plugin.records.run import Call

_ALPHABET = string.ascii_letters + string.digits


def key_of(run_id: str, call: Call, *, edited: bool = False) -> str:
    """Return a call's idempotency key. One that was `edited` is another call, with another key."""
    # A host may reuse its own ids, so their wave counts too.
    place = f"{call.step}/{call.item}" if call.step else f"{call.wave}/{call.id}"
    place += f"/{call.tool}/{call.args}" if edited else ""
    return f"bdi_{hashlib.sha256(f'{run_id}/{place}'.encode(errors='replace')).hexdigest()[:24]}"


def id_of(run_id: str, call: Call) -> str:
    """Return a planned call's id. Mistral accepts only nine letters and digits."""
    number = int(key_of(run_id, call)[4:], 16)
    return "".join(_ALPHABET[number // 62**place % 62] for place in range(9))
