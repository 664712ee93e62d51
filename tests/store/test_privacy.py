import errno
import json

import pytest

from bdi_plugin import Plan, Run, Store, hookimpl
from bdi_plugin.extend import Call, Replacer
from bdi_plugin.prompts import past_result
from bdi_plugin.records.run import Message
from tests.shop import CHAIN, PLAN, Agent, ask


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


SECRET = "Zq8vKx2Lm9Tt"


@pytest.mark.parametrize(
    "result",
    [
        {"name": "DB_PASSWORD", "value": SECRET},
        {"password": {"value": SECRET}},
        {"credentials": {"pass": SECRET}},
        *({key: SECRET} for key in ("SecretString", "pwd", "SECRET_KEY_BASE", "token")),
        {"api_keys": [SECRET]},
        *(f"{start}{SECRET}" for start in ("Pwd=", "AccountKey=", "x --password ", "curl -u bob:")),
        *(f"{start}{SECRET}" for start in ("Authorization: Token ", "Cookie: a=1; b=", "token: ")),
        *(f"password={start}{SECRET}" for start in ("ab&", "basic")),
    ],
)
def test_secrets_in_results(result):
    assert SECRET not in str(Store()._redact(Run(steps=[Call(tool="t", result=result)])))


def test_what_only_sounds_secret_is_kept():
    def swap(from_token: str, username: str, api_key: str = SECRET):
        """from_token: string, the ticker. password: username's own."""

    run = Agent("nodes", "sync", ['a = swap(from_token="USDC", username="bo")'], [swap])()
    assert run.steps[0].args["from_token"] == "USDC"
    schema = run.tools[0]["parameters"]
    assert schema["required"] == ["from_token", "username"]
    assert schema["properties"]["api_key"] == {
        "default": "[REDACTED]",
        "title": "Api Key",
        "type": "string",
    }


def test_a_correction_is_redacted_but_keeps_copied_stand_ins(home):
    def enrol(email: str, name: str, password: str):
        """Enrols."""

    run = Agent("nodes", "sync", ["pass"], [enrol], privacy="stand-ins")("Enrol ana@acme.com")
    shown = run.request.split()[1]
    Store().feedback(
        run.id, plan=f'a = enrol(email="{shown}", name="Marta K", password="{SECRET}")'
    )
    assert Store().get(run.id).correction.steps[0].args["email"] == shown
    assert b"Marta" not in on_disk(home) and SECRET.encode() not in on_disk(home)


def test_values_in_loops_and_conditions_get_stand_ins(shop):
    run = Agent("nodes", "sync", [PLAN], shop.tools, privacy="stand-ins")()
    plan = 's1 = [email(to=x) for x in ["bo@birch.com"] if x != "cy@cedar.com"]'
    Store().feedback(run.id, plan=plan)
    kept = Store().get(run.id).correction.to_text()
    assert kept.count("@") == 2 and "birch" not in kept and "cedar" not in kept


@pytest.mark.parametrize("where", ["store", "home"])
def test_an_agent_and_its_store_agree_on_stand_ins(shop, where):
    agent = Agent("nodes", "sync", ["pass"], shop.tools, privacy="stand-ins", **{where: "data"})
    run_id, store = ask(agent.graph)["bdi_run_id"], Store("data")
    store.feedback(run_id, plan='s1 = find_customer(email="ana@acme.com")')
    run = store.get(run_id)
    assert run.correction.steps[0].args["email"] == run.request.split()[-1] != "ana@acme.com"


@pytest.mark.parametrize("address", ["203.0.113.57", "2001:db8::8a2e:370:7334"])
def test_an_ip_address_gets_a_stand_in(address):
    stored = Store()._redact(Run(privacy="stand-ins", request=f"Block {address} now")).request
    assert address not in stored and len(stored) == len(f"Block {address} now")


def redacted(privacy="stand-ins", **fields):
    return Store()._redact(Run(privacy=privacy, **fields))


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("请给{}退款", "bo@birch.com"),
        ("電話は{}です", "090-1234-5678"),
        ("카드 번호는{}입니다", "4111 1111 1111 1111"),
        ("手机{}谢谢", "13812345678"),
        ("请封禁{}这个地址", "203.0.113.57"),
        ("密钥{}请保管", "sk-" + "a1B2" * 8),
        ("我的密码是{}请记住", SECRET),
        ("パスワード\uff1a{}です", SECRET),
        ("password={}입니다", SECRET),
        ("password={} ok", "ab密码1234"),
    ],
)
def test_values_beside_cjk_text_go_and_the_text_stays(text, private):
    before, after = text.split("{}")
    stored = redacted(request=text.format(private)).request
    assert private not in stored and stored.startswith(before) and stored.endswith(after)


@pytest.mark.parametrize("write", [json.dumps, repr, lambda one: json.dumps(one)[:-2]])
@pytest.mark.parametrize(
    ("result", "private"),
    [
        ({"rows": [{"key": "api_key", "value": SECRET}]}, SECRET),
        ({"pwd": 48151623}, "48151623"),
        ({"note": "Dear\nIngrid", "first_name": "Ingrid"}, "Ingrid"),
        ({"name": "Zoë Brontë"}, "Bront"),
        ({"姓名": "李明华"}, "660e"),
    ],
)
def test_a_history_is_redacted_by_the_fields_in_its_results(write, result, private):
    history = [Message(role="assistant", content=past_result(write(result)))]
    stored = redacted(history=history).history[0].content
    assert private not in stored and "李明华" not in stored and stored.startswith("[result: ")


def test_a_thread_remembers_a_secret_that_its_history_does_not_label():
    redacted("full", thread="t", steps=[Call(tool="t", result={"password": SECRET})])
    later = redacted("full", thread="t", history=[Message(role="user", content=f"So, {SECRET}")])
    assert later.history[0].content == "So, [REDACTED]"


def test_keys_are_redacted_in_results_and_references_and_keep_their_values():
    keys = {"sk-" + "a1B2" * 8: 1, "sk-" + "c3D4" * 8: 2, "bo@birch.com": 3, "Ingrid": 4}
    call = Call(tool="t", args={"Name": "Name"}, result={"name": "Ingrid", "use": keys})
    run = redacted(steps=[call], plan=Plan.parse('a = t()\nb = t(n=a.use["bo@birch.com"])'))
    use = run.steps[0].result["use"]
    assert list(use.values()) == [1, 2, 3, 4] and not use.keys() & keys
    assert use[run.plan.steps[1].args["n"].path[1]] == 3 and list(run.steps[0].args) == ["Name"]


def test_the_longest_of_overlapping_values_is_replaced():
    replace = Replacer({"Ana": "1", "Ana Silva": "2", "Silva Jr": "3"})
    assert replace("Ana Silva Jr, Anabel, Ana, Silva Jr") == "2 Jr, Anabel, 1, 3"


def test_a_correction_of_a_metadata_run_is_scored_by_its_tools_and_edges(shop):
    run = Agent("nodes", "sync", [PLAN], shop.tools, privacy="metadata")()
    for plan, score in ((PLAN, 1), ('a = stock(sku="a")', 0)):
        Store().feedback(run.id, plan=plan)
        assert Store().get(run.id).score == score


def test_the_stand_in_key_is_saved_without_hard_links(home, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr("os.link", unsupported)
    assert len({redacted(request="bo@birch.com").request for _ in "ab"}) == 1
    assert [path.name for path in home.glob("stand-in*")] == ["stand-in.key"]


@pytest.mark.parametrize(
    "result",
    [
        *({key: SECRET} for key in ("db_pass", "signing_key", "OPENAI_KEY", "password_hash")),
        *({key: {"prod": SECRET}} for key in ("secrets", "api_keys", "cookies")),
        *(f"{start}{SECRET}" for start in ("**Password:** ", "set my password to ", "密码 ")),
        *(f"{start}{SECRET * 3}" for start in ("gsk_", "npm_", "a\\nsk-", "https://a.b/c?sig=")),
        f"<password>{SECRET}</password>",
        f"postgresql://bo:a@{SECRET}@db/shop",
        f"パスワードは「{SECRET}」です",
    ],
)
def test_secrets_in_markup_collections_and_urls(result):
    assert SECRET not in str(redacted("full", steps=[Call(tool="t", result=result)]))


def test_a_vague_field_is_a_secret_only_if_its_value_looks_like_one():
    kept = {"pass": "day ticket", "auth": "oauth2", "secrets": [{"name": "Prod2Main"}]}
    call = Call(tool="t", args={"pin": "4821"}, result={**kept, "pin": "red"})
    [stored] = redacted("full", steps=[call]).steps
    assert (stored.args, stored.result) == ({"pin": "[REDACTED]"}, call.result)


@pytest.mark.parametrize(
    ("result", "private"),
    [
        ({"patient_name": "Ana Okonkwo"}, "Okonkwo"),
        ({"name": {"first": "Ana", "last": "Okonkwo"}}, "Okonkwo"),
        ({"dob": "1984-03-07"}, "1984-03-07"),
        ({"card_number": 4111111111111111}, "4111111111111111"),
        ("電話は09012345678です", "09012345678"),
        ("卡号6222021234567890123", "6222021234567890123"),
        ("/find?who=okonkwo%40acme.com", "okonkwo"),
    ],
)
def test_personal_values_in_results(result, private):
    assert private not in str(redacted(steps=[Call(tool="t", result=result)]))


def test_a_conversation_with_no_thread_remembers_its_secrets():
    redacted("full", request="Look", steps=[Call(tool="t", result={"password": SECRET})])
    history = [Message(role="user", content="Look"), Message(role="assistant", content=SECRET)]
    assert redacted("full", history=history).history[1].content == "[REDACTED]"


@pytest.mark.parametrize(
    "result",
    [
        [["X-Api-Key", "hunter2hunter2"]],
        {"ParameterKey": "DbPassword", "ParameterValue": "hunter2hunter2"},
    ],
)
def test_a_secret_beside_its_name_is_removed(result):
    run = Store()._redact(Run(steps=[Call(tool="settings", result=result)]))
    assert "hunter2" not in run.model_dump_json()
