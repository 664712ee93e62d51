"""Decides whether the user's latest message confirms what the assistant proposed."""

import re

from bdi_plugin.extend import Thread

_POLITE = r"(?:\W*\b(?:please|thanks|thank you|then|great)\b)*\W*"
_YES = r"yes|yeah|yep|yup|absolutely|correct|agreed|confirm(?:ed)?|approved?"
_OPENS_WITH_YES = re.compile(rf"\W*(?:{_YES})(?:\s*(?:[,.!;:\-]|$)|\s+(?:please|thanks?)\b)")
# "Okay" often only acknowledges, so it counts only alone or with an order such as "send it".
_ORDER = r"(?!(?:forget|leave|skip|drop|stop|scrap|hold|keep|cancel|not|about)\b)\w+ (?:it|them)"
_ONLY_OKAY = re.compile(rf"\W*(?:ok|okay|alright|sure(?: thing)?){_POLITE}(?:{_ORDER}{_POLITE})?")
_LEAD_IN = r"^|[,;:]|\b(?:please|just|let's|can|may|(?:like|want|ready|happy) to|ok|okay|so|and)"
_AGREES = re.compile(
    r"\b(?:yes|i (?:confirm|agree|approve)|go ahead|go for it|please do(?= so| that|\W*$)"
    r"|(?:sounds|looks) (?:good|great|right)|that(?:'s| is) (?:right|correct|fine)|that works)\b"
    rf"|(?:{_LEAD_IN})\s*\b(?:proceed|do it)\b"
)
_NO = r"no(?! (?:problem|worries))"
_HEDGES = re.compile(rf"\b(?:{_NO}|not|never|cannot|dont|if|unless|before|until|whether)\b|n't\b")
_CONDITIONS = re.compile(
    r"\b(?:if(?! possible| you (?:can|could|would))|unless|as long as|provided that|only after"
    r"|but first|not)\b"
)
_STOPS = re.compile(
    rf"^\W*(?:{_NO}|nope)\b|\bno,? thank|\blet me think\b"
    r"|\b(?:no|stop|wait|hold on|hold off|not yet|never ?mind)\s*(?:[,.!]|$)"
    r"|\b(?:don't|dont|do not) (?:(?!need)\w+ (?:it|that|them|anything)|proceed|go ahead)\b"
)
_SENTENCE = re.compile(r"[^.!?\n]+[.!?]?")


def is_confirmed(thread: Thread, pattern: str | None = None) -> bool:
    """Return whether the user's latest message is a yes, or else has a match of `pattern`.

    Before the assistant has said or done anything, there is nothing to confirm.
    """
    if not any(one.reply or one.calls for one in thread.exchanges[:-1]):
        return False
    if pattern:
        return re.search(pattern, thread.last_user_message, re.IGNORECASE) is not None
    text = thread.last_user_message.casefold().replace("\u2019", "'")
    if len(text) < 80 and "?" not in text and _ONLY_OKAY.fullmatch(text):
        return True
    return not _STOPS.search(text) and any(map(_agrees, _SENTENCE.findall(text)))


def _agrees(sentence: str) -> bool:
    if sentence.endswith("?"):
        return False
    found = _OPENS_WITH_YES.match(sentence) or _AGREES.search(sentence)
    if found is None or _HEDGES.search(sentence, 0, found.start()):
        return False
    return not _CONDITIONS.search(sentence, found.end())
