import subprocess
import sys

import pytest

from fanfold import models
from fanfold.errors import ContextOverflow, InvalidInput, ModelError
from fanfold.models import Request, ScriptedModel, Usage, load
from support.fake_servers import FakeOllama, FakeOpenAI, FakeServer


def test_the_public_names():
    records = {"Completion", "Delta", "Profile", "Progress", "Request", "Usage"}
    assert set(models.__all__) == {"load", "Model", "ScriptedModel", *records}


def test_importing_and_loading_are_cheap():
    script = """
import sys, fanfold.models
assert "httpx2" not in sys.modules
fanfold.models.load(), fanfold.models.load("ollama:test")
assert not {"xllamacpp", "gguf", "numpy", "huggingface_hub", "genai_prices"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_loading_contacts_nothing(connect):
    server = FakeOpenAI()
    assert connect(server, "ollama:qwen3:8b").name == "ollama:qwen3:8b"
    assert server.calls == []


@pytest.mark.parametrize(
    ("spec", "options", "said"),
    [
        ("none", {}, "no model is configured"),
        ("gpt-4o", {}, "openai:NAME"),
        ("openai:", {}, "openai:NAME"),
        ("local:", {}, "local:REPO_OR_FILE"),
        ("openai:gpt-4o", {}, "set OPENAI_API_KEY"),
        ("openai:x", {"base_url": "localhost:1/v1"}, "base URL"),
        ("ollama:x", {"base_url": "http://localhost:port"}, "base URL"),
        ("ollama:x", {"api_key": "two\nlines"}, "API key"),
        (None, {"base_url": "http://localhost:1/v1"}, "needs a --model"),
        (None, {"top_p": 2}, "--top-p"),
        (None, {"temperature": float("nan")}, "--temperature"),
        (None, {"reply_tokens": 0}, "--reply-tokens"),
    ],
)
def test_bad_choices_are_explained(spec, options, said):
    with pytest.raises((InvalidInput, ModelError), match=said):
        load(spec, **options)


@pytest.mark.parametrize(
    ("kind", "sent"), [("openai", "Bearer sk-openai"), ("ollama", None), ("openrouter", None)]
)
def test_a_key_goes_only_with_its_own_prefix(connect, ask, monkeypatch, kind, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai\n")
    server = FakeOpenAI()
    ask(connect(server, f"{kind}:test"))
    assert {call.headers["Authorization"] for call in server.calls} == {sent}


def test_one_vendors_key_does_not_serve_for_another(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    with pytest.raises(ModelError, match="OPENROUTER_API_KEY"):
        load("openai:test", base_url="https://openrouter.ai/api/v1")


def test_a_key_set_beside_a_url_stays_with_it(connect, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-gateway")
    with FakeServer() as gateway:
        monkeypatch.setenv("OPENAI_BASE_URL", gateway.url.replace("127.0.0.1", "localhost"))
        other = FakeOpenAI()
        ask(connect(other))
        with load("openai:test") as model:
            model.profile()
    assert other.calls[-1].headers["Authorization"] is None
    assert gateway.calls[-1].headers["Authorization"] == "Bearer sk-gateway"


def test_ollama_host_is_honoured(monkeypatch):
    with FakeOllama(window=2048) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.root.removeprefix("http://"))
        with load("ollama:test") as model:
            assert model.profile().window == 2048


def test_a_script_is_followed_to_its_end(ask):
    calling = {"tool_calls": [{"id": "a", "function": {"name": "look", "arguments": "{}"}}]}
    model = ScriptedModel(["One  two ", calling, ModelError("Down")])
    assert ask(model).message.text == "One  two "
    assert ask(model).finish == "tool_calls"
    for said in ("Down", "no reply left"):
        with pytest.raises(ModelError, match=said):
            ask(model)
    assert len(model.requests) == 4


def test_a_scripted_model_with_a_tokenizer_counts_and_overflows(ask):
    def echo(request: Request):
        return request.messages[-1]["content"]

    model = ScriptedModel(echo, window=20, reply_tokens=5, tokenizer=len, price_per_token=0.5)
    assert ask(model, "x" * 15).usage == Usage(15, 15, None, 15.0)
    with pytest.raises(ContextOverflow) as caught:
        ask(model, "x" * 16)
    assert (caught.value.prompt_tokens, caught.value.window) == (16, 20)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("ollama.com", "https://ollama.com/v1"),
        (":11434", "http://127.0.0.1:11434/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ('"box/path"', "http://box:11434/path/v1"),
        ("https://gpu.example.org", "https://gpu.example.org/v1"),
        ("http://localhost:11434/api/", "http://localhost:11434/v1"),
        ("http://ann:secret@box:8080/v1", "http://box:8080/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_API_KEY", "made-up")
    assert load("ollama:a").transport.url == load("ollama:a", base_url=host).transport.url == url


@pytest.mark.parametrize("host", ["http://ollama.com", "ollama.com:80", "gpu.example.org"])
def test_a_key_goes_to_a_public_host_unencrypted_only_if_that_is_written_out(monkeypatch, host):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_API_KEY", "made-up")
    with pytest.raises(InvalidInput, match="unencrypted"):
        load("ollama:a")


@pytest.mark.parametrize(
    ("host", "options", "dollars"),
    [
        ("llm.example.org", {"api_key": "made-up"}, 180),
        ("llm.example.org", {"api_key": "made-up", "price": (1, 2)}, 3),
        ("llm.example.org", {"api_key": "made-up", "price": (0, 0)}, 0),
        ("llm.example.org", {}, 0),
        ("192.168.1.9", {"api_key": "made-up"}, 0),
        ("gpu.local", {"api_key": "made-up"}, 0),
    ],
)
def test_a_keyed_public_model_is_free_only_if_the_user_says_so(monkeypatch, host, options, dollars):
    model = load("openai:unheard-of", base_url=f"https://{host}/v1", **options)
    monkeypatch.setattr(model.transport, "probe", lambda *args, **kwargs: {})  # Contact nothing.
    assert model.worst_case(10**6, 10**6) == pytest.approx(dollars)
