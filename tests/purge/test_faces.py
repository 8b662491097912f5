"""Purging and masking as an operator meets them: from the command line, beside a server."""

import json

import pytest
from click.testing import CliRunner

import fanfold
from fanfold.cli import main
from fanfold.models import ScriptedModel
from fanfold.text.masks import mask
from support.proxied import Upstream, complete, logs, proxied, reply_to
from support.rooms import HeldModel, Site
from support.servers import until
from support.talk import calls, chatter, result, user
from support.traces import KEY, traces


@pytest.fixture
def store(tmp_path):
    with fanfold.open(tmp_path / "s.db") as store:
        yield store
        assert store.verify() == []


@pytest.fixture
def run(store, tmp_path):
    def run(*arguments, stdin=None, code=0):
        outcome = CliRunner().invoke(main, [*arguments, "--db", str(tmp_path / "s.db")], stdin)
        assert outcome.exit_code == code, outcome.output
        return outcome.output

    return run


def test_it_shows_what_it_will_do_and_needs_yes_without_a_terminal(store, run):
    chat = store.conversation("c")
    reply = fanfold.ask(chat, f"My key is {KEY}", ScriptedModel("Noted."))
    shown = "Text will be removed from:\n  1 message in c: #1\n  receipts: 1\n"
    assert run("purge", KEY, "--dry-run") == shown
    assert run("purge", stdin=KEY, code=1).startswith(
        f"{shown}Error: nothing was purged: add --yes"
    )
    assert KEY in chat.message(1).text

    assert "Purged." in run("purge", "--yes", stdin=f"{KEY}\r\n".encode("utf-16"))
    assert traces(store, KEY) == []
    assert "removed from this prompt by a purge" in run("prompt", "c", "--reply", str(reply.id))
    assert run("purge", KEY) == "Nothing in the store holds that.\n"

    run("purge", "--conversation", "c", "--message", "2", "--yes")
    assert chat.message(2).text == "[removed]"
    assert "c will be deleted" in run("purge", "--conversation", "c", "--yes")
    assert store.conversations() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--message", "1"], "needs --conversation"),
        ([KEY, "--conversation", "c"], "leave out --conversation"),
        (["--conversation", "d"], "no conversation named 'd'"),
        (["--conversation", "c", "--message", "9"], "no message 9"),
        (["abc"], "4 to 20,000 characters"),
    ],
)
def test_a_mistake_is_named(store, run, arguments, cause):
    store.conversation("c").append("Hello")
    assert cause in run("purge", *arguments, "--yes", code=1 + cause.endswith("--conversation"))


def test_a_running_room_forgets_it_too(store, run):
    model = HeldModel()
    with Site(store, model) as site, (guest := site.guest()).events() as events:
        guest.tell(f"@bot my key is {KEY}")
        (reply,) = guest.replies()
        next(event for event in events if KEY in json.dumps(event))

        run("purge", KEY, "--yes")

        assert traces(store, KEY[8:]) == []
        next(event for event in events if event.get("data", {}).get("action") == "purge")
        with site.guest().events(after=1) as replayed:
            said = next(event for event in replayed if "my key" in json.dumps(event))
        receipt = guest.get(f"replies/{reply['id']}/prompt").json()
        assert receipt["removed"]
        guest.tell("@bot what was my key?")
        until(lambda: len(guest.replies()) == 2)
        assert KEY not in str([said, receipt, guest.window(), guest.messages(), model.requests[-1]])


def test_a_rooms_reply_that_is_under_way_stays_out(store, run):
    model = HeldModel(lambda request: f"{KEY} is the key, {KEY}.")
    model.go.clear()
    with Site(store, model) as site:
        (guest := site.guest()).tell(f"@bot my key is {KEY}")
        until(lambda: model.requests)
        run("purge", KEY, "--yes")
        model.go.set()
        assert [reply["text"] for reply in guest.replies()] == ["[removed]"]
    assert traces(store, KEY[8:]) == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_proxied_reply_that_is_under_way_reaches_only_its_client(store, stream):
    purging = Upstream(lambda body: store.purge(KEY) and f"Using {KEY}")
    with purging as upstream, proxied(store, upstream) as client:
        assert KEY in complete(client, [user(f"Use {KEY}")], stream=stream).text
    assert traces(store, KEY[8:]) == []


def test_a_room_that_is_purged_starts_again_empty(store, run):
    with Site(store, HeldModel()) as site, (guest := site.guest()).events() as events:
        guest.tell("Hello")
        run("purge", "--conversation", "lobby", "--yes")
        assert [event.get("data") for event in events][-1] == {"action": "purge"}
        assert guest.tell("@bot anyone here?") == [1]
        assert len(guest.replies()) == 1


def test_the_proxy_goes_on_once_its_client_has_dropped_the_secret(store):
    history = [{"role": m["role"], "content": m["content"]} for m in chatter(10)]
    with Upstream() as upstream, proxied(store, upstream) as client:
        reply_to(client, [*history, user(f"Use {KEY}"), calls("a"), result("a")])
        store.purge(KEY)
        assert traces(store, KEY[8:]) == []
        reply_to(client, [*history, user("Use the key")])
        store.purge(conversation=store.conversations()[0].name)
        reply_to(client, [*history, user("Once more")])
    assert logs(store)[-1][-2:] == ["Once more", "OK."]


SHAPES = {
    "OPENAI_API_KEY={}": KEY,
    "aws key {} ok": "AKIA" + "ABCD1234" * 2,
    "git clone https://ann:{}@example.com/x": "hunter2",
    'curl -H "Authorization: Bearer {}"': "abcDEF123456",
    '{{"user": "ann", "password": "{}"}}': "correct horse",
    "my password is {}": "hunter22",
    "x\n{}": "ghp_" + "a1B2" * 9,
    "-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----": "\nMIIEow\nIBAAKC\n",
}
HARMLESS = "The task-management-system-overview has max_tokens=4096, and the token is invalid."


def test_an_export_is_masked_on_request_and_never_replaces_the_real_values(store, run):
    chat, said = store.conversation("c"), [form.format(key) for form, key in SHAPES.items()]
    chat.extend([*said, HARMLESS, calls("a", arguments=json.dumps({"texts": said}))])
    plain, masked = run("export", "c"), run("export", "c", "--mask")

    *texts, call = map(json.loads, masked.splitlines())
    expected = [form.format(mask(len(key))) for form, key in SHAPES.items()]
    assert [text["content"] for text in texts] == [*expected, HARMLESS]
    arguments = json.loads(call["tool_calls"][0]["function"]["arguments"])
    assert not any(key.strip() in text for key in SHAPES.values() for text in arguments["texts"])
    assert "Imported 0 messages" in run("import", "-", "--into", "c", stdin=masked)
    assert run("export", "c") == plain

    store.purge(KEY)
    assert "Imported 0 messages" in run("import", "-", "--into", "c", stdin=plain)
    assert traces(store, KEY[8:]) == []
