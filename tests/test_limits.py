"""Real use is well within each limit, and past one the refusal is clear and takes little memory."""

import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx2
import pytest

import fanfold
from fanfold import limits, transcripts
from fanfold.models import Request, load
from fanfold.web import server
from support.fake_servers import FakeOpenAI, Response
from support.proxied import Upstream, proxied
from support.rooms import Site
from support.servers import until
from support.talk import assert_sound, calls, result, user

MEMORY_CAP = 600_000_000


@pytest.fixture
def store(tmp_path):
    with fanfold.open(tmp_path / "s.db") as store:
        yield store


def nested(depth):
    return "[" * depth + "]" * depth


def test_a_message_may_hold_several_large_images_but_not_just_any_size(store):
    chat = store.conversation("c")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4_000_000}}
    chat.append(user([image] * 2))
    for large in ("x" * (limits.MESSAGE + 1), user([image] * 8)):
        with pytest.raises(fanfold.InvalidInput, match="may have 32,000,000 characters"):
            chat.append(large)
    assert len(chat.messages()) == 1


def test_nesting_is_refused_before_it_can_spoil_the_log(store):
    chat, deep = store.conversation("c"), json.loads(nested(600))
    chat.append(user("Fine", extra=json.loads(nested(90))))
    with pytest.raises(fanfold.InvalidInput, match="more than 100 levels"):
        chat.append(user("Deep", extra=deep))
    with pytest.raises(fanfold.InvalidInput, match="more than 100 levels"):
        store.conversation("c", tools=[{"function": {"name": "t", "parameters": deep}}])
    chat.extend([calls("a", arguments=f'{{"x": {nested(900)}}}'), result("a")])
    assert_sound(chat.prompt())


def capped(*arguments):
    """What a command that is refused says, under a cap on its memory."""
    run = subprocess.run(
        [sys.executable, "-m", "fanfold", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    return run.stderr


@pytest.mark.parametrize(
    ("opening", "size", "command", "cause"),
    [
        (b'{"role": "user"', limits.DOCUMENT + 100_000, ["import", "--into=c"], "a line of"),
        (b"[\n{\n" * 200, limits.FILE + 1, ["import", "--into=c"], "import it in parts"),
        (b"budget = 1", limits.FILE, ["list", "--config"], "may have 1,000,000 bytes"),
    ],
    ids=["line", "file", "settings"],
)
def test_a_huge_file_is_refused_unread(tmp_path, opening, size, command, cause):
    with (path := tmp_path / "huge").open("wb") as file:
        file.write(opening)
        file.truncate(size)  # Sparse, so it takes no disk.
    assert cause in capped(*command, path)


def read(path, text):
    path.write_text(text)
    problems = []
    return [m.text for m in transcripts.read(path, on_problem=problems.append)], problems


def test_lines_are_streamed_but_a_document_must_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT", 1000)
    monkeypatch.setattr(limits, "MESSAGE", 100)
    said = [user("Hello")] * 50 + [user("x" * 101), user("Bye")]
    texts, (problem,) = read(tmp_path / "t", "\n".join(map(json.dumps, said)))
    assert len(texts) == 51
    assert str(problem).startswith("line 51: a message may have 100 characters")
    with pytest.raises(fanfold.InvalidInput, match="is one JSON document and has more than"):
        read(tmp_path / "t", json.dumps(said, indent=1))


def test_a_line_of_nothing_but_damage_is_given_up(tmp_path):
    lines = [json.dumps(user("Hello")), '{"' * 100_000, json.dumps(user("Bye"))]
    texts, problems = read(tmp_path / "t", "\n".join(lines))
    assert texts == ["Hello", "Bye"]
    assert str(problems[-1]) == "line 2: too damaged to read any further"


def test_the_proxy_refuses_what_is_too_large_or_too_deep(store, monkeypatch):
    assert limits.REQUEST > 3 * 32 * 2**20
    monkeypatch.setattr(limits, "REQUEST", 10_000)
    monkeypatch.setattr(limits, "MESSAGE", 1000)
    hello = '"messages": [{"role": "user", "content": "Hi"'
    refusals = [
        (b" " * 20_000, 413, "may have 10,000 bytes"),
        (iter([b" " * 5000] * 4), 413, "may have 10,000 bytes"),
        (json.dumps({"messages": [user("x" * 1001)]}), 400, "may have 1,000 characters"),
        (f'{{{hello}, "x": {nested(200)}}}]}}', 400, "100 levels"),
        (f'{{{hello}}}], "x": {nested(200)}}}', 400, "100 levels"),
        (nested(4000), 400, "100 levels"),
    ]
    with Upstream() as upstream, proxied(store, upstream) as client:
        for body, status, cause in refusals:
            response = client.post("/v1/chat/completions", content=body)
            assert response.status_code == status
            assert cause in response.json()["error"]["message"]
    assert upstream.requests == store.conversations() == []


def test_a_model_that_never_stops_is_cut_off(monkeypatch):
    monkeypatch.setattr(limits, "REPLY", 10_000)
    with (
        FakeOpenAI(Response(b"data: " + b"x" * 20_000)) as upstream,
        load("openai:test", base_url=upstream.url) as model,
        pytest.raises(fanfold.ModelError, match="more than 10,000 bytes"),
    ):
        list(model.stream(Request([user("Hi")])))


def test_requests_are_limited_and_health_is_still_answered(store, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 3)
    monkeypatch.setattr(server, "_SPARE", 5)
    with Site(store) as site:

        def get(path):
            return httpx2.get(site.url + path, trust_env=False, verify=False)

        guest = site.guest()
        with ExitStack() as held:
            for _ in range(3):
                held.enter_context(guest.events())
            refused = get("/api/rooms")
            assert (refused.status_code, refused.json()["error"]["rule"]) == (503, "connections")
            assert "store" in get("/health").json()
            for _ in range(5):
                held.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            assert get("/health").status_code == 503
        until(lambda: get("/api/rooms").is_success)


@pytest.mark.parametrize(
    ("end", "status"), [(b"", 400), (b"\r\n\r\n", 431)], ids=["endless", "large"]
)
def test_headers_must_be_small(store, monkeypatch, end, status):
    monkeypatch.setattr(server, "HEAD_BYTES", 1000)
    with Site(store) as site, socket.create_connection(("127.0.0.1", site.port), 20) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nCookie: " + b"x" * 2000 + end)
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 %d" % status)


@pytest.mark.parametrize("first", [b"", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"])
def test_a_client_that_is_slow_with_its_headers_is_dropped(store, monkeypatch, first):
    monkeypatch.setattr(server, "HEAD_SECONDS", 0.5)
    with Site(store) as site, socket.create_connection(("127.0.0.1", site.port), 4) as client:
        client.sendall(first + b"GET / HTTP/1.1\r\nHo")
        assert client.makefile("rb").read().count(b"HTTP/1.1 200") == bool(first)
