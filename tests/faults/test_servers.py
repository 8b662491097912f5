"""Several servers act as one, and say how they are doing."""

import json
import logging
import socket
import sys
import threading
from contextlib import suppress

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

import fanfold
from fanfold.models import Completion, ScriptedModel, Usage
from fanfold.web import monitoring as json_logs
from fanfold.web import server
from support.fake_servers import FakeOpenRouter, chunk, error, events
from support.processes import Server
from support.proxied import Upstream, complete, logs, proxied, reply_to
from support.rooms import PATIENCE, Guest, HeldModel
from support.servers import until
from support.talk import chatter, user, words


def test_a_reply_streams_to_the_pages_of_another_server(serve, location):
    model, idle = HeldModel(["Quite so."]), HeldModel()
    model.go.clear()
    serve(location, model).guest().tell("@bot well?")
    until(lambda: model.requests)
    bob = serve(location, idle).guest()
    with bob.events() as seen:
        writing = (e["data"]["writing"] for e in seen if e.get("event") == "status")
        assert next(list(texts.values()) for texts in writing if any(texts.values())) == ["Quite"]
        model.go.set()
        commit = next(e["data"] for e in seen if e.get("event") == "commit")
    assert [message["text"] for message in commit["messages"]] == ["Quite so."]
    assert not idle.requests


def test_a_proxied_chat_can_change_servers_at_every_turn(postgres):
    location, history = postgres.new_location(), []
    with (
        Upstream(default=lambda body: f"reply {len(history)}") as upstream,
        fanfold.open(location) as one,
        fanfold.open(location) as other,
        proxied(one, upstream, budget=400) as first,
        proxied(other, upstream, budget=400) as second,
    ):
        for client, said in zip([first, second] * 4, chatter(8, length=60), strict=True):
            history.append(user(said["content"]))
            history.append(reply_to(client, history))
        assert logs(one) == [[message["content"] for message in history]]
        assert one.conversations()[0].status().folds and one.verify() == []


def test_a_killed_server_leaves_one_reply_no_reservation_and_a_log_without_secrets(
    serve, postgres, tmp_path, unsettled, monkeypatch
):
    def stall():
        yield chunk(content="Whispered")
        over.wait(PATIENCE)

    location, over = postgres.new_location(), threading.Event()
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-whispered-1")
    replies = (lambda body: error(400, str(body["messages"])), "Whispered.", events(stall()))
    with (
        FakeOpenRouter(*replies, pricing={"prompt": 1e-5, "completion": 1e-5}) as upstream,
        Server(
            tmp_path / "log",
            *("--db", location, "--log-format", "json", "--token", "whispered-2"),
            *("--model", "openrouter:test", "--base-url", upstream.url),
        ) as doomed,
        Guest(base_url=f"{doomed.url}/api/rooms/lobby/", trust_env=False, timeout=60) as ann,
    ):
        doomed.wait()
        ann.say("@bot whispered", name="Whisperer")
        assert ann.replies() == []
        assert ann.get("/whispered?whispered").status_code == 404
        with httpx2.Client(base_url=doomed.url, trust_env=False, timeout=60) as client:
            assert client.get("/metrics").status_code == 401
            complete(client, [user("whispered")], {"X-Fanfold-Token": "whispered-2"})
        (asked,) = ann.tell("@bot again")
        with fanfold.open(location) as store:
            stored = store.database.engine.connect()
            until(lambda: stored.exec_driver_sql("SELECT written FROM tasks").scalar())
            stored.close()
            doomed.kill()
            over.set()
            worst = store.spent_today()
            replies = serve(location, HeldModel()).guest().replies()
            assert [(reply["asked"], reply["text"]) for reply in replies] == [(asked, "Quite so.")]
            assert (unsettled(store), store.spent_today(), store.verify()) == (0, worst, [])

    text = doomed.log.read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    assert "whisper" not in text.lower()
    assert {"request", "commit", "call", "spend"} <= {line["event"] for line in lines}
    assert any("HTTP 400" in line.get("message", "") for line in lines)
    assert "/v1/chat/completions" in {line.get("route") for line in lines}


def test_a_bug_is_logged_by_its_place_and_not_its_words():
    try:
        raise KeyError("whispered")
    except KeyError as bug:
        record = logging.LogRecord(
            "fanfold.x", 40, "", 0, "%s: %s", ("whispered", bug), sys.exc_info()
        )
    line = json_logs.JsonLines().format(record)
    assert "whispered" not in line and "KeyError" in line and "test_a_bug_is_logged" in line


def test_metrics_agree_with_the_store(serve, path, sqlite):
    said = fanfold.Message("assistant", "Quite so.")
    reply = Completion(said, "stop", Usage(100, 2, cached_tokens=60, cost=0.25))
    model = ScriptedModel(
        [reply, fanfold.ModelError("down")], tokenizer=words, price_per_token=1e-4
    )
    site = serve(path, model, mentions=2)
    ann = site.guest()
    ann.tell(*(m["content"] for m in chatter(12, length=40)), "@bot one", "@bot two")
    assert ann.say("@bot three").status_code == 429
    assert ann.put("budget", json={"tokens": 1}).status_code == 409
    ann.replies()
    status = sqlite.conversation("lobby").status()
    expected = {
        ("fanfold_turns_total", "finished", "reply"): 1,
        ("fanfold_turns_total", "failed", "reply"): 1,
        ("fanfold_refusals_total", "mention_tank"): 1,
        ("fanfold_refusals_total", "budget_range"): 1,
        ("fanfold_folds_total",): status.folds,
        ("fanfold_messages_total",): status.messages,
        ("fanfold_prompt_tokens_total",): 100,
        ("fanfold_cached_tokens_total",): 60,
        ("fanfold_spent_dollars_total",): sqlite.spent_today(),
        ("fanfold_request_seconds_count", "POST", "/api/rooms/{name}/messages", "200"): 14,
    }
    families = text_string_to_metric_families(
        ann.get(f"{site.url}/metrics?token={site.token}").text
    )
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert {key: found.get(key) for key in expected} == expected
    assert status.folds and sqlite.spent_today() == 0.25


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux drops such a client")
def test_a_follower_that_never_reads_delays_nobody_and_is_dropped(serve, path, monkeypatch):
    def is_dropped():
        with suppress(ConnectionError):
            return not deaf.send(b"\r\n")
        return True

    monkeypatch.setattr(server, "UNREAD_SECONDS", 1)
    site = serve(path)
    ann = site.guest()
    with socket.socket() as deaf, ann.events() as seen:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.connect(("127.0.0.1", site.port))
        deaf.sendall(b"GET /api/rooms/lobby/events?after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        heard = (m["id"] for e in seen if e.get("event") == "commit" for m in e["data"]["messages"])
        for said in chatter(10, length=400):
            assert ann.tell(said["content"]) == [next(heard)]
        until(is_dropped)


def test_a_subscriber_that_stops_reading_holds_nothing_and_misses_nothing(sqlite):
    chat = sqlite.conversation("c")
    changes = chat.changes()
    assert next(changes).seq == 1
    for said in chatter(20):
        chat.append(said)
    with sqlite.database.outside_transactions() as connection:
        assert not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    assert [change.seq for change in changes] == list(range(2, 22))
