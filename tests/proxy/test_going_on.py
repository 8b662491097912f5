"""A conversation goes on, whatever a server's template or its unstated limits refuse."""

import json

import pytest

import fanfold
from fanfold.errors import ModelError
from fanfold.formats import conformed
from fanfold.models import load
from support.fake_servers import FakeLlamaCpp, FakeLMStudio, FakeOllama, FakeVllm, error
from support.proxied import Upstream, complete, reply_to
from support.talk import assistant, calls, chatter, image, result, user

LONG = [{"role": m["role"], "content": m["content"]} for m in chatter(200)]
OPAQUE = error(400, "Bad request.")


def system(text):
    return {"role": "system", "content": text}


def strictly(body):
    """What the templates of Qwen and Mistral refuse, between them."""
    turns = body.get("messages") or body["input"]
    roles = ["system"] * bool(body.get("system") or body.get("instructions"))
    roles += [turn["role"] for turn in turns if "role" in turn and not turn.get("tool_calls")]
    spoken = [role for role in roles if role in ("user", "assistant")]
    is_alternating = all((role == "user") == (n % 2 == 0) for n, role in enumerate(spoken))
    if {"system", "developer"} & {*roles[1:]} or not is_alternating:
        return error(500, "Jinja Exception: this order of turns is not allowed")
    return "Taken."


def in_format(route, earlier):
    """As Claude Code, Codex and other clients open a session."""
    if route == "messages":
        turns = [user("Tidy it."), system("Platform: linux"), assistant("Yes."), *earlier]
        return {"system": "Be an agent.", "messages": [*turns, user("Go.")], "max_tokens": 99}
    opening = [system("Be an agent."), {"role": "developer", "content": "Platform: linux"}]
    turns = [*opening, *earlier, user("Tidy it."), user("Go.")]
    return {"input" if route == "responses" else "messages": turns}


@pytest.mark.parametrize("earlier", [[], LONG], ids=["whole", "folded"])
@pytest.mark.parametrize("route", ["chat/completions", "messages", "responses"])
@pytest.mark.parametrize("server", [FakeLlamaCpp, FakeLMStudio, Upstream])
def test_a_strict_template_takes_every_format(sqlite, connect, server, route, earlier):
    with server(default=strictly, window=4000) as upstream:
        client = connect(sqlite, upstream, budget=900)
        for _ in range(2):
            assert client.post(f"/v1/{route}", json=in_format(route, earlier)).status_code == 200
            assert all(text in str(upstream.requests[-1]) for text in ("Be an agent.", "linux"))
    assert len(upstream.requests) == 2 + (server is Upstream), "an unknown server is asked once"
    (chat,) = sqlite.conversations()
    if route == "chat/completions":
        assert (
            chat.receipt(chat.messages()[-1].id).prompt.messages
            == upstream.requests[-1]["messages"]
        )


def test_an_image_in_a_result_gets_a_turn_that_a_strict_template_takes(sqlite, connect):
    shown = {"type": "input_image", "image_url": image(9)["image_url"]["url"]}
    items = [
        user("Look."),
        {"type": "function_call", "call_id": "a", "name": "see", "arguments": "{}"},
    ]
    items += [{"type": "function_call_output", "call_id": "a", "output": [shown]}]
    with Upstream(default=strictly, formats=["openai"]) as upstream:
        client = connect(sqlite, upstream)
        for said in (items, [*items, user("Never mind.")]):
            assert client.post("/v1/responses", json={"input": said}).status_code == 200
            assert shown["image_url"] in upstream.last


def test_conforming_keeps_every_word_and_changes_nothing_the_second_time():
    given = [
        system("a"),
        system("b"),
        assistant("c"),
        user("d", name="Ann"),
        user("e"),
        system("f"),
    ]
    given += [calls("x", text="g"), result("x", [{"type": "text", "text": "h"}, image(9)])]
    given += [system("i"), user("j")]
    once = conformed(given)
    assert strictly({"messages": once}) == "Taken."
    assert conformed(once) == once
    written = json.dumps([message["content"] for message in once]).replace("\\n", " ")
    assert {*"abcdefghij", "Ann:"} <= {word.strip('",[]{}') for word in written.split()}


def test_a_text_only_model_is_told_of_an_image_in_a_short_history(sqlite, connect):
    with FakeLlamaCpp() as upstream:
        complete(connect(sqlite, upstream), [user([{"type": "text", "text": "See?"}, image(9)])])
    assert upstream.requests[0]["messages"] == [
        user("See?\n<ff:note>an image is not shown</ff:note>")
    ]


def test_lm_studio_gets_only_tools_and_options_that_it_has(sqlite, connect):
    def function(name):
        return {"type": "function", "name": name, "parameters": {"type": "object"}}

    tools = [function("run"), {"type": "namespace", "name": "mcp", "tools": [function("open")]}]
    body = {"input": "Go.", "tools": tools, "text": {"format": {"type": "json_object"}}}
    with FakeLMStudio() as upstream:
        upstream.routes["POST /v1/responses"] = lambda call: error(400, "input is required")
        client = connect(sqlite, upstream)
        for choice in ("auto", {"type": "function", "name": "run"}):
            client.post("/v1/responses", json=body | {"tool_choice": choice}).raise_for_status()
    offered = [[t["function"]["name"] for t in sent["tools"]] for sent in upstream.requests]
    assert offered == [["run", "mcp__open"], ["run"]]
    assert upstream.requests[1]["tool_choice"] == "required"
    assert upstream.requests[1]["response_format"]["type"] == "json_schema"


def test_a_thinking_switch_that_a_template_refuses_is_left_out(sqlite):
    def mistral(body):
        is_switched = "chat_template_kwargs" in body
        return error(400, "chat_template is not supported here.") if is_switched else "Hello."

    with (
        FakeVllm(default=mistral) as vllm,
        load("openai:test", base_url=vllm.url, thinking=False) as model,
    ):
        assert [fanfold.ask(sqlite.conversation("c"), t, model).text for t in "ab"] == [
            "Hello."
        ] * 2
    assert len(vllm.requests) == 3


def test_ollama_is_loaded_as_the_chat_will_need_it(sqlite):
    with FakeOllama() as ollama, load("ollama:test", base_url=ollama.url) as model:
        fanfold.ask(sqlite.conversation("c"), "Hello", model)
    loading = [call.body for call in ollama.calls if call.route.endswith(("generate", "chat"))]
    assert [body["shift"] for body in loading] == [False, False]


@pytest.mark.parametrize("status", [400, 413, 422, 500])
@pytest.mark.parametrize("served", ["openai", "anthropic"])
def test_a_prompt_that_is_refused_in_unknown_words_is_tried_shorter(
    sqlite, connect, served, status
):
    def small(body):
        return "Taken." if len(json.dumps(body)) < 8000 else error(status, "Nope.")

    with Upstream(default=small, formats=[served]) as upstream:
        client, history = connect(sqlite, upstream), [*LONG, user("Well?")]
        history += [reply_to(client, history), user("And then?")]
        tries = len(upstream.requests)
        reply_to(client, history)
    assert len(upstream.requests) == tries + 1, "the size that was taken is remembered"
    (chat,) = sqlite.conversations()
    receipt = chat.receipt(len(history) - 1).prompt
    with chat.log() as log:
        summaries = {int(s.id[1:]) for s in receipt.segments if s.kind == "summary"}
        assert summaries == log.summaries(summaries).keys() != set()


@pytest.mark.parametrize("history", [[user("Hi")], [*LONG, user("Hi")]], ids=["short", "long"])
def test_a_refusal_that_nothing_cures_is_passed_on_and_teaches_nothing(sqlite, connect, history):
    with Upstream(error(400, "The first words."), default=OPAQUE) as upstream:
        client = connect(sqlite, upstream, budget=30_000)
        refused = complete(client, history)
        assert (refused.status_code, refused.json()["error"]["message"]) == (
            400,
            "The first words.",
        )
        assert (len(upstream.requests) > 1) == (len(history) > 1)
        upstream.default = "Taken."
        reply_to(client, history)
    assert upstream.requests[-1]["messages"] == history
    assert sqlite.conversations()[0].status().folds == 0


def test_a_passing_fault_is_not_taken_for_a_limit(sqlite, connect):
    with Upstream(error(500, "Oops.")) as upstream:
        reply_to(connect(sqlite, upstream), [*LONG, user("Hi")])
    assert upstream.requests[0] == upstream.requests[1]


@pytest.mark.parametrize("most", [0, 1, 4])
def test_old_images_give_way_and_the_text_stays(sqlite, connect, most):
    def few(body):
        return "Seen." if json.dumps(body).count("base64") <= most else OPAQUE

    with Upstream(default=few, window=100_000) as upstream:
        client, history = connect(sqlite, upstream), []
        for turn in range(8):
            history.append(user([{"type": "text", "text": f"Page {turn}"}, picture := image(99)]))
            history.append(reply_to(client, history))
            assert (picture["image_url"]["url"] in upstream.last) == bool(most)
    assert all(f"Page {turn}" in upstream.last for turn in range(8))


def test_the_library_backs_off_too_and_says_so(sqlite):
    chat = sqlite.conversation("c")
    chat.extend(LONG)
    with Upstream(default=OPAQUE) as upstream, load("openai:test", base_url=upstream.url) as model:
        with pytest.raises(ModelError, match="Bad request"):
            fanfold.ask(chat, "Well?", model)
        upstream.default = lambda body: "Taken." if len(json.dumps(body)) < 8000 else OPAQUE
        assert "took a shorter one" in " ".join(fanfold.ask(chat, "Well?", model).notices)


def test_our_own_limit_names_its_remedy(sqlite, connect):
    refused = complete(connect(sqlite, most_request_bytes=1000), [user([image(2000)])])
    assert refused.status_code == 413
    assert "--max-request-mb" in refused.text
