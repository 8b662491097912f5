"""A real Ollama and a real llama.cpp server, each running SmolLM2-135M on one thread."""

import json
from importlib import resources

import anthropic
import httpx2
import openai
import pytest

import fanfold
from fanfold.errors import ContextOverflow, ModelError
from fanfold.models import load
from fanfold.models.weights import find
from fanfold.proxy import Proxy
from support.model_servers import MODEL, llama_server, ollama_server
from support.proxied import listening
from support.servers import unavailable
from support.talk import assistant, calls, image, result, user

pytestmark = pytest.mark.real_model

WINDOW = 1024
QUESTION = "What is the capital of France?"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


@pytest.fixture(scope="module")
def weights():
    try:
        return find(MODEL, lambda progress: None).path
    except ModelError as error:
        unavailable(f"the model cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def ollama(weights, tmp_path_factory):
    with ollama_server(weights, tmp_path_factory.mktemp("ollama"), WINDOW) as url:
        yield url


@pytest.fixture(scope="module")
def llamacpp(weights):
    with llama_server(weights, resources.files("fanfold.models") / "chatml.jinja", WINDOW) as url:
        yield url


@pytest.fixture(scope="module", params=["ollama", "llamacpp"])
def model(request):
    url = request.getfixturevalue(request.param)
    with load(f"{request.param}:tiny", base_url=url, reply_tokens=32) as model:
        yield model


def test_a_turn(model, tmp_path):
    assert (model.profile().window, model.profile().window_known) == (WINDOW, True)
    with fanfold.open(tmp_path / "log.db") as store:
        reply = fanfold.ask(store.conversation("c"), QUESTION, model)
        assert "Paris" in reply.message.text


def test_a_tool_call(model, ask):
    """A model this small needs to be shown how."""
    history = []
    for city in ("Rome", "Oslo", "Lima"):
        function = {"name": "weather", "arguments": json.dumps({"city": city})}
        call = {"id": city, "type": "function", "function": function}
        history += [
            {"role": "user", "content": f"Weather in {city}?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": city, "content": "Sunny"},
            {"role": "assistant", "content": "Sunny."},
        ]
    done = ask(model, [*history, {"role": "user", "content": "Weather in Paris?"}], tools=TOOLS)
    (call,) = done.message.tool_calls
    assert (done.finish, call.name) == ("tool_calls", "weather")
    assert json.loads(call.arguments) == {"city": "Paris"}


def test_a_prompt_that_is_slightly_too_long_is_refused_and_not_cut(model, ask):
    turns = [{"role": role, "content": "word " * 110} for role in ("user", "assistant") * 5]
    with pytest.raises(ContextOverflow):
        ask(model, turns[:-1])


def test_a_reply_stops_at_its_limit(model, ask):
    done = ask(model, "Tell me a long story.", max_tokens=2)
    assert (done.finish, done.usage.reply_tokens) == ("length", 2)


def chat_completions(url, messages):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="fanfold", max_retries=0) as client:
        chunks = client.chat.completions.create(
            model="any", messages=messages, max_completion_tokens=12, stream=True
        )
        return "".join(choice.delta.content or "" for c in chunks for choice in c.choices)


def responses(url, messages):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="fanfold", max_retries=0) as client,
        client.responses.stream(model="any", input=messages, max_output_tokens=16) as stream,
    ):
        *_, last = stream
        assert last.type in ("response.completed", "response.incomplete")
        return last.response.output_text


def anthropic_messages(url, messages):
    with (
        anthropic.Anthropic(base_url=url, api_key="fanfold", max_retries=0) as client,
        client.messages.stream(model="any", messages=messages, max_tokens=12) as stream,
    ):
        return stream.get_final_text()


@pytest.mark.parametrize("send", [chat_completions, responses, anthropic_messages])
def test_the_proxy_fits_a_history_of_several_windows_in_each_format(model, tmp_path, send):
    said = [f"Note {number}: the shelf holds {number} jars of honey." for number in range(200)]
    messages = [
        {"role": ("user", "assistant")[number % 2], "content": text}
        for number, text in enumerate([*said, QUESTION])
    ]
    with fanfold.open(tmp_path / "log.db") as store:
        with listening(Proxy(store, model, budget=300)) as url:
            answer = send(url, messages)
        (chat,) = store.conversations()
        assert answer.strip()
        assert [message.text for message in chat] == [*said, QUESTION, answer]


@pytest.mark.parametrize(
    "spec",
    [
        "ollama:library/tiny",
        "ollama:registry.ollama.ai/library/TINY:latest",
        "anthropic:tiny:local",
    ],
)
def test_any_spelling_of_an_ollama_model_finds_its_window(ollama, spec):
    with load(spec, base_url=ollama) as model:
        assert model.profile().window == WINDOW


def test_a_missing_ollama_model_is_explained(ollama):
    with load("ollama:absent", base_url=ollama) as model, pytest.raises(ModelError) as caught:
        model.profile()
    assert "ollama pull absent" in str(caught.value)


def test_ollama_keeps_the_models_own_sampling_and_tells_its_odds(ollama, ask):
    with load("ollama:tiny", base_url=ollama, reply_tokens=8) as model:
        assert len({ask(model, "Invent a name.").message.text for _ in range(3)}) == 1
        (token, odds), *_ = ask(model, QUESTION, logprobs=True).logprobs
        assert token == max(odds, key=odds.get)


def test_ollamas_window_can_be_raised_and_one_client_does_not_mislead_the_next(ollama, ask):
    with load("ollama:tiny", base_url=ollama, context_size=2048, reply_tokens=1) as model:
        ask(model)
        (loaded,) = model.transport.probe("/api/ps")["models"]
        assert loaded["context_length"] == model.profile().window == 2048
    with load("ollama:tiny", base_url=ollama) as model:
        assert model.profile().window == WINDOW


def test_llamacpp_is_found_to_have_anthropics_format(llamacpp):
    with load("openai:tiny", base_url=llamacpp) as model:
        assert model.wire_format("anthropic") == "anthropic"


STRICT = """
{%- set order = namespace(expected="user") -%}
{%- for message in messages -%}
    {%- if message.role == "system" and not loop.first -%}
        {{- raise_exception("Only the first turn may be the system's.") -}}
    {%- elif message.role in ("user", "assistant") and not message.tool_calls -%}
        {%- if message.role != order.expected -%}
            {{- raise_exception("Users and assistants must take turns.") -}}
        {%- endif -%}
        {%- set order.expected = "assistant" if message.role == "user" else "user" -%}
    {%- endif -%}
{%- endfor -%}
"""


@pytest.fixture(scope="module")
def strict(weights, tmp_path_factory):
    """With a template as strict as Qwen's and Mistral's together."""
    template = tmp_path_factory.mktemp("strict") / "strict.jinja"
    usual = resources.files("fanfold.models") / "chatml.jinja"
    template.write_text(STRICT + usual.read_text())
    with llama_server(weights, template, WINDOW) as url:
        late = [user("Hello"), {"role": "system", "content": "Be brief."}]
        refused = httpx2.post(f"{url}/chat/completions", json={"messages": late}, trust_env=False)
        assert "Only the first turn" in refused.text
        yield url


def opening(route):
    """Several system entries, and a person who speaks straight after a result with an image."""
    rules, platform = "Be brief.", {"role": "system", "content": "Platform: linux"}
    url = image(9)["image_url"]["url"]
    if route == "messages":
        picture = {"type": "image", "source": {"type": "url", "url": url}}
        use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        seen = {"type": "tool_result", "tool_use_id": "a", "content": [picture]}
        return {"system": rules}, [user("Look."), platform, assistant([use]), user([seen])]
    start = [{"role": "developer", "content": rules}, platform, user("Look.")]
    if route == "responses":
        use = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
        picture = {"type": "input_image", "image_url": url}
        return {}, [
            *start,
            use,
            {"type": "function_call_output", "call_id": "a", "output": [picture]},
        ]
    return {}, [*start, calls("a"), result("a")]


@pytest.mark.parametrize("notes", [0, 100], ids=["whole", "folded"])
@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
@pytest.mark.parametrize("spec", ["llamacpp:tiny", "anthropic:tiny"])
def test_a_strict_template_takes_each_format(strict, tmp_path, spec, route, notes):
    fields, turns = opening(route)
    for number in range(notes):
        turns += [user(f"The shelf holds {number} jars of honey."), assistant("Noted.")]
    names = ("input", "max_output_tokens") if route == "responses" else ("messages", "max_tokens")
    body = fields | dict(zip(names, ([*turns, user(QUESTION)], 8), strict=True))
    with (
        load(spec, base_url=strict if spec.startswith("llama") else strict[:-3]) as model,
        fanfold.open(tmp_path / "log.db") as store,
        listening(Proxy(store, model, budget=400)) as url,
    ):
        answer = httpx2.post(f"{url}/v1/{route}", json=body, trust_env=False, timeout=60)
        assert answer.status_code == 200, answer.text
        (chat,) = store.conversations()
        assert (chat.messages()[-1].role, chat.status().folds > 0) == ("assistant", notes > 0)
