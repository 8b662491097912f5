"""What the 135M model cannot show. The rest is in test_real_servers.py."""

import pytest

from fanfold.errors import InvalidInput, ModelError
from fanfold.models.failures import UnparsedCall
from support.fake_servers import FakeOllama, FakeOpenAI, Response, json_lines


def call(call_id, arguments):
    return {"id": call_id, "type": "function", "function": {"name": "look", "arguments": arguments}}


def picture(url):
    parts = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": url}}]
    return {"role": "user", "content": parts}


@pytest.mark.parametrize("kind", ["ollama", "openai", "anthropic"])
def test_each_request_sets_its_window_and_forbids_truncation(connect, ask, kind):
    ask(connect(server := FakeOllama(window=2048), f"{kind}:test"))
    (sent,) = server.requests
    assert sent["options"] == {"num_ctx": 2048, "num_predict": 512}
    assert sent["truncate"] is sent["shift"] is False


@pytest.mark.parametrize(
    ("asked", "window", "setting"), [(32768, 32768, "--context-size"), (10**6, 131072, "--model")]
)
def test_the_window_can_be_raised_as_far_as_the_trained_size(connect, asked, window, setting):
    profile = connect(server := FakeOllama(), "ollama:test", context_size=asked).profile()
    assert (profile.window, server.loaded) == (window, False)
    assert profile.window_setting.startswith(setting)


def test_a_cloud_model_has_its_trained_window(connect):
    assert connect(FakeOllama(), "ollama:test:120b-cloud").profile().window == 131072


def test_history_is_put_in_ollamas_terms(connect, ask):
    calls = [call("a", '{"at": "sky"}'), call("b", '{"at": "s')]
    history = [
        {"role": "developer", "content": "Be brief."},
        picture("data:image/png;base64,AAAA"),
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Blue"}]},
    ]
    server = FakeOllama(capabilities=("completion", "tools", "vision"))
    ask(connect(server, "ollama:test"), history, thinking=False)
    system, user, assistant, result = server.requests[0]["messages"]
    assert (system["role"], server.requests[0]["think"]) == ("system", False)
    assert user == {"role": "user", "content": "Look.", "images": ["AAAA"]}
    assert assistant["thinking"] == "Hm."
    sent = [made["function"]["arguments"] for made in assistant["tool_calls"]]
    assert sent == [{"at": "sky"}, {"arguments": '{"at": "s'}]
    assert result == {"role": "tool", "content": "Blue", "tool_call_id": "a", "tool_name": "look"}


def test_an_image_by_address_is_refused_and_not_dropped(connect, ask):
    server = FakeOllama(capabilities=("completion", "vision"))
    with pytest.raises(InvalidInput, match="base64 images"):
        ask(connect(server, "ollama:test"), [picture("https://example.org/a.png")])


def test_thinking_and_parallel_calls_come_back_apart(connect, ask):
    said = {"reasoning": "Both, then.", "tool_calls": [call("", '{"at": 1}'), call("", "{}")]}
    done = ask(connect(FakeOllama(said), "ollama:test"))
    assert (done.finish, done.message.thinking) == ("tool_calls", {"reasoning": "Both, then."})
    assert [made.arguments for made in done.message.tool_calls] == ['{"at": 1}', "{}"]
    assert len({made.given_id for made in done.message.tool_calls}) == 2


@pytest.mark.parametrize(
    ("ending", "kind", "said"),
    [
        ([{"error": "error parsing tool call: raw='{'"}], UnparsedCall, "parsing tool call"),
        ([{"error": "model runner has unexpectedly stopped"}], ModelError, "runner has"),
        ([], ModelError, "before the reply was finished"),
    ],
)
def test_a_failure_in_mid_reply_keeps_its_cause(connect, ask, ending, kind, said):
    server = FakeOllama(json_lines([{"message": {"thinking": "Hm"}}, *ending]))
    with pytest.raises(kind, match=said):
        ask(connect(server, "ollama:test"))


def test_a_model_that_cannot_think_is_not_asked_again(connect, ask):
    server = FakeOllama(Response({"error": '"test" does not support thinking'}, 400))
    model = connect(server, "ollama:test", thinking=True)
    ask(model), ask(model)
    assert [sent.get("think") for sent in server.requests] == [True, None, None]


def test_a_server_that_only_imitates_ollamas_listing_keeps_its_own_format(connect, ask):
    server = FakeOpenAI()
    server.routes["GET /api/ps"] = {"models": []}
    assert ask(connect(server)).message.text == "OK."


def test_a_clients_own_sampling_and_format_are_passed_on(connect, ask):
    shape = {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}}
    model = connect(server := FakeOllama(), "ollama:test", temperature=1)
    ask(model, options={"temperature": 0, "stop": "END", "response_format": shape})
    (sent,) = server.requests
    assert (sent["options"]["temperature"], sent["options"]["stop"]) == (0, ["END"])
    assert sent["format"] == {"type": "object"}


@pytest.mark.parametrize(
    ("family", "asked", "sent"),
    [
        ("gptoss", {"thinking": True, "effort": "xhigh"}, "high"),
        ("gptoss", {"thinking": False}, "low"),
        ("qwen3", {"thinking": True, "effort": "high"}, True),
    ],
)
def test_effort_goes_only_to_a_model_that_takes_levels(connect, ask, family, asked, sent):
    server = FakeOllama()
    server.routes["POST /api/show"] = {"model_info": {"general.architecture": family}}
    ask(connect(server, "ollama:test"), **asked)
    assert server.requests[0]["think"] == sent
