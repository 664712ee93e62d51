"""Drafts a plan's next text for speculative decoding, from past plans and the request."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

_PIECE = re.compile(r'"[^"\n]*"?|\d+(?:\.\d+)?(?![\w\]])|\w+|[^\w"]')
_WORD = re.compile(r"\w(?:[\w.@+\-/]*\w)?")
_CONTEXTS = (24, 16, 10, 6, 3, 1)
_MOST_CONTEXTS = 100_000
_TEXT, _NUMBER = '"', "0"


def _abstract(piece: str) -> str:
    """Replace a string or a number with the placeholder for its kind."""
    return _TEXT if piece[0] == '"' else _NUMBER if piece[0].isdigit() else piece


def _form(value: str) -> str:
    """Return a value's pattern of letters and digits, such as "Aa-9" for "Order-123"."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\dA-Z]+", "a", re.sub("[A-Z]+", "A", value)))


class Drafter:
    """An n-gram model of past plans, with their values replaced by placeholders.

    A value is drafted from those words of the request that have its usual pattern.
    """

    def __init__(self) -> None:
        self.following: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        self.forms: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)

    def learn(self, plan: str) -> None:
        if len(self.following) + len(self.forms) > _MOST_CONTEXTS:
            self.following.clear()
            self.forms.clear()
        context = [""]
        for piece in [*_PIECE.findall(plan), ""]:
            abstract = piece and _abstract(piece)
            for size in {min(size, len(context)) for size in _CONTEXTS}:
                self.following[tuple(context[-size:])][abstract] += 1
            if abstract in (_TEXT, _NUMBER):
                self.forms[tuple(context[-2:])][_form(piece.strip('"')[:60])] += 1
            context.append(abstract)

    def draft(self, request: str, written: str, least: float) -> str:
        """Draft the text after `written`, while its estimated probability is at least `least`."""
        pieces = _PIECE.findall(written)
        # The last piece may be unfinished, so it is guessed again from how it begins.
        begun = pieces.pop() if pieces else ""
        context, text, probability = ["", *map(_abstract, pieces)], "".join(pieces), 1.0
        while len(text) < len(written) + 400:
            piece, share = self._next(context, begun)
            if piece in (_TEXT, _NUMBER):
                value, sure = self._value(context, piece, begun, request, text)
                piece, share = value or piece.strip(_NUMBER), share * sure
            if not piece or (probability := probability * share) < least:
                break
            text, begun = text + piece, ""
            context.append(_abstract(piece))
        return text[len(written) :] if text.startswith(written) else ""

    def _next(self, context: list[str], begun: str) -> tuple[str, float]:
        start = begun and _abstract(begun)
        for size in _CONTEXTS:
            seen = self.following.get(tuple(context[-size:]), Counter())
            if fitting := Counter({p: seen[p] for p in seen if p.startswith(start)}):
                [(piece, count)] = fitting.most_common(1)
                return piece, count / (fitting.total() + 1 / size)
        return start, 1.0

    def _value(
        self, context: list[str], kind: str, begun: str, request: str, text: str
    ) -> tuple[str, float]:
        if len(begun) > 1 and begun[-1] == '"':
            return begun, 1.0
        start, forms = begun.lstrip('"'), self.forms.get(tuple(context[-2:]), Counter())
        words = [w for w in _candidates(request, start) if start or forms[_form(w)]]
        if not words:
            return begun, 1.0 if kind == _NUMBER else 0.0
        fresh = [word for word in words if word not in text] or words[::-1]
        value = f'"{fresh[0]}"' if kind == _TEXT else fresh[0]
        return value, 0.9 if start else 0.9 / len(words) ** 0.5


def _candidates(request: str, start: str) -> Iterator[str]:
    """Yield the request's words, or if a value has begun, the request's completions of it."""
    if not start:
        yield from _WORD.findall(request)
        return
    for found in re.finditer(rf"(?<!\w){re.escape(start)}(?:[\w.@+\-/]*\w)?", request):
        yield found[0]
