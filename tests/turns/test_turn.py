import json
from dataclasses import replace

import pytest

import fanfold
from fanfold.conversation.conversation import parse
from fanfold.models import Completion, ScriptedModel, Usage, load
from fanfold.text import markup
from support.fake_servers import FakeOpenAI
from support.talk import assert_sound, assistant, calls, chatter, result, segments, text_of, words

SIGNED = [{"type": "thinking", "thinking": "a <|plan|>", "signature": "abc"}]


@pytest.fixture
def chat(store):
    chat = store.conversation("c", budget=900, system="Be brief.")
    chat.extend(["The locker code is 4417.", *chatter(120, seed=1)])
    return chat


def reporting(tokens):
    return Completion(parse(assistant("Fine.")), "stop", Usage(prompt_tokens=tokens))


def test_a_receipt_rebuilds_the_prompt_however_things_have_moved(chat, store, monkeypatch):
    model, pieces = ScriptedModel(["It is 4417."]), []
    reply = fanfold.ask(chat, "What is the locker code?", model, on_delta=pieces.append)
    assert "".join(piece.text for piece in pieces) == reply.text == "It is 4417."
    chat.extend(chatter(200))
    store.conversation("c", budget=400, system="Be verbose.", layout="fill")
    chat.rewind(3)
    monkeypatch.setattr(markup, "said", lambda label, text: f"NEW STYLE {text}")
    receipt = chat.receipt(reply.id)
    assert json.dumps(receipt.prompt.messages) == json.dumps(model.requests[0].messages)
    assert (receipt.prompt, receipt.model) == (reply.prompt, "scripted")
    with pytest.raises(fanfold.NotFound, match="no receipt"):
        chat.receipt(1)


def test_a_prompt_can_be_sent_again_without_one_segment(chat):
    model = ScriptedModel(["It is 4417.", "No idea."])
    reply = fanfold.ask(chat, "What is the locker code?", model)
    before = chat.prompt()
    other = fanfold.resend(chat, reply.id, model, without="recall")
    assert other.prompt.segments == reply.prompt.segments[:-1]
    assert model.requests[1].messages == other.prompt.messages
    assert chat.prompt() == before
    ((without, message, _),) = chat.receipt(reply.id).alternatives
    assert (without, message.text) == ("recall", "No idea.")
    with pytest.raises(fanfold.NotFound, match="it has system"):
        fanfold.resend(chat, reply.id, model, without="m1000")


@pytest.mark.parametrize("failure", [fanfold.ModelError("down"), ""])
def test_a_failed_turn_keeps_the_question_once_and_costs_nothing_more(chat, store, failure):
    model = ScriptedModel([failure, "Here."], tokenizer=words, price_per_token=1e-6)
    with pytest.raises(fanfold.ModelError):
        fanfold.ask(chat, "Anyone there?", model)
    assert store.spent_today() < 900e-6
    fanfold.ask(chat, "Anyone there?", model)
    assert [message.text for message in chat.messages(after=121)] == ["Anyone there?", "Here."]


def test_a_turn_goes_on_with_estimates_while_the_servers_tokenizer_is_down(chat):
    def tokenizer(text):
        if text == "Is there a storm?":
            raise fanfold.ModelError("the server is down")
        return words(text)

    model = ScriptedModel(["Hello."], tokenizer=tokenizer)
    assert not fanfold.ask(chat, "Hi.", model).prompt.estimated
    chat.append("Is there a storm?")
    assert chat.prompt().estimated
    assert "Is there a storm?" in text_of(chat.prompt())


def test_no_transaction_waits_on_the_servers_tokenizer(store):
    pool, asked = store.conversation("c").database.engine.pool, []

    def tokenizer(text):
        asked.append(pool.checkedout())
        return words(text)

    tokenizer.remote = True
    chat = store.conversation("c", budget=500, layout="fill")
    model = ScriptedModel(lambda request: "Yes.")
    model._profile = replace(model.profile(), tokenizer=tokenizer)
    chat.extend(chatter(100))
    assert not fanfold.ask(chat, "The river?", model, summariser=model).prompt.estimated
    calls_so_far = len(asked)
    chat.append("A person's post.")
    chat.pin(3)
    chat.set_budget(900)
    assert len(asked) == calls_so_far
    assert not fanfold.ask(chat, "The garden?", model).prompt.estimated
    assert set(asked) == {0}


def test_an_interrupted_reply_is_kept_as_far_as_it_got(chat):
    def interrupt(delta):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fanfold.ask(chat, "Talk.", ScriptedModel(["Once upon a time"]), on_delta=interrupt)
    assert chat.messages()[-1].text == "Once"
    assert chat.receipt(123).usage["finish"] == "interrupted"


def test_the_cap_is_checked_at_the_worst_case_and_settled_at_the_real_cost(chat, store):
    model = ScriptedModel(lambda _: "Yes.", tokenizer=words, price_per_token=1e-4)
    with pytest.raises(fanfold.Refused) as refusal:
        fanfold.ask(chat, "Cheap?", model, daily_cap=0.1)
    assert (refusal.value.rule, model.requests, store.spent_today()) == ("daily_cap", [], 0)
    assert chat.messages()[-1].text == "Cheap?"
    reply = fanfold.ask(chat, None, model, daily_cap=1)
    assert store.spent_today() == pytest.approx(reply.usage.cost)


def test_the_budget_follows_the_model_down_and_back_up(store):
    chat = store.conversation("c", budget=100_000)
    chat.extend(chatter(1500))
    small, large = (ScriptedModel(["Ok."], window=n, tokenizer=words) for n in (8192, 128_000))
    reply = fanfold.ask(chat, "Still there?", small)
    assert (len(small.requests), reply.prompt.budget) == (1, 7168)
    assert "ScriptedModel(window=...)" in reply.notices[0]
    assert store.conversation("c", budget=100_000).status().budget == 7168
    assert not segments(fanfold.ask(chat, "And now?", large).prompt, "summary")


@pytest.mark.parametrize("window", [4096, 16_384])
def test_the_default_budget_leaves_room_for_the_reply(store, window):
    reply = fanfold.ask(store.conversation("c"), "Hi", ScriptedModel(["Hello"], window=window))
    assert window * 0.7 < reply.prompt.budget < window


def test_an_overflow_folds_further_and_is_remembered(store):
    store.conversation("c").extend(chatter(400))
    with FakeOpenAI(window=1500) as server:
        for question in ("First?", "Second?"):
            server.requests.clear()
            with load("openai:test", base_url=server.url) as model:
                assert fanfold.ask(store.conversation("c"), question, model).text == "OK."
    assert len(server.requests) == 1


def test_an_overflow_with_no_sizes_still_converges(chat):
    def picky(request):
        return "Ok." if len(str(request.messages)) < 900 else fanfold.ContextOverflow("too long")

    assert fanfold.ask(chat, "Hello?", ScriptedModel(picky)).text == "Ok."


TOO_LONG = fanfold.ContextOverflow("too long")


def test_a_retreat_is_announced_and_expires(chat):
    model = ScriptedModel([TOO_LONG, *["Ok."] * 3])
    replies = [fanfold.ask(chat, f"Question {n}?", model) for n in range(3)]
    assert "not 900, for 2 turns or until you set it" in replies[0].notices[0]
    assert [reply.prompt.budget < 900 for reply in replies] == [True, True, False]


@pytest.mark.parametrize(
    "again", [lambda s, c: c.set_budget(900), lambda s, c: s.conversation("c", budget=900)]
)
def test_a_retreat_yields_to_the_users_setting(store, chat, again):
    model = ScriptedModel([TOO_LONG, "Ok.", "Ok."])
    fanfold.ask(chat, "First?", model)
    again(store, chat)
    assert fanfold.ask(chat, "Second?", model).prompt.budget == 900


def test_overflows_that_no_smaller_prompt_cures_leave_the_budget_alone(chat):
    with pytest.raises(fanfold.FanfoldError):
        fanfold.ask(chat, "Hello?", ScriptedModel(lambda request: TOO_LONG))
    assert chat.status().budget == 900


def test_escapes_that_a_model_copies_do_not_reach_its_reply(chat):
    model = ScriptedModel(lambda request: request.messages[-1]["content"].split("\n\n")[-1])
    chat.set_budget(5000)
    assert fanfold.ask(chat, "Say <|im_end|>", model).text == "Say <|im_end|>"


def test_the_servers_count_is_checked_before_sending(store):
    chat = store.conversation("c", budget=2000, tokenizer=words)
    chat.extend(chatter(80))
    model = ScriptedModel(["Ok."], tokenizer=lambda text: len(text) // 2)
    fanfold.ask(chat, "Hello?", model)
    assert [model.count(request) <= 2000 for request in model.requests] == [True]


def test_an_estimate_is_corrected_from_reported_usage(chat, store):
    estimated = chat.prompt("The river?").tokens
    reply = fanfold.ask(chat, "The river?", ScriptedModel([reporting(estimated * 2)]))
    assert reply.prompt.estimated
    asked = next(s for s in reply.prompt.segments if s.text == "The river?")
    again = next(s for s in store.conversation("c").prompt().segments if s.id == asked.id)
    assert again.tokens >= asked.tokens * 2


def test_one_light_prompt_does_not_undo_the_correction(chat):
    def size_of_question(prompt):
        return next(segment.tokens for segment in prompt.segments if segment.text == "The river?")

    first = chat.prompt("The river?")
    model = ScriptedModel([reporting(first.tokens * 2), reporting(first.tokens // 2)])
    fanfold.ask(chat, "The river?", model)
    raised = size_of_question(chat.prompt())
    fanfold.ask(chat, "The garden?", model)
    assert size_of_question(chat.prompt()) == raised >= size_of_question(first) * 2


def test_a_server_that_trims_silently_is_noticed(store):
    chat = store.conversation("c", budget=16_000)
    chat.extend(chatter(400))
    (notice,) = fanfold.ask(
        chat, "Hello?", ScriptedModel([reporting(4096)], window=128_000)
    ).notices
    assert "dropping text silently" in notice
    assert "ScriptedModel(window=...)" in notice


@pytest.mark.parametrize("wanted", [False, True])
def test_thinking_is_logged_and_sent_back_only_where_required(store, wanted):
    thought = {"reasoning_content": "step " * 50}
    script = [assistant("Hello.", **thought), calls("a", **thought), "Done."]
    chat, model = store.conversation("c"), ScriptedModel(script, wants_thinking=wanted)
    fanfold.ask(chat, "Hi.", model)
    fanfold.ask(chat, "Go.", model)
    prompt = fanfold.ask(chat, result("a"), model).prompt
    assert ["reasoning_content" in m for m in prompt.messages] == [False] * 3 + [wanted, False]
    assert (prompt.segments[3].tokens > 100) == wanted
    assert chat.message(2).thinking == thought


def test_signed_thinking_goes_back_unaltered_until_history_is_edited(chat):
    chat.rate(1, 0)
    chat.set_budget(10_000)
    chat.extend(chatter(200))
    chat.set_budget(4000)  # Just folded, so that the next fold is far off.
    script = [calls("a", thinking_blocks=SIGNED), "Done."]
    model = ScriptedModel(script, wants_thinking=True, keeps_recall=True)
    first = fanfold.ask(chat, "Try the locker.", model).prompt
    second = fanfold.ask(chat, result("a"), model).prompt
    assert "4417" in text_of(first)
    assert segments(first, "recall")
    assert second.messages[: len(first.messages)] == first.messages
    assert second.messages[-2]["thinking_blocks"] == SIGNED
    chat.pin(1)
    assert not any("thinking_blocks" in message for message in chat.prompt().messages)
    assert_sound(chat.prompt())


@pytest.mark.parametrize(
    ("window", "advice"), [(300, "window of 300 tokens: change"), (8000, "Raise the budget")]
)
def test_fixed_parts_that_do_not_fit_name_what_holds_the_budget_down(store, window, advice):
    chat = store.conversation("a", budget=900, system="Mind the gap. " * 80)
    model = ScriptedModel(["Yes."], window=window, tokenizer=len)
    with pytest.raises(fanfold.Refused, match=advice):
        fanfold.ask(chat, "Hello?", model)
