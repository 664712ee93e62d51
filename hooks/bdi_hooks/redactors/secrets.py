"""Takes keys, tokens and passwords out of every run before it is written."""

import re
from collections.abc import Iterator
from functools import lru_cache

from bdi_hooks.redactors.scanning import GAP, ThreadMemory, with_escaped, with_gaps
from bdi_plugin import Run, hookimpl
from bdi_plugin.extend import FieldNames, Replacer, as_text, rewrite_run, run_payload, run_values

MARK = "[REDACTED]"

_CJK_NAMES = ("密码", "密碼", "密钥", "口令", "パスワード", "暗証番号", "비밀번호")
_CJK_NAME = f"(?:{'|'.join(_CJK_NAMES)})"
_STRONG = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])pwd"
    r"|secret(?:[_\- ]?(?:access[_\-]?)?key(?:_base)?|_?string)?"
    r"|(?:api|private|access|account)[_\- ]?key|credential)s?"
)
# "Token" can also mean a coin, a count or a page cursor, so only some kinds always mark a secret.
_NAME = (
    rf"(?:{_STRONG}|(?:access|auth|refresh|api|session|bearer|bot)[_\- ]?token"
    rf"|authorization|cookie|cvv|{_CJK_NAME})"
)
_ANY_TOKEN = r"(?<!page)(?<!page_)(?<!next)(?<!next_)(?<!continuation_)token"
_FIELD = re.compile(rf"{_NAME}$", re.IGNORECASE)
_TOKEN_FIELD = re.compile(rf"{_ANY_TOKEN}$", re.IGNORECASE)
_HOLDER = re.compile(rf"{_STRONG}$", re.IGNORECASE)
_HELD = ("value", "pass", "key", "token", "data", "text")
# In each pattern, the capture group is the secret.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z))",
        r"\b((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|AIza|lsv2_)[\w\-]{16,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"(?<![\w\-])(eyJ[\w\-]{8,}+\.[\w\-]{8,}+\.[\w\-]+)",
        r"(?i)\bbearer\s+((?=[\w.~+/\-]*\d)[\w.~+/\-]{8,}=*)",
        r"(?i)authorization\W{1,5}(?:basic|token)\s+([\w+/.\-]{8,}=*)",
        r"(?i)\bcookie:[^\S\n]*([^\s=]{1,256}=[^\n\"'\\]+)",
        rf"(?i)(?:{_NAME}\s*[\uff1a\uff1d]|{_CJK_NAME}(?:[是为為はが는은가]|改为|改成))\s*+"
        r"([!#-&(-\[\]-~]{3,}[!#-&*+/-9=-Z^-z])",
        r"://[^\s/:@]*:([^\s/@]+)@",
        r"\s(?:-u|--user)[ =][\"']?[^\s:]+:([^\s\"'\\]{4,})",
        rf"(?i)--[\w\-]{{0,30}}?(?:{_NAME}|{_ANY_TOKEN}) +[\"']?([^\s\"'\\\-][^\s\"'\\]{{3,}})",
        rf"(?i){_NAME}\\?[\"']?\s*(?:[:=]|\bis\b)\s*\\?[\"']([^\"'\\\n]{{4,}})",
        rf"(?i){_ANY_TOKEN}\\?[\"']?\s*(?:[:=]|\bis\b)\s*\\?[\"']?"
        rf"(?!s\d+\.)((?=\S{{0,99}}\d)[\w.\-]{{7,}}\w)",
        rf"(?i){_NAME}\s*(?:[:=]|\bis\b(?=\s+\S{{0,99}}\d))\s*"
        r"(?!(?:bearer|basic|token|str|string|None)\b|s\d+[.\[,)])"
        rf"((?:(?!&\w+=)[^\s\"',;(){{}}\[\]\\]){{3,}}[^\s\"',;&(){{}}\[\]\\.])",
    )
]
# Nearly every run holds no secret, and a search for these substrings is far quicker than `_SHAPES`.
_CUES = (
    *("passw", "passph", "secret", "key", "token", "authoriz", "cookie", "credential", "cvv"),
    *("sk-", "k_live", "k_test", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat", "glpat-"),
    *("xox", "hf_", "aiza", "lsv2_", "akia", "asia", "eyj", "bearer", "://"),
    *("pwd", "-u ", "-u=", "--user"),
    *_CJK_NAMES,
)
_LONGEST_CACHED = 20_000
_EARLIER = ThreadMemory()


@hookimpl(tryfirst=True)
def bdi_redact(run: Run) -> Run | None:
    found = [secret for secret in (*_EARLIER.recall(run), *_secrets(run)) if secret != MARK]
    _EARLIER.keep(run, found)
    if not found:
        return None
    # A value found to be a secret is replaced everywhere in the run, labelled or not.
    marks = with_escaped(dict.fromkeys(found, MARK))
    long = Replacer({secret: MARK for secret in marks if len(secret) >= 8}, whole=False)
    short = Replacer({secret: MARK for secret in marks if len(secret) < 8})
    return rewrite_run(run, lambda value: MARK if as_text(value) in marks else short(long(value)))


def _is_secret(names: FieldNames, text: str) -> bool:
    kind = _kind(names[-2:])
    return len(text) >= 3 and (
        kind == "secret" or (kind == "token" and len(text) >= 8 and not text.isalpha())
    )


@lru_cache(maxsize=4096)
def _kind(names: FieldNames) -> str:
    if _FIELD.search(names[-1]) or (names[-1].lower() in _HELD and _HOLDER.search(names[0])):
        return "secret"
    return "token" if _TOKEN_FIELD.search(names[-1]) else ""


def _has_cue(text: str) -> bool:
    lowered = text.lower()
    return any(cue in lowered for cue in _CUES)


def _secrets(run: Run) -> Iterator[str]:
    for names, value in dict.fromkeys(run_values(run)) if _has_cue(repr(run_payload(run))) else ():
        if names and _is_secret(names, as_text(value)):
            yield as_text(value)
        elif isinstance(value, str) and _has_cue(value):
            yield from (_in_text if len(value) > _LONGEST_CACHED else _in_known_text)(value)


def _in_text(text: str) -> list[str]:
    apart = with_gaps(text)
    found = [secret.replace(GAP, "") for shape in _SHAPES for secret in shape.findall(apart)]
    if apart != text:
        # A secret can itself mix scripts. But a match that only adds to one above is prose.
        starts = {secret.partition(GAP)[0] for secret in map(with_gaps, found)}
        mixed = (secret for shape in _SHAPES for secret in shape.findall(text))
        found += [one for one in mixed if with_gaps(one).partition(GAP)[0] not in starts]
    return found


# Every turn of a thread brings the earlier messages again.
_in_known_text = lru_cache(maxsize=1024)(_in_text)
