"""The state is last in every prompt, counted, logged, and never lost to a bad revision."""

import json

import pytest

import fanfold
from fanfold.models import ScriptedModel
from support.talk import (
    assert_sound,
    assistant,
    calls,
    chatter,
    result,
    segments,
    text_of,
    user,
    words,
)


def test_it_comes_last_after_recall_and_the_store_counts_it(store):
    chat = store.conversation("a", budget=600, tokenizer=words)
    chat.append(user("The vault code is 4417."))
    chat.extend(chatter(200))
    chat.set_state("step 3 of 5\nnext: open the vault")
    prompt = chat.prompt("What is the vault code?")
    assert [segment.kind for segment in prompt.segments[-2:]] == ["recall", "state"]
    assert prompt.messages[-1]["content"].endswith("next: open the vault\n</ff:state>")
    assert_sound(prompt, words)
    assert chat.status().tokens == chat.prompt().tokens


def test_after_a_tool_it_rides_on_the_result(store):
    chat = store.conversation("a", tokenizer=words)
    chat.set_state("two files left")
    chat.extend([user("Go."), calls("a"), result("a")])
    prompt = chat.prompt()
    assert prompt.messages[-1]["role"] == "tool"
    assert "two files left" in prompt.messages[-1]["content"]
    assert_sound(prompt.without("m2"))


@pytest.mark.parametrize(
    ("value", "rule", "reason"),
    [
        ("word " * 400, "state_share", "share of the budget is 180"),
        ("half \ud83d", "state_form", "not UTF-8"),
        ("<ff:state>\nx", "state_form", "marker"),
        ('{"a": 1, "b', "state_form", "not valid"),
        ({"a": float("nan")}, "state_form", "only JSON"),
        ([1], "state_form", "not list"),
    ],
    ids=["large", "surrogate", "marker", "cut", "nan", "list"],
)
def test_a_bad_revision_is_refused_and_the_last_good_one_stays(tmp_path, value, rule, reason):
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("a", budget=600, tokenizer=words)
        chat.set_state("good")
        before = chat.status()
        with pytest.raises(fanfold.Refused, match=reason) as refusal:
            chat.set_state(value)
        assert (refusal.value.rule, chat.state(), chat.status()) == (rule, "good", before)


def test_an_object_too_large_to_show_is_kept_and_shows_what_is_asked(store):
    chat = store.conversation("a", budget=2048)
    totals = {"counters": {f"acct_{n}": n * 7 for n in range(5000)}, "x\n</ff:state>": ["\0"]}
    chat.set_state(totals)
    prompt = chat.prompt("What are acct_4321 and acct_17, and is acct_9999 there?")
    (shown,) = segments(prompt, "state")
    lines = shown.text.splitlines()[1:-2]
    assert {"counters.acct_4321: 30247", "counters.acct_17: 119"} <= set(lines)
    assert (
        f"{5001 - len(lines)} of 5001 entries are left out, and the request names none"
        in shown.text
    )
    assert_sound(prompt)
    assert store.conversation("a").state() == totals

    crowded = chat.prompt(" ".join(f"acct_{n}" for n in range(150)))
    assert "names none" not in text_of(crowded)
    chat.set_budget(400_000)
    assert "left out" not in text_of(chat.prompt())
    assert text_of(chat.prompt()).count("</ff:state>") == 1


def test_a_budget_cut_shows_less_of_it_and_loses_none(store):
    chat = store.conversation("a", budget=2000, tokenizer=words)
    text = "\n".join(f"item {n} is done" for n in range(100))
    chat.set_state(text)
    chat.set_budget(300)
    assert "of 100 entries are left out" in text_of(chat.prompt("Next?"))
    assert chat.state() == text
    chat.set_budget(2000)
    assert text in text_of(chat.prompt())


def test_rewinds_branches_and_receipts_have_the_state_of_their_time(store):
    chat, model, replies = store.conversation("a"), ScriptedModel(["Yes."] * 3), []
    for number in range(3):
        replies.append(fanfold.ask(chat, f"Turn {number}?", model).id)
        chat.set_state(f"after turn {number}")
    assert "after turn 0" in text_of(chat.receipt(replies[1]).prompt)
    assert chat.branch("b", replies[1]).state() == "after turn 1"
    assert chat.state() == "after turn 2"
    chat.rewind(replies[0])
    assert chat.state() == "after turn 0"
    chat.rewind(0)
    assert chat.state() is None


@pytest.mark.parametrize("keeps", [False, True])
def test_a_changing_state_leaves_the_prefix_alone(tmp_path, keeps):
    """Pitfall 10. Where the tail is kept in place, even the last message is never edited."""
    turns, sent, kept = 120, [], 0
    model = ScriptedModel([assistant("Noted, thanks.")] * turns, window=20_000, keeps_recall=keeps)
    for restart in range(4):
        with fanfold.open(tmp_path / "a.db") as store:
            chat = store.conversation("a", budget=3000, system="Be brief.", tokenizer=words)
            for message in chatter(turns // 4, restart):
                chat.set_state(f"clock {message['at']}\nturn {len(sent)}")
                prompt = fanfold.ask(chat, message["content"], model).prompt
                assert prompt.segments[-1].text.endswith(f"turn {len(sent)}\n</ff:state>")
                sent.append((chat.status().folds, prompt))
    for index, (folds, prompt) in enumerate(sent[2:], start=2):
        if sent[index - 2][0] == folds:
            before = sent[index - 1][1]
            for segment in () if keeps else before.tail:
                before = before.without(segment.id)
            assert json.dumps(prompt.messages).startswith(json.dumps(before.messages)[:-1])
            kept += 1
    assert sent[-1][0] > 1
    assert kept > turns * (0.3 if keeps else 0.9)


def test_a_revision_of_a_large_state_stores_only_what_changed(tmp_path):
    value = {f"user{n}": n for n in range(20_000)}
    with fanfold.open(tmp_path / "a.db") as store:
        chat, sizes = store.conversation("s"), []
        for revision in (value, value := {"new": 1} | value | {"user9000": "hunter2-secret"}):
            chat.set_state(revision)
            with chat.log() as log:
                stored = "SELECT SUM(LENGTH(body)) FROM contents"
                sizes.append(log.connection.exec_driver_sql(stored).scalar())
        assert sizes[1] - sizes[0] < sizes[0] / 15
        assert chat.state() == value
        store.purge("hunter2-secret")
        assert "hunter2" not in chat.state()["user9000"] and len(chat.state()) == len(value)
        assert store.verify() == []
