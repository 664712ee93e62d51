"""Random plans that use the whole language."""

from hypothesis import strategies as st

from bdi_plugin import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import COMPARISONS, ITEM, Operation, Ref, interpolate

TRICKY = ["s1.id", "$1", "{s1}", "${s1.x}", "$ref", "$text", "_after", "from", "a-b", "```", "if"]
texts = st.text(max_size=8) | st.sampled_from(TRICKY)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
) | texts
tools = st.sampled_from(["get", "github.create-issue", "查询", "a b", "if", "pass", "x/y:z", "3d"])
IDS = ["s1", "s2", "s3", "item", "1", "a-b", "pass", "True", "größe"]


def values(refs):
    mixed = st.lists(texts | refs, max_size=3).map(interpolate)
    return st.recursive(
        scalars | refs | mixed,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
        max_leaves=4,
    )


def references(names):
    path = st.lists(texts | st.integers(-3, 3), max_size=2).map(tuple)
    return st.builds(Ref, st.sampled_from(names), path) if names else st.nothing()


def conditions(refs):
    simple = st.builds(
        Operation, st.sampled_from(list(COMPARISONS)), st.tuples(refs | scalars, values(refs))
    )
    return st.recursive(
        simple | refs,
        lambda inner: (
            st.builds(Operation, st.sampled_from(["not", "len"]), st.tuples(inner))
            | st.builds(Operation, st.sampled_from(["and", "or"]), st.tuples(inner, inner))
        ),
        max_leaves=3,
    )


@st.composite
def plans(draw):
    steps = []
    for name in draw(st.lists(st.sampled_from(IDS), unique=True, max_size=4)):
        earlier = [step.id for step in steps]
        each = draw(st.none() | references(earlier))
        refs = references(earlier + [ITEM] * (each is not None))
        after = draw(st.lists(st.sampled_from(earlier), max_size=2)) if earlier else []
        args = draw(st.dictionaries(texts, values(refs), max_size=2))
        when = draw(st.none() | conditions(refs))
        steps.append(Step(name, draw(tools), args, tuple(after), when, each))
    return Plan(tuple(steps))


def random_dag(rng, size, tools="ab"):
    steps = []
    for at in range(size):
        earlier = [f"s{n}" for n in range(at)]
        args = {key: Ref(rng.choice(earlier)) for key in "xy" if earlier and rng.random() < 0.35}
        after = tuple(name for name in earlier if rng.random() < 0.15)
        steps.append(Step(f"s{at}", rng.choice(tools), args, after))
    return Plan(tuple(steps))
