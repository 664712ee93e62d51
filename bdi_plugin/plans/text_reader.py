"""Parses the steps of a plan's text form."""

import re
from dataclasses import replace
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.calls import Calls
from bdi_plugin.plans.computations import Clause
from bdi_plugin.plans.expressions import KEYWORDS, NAME, Expressions
from bdi_plugin.plans.named_values import NamedValues
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.steps import STEP_ID, BasePlan, Step, fresh_id
from bdi_plugin.plans.values import (
    ITEM,
    NOT_A_CONDITION,
    SEEN_NAME,
    Operation,
    Ref,
    interpolate,
    substitute,
)

TOOL = re.compile(r"\w[\w.\-/:]*+")
PARAMETER = re.compile(r"[\w$@][\w.\-]*+")

_TARGET = re.compile(rf"(?:{NAME.pattern}|\$(\w{{1,100}}))[^\S\n]*+=(?!=)")
_KEYWORD = re.compile(rf"({PARAMETER.pattern})\s*+(=(?!=)|:)")
_MARKER = re.compile(r"(?:[Ss]tep\s+)?([0-9]{1,6})[.):][^\S\n]+|[-*•][^\S\n]+")
_ALONE = re.compile(r"(pass|fork_join)(?=[^\S\n]*+(?:#|\n|$))")
_BLOCK = re.compile(r"(?:if|elif|else|for|while|try|def|with)\b(?![.\-(])")
_IF = re.compile(r"if\b")
_ELSE_NONE = re.compile(r"else\s+(?:None|null)\b")
_PLAIN_CALL = re.compile(rf" ?{TOOL.pattern}\(\w++=(?!=)")
_JOINER = re.compile(r"[.\-/]")
_SPLAT = re.compile(r"\*\*")
_DOLLAR_IN_TEXT = re.compile(r"\$\{([0-9]{1,6})((?:\.\w+)*)\}|^\$([0-9]{1,6})((?:\.[^\W\d]\w*)*)$")


def read_text(text: str, parsing: ParseOptions) -> BasePlan:
    """Read bare plan text: no fence and no prose."""
    return _Steps(text, parsing).plan()


def read_data(text: str, parsing: ParseOptions) -> Any:
    """Read JSON, or JSON with Python's quotes, constants and trailing commas."""
    # A step's arguments sit three levels down, and escapes in the JSON form can double the rest.
    limits = replace(parsing.limits, nesting=2 * parsing.limits.nesting + 6)
    reader = Expressions(text, replace(parsing, limits=limits))
    reader.brackets = 1
    try:
        data = reader.value()
    except PlanSyntaxError as error:
        message = str(error).replace(f"{limits.nesting} levels", f"{parsing.limits.nesting} levels")
        raise PlanSyntaxError(message) from None
    if reader.peek():
        reader.fail("expected the end of the plan")
    return data


class _Steps(Calls):
    def __init__(self, text: str, parsing: ParseOptions) -> None:
        super().__init__(text, parsing)
        self.steps: list[Step] = []
        self.numbers: dict[str, str] = {}
        self.unnamed: dict[str, str] = {}
        self.lines = 0
        self.values = NamedValues(parsing.limits)

    def plan(self) -> BasePlan:
        words = set()
        self.skip(lines=True)
        while self.peek():
            if alone := self.match(_ALONE):
                words.add(alone[1])
            else:
                self._line()
            if not self.take(";") and self.peek() not in ("\n", ""):
                if self.peek() != ",":
                    self.fail(self._stray_text())
                self.forgive("layout", "put each step on its own line", "put one step on a line")
                self.at += 1
            self.skip(lines=True)
        self.values.finish()
        if not self.steps and "pass" not in words:
            raise PlanSyntaxError("the plan is empty; write `pass` if no tool is needed")
        return BasePlan(self._named(), fork_join="fork_join" in words)

    def _stray_text(self) -> str:
        """Return the error message for text that follows a call on its line."""
        if self.text.startswith(("->", "=>", "→"), self.at):
            return "write only the call; its result is not known yet, so refer to it as s1.field"
        if self.peek() in (".", "["):
            return "end the line after the call, and take a field where it is used, as s1.field"
        return "expected one call on a line"

    def _line(self) -> None:
        marker = self.match(_MARKER)
        if marker:
            self.forgive("layout", "start a line with `s1 =`", "dropped list markers")
        if _BLOCK.match(self.text, self.at):
            self.fail(
                "a plan has no blocks; write `s2 = tool(...) if s1.field` "
                "or `s2 = [tool(x=item) for item in s1.field]`"
            )
        name = None
        if target := self.match(_TARGET):
            name = target[1] or target[2] or self._dollar_name(target[3])
            if target[1] in KEYWORDS:
                self.fail(f"`{name}` cannot be a step's id")
        number = marker[1] if marker else None
        hoisted = len(self.steps)
        if name is not None and not self._is_call():
            self.computed = True
            self.values.define(name, self.value())
            return
        if self.take("["):
            self._bracketed(name, number, hoisted)
            return
        tool, args, after = self._call()
        when = self._guard(hoisted)
        self._add(Step(self._id(name, number), tool, args, after, when))

    def _is_call(self) -> bool:
        """Return whether the rest of the line calls a tool, and does not just name a value."""
        if _PLAIN_CALL.match(self.text, self.at):
            return True
        start, brackets = self.at, self.brackets
        self.brackets += self.take("[")
        name = self.match(TOOL)
        called = (name or self.string()) and self.take("(")
        if called and name:
            # `s1.prices.keys()` can be a value, but `redis.keys()` with no such step cannot.
            root, *more = _JOINER.split(name[0], maxsplit=1)
            foreign = bool(more) and not (
                root.isdigit() or root == SEEN_NAME or self.values.knows(root)
            )
            called = foreign or self.is_tool(name[0], self.at, line=True)
        self.at, self.brackets = start, brackets
        return bool(called)

    def _dollar_name(self, name: str) -> str:
        self.forgive("reference", "name a step as s1", "rewrote $-style references")
        return f"s{name}" if name.isdigit() else name

    def _id(self, name: str | None, number: str | None) -> str:
        self.lines += 1
        if name is None:
            if not self.parsing.lenient:
                raise PlanSyntaxError(f"step {self.lines} has no id; write `s1 = tool(...)`")
            self.parsing.note("id", "gave ids to steps that had none")
            name = self._placeholder(f"s{number or self.lines}")
        self.numbers.setdefault(f"${number or self.lines}", name)
        return name

    def _placeholder(self, wanted: str) -> str:
        name = f"#{len(self.unnamed)}"
        self.unnamed[name] = wanted
        return name

    def _add(self, step: Step) -> None:
        self.steps.append(self.values.expanded(step) if self.computed else step)
        self.values.steps.add(step.id)
        self.parsing.count(len(self.steps))

    def _guard(self, hoisted: int) -> Any:
        if not self.match(_IF):
            return None
        self._refuse_hoisting(hoisted)
        if isinstance(when := self.guard(), NOT_A_CONDITION):
            self.fail("a condition has no quotes or brackets around it")
        self._refuse_hoisting(hoisted)
        self.match(_ELSE_NONE)
        return False if when is None else when

    def _refuse_hoisting(self, before: int) -> None:
        # As a step of its own, the nested call would run exactly once, ignoring the `if` or `for`.
        if len(self.steps) > before:
            self.fail("a conditional or repeated step cannot hold another call")

    def _bracketed(self, name: str | None, number: str | None, hoisted: int) -> None:
        self.brackets += 1
        tool, args, after = self._call()
        if clauses := self.clauses(guarded=True):
            self._refuse_hoisting(hoisted)
            self.match(_ELSE_NONE)
            self.expect("]")
            args, when, each = self._loop(args, clauses)
            self._add(Step(self._id(name, number), tool, args, after, when, each))
        elif name is None:
            self.forgive("layout", "put each step on its own line", "put one step on a line")
            self._add(Step(self._id(None, None), tool, args, after))
            self.take(",")
            for _ in self.items("]"):
                call = self._call()
                self._add(Step(self._id(None, None), *call))
        else:
            self.fail("expected `for item in s1.field`")
        self.brackets -= 1

    def _loop(self, args: dict[str, Any], clauses: list[Clause]) -> tuple[Any, Any, Any]:
        """Return the arguments, the condition and the list of a step that is repeated."""
        names = [name for clause in clauses for name in clause.names]
        if len(names) == 1:
            each, when = clauses[0].source, clauses[0].condition
            paths: dict[str, tuple[int, ...]] = {names[0]: ()}
        else:
            # A step has one item, so that item is a list of the values of all the variables.
            each, when = self.comprehension([Ref(name) for name in names], clauses), None
            paths = {name: (at,) for at, name in enumerate(names)}
        if not isinstance(each, Ref | Operation | list):
            self.fail("a step can be repeated only over a list or a result")
        if isinstance(when, NOT_A_CONDITION):
            self.fail("a condition has no quotes or brackets around it")

        def as_item(ref: Ref) -> Ref:
            return Ref(ITEM, paths[ref.step] + ref.path) if ref.step in paths else ref

        return substitute(args, as_item), substitute(when, as_item), each

    def nested_call(self) -> Ref:
        self.forgive("nested_call", "make each call its own step", "made steps of nested calls")
        call = self._call()
        name = self._placeholder(f"t{len(self.steps) + 1}")
        self._add(Step(name, *call))
        return Ref(name, self.path())

    def _call(self) -> tuple[str, dict[str, Any], tuple[str, ...]]:
        start = self.at
        tool = bare[0] if (bare := self.match(TOOL)) else self.string()
        if not tool or not self.take("("):
            self.at = start if self.peek() else self.at
            self.fail("expected a call, such as `s1 = tool(name=value)`")
        self.brackets += 1
        args: dict[str, Any] = {}
        after: tuple[str, ...] = ()
        for position, _ in enumerate(self.items(")")):
            keyword = self.match(_KEYWORD)
            if keyword and keyword[2] == ":":
                self._forgive_colon()
            if keyword and keyword[1] == "_after":
                after += self._after()
                continue
            given = (
                {keyword[1]: self.value()} if keyword else self._irregular_argument(tool, position)
            )
            for key, value in given.items():
                if key in args:
                    self.fail(f"`{key}` is given twice")
                args[key] = value
        self.brackets -= 1
        return tool, args, after

    def _irregular_argument(self, tool: str, position: int) -> dict[str, Any]:
        """Parse an argument that is not `name=value`: `**{...}`, `"a b"=value` or a bare value."""
        if self.match(_SPLAT):
            self.nesting -= 1
            given = self.value()
            self.nesting += 1
            if not isinstance(given, dict):
                self.fail("`**` must be followed by {...}")
            return given
        start = self.at
        value = self.value()
        if isinstance(value, str) and self.take("="):
            return {value: self.value()}
        if isinstance(value, str) and self.take(":"):
            self._forgive_colon()
            return {value: self.value()}
        names = self.parsing.parameters(tool)
        if not self.parsing.lenient or (names is not None and position >= len(names)):
            self.at = start if self.peek() else self.at
            self.fail(f"name each argument of `{tool}`, as name=value")
        self.parsing.note("positional", "named positional arguments")
        # With no such tool there is no name to give; `verify` reports the tool.
        return {names[position] if names else f"argument_{position + 1}": value}

    def _forgive_colon(self) -> None:
        self.forgive("colon", "write an argument as name=value", "read name: value as name=value")

    def _after(self) -> tuple[str, ...]:
        value = self.value()
        names = []
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Ref):
                names.append(item.step)
            elif isinstance(item, str) and STEP_ID.fullmatch(item):
                names.append(item)
            else:
                self.fail("`_after` takes step ids, as _after=[s1]")
        return tuple(names)

    def _named(self) -> tuple[Step, ...]:
        """Return the steps with placeholder ids and `$1` references resolved to real ids."""
        if not self.parsing.notes:
            return tuple(self.steps)
        taken = {step.id for step in self.steps}
        # The author never wrote a hoisted call's id, so it must not match any existing reference.
        mentioned = taken | {name for step in self.steps for name in step.depends_on}
        names = {}
        for placeholder, wanted in self.unnamed.items():
            names[placeholder] = fresh_id(wanted, mentioned if wanted[0] == "t" else taken)
            taken.add(names[placeholder])
        steps = self.steps
        if all(step.id in self.unnamed for step in steps):
            steps = [self._unquoted(step, steps[:at]) for at, step in enumerate(steps)]
        for step in steps:
            for name in step.depends_on:
                if name.startswith("$") and name != ITEM:
                    spelt = f"s{name[1:]}"
                    meant = spelt if spelt in taken else self.numbers.get(name, spelt)
                    names[name] = names.get(meant, meant)
        return tuple(step.renamed(names) for step in steps)

    def _unquoted(self, step: Step, earlier: list[Step]) -> Step:
        """Turn the strings "$1" and "${1}" into references, for a plan written without ids."""

        def convert(value: Any) -> Any:
            if isinstance(value, list):
                return [convert(item) for item in value]
            if isinstance(value, dict):
                return {key: convert(item) for key, item in value.items()}
            if not isinstance(value, str):
                return value
            parts: list[str | Ref] = []
            at = 0
            for found in _DOLLAR_IN_TEXT.finditer(value):
                name = self.numbers.get(f"${found[1] or found[3]}")
                if name and any(other.id == name for other in earlier):
                    self.parsing.note("reference", "rewrote $-style references")
                    ref = Ref(name, tuple((found[2] or found[4] or "").split(".")[1:]))
                    if found[0] == value:
                        return ref
                    parts += [value[at : found.start()], ref]
                    at = found.end()
            return interpolate([*parts, value[at:]])

        return replace(step, args=convert(step.args))
