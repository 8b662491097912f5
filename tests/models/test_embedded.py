import os
import signal
import subprocess
import sys

import httpx2
import pytest

from fanfold.errors import ContextOverflow, ModelError
from fanfold.models import Request, load
from fanfold.models.weights import find

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module")
def weights():
    try:
        return find(REPO, lambda progress: None)
    except ModelError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def model(weights):
    with load(
        f"local:{REPO}", context_size=1024, temperature=0, reply_tokens=16, threads=1
    ) as model:
        yield model


@pytest.mark.real_model
def test_it_answers_counts_exactly_and_reuses_its_cache(model, ask):
    first = ask(model, QUESTION)
    assert "Paris" in first.message.text
    assert first.usage.prompt_tokens == model.count(Request(QUESTION))
    second = ask(model, [*QUESTION, first.message.as_openai(), *QUESTION])
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert second.usage.cost == model.worst_case(1000, 1000) == 0


@pytest.mark.real_model
def test_its_profile_is_what_was_loaded(model):
    profile = model.profile()
    assert (profile.window, profile.default_budget, profile.images) == (1024, 1008, False)
    assert profile.tokenizer("Hello world") == 2
    assert profile.tokenizer("<|im_end|>") > 1


@pytest.mark.real_model
def test_overflow_carries_the_sizes(model, ask):
    with pytest.raises(ContextOverflow) as caught:
        ask(model, "word " * 2000)
    assert caught.value.prompt_tokens > 2000
    assert caught.value.window == 1024


@pytest.mark.real_model
def test_the_template_shows_tools_calls_and_results(model):
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"at": 1}'}}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Paris"},
    ]
    server = model.client().transport
    prompt = server.ask("/apply-template", {"messages": messages, "tools": [TOOL]})["prompt"]
    assert '<tools>\n{"type": "function"' in prompt
    assert '<tool_call>\n{"name": "look", "arguments": {"at": 1}}\n</tool_call>' in prompt
    assert "<tool_response>\nParis\n</tool_response>" in prompt


@pytest.mark.real_model
def test_its_port_needs_the_key(model):
    url = model.client().transport.url
    assert url.startswith("http://127.0.0.1:")
    answer = httpx2.post(f"{url}/chat/completions", json={"messages": QUESTION}, trust_env=False)
    assert answer.status_code == 401


@pytest.mark.real_model
def test_a_file_runs_with_a_window_no_larger_than_it_was_trained_for(weights):
    with load(f"local:{weights.path}", context_size=9000) as model:
        assert model.profile().window == 8192


@pytest.mark.real_model
def test_ctrl_c_is_ordinary_and_the_exit_is_quiet_even_mid_reply(weights):
    script = f"""
import signal, time
from fanfold.models import Request, load
signal.signal(signal.SIGINT, signal.default_int_handler)
model = load("local:{REPO}", threads=1)
stream = model.stream(Request([{{"role": "user", "content": "Tell a long story."}}]))
try:
    next(stream)
    print("started", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    print("interrupted")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20) == ("interrupted\n", "")
    assert process.returncode == 0


def test_a_damaged_file_is_one_clear_error(tmp_path, capfd):
    path = tmp_path / "broken.gguf"
    path.write_bytes(b"GGUF" + b"x" * 100)
    with pytest.raises(ModelError, match=r"cannot load .*broken\.gguf"):
        load(f"local:{path}").profile()
    assert capfd.readouterr() == ("", "")
