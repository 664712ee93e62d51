"""Summarises a run for the library, with stand-ins in place of the values that the user typed."""

import dataclasses
import json
import re
import secrets
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from bdi_plugin.catalog.arguments import shape_at
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.shapes import Shape
from bdi_plugin.library.templates import Template, template, text_hash, wording
from bdi_plugin.plans.graph import Graph, set_bits
from bdi_plugin.plans.identifiers import identifiers
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.rewriting import rewrite_value
from bdi_plugin.plans.stand_ins import Replacer, stand_in
from bdi_plugin.plans.steps import ASK, LLM, SUBGOAL, Step
from bdi_plugin.plans.values import (
    Operation,
    Path,
    Ref,
    as_text,
    leaves,
    literals,
    mapped,
    references,
    walk,
)
from bdi_plugin.records.run import Run
from bdi_plugin.records.target_plan import target_plan

VERSION = 2
"""Increase this when the output of `summarize_run` changes, so that cached summaries are remade."""

_LONGEST_REQUEST, _LONGEST_PLAN, _LARGEST_MOTIF = 2_000, 60, 6
_DISTINCTIVE = 4
_PROSE = {ASK: "question", LLM: "prompt", SUBGOAL: "goal"}
# Chinese, Japanese and Korean (from U+2E80 up) put no space before a name, an address or a number.
_CJK = re.compile(r"[\u2e80-\U0010ffff]")
_WORD = re.compile(r"[^\W\d_\u2e80-\U0010ffff]{2,}")
# A capitalised word that starts a sentence may be a name. It is taken not to be if it is one of
# `_OPENERS`, or if `_OBJECT` follows it, which makes it a verb.
_OPENERS = frozenset(
    "please can could would will what when where which who why how is are do does did don hi hello "
    "hey thanks the my our this that we it if also then now and for in on".split()
)
_OBJECT = re.compile(r" (?:(?:the|an?|my|our|me|us|it|this|that|all|up|out|off)\b|\S*[\d@\"])")
_POSITION = re.compile(r"\w\[-?\d+\]")
_LETTER = r"[^\W\u2e80-\U0010ffff]"
_ADDRESS = re.compile(
    rf"(?<!{_LETTER})(?<![.+\-])(?:{_LETTER}|[.+\-])++@(?:{_LETTER}|[.\-])+{_LETTER}"
)


class RunSummary(NamedTuple):
    """What the library keeps of one run. It is cached as a JSON array, so field order matters."""

    namespace: str
    key: str
    """The key of the run's entry. Runs that differ only in their values have the same key."""
    request: str
    plan: str
    meaning: str
    """The text to embed."""
    fixed: list[list[str]]
    """The code and the tool of each problem that was found and fixed during the run."""
    motifs: list[str]
    made_up: list[str]
    """The stand-ins that are long enough that a planner would write them only by copying."""
    wording: str
    template: Template | None
    refutes: str = ""
    """If the run has a corrected plan, the entry key of its original plan."""
    knows_choices: bool = False
    """False in older cached summaries, whose plans may give a choice from a list as an index."""
    agent: str = ""

    @property
    def outdated(self) -> bool:
        """Whether this cached summary must be remade, although its `VERSION` is current."""
        return not self.knows_choices and _POSITION.search(self.plan) is not None

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> "RunSummary":
        stored = cls(*json.loads(text))
        return stored._replace(template=stored.template and Template(*stored.template))


def meaning(request: str) -> str:
    """Return the text to embed, with emails and numbers masked so intent decides similarity."""
    return re.sub(r"\d+", "0", _ADDRESS.sub("email", request[:_LONGEST_REQUEST]))


def wording_key(request: str, instructions: str) -> str:
    """Hash the system prompt together with the request's wording, ignoring its values."""
    return text_hash(f"{wording(request).skeleton}\0{instructions}")


def summarize_run(run: Run, catalog: Catalog) -> RunSummary | None:
    """Return the run's summary, or None if it has no plan to learn from or is too long."""
    plan = target_plan(run)
    if plan is None or len(run.request) > _LONGEST_REQUEST or len(plan.steps) > _LONGEST_PLAN:
        return None
    key = secrets.token_bytes(16)
    made = {value: stand_in(value, key) for value in _values_to_hide(run.request, plan, catalog)}
    made_up = sorted(value for value in made.values() if len(value) >= _DISTINCTIVE)
    for case in (str.title, str.lower, str.upper):
        made = {case(value): case(other) for value, other in made.items()} | made
    replace = Replacer(made)
    reusable = None if run.history or run.revisions else template(run.request, plan, catalog)
    skeleton = wording_key(run.request, run.instructions)
    shape = json.dumps(reusable) if reusable else _abstract(plan).canonical().to_text()
    fixed = {(problem.code, problem.tool or "") for turn in run.turns for problem in turn.problems}
    corrected = run.correction and run.plan and run.plan.canonical() != plan.canonical()
    wrong = summarize_run(run.but(feedback=[]), catalog) if corrected else None
    return RunSummary(
        run.namespace,
        text_hash(f"{skeleton if reusable else wording(run.request).skeleton}\0{shape}"),
        replace(run.request),
        _with_stand_ins(plan, replace).to_text(),
        meaning(run.request),
        [list(pair) for pair in sorted(fixed)],
        sorted(set(_motifs(plan))),
        made_up,
        skeleton,
        reusable,
        wrong.key if wrong else "",
        knows_choices=True,
        agent=run.agent,
    )


def _values_to_hide(request: str, plan: Plan, catalog: Catalog) -> set[str]:
    """Return the plan's literals, and whatever looks like a value in the request or in prose.

    Values that a tool's schema offers are left out.
    """
    found, offered = _values_in(request, catalog), set()
    for step in plan.steps:
        tool = catalog.get(step.tool)
        for path, leaf in leaves(step.args):
            shape = shape_at(tool.takes, path) if tool else None
            found.update(_free_keys(tool.takes, path) if tool else ())
            if shape and shape.offers(leaf):
                offered.add(as_text(leaf))
        # A question, prompt or goal would be useless if replaced whole, so only its values are.
        prose = _PROSE.get(step.tool)
        found.update(
            *(_values_in(text, catalog) for text in literals(prose and step.args.get(prose)))
        )
        rest = {name: value for name, value in step.args.items() if name != prose}
        found.update(literals([rest, step.each, step.when]))
        parts = list(walk([step.args, step.each, step.when]))
        found.update(key for part in parts for key in _computed_keys(part))
        keys = (key for part in parts for key in getattr(part, "path", ()))
        found.update(key for key in keys if isinstance(key, str) and not _is_field(key))
    return {value for value in found - offered if any(map(str.isalnum, value))}


def _computed_keys(value: Any) -> list[str]:
    """Return the keys of the dicts that an operation holds. No schema says that they are fields."""
    inside = walk(value) if isinstance(value, Operation) else ()
    return [key for part in inside if isinstance(part, dict) for key in part]


def _is_field(key: str) -> bool:
    """Return whether a key in a reference names a field, and is not an address or an id."""
    return key.isidentifier() or not identifiers(key)


def _values_in(prose: str, catalog: Catalog) -> set[str]:
    values = (*wording(prose).values, *wording(_CJK.sub(" ", prose)).values)
    return {*identifiers(prose), *values, *_names(prose, catalog)}


def _names(request: str, catalog: Catalog) -> Iterator[str]:
    for word in _WORD.finditer(request):
        if word[0][0].isupper():
            opens = request[: word.start()].rstrip(" ")[-1:] in ("", ".", "!", "?", "\n")
            plain = word[0].lower() in _OPENERS or word[0].lower() in _vocabulary(catalog)
            if not (opens and (plain or _OBJECT.match(request, word.end()))):
                yield word[0]


@lru_cache(maxsize=16)
def _vocabulary(catalog: Catalog) -> frozenset[str]:
    return frozenset(_WORD.findall(" ".join(f"{t.name} {t.description}" for t in catalog).lower()))


def _free_keys(takes: Shape, path: Path) -> Iterator[str]:
    """Yield the keys on an argument's path that the schema does not name, and so are user data."""
    for depth, key in enumerate(path):
        holder = shape_at(takes, path[:depth])
        if depth and isinstance(key, str) and not (holder and key in holder.fields):
            yield key


def _with_keys(value: Any, replace: Replacer) -> Any:
    if isinstance(value, dict):
        return {replace(key): _with_keys(item, replace) for key, item in value.items()}
    return mapped(value, lambda item: _with_keys(item, replace))


def _with_stand_ins(plan: Plan, replace: Replacer) -> Plan:
    hidden: Plan = rewrite_value(plan, replace)
    return plan.with_steps(
        dataclasses.replace(
            step,
            args={k: _with_keys(v, replace) for k, v in step.args.items()},
            when=_with_keys(step.when, replace),
            each=_with_keys(step.each, replace),
        )
        for step in hidden.steps
    )


def _abstract(plan: Plan) -> Plan:
    """Return the plan's data flow alone, with `<name>` placeholders for literal arguments."""

    def blank(name: str, value: Any) -> Any:
        whole = isinstance(value, Ref | Operation) and not _computed_keys(value)
        kept = value if whole else references(value)
        return rewrite_value(kept, lambda _: "<key>", _is_field) or f"<{name}>"

    return Plan(
        tuple(
            Step(
                s.id,
                s.tool,
                {k: blank(k, v) for k, v in s.args.items()},
                each=s.each and blank("list", s.each),
            )
            for s in plan.steps
        )
    )


def _motifs(plan: Plan) -> Iterator[str]:
    """Yield the plan's motifs as text. A motif is a step with all the steps that feed it data."""
    abstract = _abstract(plan)
    flow = Graph([step.id for step in abstract.steps], [step.inputs for step in abstract.steps])
    for index, earlier in enumerate(flow.ancestors):
        if 0 < earlier.bit_count() < _LARGEST_MOTIF:
            steps = (abstract.steps[at] for at in set_bits(earlier | 1 << index))
            yield Plan(tuple(steps)).canonical().to_text()
