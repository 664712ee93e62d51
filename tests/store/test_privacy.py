import pytest

from bdi_plugin import Store, hookimpl
from tests.shop import CHAIN, PLAN, Agent


def on_disk(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("said", "secret"),
    [
        ("use {}", "sk-" + "a1B2" * 8),
        ("Authorization: Bearer {}", "abc123def456ghi"),
        ("my password is {}", "hunter2hunter"),
        ("postgresql://me:{}@db/x", "s3cr3tpw"),
        ("{}", "AKIA" + "ABCD1234" * 2),
    ],
)
def test_secrets_never_reach_the_disk(home, shop, said, secret):
    text = said.format(secret)
    run = Agent("middleware", "sync", [f'a = email(to="x", body="{text}")'], shop.tools)(text)
    Store().feedback(run.id, comment=text)
    assert shop.calls == [("email", "x", text)]
    assert secret.encode() not in on_disk(home)
    assert run.request == said.format("[REDACTED]")


def test_a_secret_is_known_by_its_field(home):
    def login():
        """Logs in."""
        return {"access_token": "plainwords", "next_page_token": "page-two"}

    run = Agent("nodes", "sync", ["a = login()"], [login], host=["It is plainwords."])()
    assert run.steps[0].result == {"access_token": "[REDACTED]", "next_page_token": "page-two"}
    assert b"plainwords" not in on_disk(home)


def test_stand_ins_keep_their_form_and_still_match(home, shop):
    first, second = (
        Agent("nodes", "sync", [PLAN], shop.tools, privacy="stand-ins")() for _ in "ab"
    )
    address = first.plan.steps[0].args["email"]
    assert first.request == second.request == f"Refund the last order of {address}"
    assert (address[3], address[-4:], first.steps[0].args) == ("@", ".com", {"email": address})
    assert b"ana@acme.com" not in on_disk(home) and b"Silva" not in on_disk(home)


class Broken:
    @hookimpl
    def bdi_redact(self):
        raise OSError


@pytest.mark.parametrize("options", [{"privacy": "metadata"}, {"plugins": [Broken()]}])
def test_metadata_only(home, shop, options):
    run = Agent("middleware", "sync", [PLAN], shop.tools, **options)()
    Store().feedback(run.id, 1, comment="ana@acme.com is happy")
    assert ([call.tool for call in run.steps], run.status) == (CHAIN, "completed")
    assert b"acme" not in on_disk(home) and b"R-900" not in on_disk(home)


def test_what_is_forgotten_leaves_the_disk(home, shop):
    Store().forget([Agent("nodes", "sync", [PLAN], shop.tools)().id])
    assert b"ana@acme.com" not in on_disk(home)
