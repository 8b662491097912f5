"""Exports of the chat sites. The samples follow their published formats."""

import json
import shutil
from pathlib import Path

import pytest

from fanfold.errors import InvalidInput
from fanfold.transcripts import read
from transcripts.files import load, texts
from transcripts.test_chatgpt import conversation, said

SAMPLES = Path(__file__).with_name("samples")


def test_claude_ai():
    messages = list(read(SAMPLES / "claude-ai.json", on_problem=pytest.fail))
    assert [(m.speaker, m.full_text) for m in messages] == [
        ("claude-ai", "[file: label.txt]\nSencha."),
        ("user", "[file: tin.jpg]\n\nHow hot for this thé?"),
        ("assistant", 'Let me check.\nweb_search({"query": "sencha"})'),
        ("tool", "Sencha\nhttps://example.org/s\n75 °C"),
        ("assistant", "About 75 °C."),
        ("user", "Hello."),
        ("assistant", "Hi."),
    ]
    assert not messages[0].trusted
    assert messages[2].thinking == {"reasoning_content": "Look it up."}
    assert messages[3].tool_call_id == messages[2].tool_calls[0].id
    assert messages[1].at.year == 2025


def test_open_webui(tmp_path):
    messages = list(read(SAMPLES / "open-webui.json", pick="weather", on_problem=pytest.fail))
    assert [(m.speaker, m.full_text) for m in messages] == [
        ("system", "Be brief."),
        ("open-webui", "[file: trip.txt]\nLeave at six."),
        ("user", "Rain in Orléans?"),
        ("assistant", 'forecast({"day": 1})'),
        ("tool", "dry & warm"),
        ("assistant", "No rain."),
        ("user", "And then?"),
        ("assistant", 'forecast({"day": 2})'),
        ("tool", "wet"),
        ("assistant", "Rain."),
    ]
    assert [m.thinking["reasoning_content"] for m in messages if m.tool_calls] == [
        "Ask the tool.",
        "Again.",
    ]
    assert (len(messages[2].attachments), messages[2].at.year) == (1, 2023)
    legacy = [json.loads((SAMPLES / "open-webui.json").read_bytes())[0]["chat"]]
    assert load(tmp_path, json.dumps(legacy)) == (messages, [])


@pytest.mark.parametrize(
    ("mark", "shown"),
    [
        ('entity|["city","Paris",0]', "Paris"),
        ('product_entity|["turn0product1","Kettle"]', "Kettle"),
        ("entity|Paris", "Paris"),
        ("url|Paris|https://example.org", "[Paris](https://example.org)"),
        ("url|Paris|turn0search1", "Paris"),
        ('image_group|{"query":["Paris"]}', ""),
        ("filecite|turn0file1|L1-L3", ""),
        ("memcite", ""),
        ('genui|{"math":"x^2"}', '{"math":"x^2"}'),
    ],
)
def test_chatgpt_marks_become_what_was_shown(tmp_path, mark, shown):
    written = f"See \ue200{mark}\ue201.".replace("|", "\ue202")
    export = conversation(said("assistant", written))
    assert texts(load(tmp_path, json.dumps(export))[0]) == [f"See {shown}."]


@pytest.fixture(params=["folder", "zip", "zip of the folder"])
def packed(request, tmp_path):
    (folder := tmp_path / "export").mkdir()
    for number, titles in (("000", "AB"), ("001", ""), ("999", "C"), ("1000", "D")):
        export = [conversation(said("user", title), title=title) for title in titles]
        (folder / f"conversations-{number}.json").write_text(json.dumps(export))
    (folder / "shared_conversations.json").write_text('[{"id": 1}]')
    (folder / "user-1").mkdir()
    (folder / "user-1" / "conversations.json").write_text("An upload.")

    def pack():
        if request.param == "folder":
            return folder
        where = (folder,) if request.param == "zip" else (tmp_path, "export")
        return shutil.make_archive(tmp_path / "export", "zip", *where)

    return pack


def test_an_export_of_numbered_files(packed, tmp_path):
    assert texts(read(packed(), on_problem=pytest.fail)) == list("ABCD")
    assert texts(read(packed(), pick=3, on_problem=pytest.fail)) == ["C"]
    (tmp_path / "export" / "conversations-001.json").write_text('[{"title": "cut')
    problems = []
    assert texts(read(packed(), on_problem=problems.append)) == list("ABCD")
    assert [*map(str, problems)] == ["line 1 of conversations-001.json: cut off"]


def test_a_zip_that_is_incomplete_or_no_export(tmp_path):
    (tmp_path / "notes.txt").write_text("Hello.")
    archive = Path(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "notes.txt"))
    with pytest.raises(InvalidInput, match=r"holds no conversations\.json"):
        read(archive, on_problem=print)
    with pytest.raises(InvalidInput, match="may be incomplete"):
        load(tmp_path, archive.read_bytes()[:-30])
