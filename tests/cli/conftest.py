import json

import pytest

from cli.running import SAID, run
from support.fake_servers import FakeOpenAI


@pytest.fixture
def transcript(tmp_path):
    path = tmp_path / "talk.jsonl"
    path.write_text("".join(json.dumps(message) + "\n" for message in SAID))
    return path


@pytest.fixture
def imported(transcript):
    assert (
        "Imported 121 messages" in run("import", transcript, "--into", "c", "--budget", 800).stdout
    )


@pytest.fixture
def server(monkeypatch):
    with FakeOpenAI() as server:
        monkeypatch.setenv("FANFOLD_MODEL", "openai:test")
        monkeypatch.setenv("FANFOLD_BASE_URL", server.url)
        yield server
