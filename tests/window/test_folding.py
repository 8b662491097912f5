import pytest

import fanfold
from support.talk import (
    assert_sound,
    assistant,
    calls,
    chatter,
    result,
    segments,
    shown,
    text_of,
    user,
    words,
)

RULE = "Never touch the production database."


@pytest.mark.parametrize("layout", ["steady", "fill"])
def test_a_pin_and_the_task_survive_fifty_folds(store, layout):
    chat = store.conversation("c", budget=500, layout=layout, tokenizer=words)
    chat.pin(chat.append(RULE).id)
    chat.append("Please migrate the orders table.")
    step = 0
    while chat.status().folds < 50:
        step += 1
        chat.extend([calls(f"c{step}"), result(f"c{step}", "row " * 90)])
        prompt = chat.prompt()
        assert text_of(prompt).count(RULE) == 1
        assert "Please migrate the orders table." in text_of(prompt)
        assert_sound(prompt, words)
    assert len(segments(prompt, "summary")) <= 4


def test_a_folded_message_can_be_pinned_above_the_summaries_and_shows_once(store):
    chat = store.conversation("c", budget=900, tokenizer=words)
    note = chat.append("The code is 4417.")
    chat.extend([*chatter(4), "word " * 850])  # So large that all before it must fold.
    chat.extend(chatter(6))
    before = chat.prompt()
    assert "The code is 4417." in segments(before, "summary")[0].text
    chat.pin(note.id)
    prompt = chat.prompt("Which code?")
    assert [segment.kind for segment in prompt.segments[:2]] == ["pin", "summary"]
    assert text_of(prompt).count("4417") == 1
    chat.unpin(note.id)
    assert chat.prompt() == before


def test_pins_take_at_most_half_the_budget(store):
    chat = store.conversation("c", budget=400, tokenizer=words)
    first, second = chat.append("word " * 120), chat.append("other " * 120)
    chat.pin(first.id)
    for refused in (lambda: chat.pin(second.id), lambda: chat.set_budget(250)):
        with pytest.raises(fanfold.Refused, match="half the budget") as refusal:
            refused()
        assert refusal.value.rule == "pin_share"
    assert (len(segments(chat.prompt(), "pin")), chat.status().budget) == (1, 400)


def test_fixed_parts_that_cannot_fit_are_listed_in_one_error(store):
    tools = [{"type": "function", "function": {"name": "t", "description": "does " * 200}}]
    chat = store.conversation("c", budget=2000, system="rule " * 300, tools=tools, tokenizer=words)
    chat.pin(chat.append("keep " * 50).id)
    with pytest.raises(
        fanfold.Refused, match=r"600: system prompt 306, tool schemas \d+, pins \d+"
    ):
        chat.set_budget(600)
    with pytest.raises(fanfold.Refused, match="system prompt"):
        store.conversation("new", budget=100, system="rule " * 300)
    assert "new" not in store


def test_the_least_important_fold_first_and_the_oldest_among_ties(store):
    chat = store.conversation("c", budget=700, tokenizer=words)
    chat.extend(chatter(30))
    for id_ in range(1, 31):
        chat.rate(id_, {7: 0, 19: 0, 29: 0, 1: 4, 2: 4}.get(id_, 2))
    going = chat.next_to_fold()
    assert going[:5] == [7, 19, 3, 4, 5]
    chat.set_budget(600)
    assert {1, 2, 27, 28, 29, 30} <= set(shown(chat))
    assert not set(going[:5]) & set(shown(chat))


def test_old_tool_output_goes_before_what_people_said(store):
    chat = store.conversation("c", budget=1000, tokenizer=words)
    chat.extend([user("hello"), calls("a"), result("a", "error " * 50), *chatter(20)])
    assert chat.next_to_fold()[:3] == [2, 3, 1]


def test_the_newest_four_go_only_when_nothing_else_fits(store):
    chat = store.conversation("c", budget=500, tokenizer=words)
    chat.extend([*chatter(20), *chatter(4, length=90)])
    assert shown(chat) == [21, 22, 23, 24]
    chat.append("word " * 200)
    assert 21 not in shown(chat)
    assert "word " * 200 in text_of(chat.prompt())


@pytest.mark.parametrize("layout", ["steady", "fill"])
@pytest.mark.parametrize("budget", [1500, 20_000])
def test_lowering_then_raising_the_budget_restores_the_prompt(store, layout, budget):
    chat = store.conversation("c", budget=budget, layout=layout, tokenizer=words)
    chat.extend(chatter(200))
    before = chat.prompt()
    chat.set_budget(400)
    assert_sound(chat.prompt(), words)
    chat.set_budget(budget)
    assert chat.prompt() == before


def test_raising_the_budget_part_way_brings_part_back(store):
    chat = store.conversation("c", budget=20_000, tokenizer=words)
    chat.extend([*chatter(400), user("word " * 700)])
    seen = []
    for budget in (500, 2000, 4000, 8000, 20_000):
        chat.set_budget(budget)
        seen.append(set(shown(chat)))
    assert all(fewer < more for fewer, more in zip(seen, seen[1:], strict=False))  # noqa: RUF007
    assert "word " * 700 in text_of(chat.prompt())


@pytest.mark.parametrize("budget", [4096, 16_384])
def test_folds_are_rare_and_each_frees_real_space(tmp_path, budget):
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("c", budget=budget, tokenizer=words)
        for message in chatter(300, length=budget // 100):
            chat.append(message)
        folds = [change for change in chat.changes() if change.folded]
    assert 3 < len(folds) < 20
    assert all(change.tokens_before - change.tokens_after > budget / 5 for change in folds)


def test_between_folds_the_prompt_only_grows_at_its_end(store):
    chat = store.conversation("c", budget=1200, system="Be brief.", tokenizer=words)
    chat.extend(chatter(100))
    earlier, folds, compared = [], 0, 0
    for message in chatter(60, seed=1):
        chat = store.conversation("c", tokenizer=words)  # As after a restart.
        chat.append(message)
        now = [segment for segment in chat.prompt().segments if segment.kind != "recall"]
        if folds == (folds := chat.status().folds):
            assert now[: len(earlier)] == earlier
            compared += 1
        earlier = now
    assert compared > 50


def test_summaries_quote_originals_however_many_folds_pass(store):
    chat = store.conversation("c", budget=600, tokenizer=words)
    chat.append(user("Hi all. The vault code is 4417.\nBye.", name="Ann"), at="2023-01-02")
    chat.extend([*chatter(4), "Show it. " * 250])  # So large that all before it must fold.
    chat.rate(6, 0)
    chat.extend(chatter(1000))
    chat.extend(chatter(200))
    assert chat.status().folds > 100
    quoted = "[2 January 2023]\n#1 Ann: … The vault code is 4417. …\n"
    assert quoted in segments(chat.prompt(), "summary")[0].text


def test_a_request_whose_reply_was_folded_does_not_read_as_open(store):
    chat = store.conversation("c", budget=500, tokenizer=words)
    chat.extend([user("Please fix bug 12."), assistant("ok " * 330), user("Please fix bug 13.")])
    chat.extend(chatter(8))
    assert "Please fix bug 12.\n\n<ff:answered/>\n\nPlease fix bug 13." in text_of(chat.prompt())


def test_a_new_tokenizer_recounts_the_window_in_a_commit(store):
    store.conversation("c", budget=1500, tokenizer=words).extend(chatter(50))
    before = store.conversation("c").status()
    assert store.conversation("c", tokenizer=lambda text: words(text)).status() == before
    chat = store.conversation("c", tokenizer=len)
    assert (chat.status().commit, before.folds) == (before.commit + 1, 0)
    assert chat.status().folds
    assert_sound(chat.prompt(), len)


def test_a_preview_writes_nothing_and_matches_the_real_thing(store):
    chat = store.conversation("c", budget=600, tokenizer=words)
    chat.extend(chatter(100))
    for message in list(chatter(24, seed=5))[::2]:
        before = chat.status()
        preview = chat.prompt(message)
        assert chat.status() == before
        chat.append(message)
        assert chat.prompt() == preview
