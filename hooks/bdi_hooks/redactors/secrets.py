"""Takes keys, tokens and passwords out of every run before it is written."""

import re
from collections.abc import Iterator
from functools import lru_cache

from bdi_hooks.redactors.scanning import GAP, ThreadMemory, with_escaped, with_gaps
from bdi_plugin import Run, hookimpl
from bdi_plugin.extend import FieldNames, Replacer, as_text, rewrite_run, run_payload, run_values

MARK = "[REDACTED]"

_CJK_NAMES = (
    *("密码", "密碼", "密钥", "密鑰", "秘钥", "口令", "令牌"),
    *("パスワード", "暗証番号", "APIキー", "비밀번호", "API 키"),
)
_CJK_NAME = f"(?:{'|'.join(_CJK_NAMES)})"
_STRONG = (
    r"(?:pass(?:word|wd|phrase|code)(?:[_\-]?(?:\d|hash|confirm(?:ation)?))?|(?<![a-z])pwd"
    r"|secret(?:[_\- ]?(?:access[_\-]?)?key(?:_base)?|_?string)?"
    r"|(?:api|private|access|account|signing|encryption|subscription)[_\- ]?key|credential)s?"
)
# "Token" can also mean a coin, a count or a page cursor, so only some kinds always mark a secret.
_NAME = (
    rf"(?:{_STRONG}|(?:access|auth|refresh|api|session|bearer|bot)[_\- ]?token"
    rf"|authorization|cookie|cv[vc]|{_CJK_NAME})"
)
_ANY_TOKEN = r"(?<!page)(?<!page_)(?<!next)(?<!next_)(?<!continuation_)token"
_FIELD = re.compile(rf"{_NAME}$", re.IGNORECASE)
_TOKEN_FIELD = re.compile(rf"{_ANY_TOKEN}$", re.IGNORECASE)
_HOLDER = re.compile(rf"{_STRONG}$", re.IGNORECASE)
_CODE_FIELD = re.compile(r"(?:^|_)(?:pin|otp)(?:_?code)?$", re.IGNORECASE)
# These fields, and the entries of these collections, are secrets only if they look random.
_VAGUE_FIELD = re.compile(r"(?i:(?:^|_)(?:pass|auth))$|_KEY$")
_COLLECTION = re.compile(rf"(?:{_STRONG}|cookies)(?<=s)$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s:]{8,}")
_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_", "glpat-", "github_pat_"),
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-"),
    *("hf_", "AIza", "lsv2_", "gsk_", "xai-", "pplx-", "tvly-", "ya29.", "GOCSPX-"),
)
_HELD = ("value", "pass", "key", "token", "data", "text")
# In each pattern, the capture group is the secret.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z))",
        rf"(?:\b|(?<=\\[nt])|(?<=%3D))((?:{'|'.join(map(re.escape, _PREFIXES))})[\w\-]{{16,}})",
        r"\b(npm_[A-Za-z0-9]{36}|SG\.[\w\-]{16,}+\.[\w\-]{16,})",
        r"://hooks\.slack\.com/services/\w+/\w+/(\w+)",
        r"(?i)[?&](?:key|sig|(?:x-\w+-)?signature)=([\w%+/\-]{12,})",
        rf"(?i)<\w{{0,30}}?{_NAME}>([^<\s]{{3,}})</",
        rf"(?i)(?:{_NAME}(?::\*\*|\*\*:| ?=>| \|| is now)"
        rf"|(?:set|change|update) [\w ]{{0,20}}?{_NAME} to)[ `'\"]++"
        r"((?=\S{0,99}\d)[^\s`'\"|,\\]{5,}[^\s`'\"|,\\.])",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"(?<![\w\-])(eyJ[\w\-]{8,}+\.[\w\-]{8,}+\.[\w\-]+)",
        r"(?i)\bbearer\s+((?=[\w.~+/\-]*\d)[\w.~+/\-]{8,}=*)",
        r"(?i)authorization\W{1,5}(?:basic|token)\s+([\w+/.\-]{8,}=*)",
        r"(?i)\bcookie:[^\S\n]*([^\s=]{1,256}=[^\n\"'\\]+)",
        rf"(?i)(?:{_NAME}\s*[\uff1a\uff1d]"
        rf"|{_CJK_NAME}(?:[是为為はが는은가]|改为|改成| (?=[!-~]{{0,99}}\d)))"
        r"[\s「『\u201c]*+"
        r"([!#-&(-\[\]-~]{3,}[!#-&*+/-9=-Z^-z])",
        r"://[^\s/:@]*:([^\s/@]+(?:@[\w.!$%*+\-]+)*)@",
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
    *("pass", "secret", "key", "token", "auth", "cookie", "credential", "cvv", "cvc"),
    *("pin'", 'pin"', "pin\\", "pin_", "pincode", "otp"),
    *("akia", "asia", "eyj", "bearer", "://", "npm_", "sg.", "pwd", "-u ", "-u=", "--user"),
    *(cue.lower() for cue in (*_PREFIXES, *_CJK_NAMES)),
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
    if kind in ("code", "random"):
        return bool(re.fullmatch(r"\d{4,8}" if kind == "code" else _RANDOM, text))
    return len(text) >= 3 and (
        kind == "secret" or (kind == "token" and len(text) >= 8 and not text.isalpha())
    )


@lru_cache(maxsize=4096)
def _kind(names: FieldNames) -> str:
    if _FIELD.search(names[-1]) or (names[-1].lower() in _HELD and _HOLDER.search(names[0])):
        return "secret"
    if _TOKEN_FIELD.search(names[-1]):
        return "token"
    if _CODE_FIELD.search(names[-1]):
        return "code"
    entry = _COLLECTION.search(names[0]) and names[-1].lower() not in ("id", "name")
    return "random" if entry or _VAGUE_FIELD.search(names[-1]) else ""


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
