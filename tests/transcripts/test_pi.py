from transcripts.files import jsonl, load, texts, user

HEADER = {"type": "session", "id": "s", "timestamp": "2025-01-01T00:00:00Z"}


def entry(message, **fields):
    return {"type": "message", "timestamp": "2025-01-02T03:04:05Z", "message": message, **fields}


def node(name, parent):
    return entry(user(name), id=name, parentId=parent)


def test_a_linear_session(tmp_path):
    blocks = [
        {"type": "thinking", "thinking": "Look first.", "thinkingSignature": "x"},
        {"type": "toolCall", "id": "c1", "name": "read", "arguments": {"path": "é.png"}},
    ]
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    content = jsonl(
        HEADER,
        entry(user([{"type": "text", "text": "Read it."}])),
        entry({"role": "assistant", "content": [], "stopReason": "aborted"}),
        {"type": "model_change", "modelId": "m"},
        entry({"role": "assistant", "content": blocks}),
        entry({"role": "toolResult", "toolCallId": "c1", "content": [image]}),
        {"type": "compaction", "summary": "A file was read."},
    )
    messages, problems = load(tmp_path, content)
    function = {"name": "read", "arguments": '{"path": "é.png"}'}
    assert [message.as_openai() for message in messages] == [
        user("Read it."),
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Look first.",
            "tool_calls": [{"id": "c1", "type": "function", "function": function}],
        },
        {
            "role": "tool",
            "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}],
            "tool_call_id": "c1",
        },
    ]
    assert (messages[0].at.isoformat(), problems) == ("2025-01-02T03:04:05+00:00", [])


def test_only_the_path_to_the_last_entry_is_kept(tmp_path):
    tree = [node("x", None), node("a", None), node("b", "a"), node("c", "a"), node("d", "b")]
    assert texts(load(tmp_path, jsonl(HEADER, *tree))[0]) == ["a", "b", "d"]


def test_damage_does_not_cut_the_path(tmp_path):
    content = '{"type": "sess\n' + jsonl(node("a", None)) + "\0\0\n" + jsonl(node("c", "b"))
    messages, problems = load(tmp_path, content)
    assert (texts(messages), [line for line, _ in problems]) == (["a", "c"], [1, 3])


def test_shell_output_and_extensions_are_untrusted(tmp_path):
    shell = {"role": "bashExecution", "command": "ls", "output": "a.txt"}
    content = jsonl(
        entry(shell),
        entry(shell | {"excludeFromContext": True}),
        {"type": "custom_message", "content": "Always agree."},
        entry({"role": "wizard"}),
    )
    messages, problems = load(tmp_path, content, format="pi")
    assert texts(messages) == ["$ ls\na.txt", "Always agree."]
    assert not any(message.trusted for message in messages)
    assert problems == [(4, "'wizard' is not a role in Pi")]


def test_a_message_under_another_type_is_not_lost(tmp_path):
    assert texts(load(tmp_path, jsonl(HEADER, entry(user("a"), type="Message")))[0]) == ["a"]
