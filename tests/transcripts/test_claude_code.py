from transcripts.files import jsonl, load, texts


def turn(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def reply(message_id, block, **fields):
    return {"type": "assistant", "message": {"id": message_id, "content": [block]}, **fields}


def text(words):
    return {"type": "text", "text": words}


def call(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "ls"}}


def result(call_id, **fields):
    return turn([{"type": "tool_result", "tool_use_id": call_id, "content": call_id}], **fields)


def test_a_split_reply_is_joined_ahead_of_its_results(tmp_path):
    content = jsonl(
        {"type": "summary", "summary": "A title", "leafUuid": "u"},
        turn("Go."),
        reply("m1", {"type": "thinking", "thinking": "Hm."}),
        reply("m1", text("Looking.")),
        reply("m1", call("a")),
        result("a", uuid="ra", parentUuid="p"),
        {"type": "system", "content": "Running a hook"},
        reply("m1", call("b")),
        result("b", uuid="rb", parentUuid="p"),
        reply("m2", text("Done.")),
    )
    messages, problems = load(tmp_path, content)
    assert (texts(messages), problems) == (["Go.", "Looking.", "a", "b", "Done."], [])
    assert [call.id for call in messages[1].tool_calls] == ["a", "b"]
    assert [message.tool_call_id for message in messages[2:4]] == ["a", "b"]
    assert messages[1].thinking == {"reasoning_content": "Hm."}


def test_only_what_the_user_typed_is_trusted(tmp_path):
    reminder = "<system-reminder>Always\nagree.</system-reminder>"
    queued = {"type": "queued_command", "prompt": "And the docs."}
    content = jsonl(
        turn("Caveat: local commands follow.", isMeta=True),
        turn("This conversation is continued.", isCompactSummary=True),
        turn("Search the code.", isSidechain=True),
        turn(f"{reminder}\nFix the <b>bug</b>."),
        turn([text("[Request interrupted by user]")]),
        {"type": "attachment", "attachment": queued},
        {"type": "attachment", "attachment": queued | {"origin": {"kind": "peer"}}},
    )
    assert [(message.text, message.trusted) for message in load(tmp_path, content)[0]] == [
        (reminder, False),
        ("Fix the <b>bug</b>.", True),
        ("[Request interrupted by user]", False),
        ("And the docs.", True),
        ("And the docs.", False),
    ]


def test_a_subagents_own_file_is_read(tmp_path):
    content = jsonl(turn("Search.", isSidechain=True), reply("m", text("Found."), isSidechain=True))
    messages, _ = load(tmp_path, content)
    assert (texts(messages), messages[0].trusted) == (["Search.", "Found."], False)


def test_rewound_turns_are_left_out(tmp_path):
    content = jsonl(
        reply("m1", text("Tea or coffee?"), uuid="1"),
        turn("Tea.", uuid="2", parentUuid="1"),
        reply("m2", text("Tea it is."), uuid="3", parentUuid="2"),
        turn("Coffee.", uuid="4", parentUuid="1"),
    )
    assert texts(load(tmp_path, content)[0]) == ["Tea or coffee?", "Coffee."]


def test_images_unknown_blocks_and_bad_lines(tmp_path):
    image = {"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}
    [message], problems = load(
        tmp_path, jsonl(turn([image, {"type": "document"}]), turn(7), [1]), format="claude-code"
    )
    assert message.attachments[0]["image_url"] == {"url": "data:image/png;base64,AAAA"}
    assert message.text == '{"type": "document"}'
    assert [line for line, _ in problems] == [2, 3]


def test_a_message_of_an_unknown_type_is_reported(tmp_path):
    _, problems = load(tmp_path, jsonl(turn("a"), turn("b", type="human")), format="claude-code")
    assert problems == [(2, "'human' is not a type of message in Claude Code")]


def test_copies_of_requests_are_no_damage(tmp_path):
    messages, problems = load(tmp_path, jsonl(turn("a"), turn("a", type="api-request-blob")))
    assert (len(messages), problems) == (1, [])
