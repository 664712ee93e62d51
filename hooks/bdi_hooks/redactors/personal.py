"""With `privacy="stand-ins"`, replaces personal data by made-up values of the same form.

A value gets the same stand-in everywhere, so a request and its arguments still match.
"""

import re
from collections.abc import Iterator

from bdi_hooks.redactors.scanning import ThreadMemory, with_escaped, with_gaps
from bdi_hooks.redactors.secrets import MARK
from bdi_plugin import Run, hookimpl
from bdi_plugin.extend import Replacer, as_text, rewrite_run, run_values, stand_in

# LangChain's detectors miss addresses outside ASCII, and cards that do not have 16 digits.
_SHAPES = re.compile(
    r"(?<![\w.+\-])[\w.+\-]++(?:@|%40)[\w\-]+(?:\.[\w\-]+)+"  # email address
    r"|\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b"  # IBAN
    r"|\b\d{4}(?:[ \-]?\d{4}){2}[ \-]?\d{3,4}\b"  # card number
    r"|\b3\d{3}[ \-]\d{6}[ \-]\d{5}\b"  # American Express
    r"|\b\d{3}-\d{2}-\d{4}\b"  # US social security number
    r"|\+\d[\d ().\-]{6,18}\d|(?:\(\d{3}\) ?|\b\d{3}[ .\-])\d{3}[ .\-]\d{4}\b"  # telephone number
    r"|\b[1\uff11][3-9\uff13-\uff19]\d[ \-]?\d{4}[ \-]?\d{4}\b"  # Chinese mobile number
    r"|\b0\d{1,3}-\d{3,4}-\d{4}\b"  # the same, in East Asia
    r"|\b0[1789]0\d{8}\b|\b0\d{2,4} \d{3,4} \d{3,4}\b"  # the same, with no country code
    r"|\b62\d{17}\b|\b62\d\d(?: \d{4}){3} \d{3}\b"  # UnionPay
    r"|\b\d{17}[\dX]\b|\b\d{6}-[1-4]\d{6}\b"  # Chinese and Korean resident number
)
_NAME = re.compile(
    r"(?i)(?:^|(?:first|middle|last|full|given|family|maiden|sur|nick|display"
    r"|user|customer|contact|patient|passenger|guest|employee|recipient|holder)[_\- ]?)name$"
    r"|姓名|氏名|名前|이름|성명"
)
_FIELD = re.compile(
    r"(?i)e-?mail|phone|mobile|address|street|post_?code|zip|birth|passport|ssn|iban"
    r"|postal_?code|(?:^|_)(?:dob|tel)$|(?:account|card)_?number|national_?id|tax_?id"
    r"|邮箱|电话|電話|手机|地址|住所|生日|生年月日|身份证|护照|メール|전화|주소|생년월일"
)
_PART = re.compile(r"(?i)^(?:line_?\d?|number|value|house|unit|apartment|postal_?code)$")
_PART_OF_NAME = re.compile(r"(?i)^(?:first|middle|last|given|family)$")
_EARLIER = ThreadMemory()


@hookimpl
def bdi_redact(run: Run, key: bytes) -> Run | None:
    if run.privacy != "stand-ins":
        return None
    found = dict.fromkeys([*_EARLIER.recall(run), *_personal(run)])
    made = {value: stand_in(value, key) for value in found}
    _EARLIER.keep(run, found)
    for name in [value for value in made if " " in value and value.istitle()]:
        # Word by word, so that "Ana" alone matches the stand-in of "Ana Silva".
        words = {word: stand_in(word, key) for word in name.split()}
        made |= {word: other for word, other in words.items() if len(word) > 2 and word.isalpha()}
        made[name] = " ".join(words[word] for word in name.split())
    made |= {
        value.lower(): other.lower() for value, other in made.items() if value.lower() not in made
    }
    return rewrite_run(run, Replacer(with_escaped(made))) if made else None


def _personal(run: Run) -> Iterator[str]:
    from langchain.agents.middleware.pii import detect_ip

    for names, value in run_values(run):
        text, field = as_text(value), names[-1] if names else ""
        # Inside a field such as `address`, `line1` or `number` is personal, but `country` is not.
        holder = "".join(names[-2:-1])
        part = _FIELD.search(holder) and _PART.search(field)
        part = part or (_NAME.search(holder) and _PART_OF_NAME.search(field))
        named = field and (_NAME.search(field) or _FIELD.search(field) or part)
        if named and 2 - isinstance(value, str) < len(text) < 200 and text != MARK:
            yield text
        elif isinstance(value, str):
            yield from _SHAPES.findall(apart := with_gaps(value))
            yield from (found["value"] for found in detect_ip(apart))
