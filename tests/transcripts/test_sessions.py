"""Sessions that the real clients wrote against a scripted server, with long fields cut out.

They are from Codex 0.177.3, OpenCode 1.19.5 and Claude Code 2.1.358.
"""

import json
from pathlib import Path

import pytest

from fanfold.errors import InvalidInput
from transcripts.files import jsonl, load, texts

SAMPLES = Path(__file__).with_name("samples")
CODEX, OPENCODE, CLAUDE_CODE = (
    (SAMPLES / name).read_text("utf-8")
    for name in ("codex.jsonl", "opencode.json", "claude-code.jsonl")
)


def outline(messages):
    return [
        (m.speaker, m.trusted, [call.id for call in m.tool_calls] or m.tool_call_id)
        for m in messages
    ]


def item(**payload):
    return {"type": "response_item", "payload": payload}


def typed(text):
    return item(type="message", role="user", content=[{"type": "input_text", "text": text}])


def test_a_fresh_claude_code_session_is_whole(tmp_path):
    messages, problems = load(tmp_path, CLAUDE_CODE)
    assert problems == []
    assert [m.role for m in messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]


def test_codex(tmp_path):
    messages, problems = load(tmp_path, CODEX)
    assert problems == []
    assert outline(messages) == [
        ("codex", False, None),
        ("user", True, None),
        ("assistant", True, ["call_1", "call_2"]),
        ("tool", True, "call_1"),
        ("tool", True, "call_2"),
        ("assistant", True, None),
        ("user", True, None),
        ("assistant", True, None),
    ]
    assert "Answer in short sentences." in messages[0].text
    assert (messages[2].text, messages[2].thinking) == (
        "Let me look.",
        {"reasoning_content": "Read the file."},
    )
    assert messages[3].text.endswith("The door code is 4417.\n")
    assert (messages[-1].text, messages[-1].at.year) == ("De rien, café.", 2026)


def test_codex_leaves_out_what_was_taken_back_and_its_own_summaries(tmp_path):
    back = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 2}}
    compacted = {"type": "compacted", "payload": {"message": "A summary."}}
    more = jsonl(typed("Wrong."), typed("<turn_aborted>"), back, compacted, typed("Right."))
    assert texts(load(tmp_path, CODEX + more)[0])[-2:] == ["The code is 4417.", "Right."]


def test_codex_keeps_every_kind_of_call(tmp_path):
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
    items = [
        item(type="custom_tool_call", call_id="a", name="apply_patch", input="*** Begin"),
        item(type="custom_tool_call_output", call_id="a", output=[picture]),
        item(type="web_search_call", status="completed", action={"query": "otters"}),
    ]
    (call, result, search), problems = load(tmp_path, jsonl(*items))
    assert (call.full_text, problems) == ('apply_patch({"input": "*** Begin"})', [])
    assert result.attachments[0]["image_url"]["url"] == picture["image_url"]
    assert "otters" in search.text
    first_version = jsonl({"id": "s", "timestamp": "2025-05-01", "instructions": None})
    assert load(tmp_path, first_version + jsonl(*(i["payload"] for i in items)))[0][0] == call


def test_codex_refuses_an_unknown_speaker(tmp_path):
    with pytest.raises(InvalidInput, match="'critic' is not the role"):
        load(tmp_path, CODEX + jsonl(item(type="message", role="critic", content="No.")))


def test_opencode(tmp_path):
    messages, problems = load(tmp_path, OPENCODE, pick="Door code")
    assert problems == []
    assert outline(messages) == [
        ("user", True, None),
        ("assistant", True, ["call_1", "call_2"]),
        ("tool", True, "call_1"),
        ("tool", True, "call_2"),
        ("assistant", True, None),
        ("opencode", False, None),
        ("user", True, None),
        ("assistant", True, None),
    ]
    assert messages[1].thinking == {"reasoning_content": "Read the file."}
    assert messages[3].text == "File not found: /project/absent.txt"
    assert messages[6].text == "[file: notes.txt]\n\nThanks."
    assert (messages[-1].text, messages[-1].at.year) == ("De rien, café.", 2026)


def test_opencode_undone_or_cut_off(tmp_path):
    whole = load(tmp_path, OPENCODE)[0]
    session = json.loads(OPENCODE)
    session["info"]["revert"] = {"messageID": session["messages"][3]["info"]["id"]}
    assert load(tmp_path, json.dumps(session)) == (whole[:5], [])
    messages, [(_, cause)] = load(tmp_path, OPENCODE[:-200])
    assert (messages, cause) == (whole[:-1], "cut off")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_session_that_ends_inside_a_character(tmp_path, encoding):
    written = (CODEX + jsonl(typed("Merci, à")).rstrip('"]}\n')).encode(encoding)
    messages, [(line, _)] = load(tmp_path, written[:-1])
    assert (len(messages), line) == (8, CODEX.count("\n") + 1)
    messages, [(line, _)] = load(tmp_path, "[10:00] <a> hé\n[10:01] <b> à".encode(encoding)[:-1])
    assert (texts(messages), line) == (["hé"], 2)


@pytest.mark.parametrize(
    "content", [OPENCODE, CODEX, "[10:00] <a> Hi.\n[10:01] <b> De rien, café.\n"], ids=len
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, content):
    line = content[: content.index("café")].count("\n") + 1
    content = content.replace("…", "").encode("cp1252")
    with pytest.raises(InvalidInput, match=f"line {line}: not valid UTF-8.*--encoding"):
        load(tmp_path, content)
    messages, problems = load(tmp_path, content, encoding="cp1252")
    assert (messages[-1].text, problems) == ("De rien, café.", [])
    with pytest.raises(InvalidInput, match=r"line 1 .* not UTF-16"):
        load(tmp_path, content, encoding="utf-16")
