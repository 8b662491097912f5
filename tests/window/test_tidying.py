"""Folding by name obeys the rules of any other fold, and can be undone."""

import pytest

import fanfold
from support.talk import calls, chatter, result, segments, shown, text_of, user, words


@pytest.fixture
def chat(store):
    chat = store.conversation("a", budget=1000, tokenizer=words)
    chat.extend([user("From now on, answer in French."), calls("a"), result("a", "port is 8123")])
    chat.extend(chatter(5))
    return chat


def test_a_note_stands_for_what_it_names_until_it_is_unfolded(chat):
    before = chat.prompt()
    chat.fold([1, 3], "Looked up the <ff:port>.")
    (note,) = segments(chat.prompt(), "summary")
    assert "Looked up the <\u200bff:port>." in note.text
    assert shown(chat) == [4, 5, 6, 7, 8]
    assert "answer in French" in segments(chat.prompt(), "directive")[0].text
    assert "8123" in text_of(chat.prompt("Which port was it?"))
    chat.unfold(2)
    assert chat.prompt() == before


def test_what_must_stay_is_refused_by_name(chat):
    chat.pin(4)
    before = chat.status()
    for ids, note, reason in [
        ([4], "x", "#4 is pinned"),
        ([8], "x", "#8 is still being worked on"),
        ([99], "x", "#99 is not in the window"),
        ([], "x", "at least one"),
        ([5], " ", "give a note"),
        ([5], "word " * 300, "there is room for"),
    ]:
        with pytest.raises(fanfold.FanfoldError, match=reason):
            chat.fold(ids, note)
    with pytest.raises(fanfold.InvalidInput, match="#5 is not folded"):
        chat.unfold(5)
    assert chat.status() == before


def test_an_unfold_with_no_room_changes_nothing(chat):
    chat.extend(chatter(200))
    before = chat.status()
    with pytest.raises(fanfold.Refused, match="fold something first"):
        chat.unfold(3)
    assert chat.status() == before


def test_a_note_stays_within_reach_of_recall_and_search(store):
    chat = store.conversation("c", budget=600)
    chat.extend(chatter(6))
    chat.fold([1, 2], "The codename is zebrafish.")
    chat.extend(chatter(300))
    assert "zebrafish" not in text_of(chat.prompt("And the river?"))
    assert "zebrafish" in text_of(chat.prompt("What was the codename?"))
    assert [(hit.id, hit.snippet) for hit in chat.search("zebrafish")] == [
        (1, "[note] The codename is zebrafish.")
    ]
    chat.rewind(1)
    assert chat.search("zebrafish") == []
