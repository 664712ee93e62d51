"""Decides whether the user's latest message confirms what the assistant proposed."""

import re

from bdi_plugin.extend import Thread

_YES = r"yes|yeah|yep|yup|sure|ok|okay|absolutely|correct|agreed|confirm(?:ed)?|approved?"
_OPENS_WITH_YES = re.compile(rf"\W*(?:{_YES})(?:\s*(?:[,.!;:\-]|$)|\s+(?:please|thanks?)\b)")
_AGREES = re.compile(
    r"\b(?:yes|i (?:confirm|agree|approve)|go ahead|go for it|proceed|do it|please do"
    r"|(?:sounds|looks) (?:good|great|right)|that(?:'s| is) (?:right|correct|fine)|that works)\b"
)
_HEDGES = re.compile(r"\b(?:no|not|never|cannot|dont|if|unless|before|until|whether)\b|n't\b")
_STOPS = re.compile(
    r"^\W*(?:no|nope)\b|\b(?:wait|hold on|hold off|not yet|never ?mind)\s*(?:[,.!]|$)"
    r"|\b(?:don't|dont|do not) (?:do (?:it|that)|proceed|go ahead)\b"
)
_SENTENCE = re.compile(r"[^.!?\n]+[.!?]?")


def is_confirmed(thread: Thread, pattern: str | None = None) -> bool:
    """Return whether the user's latest message is a yes, or else has a match of `pattern`.

    The first message of a conversation confirms nothing, as nothing has been proposed.
    """
    if len(thread.exchanges) < 2:
        return False
    if pattern:
        return re.search(pattern, thread.last_user_message, re.IGNORECASE) is not None
    text = thread.last_user_message.casefold().replace("\u2019", "'")
    return not _STOPS.search(text) and any(map(_agrees, _SENTENCE.findall(text)))


def _agrees(sentence: str) -> bool:
    if sentence.endswith("?"):
        return False
    found = _OPENS_WITH_YES.match(sentence) or _AGREES.search(sentence)
    if found is None or _HEDGES.search(sentence, 0, found.start()):
        return False
    return not re.search(r"\b(?:only if|only after|but first|not)\b", sentence[found.end() :])
