"""A delivered batch cannot be lost before it is applied, and is applied exactly once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import fanfold
from fanfold.conversation import batches
from fanfold.models import ScriptedModel
from fanfold.store import schema
from support.talk import assert_sound, chatter, segments, text_of, user, words


def lines(count, first=0):
    return "".join(
        f"ADD counter{n % 7} {n} memo for parcel{n}\n" for n in range(first, first + count)
    )


def deliver(chat, text, **cursor):
    with chat.edit("deliver") as edit:
        return batches.deliver(edit, text, cursor)


def show(chat):
    with chat.edit("show") as edit:
        return batches.show(edit)


def release(chat, span, value):
    with chat.edit("release") as edit:
        batches.release(edit, span, value)


def waiting(chat):
    with chat.log() as log:
        return batches.waiting(log)


def refused(rule, act, *arguments):
    with pytest.raises(fanfold.Refused) as refusal:
        act(*arguments)
    assert refusal.value.rule == rule


@pytest.mark.parametrize("layout", ["steady", "fill"])
def test_batches_larger_than_the_budget_are_logged_unseen_and_recalled(store, layout):
    chat = store.conversation("a", budget=500, system="Be brief.", layout=layout, tokenizer=words)
    chat.append(user("Keep the totals."))
    before = chat.prompt()
    with chat.edit("deliver") as edit:
        given = [batches.deliver(edit, lines(300, n * 300), {"at": n}) for n in range(5)]
        assert batches.latest(edit.commit) is None
    assert chat.prompt().messages == before.messages
    assert waiting(chat) == given
    release(chat, range(given[0].span.start, given[-1].span.stop), {"total": 1})
    assert "ADD counter2 912 memo for parcel912" in text_of(chat.prompt("Who got parcel912?"))
    assert deliver(chat, "more\n").number == 6
    assert not segments(chat.prompt("Nice weather today?"), "recall")
    with chat.log() as log:
        assert batches.read(log, given[2].span.stop, 2) == given[3:]
        assert batches.latest(log).text == "more\n"


def test_a_rewind_cannot_take_an_unread_batch(store):
    chat = store.conversation("a", tokenizer=words)
    start = chat.append(user("Go.")).id
    chat.set_state("nothing yet")
    chat.append(user("Carry on."))
    chat.set_state("still nothing")
    batch = deliver(chat, lines(20))
    refused("unread_batch", chat.rewind, start)
    release(chat, batch.span[:50], "some")
    refused("unread_batch", chat.rewind, start)
    assert [b.text for b in waiting(chat)] == [batch.text[50:]]

    release(chat, batch.span[50:], "all")
    chat.rewind(start)
    assert (chat.state(), waiting(chat)) == ("all", [])


def test_the_store_itself_refuses_to_drop_a_portion(store):
    chat = store.conversation("a", tokenizer=words)
    deliver(chat, lines(5))
    show(chat)

    def drop():
        with chat.edit("drop") as edit:
            edit.window.retire_note(batches.on_show(edit.window).id)

    refused("unread_batch", drop)
    chat.extend(chatter(600))
    assert lines(5) in text_of(chat.prompt())


def test_a_branch_has_the_stream_as_it_stood(store):
    chat = store.conversation("a", tokenizer=words)
    first = deliver(chat, lines(3))
    asked = chat.append(user("Go.")).id
    chat.append(user("Well?"))
    release(chat, first.span, {"n": 3})
    deliver(chat, lines(3, 3))
    branch = chat.branch("b", asked)
    assert (branch.state(), waiting(branch)) == (None, [first])
    assert deliver(branch, "other\n").number == 2
    assert (chat.branch("c").state(), len(waiting(chat))) == ({"n": 3}, 1)


def test_a_branch_beside_a_stream_has_the_pins_that_any_branch_has(store):
    chat = store.conversation("a", tokenizer=words)
    deliver(chat, lines(3))
    asked = chat.append(user("Go.")).id
    chat.append(user("Well?"))
    chat.pin(asked)
    pins = [s.sources for s in chat.branch("b", asked).prompt().segments if s.kind == "pin"]
    assert pins == [(asked,)]


def test_a_release_happens_once_in_order_and_with_its_state(store):
    chat = store.conversation("a", budget=500, tokenizer=words)
    first, second = deliver(chat, lines(2)), deliver(chat, lines(2, 2))
    refused("exactly_once", release, chat, second.span, "skipped one")
    refused("exactly_once", release, chat, range(10**6), "not delivered")
    refused("state_share", release, chat, first.span, "word " * 500)
    assert (chat.state(), waiting(chat)) == (None, [first, second])

    def race(number):
        with suppress(fanfold.Refused):
            release(store.conversation("a"), first.span, {"winner": number})
            return {"winner": number}

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(race, range(4)))) == [chat.state()]
    assert waiting(chat) == [second]


@pytest.mark.parametrize("layout", ["steady", "fill"])
@pytest.mark.parametrize("budget", [300, 4096, 16_384])
def test_a_half_full_window_never_starves(tmp_path, budget, layout):
    """Pitfall 27, with batches larger than the window and one line that is too."""
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("a", budget=budget, layout=layout, tokenizer=words)
        chat.extend(chatter(budget // 46))
        texts = [lines(budget // 5), "long " * budget + "\n", lines(3)]
        for text in texts:
            deliver(chat, text)
        read = []
        while show(chat):
            chat.append(user("Apply the batch."))
            prompt = chat.prompt()
            assert_sound(prompt, words)
            assert not segments(prompt, "recall")
            span = batches.seen(prompt)
            read.append("".join(texts)[span.start : span.stop])
            assert read[-1].strip() in segments(prompt, "batch")[0].text
            release(chat, span, f"{len(read)} portions")
        assert "".join(read) == "".join(texts)
        assert len(read) < 12
        assert store.verify() == []


def test_overflow_splits_the_portion_and_only_what_was_sent_is_released(store):
    chat = store.conversation("a", budget=4000, tokenizer=words)
    batch = deliver(chat, lines(250))
    show(chat)
    assert batches.seen(chat.prompt()) == batch.span
    overflow = fanfold.ContextOverflow("too long", window=1200)
    reply = fanfold.ask(chat, "Apply it.", ScriptedModel([overflow, "so far"], window=8000))
    span = batches.seen(reply.prompt)
    assert 0 < len(span) < len(batch.span) / 2
    assert batches.seen(chat.receipt(reply.id).prompt) == span
    release(chat, span, reply.text)
    assert waiting(chat)[0].text == batch.text[span.stop :]
    assert waiting(chat)[0].text.startswith("ADD")


def test_verify_finds_a_release_that_skips(tmp_path):
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("a")
        deliver(chat, lines(3))
        with chat.edit("damage") as edit:
            edit.commit.add(schema.releases, start=5, stop=9)
        assert store.verify() == [
            "a: the stream's releases skip or repeat something at character 0"
        ]
