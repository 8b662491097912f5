from contextlib import ExitStack

import pytest

from fanfold.models import Request, http, load


@pytest.fixture(autouse=True)
def no_keys_and_short_pauses(monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "OPENROUTER", "OLLAMA", "LLAMA"):
        for suffix in ("API_KEY", "BASE_URL", "HOST"):
            monkeypatch.delenv(f"{vendor}_{suffix}", raising=False)
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.001)


@pytest.fixture
def connect():
    """Start a fake server, and return a model that talks to it."""
    with ExitStack() as stack:

        def connect(server, spec="openai:test", **options):
            url = stack.enter_context(server).url
            return stack.enter_context(load(spec, base_url=url, **options))

        yield connect


@pytest.fixture
def ask():
    """Send some text or a list of messages, and return the completion."""

    def ask(model, said="Hi", **options):
        messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
        *deltas, completion = model.stream(Request(messages, **options))
        assert "".join(delta.text for delta in deltas) == completion.message.text
        return completion

    return ask
