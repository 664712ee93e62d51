"""Converts a PDDL domain and problem to a `PDDLTask`."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import EQUALS, Fact, FactLiteral, Slot, Term
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.catalog.traits import Traits
from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.pddl.expressions import (
    Expression,
    PDDLError,
    conjuncts,
    sections,
    show,
    typed,
    unsupported,
)
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.reading import source_text
from bdi_plugin.plans.steps import Step

_ACTION = re.compile(r"\(\s*([^\s()]+(?:\s+[^\s()]+)*)\s*\)")


@dataclass(frozen=True)
class PDDLTask:
    """A PDDL problem as the `catalog`, `beliefs` and `goal` that `verify` and `repair` take."""

    catalog: Catalog
    beliefs: tuple[Fact, ...]
    goal: tuple[FactLiteral, ...]

    def parse_plan(self, text: str, *, limits: Limits = DEFAULT_LIMITS) -> Plan:
        """Parse a PDDL plan file.

        An unknown action or object, or a wrong number of objects, is left for `verify` to report.

        Args:
            text: One `(action object ...)` on each line.
            limits: The bounds on the plan's size.

        Returns:
            A plan in which each step waits for the one before it.

        Raises:
            PlanSyntaxError: A line is not an action, or the plan is past a limit.
        """
        parsing = ParseOptions(limits)
        steps: list[Step] = []
        for number, line in enumerate(source_text(text, parsing).lower().split("\n"), 1):
            if not (code := line.partition(";")[0].strip()):
                continue
            if not (found := _ACTION.fullmatch(code)):
                raise PlanSyntaxError(f"line {number}: `{code[:40]}` is not `(action object ...)`")
            name, *objects = found[1].split()
            known = self.catalog[name].takes.fields if name in self.catalog else []
            names = known + [f"argument_{n + 1}" for n in range(len(known), len(objects))]
            args = dict(zip(names, objects, strict=False))
            steps.append(Step(f"s{len(steps) + 1}", name, args, (steps[-1].id,) if steps else ()))
            parsing.count(len(steps))
        return Plan(tuple(steps))

    def format_plan(self, plan: Plan) -> str:
        """Write a plan as a PDDL plan file.

        Args:
            plan: A plan of this task's actions.

        Returns:
            One action on each line, in topological order.

        Raises:
            ValueError: The plan has a cycle.
        """
        if not plan.graph.acyclic:
            raise ValueError("a plan with a cycle has no order to write; remove the cycle first")
        lines = []
        for step in (plan.steps[index] for index in plan.graph.order):
            known = self.catalog[step.tool].takes.fields if step.tool in self.catalog else []
            names = [name for name in dict.fromkeys([*known, *step.args]) if name in step.args]
            lines.append(f"({' '.join([step.tool, *(str(step.args[name]) for name in names)])})")
        return "\n".join(lines)


@dataclass
class _Domain:
    parents: dict[str, tuple[str, ...]] = field(default_factory=dict)
    constants: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    arity: dict[str, int] = field(default_factory=lambda: {EQUALS: 2})
    actions: list[tuple[str, dict[str, tuple[str, ...]], Traits]] = field(default_factory=list)

    def ancestry(self, kinds: tuple[str, ...]) -> set[str]:
        found = [*kinds, "object"]
        for kind in found:
            if kind != "object" and kind not in self.parents:
                raise PDDLError(f"the type `{kind}` is not declared")
            found += [parent for parent in self.parents.get(kind, ()) if parent not in found]
        return set(found)


def load_pddl(domain_text: str, problem_text: str) -> PDDLTask:
    """Load a STRIPS task, which may use types, negative preconditions and equality.

    Args:
        domain_text: The contents of the domain file.
        problem_text: The contents of the problem file.

    Returns:
        The task, whose catalog has one tool for each action.

    Raises:
        PDDLError: A text is not valid PDDL, or uses an unsupported feature.
    """
    domain = _domain(domain_text)
    parts: dict[str, list[Expression]] = {}
    for keyword, body in sections(problem_text, "problem"):
        if keyword not in (":domain", ":requirements", ":objects", ":init", ":goal"):
            raise unsupported(keyword)
        parts.setdefault(keyword, []).extend(body)
    if ":goal" not in parts:
        raise PDDLError("the problem has no :goal")
    objects: dict[str, set[str]] = {}
    for name, kinds in [*domain.constants, *typed(parts.get(":objects", []))]:
        objects.setdefault(name, set()).update(domain.ancestry(kinds))

    def declared(name: str) -> Term:
        if name not in objects:
            raise PDDLError(f"the object `{name}` is not declared")
        return name

    def fitting(kinds: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in objects if not objects[name].isdisjoint(kinds))

    tools = [
        _tool(name, tuple((key, fitting(kinds)) for key, kinds in parameters.items()), traits)
        for name, parameters, traits in domain.actions
    ]
    init = conjuncts(["and", *parts.get(":init", [])], domain.arity, declared)
    goal = conjuncts(["and", *parts[":goal"]], domain.arity, declared)
    return PDDLTask(Catalog(tools), tuple(fact for fact, positive in init if positive), tuple(goal))


@lru_cache(maxsize=1024)
def _tool(name: str, choices: tuple[tuple[str, tuple[str, ...]], ...], traits: Traits) -> Tool:
    """Build an action's tool. The cache lets problems with the same objects share validators."""
    properties = {key: {"enum": list(fit)} if fit else False for key, fit in choices}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name, "", schema, traits=traits)


@lru_cache(maxsize=16)
def _domain(text: str) -> _Domain:
    domain = _Domain()
    actions = []
    for keyword, body in sections(text, "domain"):
        if keyword == ":types":
            for kind, parents in typed(body):
                domain.parents[kind] = (*domain.parents.get(kind, ()), *parents)
                for parent in parents:
                    domain.parents.setdefault(parent, ())
        elif keyword == ":constants":
            domain.constants += typed(body)
        elif keyword == ":predicates":
            for predicate in body:
                if isinstance(predicate, str) or not predicate:
                    raise PDDLError(f"{show(predicate)} is not a predicate")
                domain.arity[show(predicate[0])] = len(typed(predicate[1:]))
        elif keyword == ":action" and body:
            actions.append(body)
        # `:requirements` is ignored, since an unsupported feature is refused where it is used.
        elif keyword != ":requirements":
            raise unsupported(keyword)
    domain.actions = [_action(show(name), rest, domain) for name, *rest in actions]
    if len({action[0] for action in domain.actions}) < len(actions):
        raise PDDLError("two actions have the same name")
    return domain


def _action(
    name: str, body: list[Expression], domain: _Domain
) -> tuple[str, dict[str, tuple[str, ...]], Traits]:
    if len(body) % 2:
        raise PDDLError(f"action `{name}` has a keyword with nothing after it")
    parts = dict(zip(map(show, body[::2]), body[1::2], strict=True))
    for keyword in parts:
        if keyword not in (":parameters", ":precondition", ":effect"):
            raise unsupported(keyword)
    parameters = {name.lstrip("?"): kinds for name, kinds in typed(parts.get(":parameters", []))}
    for kinds in parameters.values():
        domain.ancestry(kinds)

    def slot(word: str) -> Term:
        if word.startswith("?") and word[1:] not in parameters:
            raise PDDLError(f"action `{name}` uses {word}, which is not one of its parameters")
        return Slot(word[1:]) if word.startswith("?") else word

    requires, effects = (
        tuple(conjuncts(parts.get(keyword, []), domain.arity, slot))
        for keyword in (":precondition", ":effect")
    )
    return name, parameters, Traits(requires=requires, effects=effects)
