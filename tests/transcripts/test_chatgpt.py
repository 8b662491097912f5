import json

from transcripts.files import load, texts


def said(role, *parts, name=None, recipient="all", metadata=None, **content):
    return {
        "author": {"role": role, "name": name},
        "recipient": recipient,
        "metadata": metadata,
        "content": {"content_type": "text", "parts": list(parts), **content},
    }


def conversation(*messages, title="Chat"):
    mapping = {"0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        mapping[str(number)] = {"message": message, "parent": str(number - 1)}
    last = str(len(messages))
    return {"title": title, "create_time": 1.7e9, "mapping": mapping, "current_node": last}


def test_the_current_branch_is_followed(tmp_path):
    export = conversation(said("system", ""), said("user", "Hi"), said("assistant", "Kept"))
    export["mapping"]["other"] = {"message": said("assistant", "Regenerated"), "parent": "2"}
    messages, problems = load(tmp_path, json.dumps(export))
    assert (texts(messages), problems) == (["Hi", "Kept"], [])
    assert messages[0].at.year == 2023


def test_tools_thinking_and_custom_instructions(tmp_path):
    image = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://f"}
    export = conversation(
        said("user", content_type="user_editable_context", user_instructions="Be brief."),
        said("tool", "An upload's text", name="file_search"),
        said("assistant", content_type="thoughts", thoughts=[{"content": "Draw it."}]),
        said("assistant", '{"prompt": "a map"}', recipient="dalle.text2im"),
        said("tool", image, name="dalle.text2im"),
        said("tool", "Shown.", name="dalle.text2im"),
        said("assistant", content_type="code", text="1 + 1", recipient="python"),
        said("tool", content_type="execution_output", text="2", name="python"),
        said("tool", "Sum up.", name="a8km123", metadata={"finished_text": "Thought for 2s"}),
        said("assistant", "\ue203Done.\ue204\ue200cite\ue202turn0search1\ue201"),
    )
    messages, _ = load(tmp_path, json.dumps(export))
    assert [(message.role, message.full_text) for message in messages] == [
        ("system", "Be brief."),
        ("user", "An upload's text"),
        ("assistant", 'dalle_text2im({"prompt": "a map"})'),
        ("tool", "[image: file-service://f]\nShown."),
        ("assistant", 'python({"input": "1 + 1"})'),
        ("tool", "2"),
        ("assistant", "Done."),
    ]
    assert not messages[1].trusted
    assert messages[3].tool_call_id == messages[2].tool_calls[0].id
    assert messages[2].thinking == {"reasoning_content": "Draw it."}
    assert messages[6].thinking == {"reasoning_content": "Sum up."}


def test_a_list_of_conversations(tmp_path):
    export = json.dumps([conversation(said("user", title), title=title) for title in "ABC"])
    assert texts(load(tmp_path, export)[0]) == ["A", "B", "C"]
    assert texts(load(tmp_path, export, pick="B")[0]) == ["B"]
    messages, problems = load(tmp_path, export[:-40])
    assert (texts(messages), problems) == (["A", "B"], [(1, "cut off")])


def test_a_bad_node_or_a_cycle_costs_nothing_else(tmp_path):
    export = conversation(said("user", "a"), {"author": 7}, said("user", "b"))
    export["mapping"]["0"]["parent"] = "3"
    messages, [(_, cause)] = load(tmp_path, json.dumps(export), format="chatgpt")
    assert texts(messages) == ["a", "b"]
    assert cause.startswith("node 2")
