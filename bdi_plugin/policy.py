"""Rules that a user sets without writing a plugin."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self

from bdi_plugin.catalog.catalog import Catalog, suggest
from bdi_plugin.catalog.dialects import compile_schema
from bdi_plugin.catalog.fact_patterns import path_fault
from bdi_plugin.plans.steps import CONTROL
from bdi_plugin.rules import ResultFacts, Rule
from bdi_plugin.tool_names import matches as matches


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Rules on which tools may be called, how often, in what order and with what values.

    Wherever a tool is named, `*` matches any run of characters.

    Args:
        allow: If given, the only tools that may be called.
        forbid: Tools that may not be called.
        max_calls: The most calls, by tool. "*" bounds them all together.
        before: Pairs (A, B) of tools, where B may run only after A has run.
        bounds: By tool and parameter, a JSON Schema that the value must also meet.
        no_flow: Pairs (X, Y) of tools, where data from X's result must never reach Y.
        writes_need_plan: Whether the host model may call only read-only tools outside a plan.
        scope: Whether `max_calls`, `before` and `no_flow` look at one "run" or the whole "thread".
        grounded: Whether a write's ids must come from the user, a result or the tool's schema.
        facts: By tool, the facts that a successful call establishes or, with "not", retracts, as
            "cabin({id}, {result.cabin})". They last for the whole thread.
        rules: Named conditions on calls, each a `Rule` or a dict of its fields.
        log_only: The rules whose breaches are recorded but not refused. Each is a rule's name, or
            an option such as "before".

    Raises:
        ValueError: A rule is malformed.
    """

    allow: Sequence[str] | None = None
    forbid: Sequence[str] = ()
    max_calls: Mapping[str, int] = field(default_factory=dict)
    before: Sequence[Sequence[str]] = ()
    bounds: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    no_flow: Sequence[Sequence[str]] = ()
    writes_need_plan: bool = False
    scope: Literal["run", "thread"] = "run"
    grounded: bool = False
    facts: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    rules: Sequence[Rule | Mapping[str, Any]] = ()
    log_only: Sequence[str] = ()

    def __post_init__(self) -> None:
        # A malformed rule would silently enforce nothing, so each is validated here.
        for key, value in {"allow": self.allow or (), "forbid": self.forbid}.items():
            if not _is_list(value) or isinstance(getattr(self, key), str):
                raise ValueError(f"Policy.{key} takes a list of tool names")
        for key, pairs in {"before": self.before, "no_flow": self.no_flow}.items():
            if not (_is_list(pairs) and all(_is_list(pair) and len(pair) == 2 for pair in pairs)):
                raise ValueError(f'Policy.{key} takes a list of pairs, as [("a", "b")]')
        counts = self.max_calls.values() if isinstance(self.max_calls, Mapping) else [None]
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError('Policy.max_calls takes counts by tool, as {"refund": 1}')
        bounded = self.bounds.values() if isinstance(self.bounds, Mapping) else [None]
        if not all(isinstance(parameters, Mapping) for parameters in bounded):
            raise ValueError(
                "Policy.bounds takes schemas by tool and parameter, "
                'as {"refund": {"amount": {"maximum": 100}}}'
            )
        self.result_facts.validate(self.named_rules)
        if not all(isinstance(name, str) for name in self._named()):
            raise ValueError("the tool names in a Policy must be strings")
        for key in ("writes_need_plan", "grounded"):
            if not isinstance(getattr(self, key), bool):
                raise ValueError(f"Policy.{key} must be True or False")
        if self.scope not in ("run", "thread"):
            raise ValueError(f'Policy.scope is "run" or "thread", not {self.scope!r}')
        self.validators  # noqa: B018
        self._validate_names()

    def _validate_names(self) -> None:
        names = self.rule_names
        for name in (rule.name for rule in self.named_rules if names.count(rule.name) > 1):
            raise ValueError(f"two rules are named `{name}`; rename one of them")
        if not _is_list(self.log_only) or not all(isinstance(one, str) for one in self.log_only):
            raise ValueError("Policy.log_only takes a list of rules' names")
        for one in self.log_only:
            if one != "*" and not any(_means(one, name) for name in names):
                raise ValueError(
                    f"Policy.log_only names `{one}`, which is no rule{suggest(one, names)}"
                )

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Self:
        """Build a policy from its JSON form.

        Args:
            given: The policy's fields. The `support` that `bdi audit --suggest` adds is ignored.

        Returns:
            The policy.

        Raises:
            ValueError: A field is unknown, or a rule is malformed.
        """
        known = [one.name for one in fields(cls)]
        for key in (key for key in given if key not in (*known, "support")):
            raise ValueError(f"a policy has no field `{key}`{suggest(key, known)}")
        return cls(**{key: given[key] for key in known if key in given})

    @cached_property
    def named_rules(self) -> list[Rule]:
        """`rules`, with each dict made a `Rule`."""
        if not isinstance(self.rules, list | tuple):
            raise ValueError("Policy.rules takes a list of rules")
        return [Rule.of(rule) for rule in self.rules]

    @cached_property
    def result_facts(self) -> ResultFacts:
        """`facts`, parsed."""
        return ResultFacts(self.facts)

    @cached_property
    def rule_names(self) -> list[str]:
        """The name of every rule, as refusals, the audit and `log_only` spell it."""
        options = ("forbid", "writes_need_plan", "grounded")
        return [
            *["allow"] * (self.allow is not None),
            *(option for option in options if getattr(self, option)),
            *(self.name_of("bounds", tool, name) for tool, name, _ in self.validators),
            *(self.name_of("max_calls", tool) for tool in self.max_calls),
            *(self.name_of("before", *pair) for pair in self.before),
            *(self.name_of("no_flow", *pair) for pair in self.no_flow),
            *(rule.name for rule in self.named_rules),
        ]

    @staticmethod
    def name_of(option: str, *entry: str) -> str:
        """Return the name of the rule that one entry of an option is, as "before(find, pay)"."""
        return f"{option}({', '.join(entry)})"

    def enforces(self, rule: str) -> bool:
        """Return whether the rule with this name refuses calls, and is not only logged."""
        return not any(_means(one, rule) for one in self.log_only)

    @cached_property
    def validators(self) -> list[tuple[str, str, Any]]:
        """The compiled `bounds`, as (tool pattern, parameter, validator) triples."""
        compiled = []
        for tool, parameters in self.bounds.items():
            for name, schema in parameters.items():
                if not isinstance(schema, Mapping) or not _KEYWORDS.issuperset(schema):
                    raise ValueError(
                        f"the bound on `{name}` of `{tool}` must be a JSON Schema, "
                        'as {"maximum": 100}, with no other keys'
                    )
                # Numeric keywords ignore strings, so "9999" would pass a maximum, and the tool
                # would then convert it to a number.
                numeric = {"type": "number"} if _NUMERIC & schema.keys() else {}
                try:
                    compiled.append((tool, name, compile_schema({**numeric, **schema})))
                except ValueError as error:
                    cause = str(error).partition("\n")[0]
                    raise ValueError(
                        f"the bound on `{name}` of `{tool}` is no valid JSON Schema: {cause}"
                    ) from None
        return compiled

    def permits(self, tool: str) -> bool:
        """Return whether `allow` and `forbid` let the tool with this name be called."""
        unlisted = self.allow is not None and not any(matches(tool, name) for name in self.allow)
        if unlisted and self.enforces("allow"):
            return False
        return not (any(matches(tool, name) for name in self.forbid) and self.enforces("forbid"))

    def misnamed(self, catalog: Catalog, others: Iterable[str] = ()) -> list[str]:
        """Return a message for each unknown field or tool. `others` are tools with no schema."""
        paths = list(self.result_facts.path_faults(self.named_rules, catalog))
        for pattern, name, _ in self.validators:
            faults = [path_fault(t.takes, [name]) for t in catalog if matches(t.name, pattern)]
            if faults and all(faults):
                paths.append(f"the policy bounds `{name}` of `{pattern}`, but {faults[0]}")
        return [*self.unknown_names([*catalog.names, *others, *CONTROL]), *dict.fromkeys(paths)]

    def unknown_names(self, tools: Iterable[str]) -> list[str]:
        """Find the names in the policy that match no tool, which are most likely typos.

        Args:
            tools: The names of the tools that exist.

        Returns:
            A message for each unknown name. Patterns with `*` are not checked.
        """
        tools = list(tools)
        return [
            f"the policy names `{name}`, which is no tool{suggest(name, tools)}"
            for name in dict.fromkeys(self._named())
            if "*" not in name and name not in tools
        ]

    def _named(self) -> list[str]:
        pairs = [name for pair in (*self.before, *self.no_flow) for name in pair]
        ruled = [*self.facts, *(name for rule in self.named_rules for name in rule.names)]
        return [*(self.allow or ()), *self.forbid, *self.max_calls, *self.bounds, *pairs, *ruled]


def _is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


def _means(given: str, rule: str) -> bool:
    """Return whether an entry of `log_only` stands for a rule."""
    return given in ("*", rule, rule.partition("(")[0])


_NUMERIC = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_KEYWORDS = _NUMERIC | {
    *("type", "enum", "const", "pattern", "minLength", "maxLength", "not", "anyOf", "allOf"),
    *("oneOf", "items", "minItems", "maxItems", "uniqueItems", "properties", "required"),
    "additionalProperties",
}
