"""Each resent history finds its own log."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fanfold
from support.fake_servers import error
from support.proxied import complete, logs, reply_to
from support.talk import assistant, calls, chatter, result, user

NAMED = {"X-Session-Id": "one"}


def system(text):
    return {"role": "system", "content": text}


def filler(count, seed=0):
    return [{"role": m["role"], "content": m["content"]} for m in chatter(count, seed)]


def say(client, history, text, headers=None):
    history.append(user(text))
    history.append(reply_to(client, history, headers))
    return history


def texts(history):
    return [message["content"] for message in history if message["role"] != "system"]


def test_restarts_and_retries_add_nothing_but_a_repeated_word_is_kept(store, connect, upstream):
    history = say(connect(store), [], "ok")
    client = connect(store)
    say(client, history, "ok")
    upstream.replies.append(error(529, "Overloaded"))
    assert complete(client, [*history, user("ok")]).status_code == 529
    say(client, history, "ok")
    assert logs(store) == [texts(history)]
    assert len(store.conversations()[0].messages(abandoned=True)) == 6


def test_a_regenerated_reply_is_abandoned_and_can_be_taken_up_again(store, connect, upstream):
    client, history = connect(store, budget=500), [*filler(40), user("Name a bird.")]
    upstream.replies.extend(["The bird is a kestrel.", "The bird is a heron."])
    first, second = reply_to(client, history), reply_to(client, history)
    kept = say(client, [*history, second, *filler(30, seed=1)], "Which bird was it?")
    assert "heron" in upstream.last
    assert "kestrel" not in upstream.last
    assert logs(store) == [texts(kept)]

    back = say(client, [*history, first], "Which bird was it?")
    assert "kestrel" in upstream.last
    assert "heron" not in upstream.last
    assert logs(store) == [texts(kept), texts(back)]


def test_editing_a_folded_message_branches_and_shares_earlier_summaries(store, connect, upstream):
    client, before = connect(store, budget=500), filler(60)
    old = say(
        client, [*before, user("The code is 4417."), assistant("Noted."), *filler(60, 1)], "Go"
    )
    assert "4417" not in [m["content"] for m in upstream.requests[-1]["messages"]]
    edited = say(client, list(before), "The code is 9902.")
    trunk, branch = store.conversations()
    assert "<ff:history" in upstream.last
    made = [summary for change in branch.changes() for summary in change.folded]
    assert len(made) <= 2 < trunk.status().folds // 2

    say(client, edited, "What is the code?")
    assert "9902" in upstream.last
    assert "4417" not in upstream.last
    say(client, old, "What is the code?")
    assert "4417" in upstream.last
    assert "9902" not in upstream.last
    assert logs(store) == [texts(old), texts(edited)]


def test_a_failed_request_on_a_branch_is_retried_on_that_branch(sqlite, connect, upstream):
    client = connect(sqlite)
    history = say(client, filler(10), "Go on.")
    upstream.replies.append(error(500, "Oops"))
    assert complete(client, history[:5]).status_code == 500
    again = reply_to(client, history[:5])
    assert logs(sqlite) == [texts(history), texts([*history[:5], again])]


def test_a_message_edited_in_place_replaces_the_old_one(sqlite, connect, upstream):
    client = connect(sqlite, budget=500)
    upstream.replies.append("That is a reply which no other chat would have.")
    history = say(
        client, [*filler(4), user("I live in Oslo."), assistant("Fine."), *filler(40)], "Hi"
    )
    history[4] = user("I live in Lima.")
    say(client, history, "Where do I live?")
    assert "Lima" in upstream.last
    assert "Oslo" not in upstream.last
    assert logs(sqlite) == [texts(history)]


@pytest.mark.parametrize("interleaved", [True, False])
def test_chats_with_the_same_opening_stay_apart(store, connect, upstream, interleaved):
    client, upstream.default = connect(store, budget=400), "OK."
    chats = {name: [system("Be kind.")] for name in ("Ann", "Bob")}
    steps = [(step, name) for name in chats for step in range(4)]
    for step, name in sorted(steps) if interleaved else steps:
        chats[name] += filler(30) if step == 3 else []
        say(client, chats[name], ["Hi", f"My name is {name}.", "Go on.", "My name?"][step])
        assert {"Ann": "Bob", "Bob": "Ann"}[name] not in upstream.last
    assert sorted(logs(store)) == [texts(chat) for chat in chats.values()]


@pytest.mark.parametrize(
    "header", ["Authorization", "X-OpenWebUI-Chat-Id", "x-claude-code-agent-id"]
)
def test_the_same_words_under_another_key_or_name_are_another_chat(sqlite, connect, header):
    client = connect(sqlite)
    chats = [say(client, filler(6), "Hi", {header: value}) for value in ("a", "b")]
    assert logs(sqlite) == [texts(chat) for chat in chats]


def test_in_a_named_conversation_editing_the_last_message_stays_in_place(sqlite, connect):
    client = connect(sqlite)
    say(client, filler(4), "Tea, please.", NAMED)
    assert [texts(say(client, filler(4), "Coffee, please.", NAMED))] == logs(sqlite)


def test_a_clock_in_the_system_prompt_and_moving_markers_change_nothing(store, connect, upstream):
    client, history = connect(store, budget=500), filler(40)
    for turn in range(3):
        marked = [{"type": "text", "text": f"Turn {turn}", "cache_control": {"type": "ephemeral"}}]
        reply = reply_to(client, [system(f"It is 9:0{turn}."), *history, user(marked)])
        assert upstream.requests[-1]["messages"][0] == system(f"It is 9:0{turn}.")
        history += [user(f"Turn {turn}"), reply]
    assert logs(store) == [texts(history)]


@pytest.mark.parametrize(
    "remind",
    [
        lambda text: [user(f"<system-reminder>Plan first.</system-reminder>\n{text}")],
        lambda text: [user(text), user("<system-reminder>Plan first.</system-reminder>")],
        lambda text: [user(text), system("Plan first.")],
        lambda text: [user(f"{text}\n\nPlan first.")],
    ],
)
def test_reminders_that_come_and_go_reach_the_model_in_one_chat(sqlite, connect, upstream, remind):
    client, history = connect(sqlite, budget=500), []
    for turn in range(4):
        history += filler(40) if turn == 2 else []
        reply = reply_to(client, [*history, *remind(f"Task {turn}")])
        assert "Plan first." in upstream.last
        history += [user(f"Task {turn}"), reply]
    (log,) = logs(sqlite)
    assert [sum(f"Task {turn}" in text for text in log) for turn in range(4)] == [1] * 4


@pytest.mark.parametrize(
    "trim",
    [
        lambda history: history[-3:],
        lambda history: history[-6:],
        lambda history: history[:1] + history[1:][-4:],
        lambda history: [user("(Summary.)"), *history[-5:]] if len(history) > 10 else history,
    ],
)
def test_a_named_client_that_trims_keeps_its_conversation_and_its_past(
    sqlite, connect, upstream, trim
):
    client, history = connect(sqlite), []
    for turn in range(8):
        history.append(user(f"Fact {turn}"))
        reply_to(client, trim(history), NAMED)  # Regenerated.
        history.append(reply_to(client, trim(history), NAMED))
    assert "Fact 1" in upstream.last
    assert ("(Summary.)" in upstream.last) == ("(Summary.)" in str(trim(history)))
    assert [[text for text in log if text != "(Summary.)"] for log in logs(sqlite)] == [
        texts(history)
    ]


def test_a_trimmed_history_of_repeats_is_placed_at_the_end(store, connect, upstream):
    client, history, upstream.default = connect(store), [], "OK."
    say(client, history, "Count with me.", NAMED)
    for _ in range(12):
        history.append(user("next"))
        history.append(reply_to(client, history[-5:], NAMED))
    assert logs(store) == [texts(history)]


def test_a_call_is_known_however_its_arguments_are_spelled(sqlite, connect, upstream):
    client = connect(sqlite)
    upstream.replies.append(calls("a", arguments='{"b":1,  "a":"\\u00e9"}'))
    reply_to(client, [user("Look.")])
    reply_to(
        client, [user("Look."), calls("a", arguments='{"a": "é", "b": 1}', text=""), result("a")]
    )
    (chat,) = sqlite.conversations()
    assert len(chat.messages(abandoned=True)) == 4
    assert chat.receipt(2).prompt.messages == [user("Look.")]


@pytest.mark.parametrize(
    ("side", "headers"),
    [
        (lambda chat: [*chat, user("Generate a short title for this conversation.")], {}),
        (lambda chat: [user(f"### Task:\nSuggest follow-ups.\n{chat * 9}")], {}),
        (lambda chat: [system("You are a title generator."), chat[0]], {}),
        (lambda chat: [*chat, user("Any tags?")], {"X-Fanfold-Task": "tags"}),
        (lambda chat: [system("Classify."), user("Is this rude?")], NAMED),
    ],
)
def test_side_calls_are_answered_within_the_window_and_never_logged(
    sqlite, connect, upstream, side, headers
):
    client = connect(sqlite, budget=500)
    history = say(client, filler(60), "Hi", NAMED)
    assert reply_to(client, side(history), NAMED | headers)["content"] == "reply 2"
    assert len(upstream.last) < 500 * 5
    say(client, history, "Go on.", NAMED)
    assert logs(sqlite) == [texts(history)]
    assert len(sqlite.conversations()[0].messages(abandoned=True)) == len(history)


@pytest.mark.parametrize("earlier", [0, 60])
def test_a_question_about_a_file_is_a_turn_though_it_opens_like_a_task(sqlite, connect, earlier):
    wrapped = "### Task:\nUse this.\n<context>\n<source id='1'>A text.</source>\n</context>\nWell?"
    history = say(connect(sqlite, budget=500), filler(earlier), wrapped, NAMED)
    assert logs(sqlite) == [texts(history)]


def test_racing_chats_on_two_servers_never_cross(store, location, connect, upstream):
    """They share a key and an opening, and their first requests are in flight together."""
    together = threading.Barrier(12)

    def echo(body):
        if len(body["messages"]) == 1:
            together.wait(20)
        return f"You said {body['messages'][-1]['content']}"

    def chat(number):
        history = []
        for text in ("Hi", f"I am guest-{number}.", "Go on.", "Who am I?"):
            say(clients[number % 2], history, text)
        return history

    upstream.default = echo
    with fanfold.open(location) as twin, ThreadPoolExecutor(12) as pool:
        clients = [connect(store), connect(twin)]
        histories = list(pool.map(chat, range(12)))
    assert max(str(body).count("I am guest") for body in upstream.requests) == 2
    assert sorted(logs(store)) == sorted(map(texts, histories))
