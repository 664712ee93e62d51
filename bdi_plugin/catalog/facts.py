"""Facts about the world, as beliefs, goals, preconditions and effects state them."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from bdi_plugin.plans.canonical import normalized
from bdi_plugin.plans.text_writer import write_value
from bdi_plugin.plans.values import as_text, references

EQUALS = "="


class Unknown(NamedTuple):
    """A term whose value is known only at run time. Terms that are spelt alike are equal."""

    spelling: str


class Slot(NamedTuple):
    """A term that is one of the tool's arguments, written `{name}`."""

    parameter: str


Term = str | Unknown | Slot
Fact = tuple[Term, ...]
"""A predicate, then its terms."""


class FactLiteral(NamedTuple):
    """A fact or its negation."""

    fact: Fact
    positive: bool = True

    def __str__(self) -> str:
        return ("" if self.positive else "not ") + show_fact(self.fact)


_CALL = re.compile(r"([^\s(),]+)\s*(?:\((.*)\))?", re.DOTALL)
_LISP = re.compile(r"\(([^()]+)\)")
_NOT = re.compile(r"not\s+(.+)|\(\s*not\s*(\(.+\))\s*\)", re.DOTALL)
_EQUALITY = re.compile(r"([^\s()]+)\s*(==|!=)\s*([^\s()]+)")


def show_fact(fact: Fact) -> str:
    head, *terms = (
        term
        if isinstance(term, str)
        else term[0]
        if isinstance(term, Unknown)
        else f"{{{term[0]}}}"
        for term in fact
    )
    return f"{head}({', '.join(terms)})" if terms else head


def literal(given: object) -> FactLiteral:
    """Read "paid(A1)", "not paid(A1)", "(paid A1)", "{a} != {b}" or ("paid", "A1")."""
    if isinstance(given, FactLiteral):
        return given
    if isinstance(given, str):
        return _parse(given.strip())
    if isinstance(given, tuple | list) and given and isinstance(given[0], str):
        if given[0] == "not" and len(given) == 2:
            inner = literal(given[1])
            return FactLiteral(inner.fact, not inner.positive)
        return FactLiteral(tuple(term(item) for item in given))
    raise ValueError(f'{given!r} is not a fact; write "paid(A1)" or ("paid", "A1")')


def fact_literals(given: Any) -> tuple[FactLiteral, ...]:
    """Read several facts. One string alone is one fact."""
    return tuple(map(literal, [given] if isinstance(given, str) else given or ()))


def templates(given: Any) -> tuple[FactLiteral, ...]:
    """Read the facts of a declaration, in which `{name}` stands for an argument."""

    def slot(item: Term) -> Term:
        braced = isinstance(item, str) and item.startswith("{") and item.endswith("}")
        return Slot(str(item)[1:-1]) if braced else item

    return tuple(
        FactLiteral(tuple(map(slot, one.fact)), one.positive) for one in fact_literals(given)
    )


@lru_cache(maxsize=4096)
def _parse(text: str) -> FactLiteral:
    if negated := _NOT.fullmatch(text):
        inner = _parse((negated[1] or negated[2]).strip())
        return FactLiteral(inner.fact, not inner.positive)
    if equality := _EQUALITY.fullmatch(text):
        sides = (side.strip("\"'") for side in (equality[1], equality[3]))
        return FactLiteral((EQUALS, *sides), equality[2] == "==")
    if (lisp := _LISP.fullmatch(text)) and lisp[1].strip():
        return FactLiteral(tuple(lisp[1].split()))
    if call := _CALL.fullmatch(text):
        terms = call[2].split(",") if call[2] and call[2].strip() else []
        return FactLiteral((call[1], *(item.strip().strip("\"'") for item in terms)))
    raise ValueError(f'{text!r} is not a fact; write "paid(A1)" or ("paid", "A1")')


def term(value: Any, item: str = "item") -> Term:
    """Convert an argument to a term. `item` names the loop variable, to tell loops apart."""
    if isinstance(value, str | Slot | Unknown):
        return value
    return Unknown(write_value(value, item)) if references(value) else as_text(normalized(value))


def bind(fact: Fact, terms: Mapping[str, Term]) -> Fact:
    """Return a fact with each `Slot` replaced by the term for that parameter."""
    return tuple([terms[item[0]] if type(item) is Slot else item for item in fact])


def holds(wanted: FactLiteral, state: Iterable[Fact]) -> bool:
    fact = wanted.fact
    return (fact[1] == fact[2] if fact[0] == EQUALS else fact in state) == wanted.positive


def is_open(fact: Fact) -> bool:
    """Return whether a fact has a term that is known only at run time."""
    return any(type(item) is Unknown for item in fact)


def may_match(first: Fact, second: Fact) -> bool:
    """Return whether two facts could be equal once their run-time terms are known."""
    return len(first) == len(second) and all(
        a == b or type(a) is Unknown or type(b) is Unknown
        for a, b in zip(first, second, strict=True)
    )
