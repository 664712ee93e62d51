"""Parses operators, indices and comprehensions into `Operation` values. Nothing is evaluated."""

import re
from typing import Any, NamedTuple

from bdi_plugin.plans.binding import as_lambda, check_nesting
from bdi_plugin.plans.expressions import KEYWORDS, METHOD, NAME, Expressions
from bdi_plugin.plans.operators import BRANCHING, COMPARISONS, CONDITIONS, OPERANDS, PRECEDENCE
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.values import Operation, indexed, references

_OPERATOR = re.compile(r"\*\*|//|[=!<>]=|[-+*/%<>]|(?:is\s+not|not\s+in|is|in|and|or|if)\b")
_SPELLINGS = {"is": "==", "is not": "!="}
_NOT, _IF, _ELSE, _FOR, _IN = (re.compile(rf"{w}\b") for w in ("not", "if", "else", "for", "in"))
# Most arguments are this simple, and need none of the operators' tests.
_PLAIN_STRING = re.compile(r'"([^"\\\n]*+)"(?=[,)])')
_POWER = re.compile(r"\*\*")
_FORMAT = re.compile(r":([^{}\"'\\\n]*+)")


class Clause(NamedTuple):
    """One `for names in source` of a comprehension, with its `if` or None."""

    names: list[str]
    source: Any
    condition: Any


class Computations(Expressions):
    """Parses Python's expressions, as far as the plan language has them."""

    def __init__(self, text: str, parsing: ParseOptions) -> None:
        super().__init__(text, parsing)
        self.computed = False
        """Whether anything so far goes beyond references and the conditions of steps."""
        self.guarding = False
        self._chains = 0

    def operation(self, op: str, *operands: Any) -> Operation:
        """Return an operation, or fail if its operands or its depth are not allowed."""
        fewest, most = OPERANDS[op]
        if not fewest <= len(operands) <= most:
            self.fail(f"`{op}` is given too {'few' if len(operands) < fewest else 'many'} values")
        self._refuse_calls(op, operands)
        made = Operation(op, operands)
        if not (self.guarding and op in CONDITIONS):
            self._check(made)
        return made

    def function(self, names: list[str], body: Any) -> Operation:
        self._refuse_calls("lambda", (body,))
        return as_lambda(names, body)

    def _check(self, value: Any) -> None:
        self.computed = True
        check_nesting(value, self.parsing.limits)

    def _refuse_calls(self, op: str, operands: tuple[Any, ...]) -> None:
        # As a step of its own, a nested call would run exactly once, whatever surrounds it.
        lazy = op in BRANCHING and self.parsing.lenient
        if lazy and any(ref.step[0] == "#" for ref in references(list(operands))):
            self.fail("a conditional or repeated value cannot hold a call; make it its own step")

    def guard(self) -> Any:
        """Parse the condition of a step."""
        outer, self.guarding = self.guarding, True
        condition = self.value(PRECEDENCE["or"])
        self.guarding = outer
        return condition

    def value(self, least: int = 0) -> Any:
        """Parse a value, up to the first operator whose precedence is below `least`."""
        if plain := _PLAIN_STRING.match(self.text, self.at):
            self.at = plain.end()
            return plain[1]
        left = self._prefixed(least)
        while self.peek() not in ",)]" and (op := self._operator(least, PRECEDENCE["**"])):
            own = PRECEDENCE[op]
            if op == "if":
                left = self._conditional(left)
            elif op in ("and", "or"):
                operands = [left, self.value(own + 1)]
                while self._operator(own, own):
                    operands.append(self.value(own + 1))
                left = self.operation(op, *operands)
            elif op in COMPARISONS:
                left = self._comparison(left, op)
            elif op == "**":
                with self.deeper(bracket=False):
                    left = self.operation(op, left, self.value(PRECEDENCE["neg"]))
            else:
                left = self.operation(op, left, self.value(own + 1))
        return left

    def _operator(self, least: int, most: int) -> str:
        """Consume and return the next operator if its precedence is in range, or return ""."""
        self.peek()
        if not (found := _OPERATOR.match(self.text, self.at)):
            return ""
        op = " ".join(found[0].split())
        op = _SPELLINGS.get(op, op)
        if not least <= PRECEDENCE[op] <= most:
            return ""
        self.at = found.end()
        return op

    def _conditional(self, chosen: Any) -> Operation:
        condition = self.value(PRECEDENCE["or"])
        if not self.match(_ELSE):
            self.fail("expected `else`; to skip a call, put the `if` after its parenthesis")
        with self.deeper(bracket=False):
            return self.operation("if", chosen, condition, self.value())

    def _comparison(self, left: Any, op: str) -> Operation:
        own, links = PRECEDENCE[op], list[Operation]()
        while op:
            chains, right = self._chains, self.value(own + 1)
            links.append(self.operation(op, left, right))
            left, op = right, self._operator(own, own)
            # The middle of a chain is written twice, so nested chains would double at each level.
            if op and self._chains > chains:
                self.fail("a chain of comparisons cannot hold another; use `and`")
        self._chains += len(links) > 1
        return self.operation("and", *links) if len(links) > 1 else links[0]

    def _prefixed(self, least: int) -> Any:
        char = self.peek()
        if char == "n" and least <= PRECEDENCE["not"] and self.match(_NOT):
            with self.deeper(bracket=False):
                return self.operation("not", self.value(PRECEDENCE["not"]))
        if char in ("-", "+"):
            start = self.at
            if (number := self.number()) is not None and not self.match(_POWER):
                return number
            self.at = start + 1
            with self.deeper(bracket=False):
                operand = self.value(PRECEDENCE["neg"])
            return self.operation("neg" if char == "-" else "pos", operand)
        value = self.atom()
        while self.text.startswith((".", "["), self.at):
            value = self._trailer(value)
            self._check(value)
        return value

    def _trailer(self, value: Any) -> Any:
        """Parse one method call, index or slice of `value`, or a run of its fields."""
        if method := self.match(METHOD):
            with self.deeper():
                given = [self.value() for _ in self.items(")")]
            return self.operation(method[1], value, *given)
        for key in (path := self.path()):
            value = indexed(value, key)
        if path:
            return value
        if not self.take("["):
            self.fail("expected a field's name")
        with self.deeper():
            bounds = [None if self.peek() == ":" else self.value()]
            while len(bounds) < 3 and self.take(":"):
                bounds.append(None if self.peek() in (":", "]") else self.value())
            self.expect("]")
        if len(bounds) == 1:
            return indexed(value, bounds[0])
        return self.operation("[:]", value, *[*bounds, None][:3])

    def field(self) -> Any:
        # Only text nested in text counts as a level, so a plain f-string fits at any depth.
        self.peek()
        start = self.at
        if (name := NAME.match(self.text, start)) and name[0] not in KEYWORDS:
            ref = self.reference()
            if self.peek() == "}":
                return ref
            self.at = start
        with self.deeper(bracket=False):
            value = self.value()
        spec = self.match(_FORMAT)
        return self.operation("format", value, spec[1]) if spec else value

    def sequence(self, opening: str) -> Any:
        closing, values = "]" if opening == "[" else ")", []
        for _ in self.items(closing):
            values.append(self.value())
            if len(values) == 1 and (clauses := self.clauses()):
                self.expect(closing)
                return self.comprehension(values[0], clauses)
            if opening == "(" and len(values) == 1 and self.take(")"):
                return values[0]
        return values

    def clauses(self, *, guarded: bool = False) -> list[Clause]:
        """Parse any `for` clauses. If `guarded`, their filters are the conditions of a step."""
        clauses: list[Clause] = []
        while self.peek() == "f" and self.match(_FOR):
            bracketed, names = self.take("("), [self.variable()]
            while self.take(",") and len(names) < self.parsing.limits.nesting:
                names.append(self.variable())
            if (bracketed and not self.take(")")) or not self.match(_IN):
                self.fail("expected `for item in s1.field`")
            source, filters = self.value(PRECEDENCE["or"]), []
            while self.match(_IF):
                found = self.guard() if guarded else self.value(PRECEDENCE["or"])
                filters.append(False if found is None else found)
            if len(filters) > 1:
                filters = [self.operation("and", *filters)]
            clauses.append(Clause(names, source, filters[0] if filters else None))
        return clauses

    def variable(self) -> str:
        if not (name := self.match(NAME)) or name[0] in KEYWORDS:
            self.fail("expected a variable's name, as in `for item in s1.field`")
        return name[1] or name[2]

    def comprehension(self, element: Any, clauses: list[Clause]) -> Any:
        for at, (names, source, condition) in enumerate(reversed(clauses)):
            bodies = [element] if condition is None else [element, condition]
            functions = [self.function(names, body) for body in bodies]
            element = self.operation("for*" if at else "for", source, *functions)
        return element
