"""A live conversation spares work, and changes no prompt."""

import gc
import hashlib
import itertools
import json
import random
import threading
from contextlib import ExitStack

import httpx2
import pytest
import sqlalchemy as sa

import fanfold
from fanfold.conversation import Conversation
from fanfold.formats import CODECS, History, RecentBodies
from fanfold.models import ScriptedModel
from fanfold.proxy import Proxy, live
from support.proxied import Upstream, complete, listening, proxied
from support.talk import assistant, calls, chatter, result, user
from support.wire import path_of, request_body

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
FORMATS = pytest.mark.parametrize("name", CODECS)


def talk(count, seed=0):
    return [{"role": m["role"], "content": m["content"]} for m in chatter(count, seed)]


def step(number):
    return calls(f"c{number}", arguments=json.dumps({"command": f"make part{number}"}))


def post(client, name, history, **headers):
    response = client.post(path_of(name), json=request_body(name, history, TOOLS), headers=headers)
    assert response.status_code == 200, response.text


@FORMATS
@pytest.mark.parametrize("length", [41, 1001])
def test_a_step_takes_one_read_and_two_writes(sqlite, name, length):
    statements, history = [], talk(length)

    @sa.event.listens_for(sqlite.database.engine, "checkout")
    def trace(driver, *_):
        driver.set_trace_callback(statements.append)

    with Upstream() as upstream, proxied(sqlite, upstream, budget=6000) as client:
        for number in range(4):
            upstream.default = step(number)
            statements.clear()
            post(client, name, history)
            history += [step(number), result(f"c{number}")]
        kinds = [" ".join(statement.split()[:3]) for statement in statements]
    assert [kind for kind in kinds if kind.startswith("BEGIN")] == [
        "BEGIN",
        *["BEGIN IMMEDIATE"] * 2,
    ]
    assert kinds.index("BEGIN IMMEDIATE") == 4  # The latest commit, and the model's calibration.
    # Rows for one table go in as one statement, which SQLite reports once for each.
    assert len([kind for kind, _ in itertools.groupby(statements, _without_rows)]) <= 52


def _without_rows(statement):
    return statement.partition(" VALUES ")[0]


def test_the_first_write_overlaps_the_call_and_no_reply_comes_before_it(sqlite):
    history, arrived, answered = talk(3), threading.Event(), []

    def note(body):
        arrived.set()
        return "Yes."

    with Upstream(default="Yes.") as upstream, proxied(sqlite, upstream) as client:
        complete(client, history)
        history += [assistant("Yes."), user("And then?")]
        upstream.default = note
        asking = threading.Thread(target=lambda: answered.append(complete(client, history)))
        with sqlite.database.writing():  # Holds up every commit.
            asking.start()
            assert arrived.wait(30)
            asking.join(0.2)
            assert not answered
        asking.join(30)
    assert answered[0].status_code == 200
    assert [message.text for message in sqlite.conversations()[0]][-2:] == ["And then?", "Yes."]


def reply_for(body):
    """The same for the same prompt."""
    mark = hashlib.sha256(json.dumps(body).encode()).hexdigest()[:6]
    return step(mark) if int(mark, 16) % 3 else assistant(f"That is done, as {mark}.")


@FORMATS
@pytest.mark.parametrize("seed", range(3))
def test_a_live_prompt_is_the_one_that_a_cold_start_builds(tmp_path, name, seed):
    """One store has two servers, each of which stays live. The other's forgets all each time."""
    rng, history = random.Random(seed), talk(61, seed)
    headers = {"x-conversation-id": "a"} if seed else {}
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream(default=reply_for))
        stores = [stack.enter_context(fanfold.open(tmp_path / f"{n}.db")) for n in (0, 0, 1)]
        clients = [stack.enter_context(proxied(s, upstream, budget=1500)) for s in stores[:2]]
        model = stack.enter_context(fanfold.models.load("openai:test", base_url=upstream.url))
        cold = Proxy(stores[2], model, budget=1500)
        url = stack.enter_context(listening(cold))
        forgetful = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, verify=False))
        for turn in range(25):
            match rng.choice(["edit", "retry", "purge", "state", "other server", *["go on"] * 10]):
                case "edit":
                    place = rng.choice(
                        [i for i, m in enumerate(history) if m["role"] == "user"][-3:]
                    )
                    history[place] = user(f"Rather the {rng.choice(['river', 'castle'])}, {turn}?")
                case "retry" if turn:
                    del history[-2:]
                case "purge":
                    secret = rng.choice(["violin", "thunder", "make part"])
                    for store in stores[1:]:
                        store.purge(secret)
                case "state" if turn:
                    for store in stores[1:]:
                        store.conversations()[-1].set_state(f"At turn {turn}.")
                case "other server":
                    clients.reverse()
            post(clients[0], name, history, **headers)
            cold.__init__(stores[2], model, budget=1500)
            post(forgetful, name, history, **headers)
            assert upstream.requests[-2] == upstream.requests[-1], turn
            reply = reply_for(upstream.requests[-1])
            output = "\n".join(m["content"] for m in talk(rng.randint(1, 9), turn))
            asked = user(f"What did I say of the {rng.choice(['garden', 'rocket'])}?")
            history += [
                reply,
                result(reply["tool_calls"][0]["id"], output) if "tool_calls" in reply else asked,
            ]
        assert stores[0].verify() == []


@FORMATS
@pytest.mark.parametrize("indent", [None, 1])
def test_a_history_that_is_read_in_steps_is_the_one_that_is_read_whole(name, indent):
    codec, rng, bodies, kept, skipped = CODECS[name], random.Random(0), RecentBodies(), {}, 0
    messages = [{"role": "system", "content": "Be brief."}, *talk(5)]
    for number in range(60):
        messages += [
            step(number),
            result(f"c{number}", rng.choice(["ok", "ok", "ok", "\ud83d"]) if number > 50 else "ok"),
        ]
        if rng.random() < 0.2:
            messages[rng.choice([0, 1, 3])] |= {"content": f"Changed at {number}."}
        raw = json.dumps(request_body(name, messages, TOOLS), indent=indent).encode()
        stepwise, whole = (
            History(codec, raw, {}, "", kept.get, split=bodies.split),
            History(codec, raw, {}, ""),
        )
        kept = {stepwise.key: stepwise.settled}
        for field in (
            "messages",
            "fingerprints",
            "prefix_hashes",
            "system",
            "tools",
            "marks_cache",
        ):
            assert getattr(stepwise, field) == getattr(whole, field)
        assert stepwise.everything() == whole.everything()
        skipped += len(whole.body[codec.field]) - len(stepwise.body[codec.field])
    assert skipped > 1000


MARKED = user([{"type": "text", "text": "A guide.", "cache_control": {"type": "ephemeral"}}])


@pytest.mark.parametrize(
    "whole",
    [
        [user("Hi."), assistant("Yes?"), MARKED, *talk(30)[1:]],
        [assistant("Welcome."), *talk(30)],
        talk(31),
    ],
    ids=["a marker that stays", "a greeting first", "plain"],
)
def test_what_has_settled_still_counts_when_a_client_goes_back(whole):
    codec, bodies, kept = CODECS["anthropic"], RecentBodies(), {}
    for length in [n + step for n in range(2, len(whole)) for step in (1, 0)]:
        body = {"metadata": {"examples": whole[:length]}, "messages": whole[:length]}
        raw = json.dumps(body).encode()
        stepwise = History(codec, raw, {}, "", kept.get, split=bodies.split)
        cold, kept = History(codec, raw, {}, ""), {stepwise.key: stepwise.settled}
        for field in ("messages", "prefill", "marks_cache"):
            assert getattr(stepwise, field) == getattr(cold, field)
        assert stepwise.body["metadata"] == body["metadata"]


def test_few_conversations_stay_in_memory(sqlite, monkeypatch):
    monkeypatch.setattr(live, "MOST_CONVERSATIONS", 5)
    model = ScriptedModel(lambda request: "Yes.")
    with (
        listening(Proxy(sqlite, model)) as url,
        httpx2.Client(base_url=url, verify=False) as client,
    ):
        for number in range(30):
            assert complete(client, talk(5, number)).status_code == 200
        gc.collect()
        held = [
            o for o in gc.get_objects() if type(o) is Conversation and o.database is sqlite.database
        ]
    assert len(held) <= 6
    assert len(sqlite.conversations()) == 30
