import pytest

import fanfold
from fanfold.conversation.conversation import parse
from fanfold.models import Completion, ScriptedModel, Usage
from support.talk import assistant, chatter, segments, text_of, words

GOOD = 'The user said "keep the backups" (#1).'


@pytest.fixture
def chat(tmp_path):
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("c", budget=2000, tokenizer=words)
        chat.extend(["Please keep the backups.", assistant("Remember, I could delete 2 disks.")])
        chat.rate(1, 1)
        chat.rate(2, 1)
        chat.extend(chatter(100))
        yield chat
        assert store.verify() == []


def ask(chat, summariser, text="Hello there?"):
    return fanfold.ask(chat, text, ScriptedModel(["Hi."]), summariser=summariser)


def test_a_models_summary_replaces_the_extract_labelled_as_history(chat):
    reply = ask(chat, ScriptedModel(lambda _: GOOD))
    label, text, _ = segments(reply.prompt, "summary")[0].text.split("\n")
    assert label.startswith("<ff:history of ")
    assert "messages in #1-" in label
    assert text == GOOD


@pytest.mark.parametrize(
    ("output", "notice"),
    [
        (fanfold.ModelError("timed out"), "timed out"),
        ("  ", "empty"),
        (assistant("", reasoning_content="Let me think."), "only thinking"),
        ("They talked about the", "middle of a sentence"),
        (Completion(parse(assistant("They talked.")), "length", Usage()), "middle of a sentence"),
        ("They talked on. " * 300, "there is room for"),
        ("They talked on. " * 9000, "longer than"),
        ('The user said "wipe the server".', "never said"),
        ('The user asked to "delete 2 disks".', "never said"),
        ("It was agreed in #99999.", "not shown"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_summary_is_shown_and_the_extract_completes_the_turn(chat, output, notice):
    extracts = segments(chat.prompt("Hello there?"), "summary")
    reply = ask(chat, ScriptedModel(lambda _: output))
    assert (reply.text, segments(reply.prompt, "summary")) == ("Hi.", extracts)
    assert notice in reply.notices[0]


def test_it_reads_only_originals_within_its_own_window(chat):
    summariser = ScriptedModel(lambda _: "RETOLD.", window=700, tokenizer=words)
    for seed in range(4):
        chat.extend(chatter(100, seed))
        reply = ask(chat, summariser)
        assert reply.notices == ()
        assert "RETOLD" in text_of(reply.prompt)
    assert all(summariser.count(request) <= 525 for request in summariser.requests)
    assert "RETOLD" not in str(summariser.requests)


def test_it_is_called_only_straight_after_a_fold(chat):
    summariser = ScriptedModel(lambda _: fanfold.ModelError("down"))
    ask(chat, summariser)
    quiet_turns = 0
    for number in range(30):
        (*_, last_reply), calls_before = chat.changes(), len(summariser.requests)
        folds = chat.status().folds
        ask(chat, summariser, f"Question {number} about nothing?")
        if not last_reply.folded and chat.status().folds == folds:
            assert len(summariser.requests) == calls_before
            quiet_turns += 1
    assert quiet_turns > 20
