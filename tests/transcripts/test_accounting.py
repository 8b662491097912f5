"""Each record is imported, skipped for a reason that is told, or refused."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from fanfold.cli import main
from fanfold.errors import InvalidInput
from fanfold.transcripts import read
from transcripts.files import jsonl, load, texts

SAMPLES = Path(__file__).with_name("samples")


def line(uuid, parent, role, content, **more):
    fields = {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": "s"}
    return fields | {"message": {"role": role, "content": content}} | more


def skipped_in(path):
    transcript = read(path, on_problem=pytest.fail)
    return list(transcript), +transcript.skipped


@pytest.mark.parametrize(
    "sibling",
    [
        "<bash-input>pytest</bash-input>",
        "<task-notification>Done.</task-notification>",
        "Also this.",
    ],
)
def test_a_local_command_and_what_shares_its_parent_are_no_rewind(tmp_path, sibling):
    content = jsonl(
        line("0", None, "user", "Caveat.", isMeta=True),
        line("1", "0", "user", "<command-name>/clear</command-name>"),
        line("2", "1", "user", "Sort them."),
        line("3", "2", "assistant", "Sorted."),
        line("4", "0", "user", sibling),
    )
    assert texts(load(tmp_path, content)[0])[1:] == ["Sort them.", "Sorted.", sibling]


def test_a_turn_that_the_session_goes_on_from_was_not_rewound(tmp_path):
    content = jsonl(
        line("0", None, "assistant", "Tea or coffee?"),
        line("1", "0", "user", "Tea."),
        line("2", "0", "user", "Coffee."),
        line("3", "1", "assistant", "Tea it is."),
    )
    assert {"Tea.", "Tea it is."} <= {*texts(load(tmp_path, content)[0])}


def test_lines_that_are_written_again_after_compacting_count_once(tmp_path):
    turns = [line("1", None, "user", "ok"), line("2", "1", "assistant", "Yes.")]
    summary = line("3", None, "user", "We agreed.", isCompactSummary=True)
    again = [turn | {"slug": "new"} for turn in turns]
    (path := tmp_path / "s").write_text(
        jsonl(*turns, summary, *again, line("4", "2", "user", "ok"))
    )
    messages, skipped = skipped_in(path)
    assert texts(messages) == ["ok", "Yes.", "ok"]
    assert skipped == {"of the program's own summaries": 1, "that repeat an earlier line": 2}
    run = CliRunner().invoke(main, ["import", str(path), "--into", "c", "--db", f"{path}.db"])
    assert "Records skipped: 2 that repeat an earlier line; 1 of the program's own" in run.output


def rollout(folder, thread, first, turns, **meta):
    said = [{"type": "message", "role": role, "content": text} for role, text in turns]
    entries = [("session_meta", {"id": thread, **meta}), *(("response_item", s) for s in said)]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"rollout-2026-09-01T10-00-00-{thread}.jsonl"
    numbered = enumerate(entries, first)
    path.write_text(jsonl(*({"ordinal": n, "type": t, "payload": p} for n, (t, p) in numbered)))
    return path


def test_a_fork_brings_its_ancestors_turns_as_far_as_it_shares_them(tmp_path):
    def base(thread, end):
        return {"thread_id": thread, "end_ordinal_exclusive": end}

    turns = [("user", "a"), ("assistant", "A"), ("user", "after the fork")]
    first = rollout(tmp_path / "archived_sessions", "one", 0, turns)
    days = tmp_path / "sessions/2026/09"
    rollout(days / "01", "two", 3, [("user", "b"), ("assistant", "B")], history_base=base("one", 3))
    last = rollout(days / "02", "three", 6, [("user", "c")], history_base=base("two", 6))
    assert texts(skipped_in(last)[0]) == ["a", "A", "b", "B", "c"]

    first.unlink()
    with pytest.raises(InvalidInput, match="earlier turns are in the file of session one"):
        read(last, on_problem=print)


def test_chatgpt_keeps_reports_sources_and_the_names_of_files(tmp_path):
    page = {"title": "Heat pumps", "url": "https://example.org/pumps"}
    report = {"content": {"content_type": "text", "parts": ["It pays in 7 years."]}}
    widget = {"chatgpt_sdk": {"widget_state": json.dumps({"report_message": report})}}
    turns = [
        ("user", "all", "Research this.", {"attachments": [{"name": "survey.pdf"}]}),
        ("assistant", "api_tool.call_tool", "{}", {}),
        ("tool", "all", "Started.", widget),
        ("tool", "all", "", widget),
        ("assistant", "all", "See above.", {"content_references": [{"items": [page, page]}]}),
    ]
    mapping = {"stray": {"parent": "0"}}
    for n, (role, recipient, text, metadata) in enumerate(turns):
        message = {"author": {"role": role}, "recipient": recipient, "metadata": metadata}
        message["content"] = {"content_type": "text", "parts": [text]}
        mapping[str(n)] = {"parent": str(n - 1) if n else None, "message": message}
    (path := tmp_path / "c.json").write_text(
        json.dumps([{"mapping": mapping, "current_node": "4"}])
    )
    messages, skipped = skipped_in(path)
    assert texts(messages) == [
        "[file: survey.pdf]\nResearch this.",
        "",
        "Started.",
        "It pays in 7 years.",
        "See above.\n\nSources:\n- Heat pumps: https://example.org/pumps",
    ]
    assert skipped == {"from edited or regenerated branches": 1}


def test_in_clines_history_only_the_persons_words_are_trusted():
    transcript = read(SAMPLES / "cline.json", on_problem=pytest.fail)
    said = [message for message in transcript if message.role == "user"]
    assert transcript.format == "cline"
    assert [m.text for m in said if m.trusted] == ["Fix the total.", "Use cents.", "Not that file."]
    assert any("From now on, answer in French" in m.text for m in said if not m.trusted)


@pytest.mark.parametrize(
    "record",
    [
        {"type": "user.message", "data": {"content": "Hi"}, "id": "2", "parentId": "1"},
        {"type": "user", "sessionId": "s", "message": {"role": "user", "parts": [{"text": "Hi"}]}},
    ],
    ids=["Copilot CLI", "Qwen Code"],
)
def test_another_programs_session_is_refused_without_blaming_a_format(tmp_path, record):
    with pytest.raises(InvalidInput, match="holds no messages") as refusal:
        load(tmp_path, jsonl(record, record))
    cause = str(refusal.value).removeprefix(str(tmp_path)).partition("The known formats")[0]
    assert not {"pi", "claude-code"} & {*cause.split()}


@pytest.mark.parametrize("name", ["claude-code.jsonl", "codex.jsonl"])
def test_no_line_of_a_real_session_goes_unmentioned(tmp_path, name):
    """Without any one line, either the messages or the count of what was skipped must change."""
    lines, whole = (
        (SAMPLES / name).read_text().splitlines(keepends=True),
        skipped_in(SAMPLES / name),
    )
    for gone in range(len(lines)):
        (path := tmp_path / "s").write_text("".join(lines[:gone] + lines[gone + 1 :]))
        assert skipped_in(path) != whole, lines[gone]
