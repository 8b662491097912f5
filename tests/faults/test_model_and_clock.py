"""A model that misbehaves, and a clock that jumps."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

import fanfold
from fanfold.models import load
from fanfold.proxy import Proxy
from fanfold.turns import Call, CallOptions, Outgoing
from support.fake_servers import FakeOpenRouter, Response, chunk, events
from support.proxied import complete, listening
from support.rooms import PATIENCE, Guest, HeldJudge, HeldModel, outcomes
from support.servers import until
from support.talk import user

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def stalling(over, *first):
    yield from first
    over.wait(PATIENCE)


FAULTS = {
    "silent": (lambda over: events(stalling(over)), "raise --patience"),
    "stalls": (lambda over: events(stalling(over, chunk(content="Half"))), "raise --patience"),
    "cuts off": (lambda over: events([chunk(content="Half")]), "before"),
    "html": (lambda over: Response(b"<h1>Welcome to the hotel</h1>"), "other than a JSON object"),
    "noise": (lambda over: events([chunk(content="Half"), b"data: \xff\x00{\n\n"]), "JSON"),
}


@pytest.fixture(params=FAULTS)
def faulty(request):
    """A paid model that fails once, and what the operator should then be told."""
    (response, told), over = FAULTS[request.param], threading.Event()
    with (
        FakeOpenRouter(response(over), pricing={"prompt": 1e-5, "completion": 1e-5}) as upstream,
        load("openrouter:test", base_url=upstream.url, api_key="x", patience=1) as model,
    ):
        yield model, told
        over.set()
        assert len(upstream.requests) == 2


def test_a_room_explains_a_failed_reply_and_goes_on(serve, path, sqlite, faulty, unsettled, caplog):
    model, told = faulty
    ann = serve(path, model).guest()
    failed, answered = ann.tell("@bot one", "@bot two")
    assert [(reply["asked"], reply["text"]) for reply in ann.replies()] == [(answered, "OK.")]
    assert ann.message(failed)["notice"]["rule"] == "model_failed"
    assert told in caplog.text and unsettled(sqlite) == 0


def test_the_proxy_logs_no_broken_reply_and_the_retry_once(sqlite, faulty, unsettled):
    with (
        listening(Proxy(sqlite, faulty[0])) as url,
        Guest(base_url=url, trust_env=False, timeout=PATIENCE, verify=False) as client,
    ):
        assert "OK." not in complete(client, [user("one")], stream=True).text
        assert "OK." in complete(client, [user("one")], stream=True).text
    assert [[m.text for m in chat] for chat in sqlite.conversations()] == [["one", "OK."]]
    assert unsettled(sqlite) == 0


@pytest.mark.parametrize("days", [-400, 400])
def test_a_jump_in_the_middle_of_a_reply_repeats_and_leaks_nothing(
    serve, path, sqlite, days, unsettled
):
    model = HeldModel(price_per_token=1e-5)
    model.go.clear()
    with time_machine.travel(NOON) as clock:
        ann, bob = serve(path, model).guest(), serve(path, model).guest()
        ann.tell("@bot before")
        until(lambda: model.requests)
        clock.shift(timedelta(days=days))
        with bob.events() as seen:
            bob.tell("after")
            next(event for event in seen if event.get("event") == "commit")
        model.go.set()
        assert len(bob.replies()) == 1
    assert [m["text"] for m in ann.messages()] == ["@bot before", "after", "Quite so."]
    assert (len(model.requests), unsettled(sqlite)) == (1, 0)


def test_a_clock_set_back_locks_nobody_out_and_the_limits_go_on(serve, path):
    with time_machine.travel(NOON) as clock:
        ann = serve(path, HeldModel(), HeldJudge(), mentions=1, visitors_per_address=1).guest()
        ann.tell("@bot one")
        ann.replies()
        clock.shift(timedelta(days=-1))
        (unasked,) = ann.tell("0.9 0.9 anyone?")
        assert until(lambda: ann.message(unasked)["judgment"])["decision"] == "reply"
        assert outcomes([ann.say("@bot two"), ann.say("@bot three")]) == {
            "ok": 1,
            "mention_tank": 1,
        }


def test_on_postgresql_a_server_with_a_wrong_clock_gains_nothing(serve, postgres):
    ann = serve(postgres.new_location(), HeldModel(), mentions=1).guest()
    ann.tell("@bot one")
    with time_machine.travel(timedelta(hours=5)):
        assert ann.say("@bot two").status_code == 429


def test_a_dead_caller_holds_its_share_of_the_cap_for_an_hour_and_no_more(sqlite):
    chat = sqlite.conversation("c")
    with time_machine.travel(NOON) as clock:
        Call(chat, Outgoing("m", None, 1.0), "reply", CallOptions(daily_cap=1.0)).reserve()
        with pytest.raises(fanfold.Refused, match="raise the cap"):
            Call(chat, Outgoing("m", None, 1.0), "reply", CallOptions(daily_cap=1.0)).reserve()
        clock.shift(timedelta(minutes=61))
        assert sqlite.spent_today() == 0
