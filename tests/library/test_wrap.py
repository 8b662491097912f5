"""The vendors' real clients, wrapped, against loopback servers."""

import asyncio
import json
import threading

import anthropic
import httpx2
import openai
import pytest

import fanfold
from support.fake_servers import FakeOpenAI, chunk, error, events, prompt_size
from support.vendor import Vendor

FACT = "My spare key is under the blue pot."
OLD = [
    {
        "role": "assistant" if n % 2 else "user",
        "content": f"Reading {n} is {n * 37}." if n else FACT,
    }
    for n in range(100)
]
QUESTION = {"role": "user", "content": "Where is my spare key?"}


@pytest.fixture
def vendor():
    with Vendor() as server:
        yield server


def client_for(server, **options):
    return openai.OpenAI(base_url=server.url, api_key="sk-test", max_retries=0, **options)


@pytest.mark.parametrize("wire", ["openai", "anthropic", "responses"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_whole_history_becomes_a_prompt_that_fits(chat, vendor, wire, streams, is_async):
    sdk, name, url = (
        (anthropic, "Anthropic", vendor.root)
        if wire == "anthropic"
        else (openai, "OpenAI", vendor.url)
    )
    kind = getattr(sdk, "Async" * is_async + name)
    client = fanfold.wrap(kind(base_url=url, api_key="sk-test"), chat)
    assert type(client) is kind

    def create(history):
        if wire == "responses":
            return client.responses.create(model="m", input=history, stream=streams)
        route = client.messages if wire == "anthropic" else client.chat.completions
        return route.create(model="m", messages=history, max_tokens=100, stream=streams)

    first = [*OLD, QUESTION]
    histories = [first, [*first, {"role": "assistant", "content": "Under the pot."}, QUESTION]]

    async def talk():
        async with client:
            for history in histories:
                answer = await create(history)
                answer = [item async for item in answer] if streams else answer
        return answer

    if is_async:
        answer = asyncio.run(talk())
    else:
        with client:
            *_, answer = [list(create(h)) if streams else create(h) for h in histories]
    assert "Under the pot." in str(answer)
    assert len(chat.messages(abandoned=True)) == 104
    for reply, request in zip((102, 104), vendor.requests, strict=True):
        receipt, sent = chat.receipt(reply), request.get("messages") or request["input"]
        assert (receipt.prompt.messages, receipt.usage["prompt_tokens"]) == (sent, 700)
        assert receipt.prompt.tokens <= 900
        assert "blue pot" in str(sent)
    assert "sk-test" in str(vendor.calls[-1].headers)


def test_a_short_history_goes_as_it_is_through_the_clients_own_http(chat, vendor):
    seen = []
    http = httpx2.Client(headers={"x-team": "blue"}, event_hooks={"request": [seen.append]})
    client = fanfold.wrap(client_for(vendor, http_client=http), chat)
    vendor.routes["GET /v1/models"] = {"data": [{"id": "m"}]}
    history = [{"role": "system", "content": "Be brief."}, QUESTION]
    for user in ("ann", "bob"):
        reply = client.chat.completions.create(model="m", messages=history, user=user)
        history += [reply.choices[0].message, {"role": "user", "content": "Thanks."}]
    assert [model.id for model in client.models.list()] == ["m"]
    assert [request.headers["x-team"] for request in seen] == ["blue"] * 3
    assert json.loads(seen[0].content) == {"model": "m", "messages": history[:2], "user": "ann"}
    assert (len(chat.messages(abandoned=True)), chat.status().system) == (4, "Be brief.")


def test_a_new_history_goes_on_from_what_was_imported(chat, vendor):
    chat.extend(OLD)
    other = fanfold.wrap(client_for(vendor), chat.branch("other"))
    client = fanfold.wrap(other, chat)  # In place of the first conversation, not as well.
    first = client.responses.create(model="m", input=QUESTION["content"])
    client.responses.create(model="m", input="Thanks.", previous_response_id=first.id)
    assert "blue pot" in str(vendor.requests[0])
    assert "Under the pot." in str(vendor.requests[1])
    assert "previous_response_id" not in vendor.requests[1]
    assert chat.status().messages == 104


def test_a_server_that_says_too_long_gets_a_shorter_prompt(chat):
    with FakeOpenAI(window=150) as server:
        client = fanfold.wrap(client_for(server), chat)
        stream = client.chat.completions.create(model="m", messages=[*OLD, QUESTION], stream=True)
        assert "".join(c.choices[0].delta.content or "" for c in stream if c.choices) == "OK."
    assert prompt_size(server.requests[0]) > 150 >= prompt_size(server.requests[-1])


def test_errors_are_the_sdks_own_and_a_retry_logs_once(chat, vendor):
    failures = [error(429, "Slow down.", {"retry-after-ms": "1"}), error(401, "Bad key.")]
    vendor.routes["POST /v1/chat/completions"] = lambda call: failures.pop(0)
    create = (
        fanfold.wrap(client_for(vendor), chat).with_options(max_retries=1).chat.completions.create
    )
    with pytest.raises(openai.AuthenticationError, match="Bad key"):
        create(model="m", messages=[QUESTION])
    with pytest.raises(openai.BadRequestError, match="budget"):
        create(model="m", messages=[{"role": "system", "content": "word " * 2000}, QUESTION])
    capped = fanfold.wrap(client_for(vendor), chat, daily_cap=0, price=(1, 1))
    with pytest.raises(openai.RateLimitError, match="daily cap"):
        capped.chat.completions.create(model="m", messages=[QUESTION])

    def refuse(request):
        raise httpx2.ConnectError("refused")

    http = httpx2.Client(transport=httpx2.MockTransport(refuse))
    with pytest.raises(openai.APIConnectionError):
        fanfold.wrap(client_for(vendor, http_client=http), chat).chat.completions.create(
            model="m", messages=[QUESTION]
        )
    assert len(chat.messages(abandoned=True)) == 1
    with pytest.raises(fanfold.InvalidInput, match="openai or anthropic"):
        fanfold.wrap(object(), chat)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_stream_arrives_as_it_comes_and_can_be_left(chat, is_async):
    release = threading.Event()

    def stalled():
        yield chunk(content="So far")
        release.wait(60)

    async def leave(server):
        async with fanfold.wrap(
            openai.AsyncOpenAI(base_url=server.url, api_key="x"), chat
        ) as client:
            stream = await client.chat.completions.create(
                model="m", messages=[QUESTION], stream=True
            )
            async with stream:
                return await anext(stream)

    with FakeOpenAI(events(stalled())) as server:
        if is_async:
            first = asyncio.run(leave(server))
        else:
            create = fanfold.wrap(client_for(server), chat).chat.completions.create
            with create(model="m", messages=[QUESTION], stream=True) as stream:
                first = next(stream)
        release.set()
    assert (first.choices[0].delta.content, chat.status().messages) == ("So far", 1)
