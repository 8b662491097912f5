import threading
import time

import pytest

from fanfold.errors import ContextOverflow, ModelError
from fanfold.models import Delta, Request, http, load
from support.fake_servers import HANG_UP, FakeOpenAI, FakeServer, Response, chunk, error, events

HELLO = Request([{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize(
    "trouble",
    [
        *(error(status, "Busy") for status in (408, 429, 500, 503, 529)),
        Response(b"<html>Bad gateway</html>", 502),
        Response({"error": {"code": 502, "message": "Provider returned error"}}),
        events([chunk(role="assistant"), {"error": {"type": "overloaded_error"}}]),
        HANG_UP,
    ],
)
def test_passing_trouble_is_retried(connect, ask, trouble):
    notices = []
    assert (
        ask(connect(FakeOpenAI(trouble, "Fine."), progress=notices.append)).message.text == "Fine."
    )
    assert "retrying" in notices[0].text


@pytest.mark.parametrize("header", [{"Retry-After": "0.2"}, {"retry-after-ms": "200"}])
def test_retry_after_is_obeyed(connect, ask, header):
    model, start = connect(FakeOpenAI(error(429, "Slow down", header))), time.monotonic()
    ask(model)
    assert time.monotonic() - start >= 0.2


def test_retries_end(connect, ask):
    server = FakeOpenAI(default=error(503, "Still busy"))
    with pytest.raises(ModelError, match="HTTP 503: Still busy"):
        ask(connect(server))
    assert len(server.requests) == http.RETRIES + 1


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        (error(400, "Bad role"), "Bad role"),
        (error(402, "Insufficient credit"), "Insufficient credit"),
        (error(429, "No money", code="insufficient_quota"), "No money"),
        (error(429, "Tomorrow", {"Retry-After": "86400"}), "try again in 86400 s"),
        (Response(b"<html>Welcome</html>"), "other than a JSON object"),
        (Response({"choices": "nonsense"}), "malformed"),
        (Response(b""), "stopped before"),
        (events([b"data: {broken\n\n"]), "other than a JSON object"),
        (events([chunk(content="Half")]), "stopped before"),
        (events([chunk(content="Half"), b"data: [DONE]\n\n"]), "stopped before"),
        (events([chunk(content="Half"), {"error": {"code": 502, "message": "Lost"}}]), "Lost"),
        (events([chunk("error")]), "gave up"),
    ],
)
def test_lasting_trouble_and_trouble_after_output_are_not_retried(connect, ask, trouble, said):
    server = FakeOpenAI(trouble)
    with pytest.raises(ModelError, match=said):
        ask(connect(server))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("complaint", "sizes"),
    [
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 900, "n_ctx": 512}, (900, 512)),
        ("maximum context length is 512 tokens. Your messages resulted in 900 tokens", (900, 512)),
        ("maximum context length is 512 tokens. Your request has 900 input tokens", (900, 512)),
        ("maximum context length is 512 tokens (900 of text input, 9 in the output)", (900, 512)),
        ("prompt is too long: 900 tokens > 512 maximum", (900, 512)),
        ("input length and `max_tokens` exceed context limit: 500 + 90 > 512", (500, 512)),
        ("to keep is greater than the context length (n_keep: 900 >= n_ctx: 512)", (900, 512)),
        ("the prompt is longer than the context length", (None, None)),
        ({"message": "No", "metadata": {"error_type": "context_length_exceeded"}}, (None, None)),
    ],
)
@pytest.mark.parametrize("status", [200, 400, 500])
def test_every_form_of_overflow_is_recognised(connect, ask, complaint, sizes, status):
    with pytest.raises(ContextOverflow) as caught:
        ask(connect(FakeOpenAI(Response({"error": complaint}, status))))
    assert (caught.value.prompt_tokens, caught.value.window) == sizes


def test_a_server_that_is_down_is_named_without_its_password():
    with FakeServer() as stopped:
        pass
    with pytest.raises(ModelError, match=f"cannot reach {stopped.url}"):
        load("openai:test", base_url=stopped.url.replace("//", "//ann:secret@")).profile()


@pytest.mark.parametrize(("kind", "command"), [("ollama", "ollama serve"), ("llamacpp", "--port")])
def test_a_local_server_that_is_down_is_named_with_the_command_that_starts_it(kind, command):
    with FakeServer() as stopped:
        pass
    with pytest.raises(ModelError, match=f"nothing answers there. Start .*{command}"):
        load(f"{kind}:test", base_url=stopped.url).profile()


def test_a_key_that_the_server_echoes_is_masked(connect, ask):
    model = connect(FakeOpenAI(error(401, "Wrong key sk-test-1234")), api_key="sk-test-1234")
    with pytest.raises(ModelError, match=r"Wrong key \[key\] \(check the API key"):
        ask(model)


def test_silence_is_borne_long_and_never_retried(connect, ask, monkeypatch):
    assert http.PATIENCE > 600
    monkeypatch.setattr(http, "PATIENCE", 0.05)
    server = FakeOpenAI(lambda body: time.sleep(0.3) or "Late.")
    with pytest.raises(ModelError, match="sent nothing"):
        ask(connect(server))
    assert len(server.requests) <= 1


def test_text_arrives_at_once_and_closing_hangs_up(connect):
    hung_up = threading.Event()

    def endless():
        try:
            while True:
                yield chunk(content="More")
                time.sleep(0.01)
        finally:
            hung_up.set()

    stream = connect(FakeOpenAI(lambda body: events(endless()))).stream(HELLO)
    assert next(stream) == Delta("More")
    stream.close()
    assert hung_up.wait(5)


def test_loopback_bypasses_the_proxy(connect, ask, monkeypatch):
    with FakeServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.root)
        monkeypatch.setenv("no_proxy", "")
        ask(connect(FakeOpenAI()))
    assert proxy.calls == []
