"""Nothing that the release, commit c8f319c, documented has gone. Additions are welcome."""

import json

import pytest

from bdi_plugin import Catalog, declare
from tests.release import surface
from tests.release.world import FIXTURES

RELEASE = json.loads((FIXTURES / "surface.json").read_text("utf-8"))


def test_every_name_imports_and_takes_the_same_calls():
    faults = {}
    for name, old in RELEASE["names"].items():
        try:
            new = surface.signature_of(name)
        except (ImportError, AttributeError) as error:
            faults[name] = [str(error)]
            continue
        if old is not None:
            faults[name] = surface.broken_calls(old, new) if new else ["it cannot be called"]
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.parametrize("part", ["fields", "hooks", "offers", "settings", "routes"])
def test_nothing_listed_has_gone(part):
    now = getattr(surface, part)()
    assert RELEASE[part].keys() - now.keys() == set()
    old = RELEASE[part].items()
    assert [(key, name) for key, names in old for name in names if name not in now[key]] == []


@pytest.fixture(scope="module")
def commands():
    return surface.commands()


@pytest.mark.parametrize("command", RELEASE["commands"])
def test_a_command_takes_the_same_arguments_and_flags(commands, command):
    old, new = RELEASE["commands"][command], commands[command]
    assert new["arguments"][: len(old["arguments"])] == old["arguments"]
    assert set(old["flags"]) <= set(new["flags"])
    assert set(old["repeatable"]) <= set(new["repeatable"])
    assert set(new["required"]) <= set(old["required"])


def test_every_trait_can_still_be_declared():
    """`declare` takes any keyword, so its signature does not show them."""
    traits = {
        "read_only": False,
        "idempotent": True,
        "requires": ["open({loan})"],
        "effects": ["not open({loan})"],
        "returns": {"type": "string"},
        "retries": 1,
        "timeout": 5,
        "concurrency": 2,
        "approval": True,
    }

    def close(loan: str):
        """End a loan."""

    [by_name] = Catalog([close], declare={"close": traits})
    [decorated] = Catalog([declare(**traits)(close)])
    assert decorated.traits == by_name.traits
    assert [name for name in traits if not getattr(by_name.traits, name)] == ["read_only"]


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        ("(a, b=..., *, c, d=...)", None),
        ("(a=..., b=..., *, c=..., d=...)", None),
        ("(a, b=..., e=..., *, c, d=..., f=...)", None),
        ("(a, b=..., d=..., *, c)", None),
        ("(a, b, *, c, d=...)", "`b` is now required"),
        ("(a, b=..., *, c, d)", "`d` is now required"),
        ("(a, b=..., *, c, d=..., e)", "`e` is now required"),
        ("(a, e=..., b=..., *, c, d=...)", "`b` is no longer at position 1"),
        ("(a, *, b=..., c, d=...)", "`b` is no longer at position 1"),
        ("(a, /, b=..., *, c, d=...)", "`a` is no longer a keyword"),
        ("(a, b=..., *, c, **others)", "`d` is no longer a keyword"),
    ],
)
def test_signatures_may_only_widen(new, fault):
    assert surface.broken_calls("(a, b=..., *, c, d=...)", new) == ([fault] if fault else [])
