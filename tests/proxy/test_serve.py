"""The command itself, and the official SDKs against the real embedded model."""

import json
from itertools import chain

import anthropic
import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

import fanfold
from fanfold.errors import ModelError
from fanfold.models.weights import find
from fanfold.store import keys
from support.fake_servers import error
from support.proxied import complete, served
from support.servers import unavailable
from support.talk import assistant, chatter, result, user

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
PAST = [{"role": m["role"], "content": m["content"]} for m in chatter(60)]
ASK = user("What is the weather in Oslo?")


def test_a_server_with_a_token_asks_for_it_and_links_to_its_receipts(tmp_path, upstream):
    options = ("--model", "openai:test", "--base-url", upstream.url, "--token", "the-token")
    with (
        served("--db", tmp_path / "a.db", "--budget", 500, *options) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
    ):
        assert complete(client, [user("Hi")], {"Authorization": "Bearer sk-a"}).status_code == 401
        assert upstream.requests == []
        client.headers["X-Fanfold-Token"] = "the-token"
        response = complete(client, [*PAST, user("Hi")], {"Authorization": "Bearer sk-a"})
        assert upstream.calls[-1].headers["Authorization"] == "Bearer sk-a"
        receipt = client.get(response.headers["x-fanfold-receipt"]).json()
        assert receipt["messages"] == upstream.requests[0]["messages"]
        assert client.get(response.headers["x-fanfold-window"]).status_code == 200


def test_each_link_leads_to_the_prompt_of_its_own_request(tmp_path, upstream):
    """Two chats open alike, and the first to ask is the last to be answered."""
    options = ("--model", "openai:test", "--base-url", upstream.url, "--token", "the-token")
    with (
        served("--db", tmp_path / "a.db", *options) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
    ):
        client.headers["X-Fanfold-Token"], links = "the-token", {}

        def ask(who):
            response = complete(client, [{"role": "system", "content": who}, user("Hello")])
            links[who] = response.headers.get("x-fanfold-receipt")

        upstream.replies += [lambda body: ask("Bob") or "To Ann.", "To Bob."]
        ask("Ann")
        for who, link in links.items():
            assert client.get(link).json()["messages"][0]["content"] == who

        upstream.replies.append(error(401, "No."))
        ask("Cy")
        failed = links["Cy"]
        ask("Cy")
        assert client.get(failed).status_code == 404


def test_only_the_token_spends_the_operators_money(tmp_path, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-operators")
    options = ("--model", "openai:test", "--base-url", upstream.url, "--db", tmp_path / "a.db")

    def keys_sent(client, **headers):
        response = complete(client, [user("Hi")], headers)
        return upstream.calls[-1].headers["Authorization"] if response.is_success else response

    with served(*options) as url, httpx2.Client(base_url=url, trust_env=False) as client:
        assert keys_sent(client) == "Bearer sk-the-operators", "a free model asks for nothing"
    with fanfold.open(tmp_path / "a.db") as store, store.database.writing() as connection:
        token = keys.key_for(connection, "operator")
    with (
        served(*options, "--price", 1, 2) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
    ):
        for refused in (keys_sent(client), keys_sent(client, Authorization="Bearer fanfold")):
            assert refused.status_code == 401
            assert "operator's token" in refused.text
        assert len(upstream.requests) == 1
        assert keys_sent(client, Authorization="Bearer sk-mine") == "Bearer sk-mine"
        assert keys_sent(client, Authorization=f"Bearer {token}") == "Bearer sk-the-operators"


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    try:
        find(REPO, lambda progress: None)
    except ModelError as error:
        unavailable(f"the model cannot be downloaded: {error}")
    path = tmp_path_factory.mktemp("proxy") / "embedded.db"
    options = ("--model", f"local:{REPO}", "--context-size", 2048, "--budget", 1400, "--threads", 1)
    with served("--db", path, *options) as url, fanfold.open(path) as store:
        yield url, store


def shown_how(round_trip):
    """A model this small calls a tool only by copying what it has seen."""
    return [*PAST, ASK, *chain.from_iterable(map(round_trip, "abcdef"))]


def assert_one_log_of_the_loop(store, history):
    chat = store.conversations()[-1]
    *_, call, outcome, answer = logged = chat.messages(abandoned=True)
    assert len(logged) == len(history) + 1
    assert (json.loads(call.tool_calls[0].arguments), outcome.text) == ({"city": "Oslo"}, "Snow.")
    receipt = chat.receipt(answer.id)
    assert "<ff:history" in str(receipt.prompt.messages)
    assert receipt.usage["prompt_tokens"] <= 1400


@pytest.mark.real_model
@pytest.mark.parametrize("streams", [True, False])
def test_the_openai_sdk_takes_a_tool_round_trip(embedded, streams):
    url, store = embedded
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    history = shown_how(
        lambda id_: [
            assistant(None, tool_calls=[{"id": id_, "type": "function", "function": function}]),
            result(id_, "Busy. Call again."),
        ]
    )

    def ask(**asked):
        asked |= {"model": "any", "messages": history, "tools": tools, "temperature": 0}
        with openai.OpenAI(base_url=f"{url}/v1", api_key=f"openai-{streams}") as client:
            if not streams:
                return client.chat.completions.create(**asked).choices[0].message
            state = ChatCompletionStreamState()
            for chunk in client.chat.completions.create(
                **asked, stream=True, stream_options={"include_usage": True}
            ):
                state.handle_chunk(chunk)
            return state.current_completion_snapshot.choices[0].message

    call = ask(tool_choice="required", parallel_tool_calls=False, max_tokens=60)
    outcome = {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "Snow."}
    history += [call.to_dict(), outcome]
    answer = ask(max_tokens=40)
    assert answer.content or answer.tool_calls
    assert_one_log_of_the_loop(store, history)


@pytest.mark.real_model
@pytest.mark.parametrize("streams", [True, False])
def test_the_anthropic_sdk_takes_a_tool_round_trip(embedded, streams):
    url, store = embedded
    use = {"type": "tool_use", "name": "weather", "input": {"city": "Oslo"}}
    history = shown_how(
        lambda id_: [
            assistant([use | {"id": id_}]),
            user([{"type": "tool_result", "tool_use_id": id_, "content": "Busy. Call again."}]),
        ]
    )
    asked = {
        "model": "any",
        "messages": history,
        "tools": [{"name": "weather", "input_schema": CITY}],
    }

    def ask(**options):
        options["extra_body"] = {"temperature": 0}
        if not streams:
            return client.messages.create(**asked, **options)
        with client.messages.stream(**asked, **options) as stream:
            return stream.get_final_message()

    with anthropic.Anthropic(base_url=url, api_key=f"anthropic-{streams}") as client:
        assert 100 < client.messages.count_tokens(**asked).input_tokens <= 1400
        call = ask(tool_choice={"type": "any"}, max_tokens=60)
        outcome = {"type": "tool_result", "tool_use_id": call.content[-1].id, "content": "Snow."}
        history += [assistant([block.to_dict() for block in call.content]), user([outcome])]
        assert ask(max_tokens=40).content  # Words, or the same call again.
    assert_one_log_of_the_loop(store, history)
