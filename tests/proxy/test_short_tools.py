"""Once a history no longer fits, tools that are not in use are offered in short."""

import json

import pytest

from fanfold.window import tools
from support.proxied import Upstream, reply_to
from support.talk import assistant, chatter, user

DETAIL = "It may be called only by a member of the project. " * 6
SCHEMA = {
    "type": "object",
    "properties": {
        "description": {"type": "string", "description": "What it is about. " * 8},
        "kind": {"enum": [{"title": "kept"}], "default": "x"},
    },
    "required": ["description"],
}
FUNCTIONS = [
    {"name": name, "description": f"Works with {name}, e.g. to file it. {DETAIL}"}
    for name in ("bash", "read_file", *(f"desk_{n}" for n in range(12)))
]
PAST = [{"role": m["role"], "content": m["content"]} for m in chatter(200)]
SHAPES = {
    "openai": (
        "chat/completions",
        "messages",
        lambda f: {"type": "function", "function": f | {"parameters": SCHEMA}},
    ),
    "anthropic": ("messages", "messages", lambda f: f | {"input_schema": SCHEMA}),
    "responses": ("responses", "input", lambda f: f | {"type": "function", "parameters": SCHEMA}),
}
TOOLS = [SHAPES["openai"][2](function) for function in FUNCTIONS]


def call(*names, number=0):
    made = [
        {
            "id": f"{name}-{number}",
            "type": "function",
            "function": {"name": name, "arguments": "{}"},
        }
        for name in names
    ]
    return assistant(None, tool_calls=made)


def whole_in(body):
    return {name for name, f in tools.functions(body["tools"]) if DETAIL in f["description"]}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("speaks", "served"), [*((name, name) for name in SHAPES), ("anthropic", "openai")]
)
def test_a_shortened_tool_is_explained_before_it_runs(sqlite, connect, speaks, served, streams):
    path, field, shape = SHAPES[speaks]
    body = {"model": "any", field: [*PAST, user("File it.")], "stream": streams}
    body |= {"tools": list(map(shape, FUNCTIONS)), "max_tokens": 300}
    with Upstream(call("desk_3"), call("desk_3", number=1), formats=[served]) as upstream:
        answer = connect(sqlite, upstream, budget=4000).post(f"/v1/{path}", json=body).text
    first, second = upstream.requests
    assert "desk_3-1" in answer
    assert "desk_3-0" not in answer
    assert first["tools"] == second["tools"]
    offered = dict(tools.functions(first["tools"]))
    assert list(offered) == [*(function["name"] for function in FUNCTIONS), "fanfold_recall"]
    assert whole_in(first) == {"bash", "read_file"}
    assert offered["desk_3"]["description"] == "Works with desk_3, e.g. to file it."
    assert tools.schema_of(offered["desk_3"]) == SCHEMA | {
        "properties": {"description": {"type": "string"}, "kind": {"enum": [{"title": "kept"}]}}
    }
    explained = json.dumps((second.get("messages") or second["input"])[-1])
    assert DETAIL in explained
    assert "What it is about." in explained


def test_tools_stay_whole_while_all_fits_or_if_kept(sqlite, connect):
    with Upstream() as upstream:
        client = connect(sqlite, upstream, budget=6000, keep=("desk_1*",))
        reply_to(client, [user("Hi")], tools=TOOLS)
        reply_to(client, [*PAST, user("Hi")], tools=TOOLS)
    short, long = upstream.requests
    assert short["tools"] == TOOLS
    assert whole_in(long) == {"bash", "read_file", "desk_1", "desk_10", "desk_11"}


def test_a_call_beside_a_held_one_still_runs(sqlite, connect):
    with Upstream(call("bash", "desk_3"), "Done.") as upstream:
        client, history = connect(sqlite, upstream, budget=4000), [*PAST, user("Go.")]
        reply = reply_to(client, history, tools=TOOLS)
        assert [made["id"] for made in reply["tool_calls"]] == ["bash-0"]
        history += [reply, {"role": "tool", "tool_call_id": "bash-0", "content": "ran"}]
        assert reply_to(client, history, tools=TOOLS)["content"] == "Done."
    results = {m["tool_call_id"]: m["content"] for m in upstream.requests[-1]["messages"][-2:]}
    assert results["bash-0"].startswith("ran")
    assert results["desk_3-0"].startswith("Not run yet")


def test_the_list_changes_only_at_a_fold_and_then_has_what_is_in_use(sqlite, connect):
    with Upstream(call("desk_3")) as upstream:
        client, history = connect(sqlite, upstream, budget=5000), [*PAST, user("Go.")]
        for step in range(1, 12):
            upstream.replies.append(call("desk_3", number=step))
            reply = reply_to(client, history, tools=TOOLS)
            result = {"role": "tool", "tool_call_id": f"desk_3-{step}", "content": "word " * 300}
            history += [reply, result]
    assert "desk_3" in whole_in(upstream.requests[-1])
    for before, after in zip(upstream.requests, upstream.requests[1:], strict=False):
        has_only_grown = after["messages"][: len(before["messages"])] == before["messages"]
        assert before["tools"] == after["tools"] or not has_only_grown


def test_a_namespace_keeps_its_shape():
    members = [SHAPES["responses"][2](function) for function in FUNCTIONS[2:4]]
    given = [{"type": "namespace", "name": "desk", "tools": members}, {"type": "web_search"}]
    first, _ = dict(tools.functions(given))
    group, search = tools.shortened(given, {first})
    assert search == given[1]
    assert group == given[0] | {"tools": [tools.in_short(members[0]), members[1]]}
