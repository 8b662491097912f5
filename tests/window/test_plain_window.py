"""If reading a text fails, the prompt is plainer, the failure is shown, and the turn goes on."""

import json

import pytest

import fanfold
from fanfold.models import ScriptedModel
from fanfold.store import schema
from support.talk import assert_sound, assistant, calls, chatter, result, text_of


def working(chat, first="a line\n"):
    read = {"name": "Read", "arguments": json.dumps({"file_path": "a.txt"})}
    chat.append("Check the factors of the ledger.")
    chat.append(assistant(None, tool_calls=[{"id": "r", "type": "function", "function": read}]))
    chat.append(result("r", first))
    for step in range(30):
        chat.extend([calls(str(step)), result(str(step), f"Line of step {step}.\n" * 30)])


@pytest.mark.plain_window
@pytest.mark.parametrize("fill", [working, lambda chat: chat.extend(chatter(200))])
@pytest.mark.parametrize(
    ("broken", "part"),
    [
        ("fanfold.memory.work.WorkState.advanced", "the work record"),
        ("fanfold.memory.recall.query_of", "recall"),
        ("fanfold.memory.labels.rate", "labelling"),
    ],
)
def test_a_failure_is_shown_and_the_prompt_fits(store, monkeypatch, caplog, fill, broken, part):
    chat = store.conversation("c", budget=1500)
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    fill(chat)
    reply = fanfold.ask(chat, "What is left to do?", ScriptedModel("Nothing."))
    assert_sound(reply.prompt)
    assert "What is left to do?" in text_of(reply.prompt)
    failure = f"{part} failed with ZeroDivisionError, so the prompt does without it"
    assert failure in reply.notices
    assert failure in caplog.text
    with chat.log() as log:
        assert [row.text for row in log.facts(schema.notices, "message", [reply.id])] == [failure]

    monkeypatch.undo()
    assert fanfold.ask(chat, "And now?", ScriptedModel("Still nothing.")).notices == ()


@pytest.mark.plain_window
def test_a_record_that_fails_late_keeps_the_request_and_states_nothing_stale(store, monkeypatch):
    chat = store.conversation("c", budget=1500)
    working(chat)
    chat.append("Go on.")
    monkeypatch.setattr("fanfold.memory.work.story.entries", lambda *_: 1 / 0)
    for step in range(30, 60):
        chat.extend([calls(str(step)), result(str(step), f"Line of step {step}.\n" * 30)])
    assert "<ff:work" not in text_of(chat.prompt())
    assert "Check the factors of the ledger." in text_of(chat.prompt())


def test_a_line_that_begins_with_a_huge_number_is_only_text(store):
    chat = store.conversation("c", budget=6000)
    working(chat, "1" + "0" * 4400 + ": 2 5\n")
    assert "<ff:work" in text_of(chat.prompt())
