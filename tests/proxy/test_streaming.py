"""Bytes go on as they come, silence is filled, and a hang-up reaches the upstream."""

import json
import socket
import threading
from types import SimpleNamespace

import pytest

from fanfold.proxy import keep_alive
from support.fake_servers import Response, chunk, error, events
from support.proxied import complete, logs
from support.talk import user

ASK = {"model": "test", "messages": [user("Hi")], "stream": True}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(keep_alive, "STREAM_SILENCE", 0.05)
    monkeypatch.setattr(keep_alive, "BODY_SILENCE", 0.05)


def test_each_event_arrives_before_the_next_is_written(sqlite, connect, upstream):
    seen = threading.Event()

    def slowly():
        yield chunk(content="One")
        assert seen.wait(10)
        yield from (chunk("stop", content=" two"), b"data: [DONE]\n\n")

    upstream.replies.append(events(slowly()))
    with connect(sqlite).stream("POST", "/v1/chat/completions", json=ASK) as response:
        for line in response.iter_lines():
            seen.set()
            if line == "data: [DONE]":
                assert logs(sqlite) == [["Hi", "One two"]]
    assert logs(sqlite) == [["Hi", "One two"]]


def test_a_stream_is_passed_on_byte_for_byte_however_it_is_cut(sqlite, connect, upstream):
    first = json.dumps(chunk("stop", content="data: [DONE] é") | {"novel": 1}, ensure_ascii=False)
    sent = f": hello\r\n\r\ndata:{first}\r\n\r\ndata: [DONE]\r\n\r\n".encode()
    upstream.replies.append(events(sent[start : start + 7] for start in range(0, len(sent), 7)))
    assert complete(connect(sqlite), [user("Hi")], stream=True).content == sent
    assert logs(sqlite) == [["Hi", "data: [DONE] é"]]


@pytest.mark.parametrize(
    ("path", "streams", "filler"),
    [
        ("chat/completions", True, b": "),
        ("messages", True, b"event: ping"),
        ("messages", False, b" "),
    ],
)
@pytest.mark.parametrize("reply", ["Late.", error(529, "Overloaded")])
def test_a_slow_first_token_is_kept_alive(
    sqlite, connect, upstream, impatient, path, streams, filler, reply
):
    waited = threading.Event()
    upstream.replies.append(lambda body: waited.wait(10) and reply)
    with connect(sqlite).stream("POST", f"/v1/{path}", json=ASK | {"stream": streams}) as response:
        pieces = response.iter_bytes()
        assert all(next(pieces).startswith(filler) for _ in range(3))
        waited.set()
        rest = b"".join(pieces).decode()
    assert ("Late." if reply == "Late." else '{"error": {"message": "Overloaded"}}') in rest
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("begun", [b"", b"HTTP/1.1 200 OK\r\n\r\ndata: {}\n\n"])
def test_a_hang_up_cancels_the_call_even_in_silence(sqlite, connect, begun):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        upstream = SimpleNamespace(url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        address = connect(sqlite, upstream, spec="llamacpp:test").base_url
        body = json.dumps(ASK)
        with socket.create_connection((address.host, address.port)) as client:
            head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}"
            client.sendall(f"{head}\r\n\r\n{body}".encode())
            while (call := silent.accept()[0]).recv(4096).startswith(b"GET"):
                call.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")
                call.close()
            call.sendall(begun)
            assert not begun or client.recv(4096).startswith(b"HTTP/1.1 200")
        with call:
            call.settimeout(5)
            while call.recv(4096):  # Times out unless the proxy closes its end.
                pass
    assert logs(sqlite) == [["Hi"]]


def test_a_stream_that_breaks_says_so_and_logs_no_reply(sqlite, connect, upstream):
    broken = events([chunk(content="Half")])
    upstream.replies.append(Response(broken.body, headers=broken.headers | {"Content-Length": 999}))
    text = complete(connect(sqlite, spec="openai:gpt-4o"), [user("Hi")], stream=True).text
    first, last = (json.loads(line[5:]) for line in text.splitlines() if line)
    assert (first, last["error"]["code"]) == (chunk(content="Half"), "upstream")
    assert logs(sqlite) == [["Hi"]]
    assert 0 < sqlite.spent_today() < 0.001
