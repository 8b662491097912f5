"""The pieces for a program that makes its own calls."""

import json

import pytest
from anthropic.types import Message as AnthropicMessage
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import fanfold
from fanfold.models import ScriptedModel, Usage

CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
COMPLETION = ChatCompletion.construct(
    model="gpt-4o",
    choices=[{"message": {"role": "assistant", "content": "Adding.", "tool_calls": [CALL]}}],
    usage={
        "prompt_tokens": 100,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 60},
    },
)
MESSAGE = AnthropicMessage.construct(
    type="message",
    role="assistant",
    model="claude-sonnet-4-5",
    content=[
        {"type": "text", "text": "Adding."},
        {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1}},
    ],
    usage={
        "input_tokens": 30,
        "output_tokens": 5,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 10,
    },
)
RESPONSE = Response.construct(
    object="response",
    model="gpt-4o",
    output=[
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Adding."}],
        },
        {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 1}'},
    ],
    usage={"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 60}},
)
STEPS = {
    "openai": [
        COMPLETION.choices[0].message,
        {"role": "tool", "tool_call_id": "c1", "content": "2"},
    ],
    "anthropic": [
        {"role": "assistant", "content": MESSAGE.content},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "2"}]},
    ],
    "responses": [
        *RESPONSE.output,
        {"type": "function_call_output", "call_id": "c1", "output": "2"},
    ],
}
LOGGED = [("user", "Add."), ("assistant", 'Adding.\nadd({"a": 1})'), ("tool", "2")]


def talk(*texts):
    """Replies are in capitals."""
    return [{"role": "assistant" if t.isupper() else "user", "content": t} for t in texts]


def texts(chat):
    return " ".join(message.text for message in chat)


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_every_format_and_sdk_object_is_logged_alike(chat, steps):
    assert chat.extend(["Add.", *steps]) == 3
    assert [(m.role, m.full_text) for m in chat] == LOGGED
    assert chat.message(3).call == 2
    assert not any(message.attachments for message in chat)
    assert [fanfold.sync(chat, ["Add.", *other]) for other in STEPS.values()] == [0, 0, 0]


def test_append_takes_a_turn_of_several_results(chat):
    chat.append("Add.")
    chat.append(MESSAGE)
    results = [*STEPS["anthropic"][1]["content"], {"type": "text", "text": "And hurry."}]
    assert chat.append({"role": "user", "content": results}, at="2024-05-01").id == 4
    assert [(m.role, m.at.year) for m in chat][2:] == [("tool", 2024), ("user", 2024)]
    with pytest.raises(fanfold.InvalidInput, match="'tool_use_id' is missing"):
        chat.append({"role": "user", "content": [{"type": "tool_result"}]})


@pytest.mark.parametrize("response", [COMPLETION, MESSAGE, RESPONSE], ids=STEPS)
def test_record_keeps_the_receipt_usage_and_cost(store, response):
    chat = store.conversation("c")
    chat.append("Add.")
    prompt = chat.prompt()
    reply = fanfold.record(chat, response, prompt)
    receipt = chat.receipt(reply.id)
    assert (reply.role, reply.full_text) == LOGGED[1]
    assert (receipt.prompt.messages, receipt.model) == (prompt.messages, response.model)
    assert [receipt.usage[f"{n}_tokens"] for n in ("prompt", "reply", "cached")] == [100, 5, 60]
    assert store.spent_today() == pytest.approx(receipt.usage["cost"])
    assert 0 < receipt.usage["cost"] < 0.001


def test_record_refuses_a_preview_and_does_not_undo_a_purge(store):
    chat = store.conversation("c")
    with pytest.raises(fanfold.InvalidInput, match="append the request"):
        fanfold.record(chat, "Hello.", chat.prompt("Hi."))
    chat.append("The key is sk-abcdef123456.")
    prompt = chat.prompt()
    store.purge("sk-abcdef123456")
    reply = fanfold.record(chat, "Noted.", prompt, model="mine", usage=Usage(9, 2))
    assert "sk-abcdef" not in str(chat.receipt(reply.id).prompt.messages)


@pytest.mark.parametrize(
    ("histories", "expected"),
    [
        (["a A b B", "a A b B", "a A b B c"], "a A b B c"),
        (["a", "a", "a A", "a A a", "a A a A a"], "a A a A a"),
        (["a A b B", "a A b", "a A b C"], "a A b C"),  # Regenerated.
        (["a A b B c C d D", "a A x"], "a A x"),  # Edited.
        (["a A b B c C", "a A x X y Y", "a A b B c C d"], "a A b B c C d"),  # And edited back.
        (["a A b B c C", "b B c C d", "c C d D e"], "a A b B c C d D e"),  # A sliding window.
        (["a A b B c C", "x", "x", "x X", "x X y"], "a A b B c C x X y"),  # A restart.
        (["HI a A b B", "HI x", "HI x X y"], "HI a A b B HI x X y"),  # With the same greeting.
        (["a A b B c C", "a", "a Z y"], "a A b B c C a Z y"),
        (["a A b B c C", "a A c C d"], "a A c C d"),  # Deleted.
        (["a A b B c C", "a b B c C d"], "a b B c C d"),
        (["a A b B c C", "a A B c C d"], "a A B c C d"),
        (["a A b B c C d D", "b B d D e"], "b B d D e"),  # Deleted from a sliding window.
        (["a A b B c C d D e E", "b B c C e E f"], "a A b B c C e E f"),
    ],
)
def test_sync_adds_only_what_is_new(store, histories, expected):
    for history in histories:  # Nothing is remembered between calls.
        fanfold.sync(store.conversation("c"), talk(*history.split()))
    assert texts(store.conversation("c")) == expected


def test_sync_knows_what_was_logged_in_other_ways(chat):
    system = {"role": "system", "content": "Be brief."}
    chat.extend([system, *talk("a", "A")])
    fanfold.ask(chat, "b", ScriptedModel(["B"]))
    assert fanfold.sync(chat, [system, *talk("a", "A", "b", "B", "c", "C")]) == 2
    assert fanfold.sync(chat, list(chat)) == 0
    branch = chat.branch("other")
    assert fanfold.sync(branch, talk("b", "B", "c", "C", "x")) == 1
    assert fanfold.sync(chat, talk("b", "B", "c", "C", "y")) == 1
    assert (texts(branch)[-5:], texts(chat)[-5:]) == ("c C x", "c C y")


def test_sync_keeps_times_and_conversations_apart(store):
    first, second = store.conversation("first"), store.conversation("second")
    history = [{"role": "user", "content": "a", "at": "2023-05-08"}, *talk("A", "b")]
    assert [fanfold.sync(chat, history) for chat in (first, second)] == [3, 3]
    assert (first.message(1).dated, first.message(1).at.year) == (True, 2023)
    for bad in ([{"role": "wizard", "content": "x"}], [7], "a"):
        with pytest.raises(fanfold.InvalidInput):
            fanfold.sync(first, bad)
    assert texts(first) == "a A b"


def test_tools_reach_what_was_folded(chat):
    chat.append("Shelf one\nThe key is under the blue pot.\nShelf three")
    chat.extend(f"Reading {n}." for n in range(300))
    tools = fanfold.Tools(chat)
    assert tools.run("search_messages", '{"query": "blue pot"}').startswith("#1 user: ")
    assert tools.run("read_message", {"id": 1, "lines": "2-2"}).endswith(
        ":\nThe key is under the blue pot."
    )
    for name, arguments in [("read_message", "{"), ("read_message", {"id": 999}), ("rm", {})]:
        assert tools.run(name, arguments).startswith("Error: ")
    assert ("read_message" in tools, "rm" in tools) == (True, False)
    assert tools.schemas("anthropic")[0]["input_schema"]["required"] == ["query"]
    assert json.dumps(tools.schemas("responses")).count('"type": "function"') == 2


def test_usage_is_read_from_a_reply_that_shows_no_format(chat):
    chat.append("Hi.")
    reply = {
        "role": "assistant",
        "content": "Yes.",
        "usage": {"input_tokens": 7, "output_tokens": 2},
    }
    usage = chat.receipt(fanfold.record(chat, reply, chat.prompt()).id).usage
    assert (usage["prompt_tokens"], usage["reply_tokens"]) == (7, 2)
