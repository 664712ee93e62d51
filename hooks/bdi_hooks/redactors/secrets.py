"""Takes keys, tokens and passwords out of every run before it is written."""

import re
from collections.abc import Iterator
from typing import Any

from bdi_plugin import Run, hookimpl
from bdi_plugin.plans.stand_ins import Replacer
from bdi_plugin.plans.values import as_text
from bdi_plugin.store.redaction import contents, rewrite

MARK = "[REDACTED]"

_NAME = (
    r"(?:pass(?:word|wd|phrase)|secret(?:[_\- ]?(?:access[_\-]?)?key)?"
    r"|(?:api|private|access)[_\- ]?key"
    r"|(?<!page)(?<!page_)(?<!next)(?<!next_)(?<!continuation_)token"
    r"|authorization|cookie|credentials?|cvv)"
)
_FIELD = re.compile(rf"{_NAME}$", re.IGNORECASE)
# In each, the group is the secret.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z))",
        r"\b((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|AIza|lsv2_)[\w\-]{16,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"\b(eyJ[\w\-]{8,}+\.[\w\-]{8,}+\.[\w\-]+)",
        r"(?i)\bbearer\s+((?=[\w.~+/\-]*\d)[\w.~+/\-]{8,}=*)",
        r"(?i)authorization\W{1,5}basic\s+([\w+/]{8,}=*)",
        r"://[^\s/:@]*:([^\s/@]+)@",
        rf"(?i){_NAME}\\?[\"']?\s*(?:[:=]|\bis\b)\s*\\?[\"']([^\"'\\\n]{{4,}})",
        rf"(?i){_NAME}\s*(?:[:=]|\bis\b(?=\s+\S*\d))\s*(?!bearer|basic|str\b|s\d+[.\[,)]|None\b)([^\s\"',;&(){{}}\[\]\\]{{3,}}[^\s\"',;&(){{}}\[\]\\.])",
    )
]
# Nearly every run holds no secret, and looking for these is far quicker than the patterns are.
_CUES = (
    *("passw", "passph", "secret", "key", "token", "authoriz", "cookie", "credential", "cvv"),
    *("sk-", "k_live", "k_test", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat", "glpat-"),
    *("xox", "hf_", "aiza", "lsv2_", "akia", "asia", "eyj", "bearer", "://"),
)


@hookimpl(tryfirst=True)
def bdi_redact(run: Run) -> Run | None:
    found = set(_secrets(run)) - {MARK}
    if not found:
        return None
    # Once a value is known for a secret it goes wherever it stands, labelled or not.
    long = sorted((secret for secret in found if len(secret) >= 8), key=len, reverse=True)
    short = Replacer({secret: MARK for secret in found if len(secret) < 8})

    def change(value: Any) -> Any:
        for secret in long if isinstance(value, str) else ():
            value = value.replace(secret, MARK)
        return MARK if as_text(value) in found else short(value)

    return rewrite(run, change)


def _secrets(run: Run) -> Iterator[str]:
    texts = []
    for name, value in contents(run):
        if name and _FIELD.search(name) and len(as_text(value)) >= 3:
            yield as_text(value)
        elif isinstance(value, str):
            texts.append(value)
    everything = "\0".join(texts).lower()
    if any(cue in everything for cue in _CUES):
        for text in dict.fromkeys(texts):
            lowered = text.lower()
            if any(cue in lowered for cue in _CUES):
                yield from (secret for shape in _SHAPES for secret in shape.findall(text))
