"""Parses PDDL's s-expressions, typed lists and formulas."""

import re
from collections.abc import Callable, Iterator

from bdi_plugin.catalog.facts import FactLiteral, Term
from bdi_plugin.errors import BDIError

Expression = str | list["Expression"]

_MOST_BYTES, _DEEPEST = 10_000_000, 64
_TOKEN = re.compile(r";[^\r\n]*|[()]|[^\s();]+")
_UNSUPPORTED = {
    **dict.fromkeys(("or", "imply"), "disjunctive preconditions"),
    **dict.fromkeys(("forall", "exists"), "quantifiers"),
    **dict.fromkeys(
        ("increase", "decrease", "assign", "scale-up", "scale-down"), "numeric fluents"
    ),
    **dict.fromkeys(("<", ">", "<=", ">=", ":functions"), "numeric fluents"),
    **dict.fromkeys(("oneof", "probabilistic"), "uncertain effects"),
    **dict.fromkeys((":durative-action", ":process", ":event"), "durative actions"),
    **dict.fromkeys((":derived", ":axiom"), "derived predicates"),
    **dict.fromkeys((":constraints", "preference"), "constraints and preferences"),
    "when": "conditional effects",
    ":metric": "plan metrics",
}


class PDDLError(BDIError, ValueError):
    """The text is not valid PDDL, or goes beyond STRIPS with types, negation and equality."""


def unsupported(word: str) -> PDDLError:
    feature = f"{_UNSUPPORTED[word]} (`{word}`)" if word in _UNSUPPORTED else f"`{word}`"
    return PDDLError(f"unsupported PDDL feature: {feature}")


def sections(text: str, kind: str) -> Iterator[tuple[str, list[Expression]]]:
    """Yield the keyword and body of each section of `(define (kind name) ...)`, in lower case."""
    if len(text) > _MOST_BYTES:
        raise PDDLError(f"the {kind} is past the limit of {_MOST_BYTES:,} bytes")
    stack: list[list[Expression]] = [[]]
    for token in _TOKEN.findall(text.lstrip("\ufeff").rstrip("\x1a").lower()):
        if token == "(":
            stack.append([])
            stack[-2].append(stack[-1])
            if len(stack) > _DEEPEST:
                raise PDDLError(f"the {kind} is nested past the limit of {_DEEPEST} levels")
        elif token == ")":
            stack.pop()
            if not stack:
                raise PDDLError(f"the {kind} has a `)` too many")
        elif token[0] != ";":
            stack[-1].append(token)
    if len(stack) > 1:
        raise PDDLError(f"the {kind} is cut off: a `(` is not closed")
    match stack[0]:
        case [["define", [found, _], *body]] if found == kind:
            for section in body:
                if isinstance(section, str) or not section or not isinstance(section[0], str):
                    raise PDDLError(f"{show(section)} is not a section of a {kind}")
                yield section[0], section[1:]
        case _:
            raise PDDLError(f"a {kind} must be one `(define ({kind} name) ...)`")


def show(expression: Expression) -> str:
    if isinstance(expression, str):
        return expression
    return f"({' '.join(map(show, expression))})"[:120]


def typed(items: Expression) -> list[tuple[str, tuple[str, ...]]]:
    """Parse a typed list, such as `a b - t c - (either t u) d`, into (name, types) pairs."""
    if isinstance(items, str):
        raise PDDLError(f"expected a list, not {items}")
    found: list[tuple[str, tuple[str, ...]]] = []
    names: list[str] = []
    rest = iter(items)
    for item in rest:
        if item == "-":
            match next(rest, []):
                case str(kind):
                    kinds: tuple[str, ...] = (kind,)
                case ["either", *several]:
                    kinds = tuple(map(show, several))
                case _:
                    raise PDDLError(f"a type must follow `-` in {show(items)}")
            found += [(name, kinds) for name in names]
            names = []
        elif isinstance(item, str):
            names.append(item)
        else:
            raise PDDLError(f"expected a name, not {show(item)}")
    return found + [(name, ("object",)) for name in names]


def conjuncts(
    formula: Expression, arity: dict[str, int], term: Callable[[str], Term]
) -> Iterator[FactLiteral]:
    """Yield the literals of a conjunction. `term` converts each argument's name to a term."""
    match formula:
        case []:
            pass
        case ["and", *parts]:
            for part in parts:
                yield from conjuncts(part, arity, term)
        case ["not", ["and", *_]]:
            raise unsupported("or")
        case ["not", inner]:
            for fact, positive in conjuncts(inner, arity, term):
                yield FactLiteral(fact, not positive)
        case [str(head), *_] if head in _UNSUPPORTED and head not in arity:
            raise unsupported(head)
        case [str(head), *names] if all(isinstance(name, str) for name in names):
            if head not in arity:
                raise PDDLError(f"the predicate in {show(formula)} is not declared")
            if arity[head] != len(names):
                raise PDDLError(f"`{head}` takes {arity[head]} arguments, unlike {show(formula)}")
            yield FactLiteral((head, *(term(show(name)) for name in names)))
        case ["=", *_]:
            raise unsupported(":functions")
        case ["at", str(), list()]:
            raise PDDLError("unsupported PDDL feature: timed initial literals")
        case _:
            raise PDDLError(f"{show(formula)} is not a fact")
