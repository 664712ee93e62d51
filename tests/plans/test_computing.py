import json
import random
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bdi_plugin import Limits, Plan, PlanSyntaxError, repair
from bdi_plugin.plans.values import Inexact, Ref, UnresolvedError, resolve

ROWS = [{"id": "a", "price": 3, "tags": [1, 2]}, {"id": "b", "price": 1.5, "tags": []}]
DATA = {"rows": ROWS, "n": 7, "zero": 0, "name": "Ana", "stock": {"b": 2, "a": 5}, "none": None}
seeded = settings(derandomize=True, max_examples=30, deadline=None)


class Record:
    """A dict whose fields are attributes, so that Python can evaluate a plan's text."""

    def __new__(cls, value):
        if isinstance(value, list):
            return [Record(item) for item in value]
        return _Fields({k: Record(v) for k, v in value.items()}) if type(value) is dict else value


class _Fields(dict):
    __getattr__ = dict.__getitem__


def python(text):
    with warnings.catch_warnings(action="ignore"):
        return json.dumps(eval(text, {"s1": Record(DATA), "x": 4}), default=list)


def ours(text, data=DATA, **limits):
    [step] = Plan.parse(f"s2 = t(v={text})").steps
    return json.dumps(resolve(step.args["v"], {"s1": data, "x": 4}, Limits(**limits)))


FORMS = {
    "number": [
        *(f"<number> {op} <number>" for op in ("+", "-", "*", "/", "//", "%")),
        *("(<number>)", "-<number>", "(<number>) ** 2", "-2 ** <small>", "abs(<number>)"),
        *("len(<list>)", "sum(<list>)", "round(<number>, 1)", "round(<number>)", "<list>[-1]"),
        *("min(<list>, default=<number>)", "max(<number>, <number>)", "(<number> or <number>)"),
        "(<number> if <test> else <number>)",
        "max(<list>, key=lambda x: <number>)",
        "min(s1.rows, key=lambda r: r.price * <number>).price",
        "sum(z * r.price for r in s1.rows for z in <list> if <test>)",
    ],
    "list": [
        *("[<number>, <number>]", "(<list> + <list>)", "<list>[:2]", "<list>[::-1]"),
        "[<number> for x in <list>]",
        "[<number> for x in <list> if <test> if <test>]",
        "[x + y for x in <list> for y in <list>]",
        "[<number> + s1.stock[k] for k, x in s1.stock.items()]",
        "sorted(<list>, key=lambda x: <number>, reverse=<test>)",
    ],
    "test": [
        *("<number> < <number>", "<number> <= x < <number>", "<number> not in <list>"),
        *("not <test>", "<test> and <test>", "<test> or <test>", "any(<test> for x in <list>)"),
    ],
}
LEAVES = {
    "number": ["x", "x", "s1.n", "s1.zero", "s1.rows[1].price", "3", "-1", "0.5"],
    "small": ["s1.n", "-1"],
    "list": ["s1.rows[0].tags", "s1.rows[1].tags", "list(s1.stock.values())"],
    "test": ["True", "x > 1"],
}


def expression(rng, kind, depth):
    if kind not in FORMS or rng.random() > depth / 2:
        return rng.choice(LEAVES[kind])
    text = rng.choice(FORMS[kind]).replace("<number>", "\0number\0")
    for name in ("list", "test", "small"):
        text = text.replace(f"<{name}>", f"\0{name}\0")
    parts = text.split("\0")
    return "".join(expression(rng, p, depth - 1) if at % 2 else p for at, p in enumerate(parts))


expressions = st.builds(
    expression, st.integers().map(random.Random), st.sampled_from(list(FORMS)), st.integers(2, 4)
)


def assert_round_trips(plan):
    assert Plan.parse(plan.to_text()).steps == plan.steps
    assert Plan.parse(json.dumps(plan.to_dict())).steps == plan.steps


@settings(seeded, max_examples=200)
@given(expressions)
def test_the_evaluator_agrees_with_python(text):
    try:
        expected = python(text)
    except (ArithmeticError, LookupError, ValueError):
        with pytest.raises((UnresolvedError, PlanSyntaxError)):
            ours(text)
    else:
        assert ours(text) == expected


@seeded
@given(expressions)
def test_computed_values_round_trip_wherever_they_stand(text):
    text = f"({text} if s1 else 0)"
    assert_round_trips(
        Plan.parse(
            f'v = {text}\ns2 = t(a=[v], b=f"{{{text}:.1f}} {{v}}") if v\n'
            f"s3 = [t(a={text}) for x in v if {text}]\n"
            f"s4 = [t(a=v[k]) for k, x in v for y in {text} if y]"
        )
    )


PIECES = [*"()[]{},.:=-+*/'\"\n 01xf", " for ", " in ", " if ", " else ", "lambda ", "min(", ""]


@settings(seeded, max_examples=200)
@given(expressions, st.lists(st.tuples(st.integers(0, 999), st.sampled_from(PIECES)), max_size=3))
def test_damaged_text_gives_a_plan_or_a_syntax_error(text, damage):
    text = f"v = {text}\ns2 = t(a=v)"
    for at, piece in damage:
        text = text[: at % len(text)] + piece + text[at % len(text) + 1 :]
    assert_round_trips(repair(text, []).plan)
    try:
        plan = Plan.parse(text)
        assert_round_trips(plan)
        resolve([step.args for step in plan.steps], {"s1": DATA, "x": 4})
    except (PlanSyntaxError, UnresolvedError) as error:
        assert str(error)


@pytest.mark.parametrize(
    "text",
    [
        "s1.n-len(s1.rows)",
        "max(s1.stock, key=s1.stock.get)",
        "sorted(s1.stock.items(), key=lambda kv: (-kv[1], kv[0]))[0][0]",
        "sorted(s1.stock.keys(), key=len)",
        's1.stock.get("c", 0) + sum(s1.stock.values(), start=1)',
        "f\"{s1.n / 3:.2f} for {s1.name + '!'}\"",
        '[{"id": r.id, "n": [t * r.price for t in r.tags]} for r in s1.rows]',
        "[s1.id for s1 in s1.rows]",
        "[r for r in s1.rows if r.price == min(r.price for r in s1.rows)]",
    ],
)
def test_idioms_mean_what_they_do_in_python(text):
    assert ours(text) == python(text)
    assert_round_trips(Plan.parse(f"s2 = t(v={text})"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("s1.n / s1.zero", "division by zero"),
        ("min(s1.rows[1].tags)", "empty"),
        ("s1.name + 1", "concatenate"),
        ("[r.cost for r in s1.rows]", "no field `cost`"),
        ("[a for a, b, c in s1.stock.items()]", "2 parts, not 3"),
        ("(-s1.n) ** 0.5", "not a JSON number"),
        ("s1.n * 1e308", "not a JSON number"),
        ("'%999999999d' % s1.n", "f-string"),
        ("f'{s1.n:999999999}'", "not supported"),
        ("s1.n ** 9 ** 9", "300 digits"),
        ("round(s1.n, -10 ** 9)", "300 digits"),
        ("s1.name * 10 ** 9", "value_size"),
        ("[s1.name * 10 ** 5] * 10 ** 5", "value_size"),
        ("[s1.name * 10 ** 5 for r in [0] * 9]", "value_size"),
        ("[a for a in [0] * 99 for b in [0] * s1.n * 99 for c in [a] * 99]", "100,000 operations"),
    ],
)
def test_a_computation_fails_with_its_cause(text, cause):
    with pytest.raises(UnresolvedError, match=cause):
        ours(text, operations=100_000)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("s1 = t(v=9**9**9)", "300 digits"),
        ('s1 = t(v="a" * 10**9)', "value_size"),
        ("s1 = t(v=" + "s0 + " * 50_000 + "1)", "32 levels"),
        ("s1 = t(v=" + "-" * 50_000 + "s0)", "32 levels"),
        ("s1 = t(v=s0" + "[:]" * 50_000 + ")", "32 levels"),
        ("s1 = t(v=[1" + " for x in s0" * 5000 + "])", "32 levels"),
        ("s1 = t(v=" + 'f"{' * 50_000, "32 levels"),
        ("s1 = t(v=" + "min(" * 50_000, "32 levels"),
        ("s1 = t(v=1 < (2 < s0 < 3) < 4)", "chain"),
        ("v = s0\n" + "v = v + v\n" * 30 + "s1 = t(v=v)", "1,000,000 bytes"),
        ("s1 = t()\ntotal = sum(s1.prices)", "no later line uses it"),
        ('s1 = t()\ns1 = {"id": 1}\ns2 = t(v=s1.id)', "a step already"),
        ("s1 = t(v=min(s0, key=open))", "key=lambda"),
        ("s1 = t(v=s0.__class__.mro())", "its own step"),
        ([{"id": "s1", "tool": "t", "args": {"v": {"$ref": {"$var": 0}}}}], "index of a variable"),
        ([{"id": "s1", "tool": "t", "when": {"$op": ["for", [], 1]}}], "lambda"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_computation_is_refused_with_its_cause(source, cause):
    with pytest.raises(PlanSyntaxError, match=cause):
        Plan.parse(source)


@pytest.mark.parametrize(
    "text",
    ["sum(s1.a)", "max(s1.a)", "any(s1.a)", "1 in s1.a", "s1.a == []", "[1 for v in s1.a if v]"],
)
def test_an_inexact_value_is_never_computed_on(text):
    with pytest.raises(UnresolvedError, match="exactly"):
        ours(text, {"a": [Inexact(), 1]})


def test_a_value_that_does_not_depend_on_the_item_is_computed_once():
    text = "len([n for n in s1 if n == min(m for m in s1)])"
    assert ours(text, list(range(1000)), operations=20_000) == "1"


def test_names_do_not_matter_and_capture_nothing():
    one = Plan.parse("x = a()\nn = x.n\ns2 = b(v=[x * n for x in x.rows], _after=[n])")
    other = Plan.parse("q = a()\nw = b(v=[row * q.n for row in q.rows])")
    assert one.to_text() == "x = a()\ns2 = b(v=[y * x.n for y in x.rows])"
    assert one.canonical() == other.canonical()
    assert one.canonical() != Plan.parse(other.to_text().replace("*", "+")).canonical()


def test_what_looks_like_a_computation_keeps_its_other_meaning():
    plan = Plan.parse("s1 = sum(a=1)\ns2 = s1.keys()\ns3 = get-max()\ns4 = t(v=min.x, w=lambda)")
    assert [step.tool for step in plan.steps] == ["sum", "s1.keys", "get-max", "t"]
    args = {"v": {"$op": ["+", 1, 2]}, "w": {"$var": 0}}
    assert Plan.parse([{"id": "s1", "tool": "t", "args": args}]).steps[0].args == args

    assert repair("s1 = redis.keys()", []).plan.steps[0].tool == "redis.keys"
    named = repair("s1 = t()\nv = s1.a.keys()\nw = s1.n/len(v)\ns2 = t(v=w)", []).plan
    assert named.to_text() == "s1 = t()\ns2 = t(v=s1.n / len(s1.a.keys()))"

    def max(a: int, b: int) -> int:
        """Choose the larger."""

    inner, outer = repair("s1 = max(max(1, 2), 3)", [max]).plan.steps
    assert outer.args == {"a": Ref(inner.id), "b": 3}
