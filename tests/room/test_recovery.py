"""A repeated post is stored once, a failed reply is refunded, and a held follow-up is answered."""

from functools import partial

import pytest

from fanfold import ModelError
from fanfold.models import load
from fanfold.room import host
from fanfold.room.judges.builtin import BuiltinJudge
from support.fake_servers import FakeOpenAI
from support.rooms import HeldJudge, HeldModel, Site, outcomes, race
from support.servers import until
from support.talk import chatter


def test_a_post_with_a_key_is_stored_and_answered_once(serve):
    model = HeldModel()
    guests = [serve(model, post_burst=4).guest() for _ in range(2)] * 2
    tried = race(*(partial(guest.say, "@bot hello", key="k") for guest in guests))
    assert [response.json() for response in tried] == [{"id": 1}] * 4
    ann = guests[0]
    assert len(ann.replies()) == len(model.requests) == 1
    assert [ann.say("@bot hello", key="k").json() for _ in range(5)] == [{"id": 1}] * 5
    assert outcomes([ann.say("other", key="k"), ann.say("hi", key=7)]) == {"key": 1, "invalid": 1}
    assert len(ann.messages()) == 2


def test_a_failed_reply_costs_no_mention_and_is_retried_once(serve):
    site = serve(HeldModel([ModelError("down"), "Here."]), mentions=1, visitors_per_address=1)
    ann = site.guest()
    (asked,) = ann.tell("@bot hello")
    assert ann.replies() == [] and ann.message(asked)["notice"]["can_retry"]
    assert ann.get(f"{site.url}/health").json()["model"] == "failing"
    retry = partial(ann.post, f"messages/{asked}/retry")
    assert outcomes(race(retry, retry)) == {"ok": 1, "retry": 1}
    assert [(reply["asked"], reply["text"]) for reply in ann.replies()] == [(asked, "Here.")]
    assert ann.message(asked)["notice"] is None
    assert until(lambda: ann.get(f"{site.url}/health").json()["model"] == "ready")
    assert outcomes([ann.say("@bot more")]) == {"mention_tank": 1}


def test_a_failed_unprompted_reply_is_not_marked_as_given_or_counted(serve):
    ann = serve(HeldModel([ModelError("down"), "Here."]), HeldJudge(), unprompted=1).guest()
    (first,) = ann.tell("0.9 0.9 anyone?")
    until(lambda: ann.message(first)["notice"])
    assert ann.message(first)["judgment"]["decision"] == "failed"
    ann.tell("0.9 0.9 anyone at all?")
    assert until(ann.replies)[0]["text"] == "Here."


def test_a_server_that_has_gone_is_noticed_with_no_mention(store, monkeypatch):
    monkeypatch.setattr(host, "PROBE_SECONDS", 0.05)
    server = FakeOpenAI().__enter__()
    with load("openai:test", base_url=server.url) as model, Site(store, model) as site:
        ann = site.guest()
        assert ann.get(f"{site.url}/health").json()["model"] == "ready"
        server.__exit__()
        until(lambda: ann.get(f"{site.url}/health").json()["model"] == "unreachable")


def test_follow_ups_at_a_natural_pace_are_answered_when_the_cooldown_lifts(serve):
    model = HeldModel(lambda request: "Seven minutes. Would you like the steps?")
    ann = serve(model, BuiltinJudge(), cooldown=0.7).guest()
    ann.tell("@bot how long do I boil an egg?")
    for count, text in enumerate(["Yes please", "and for a hard one?"], 1):
        until(lambda count=count: len(ann.replies()) == count)
        (follow_up,) = ann.tell(text)
        until(lambda follow_up=follow_up: ann.replies()[-1]["asked"] == follow_up)
        answered = ann.message(follow_up)
        assert (answered["judgment"]["decision"], answered["notice"]) == ("reply", None)
    assert ann.window()["counts"]["judged"] == 2


@pytest.mark.parametrize(
    ("later", "answered"),
    [
        ([("Ben", "0 0.5 morning all")], [3]),
        ([("Ann", "0.9 0.9 or rather, duck eggs?")], [3, 4]),
        ([("Ann", "0.9 0.05 never mind")], []),
        ([("Ben", "0 0.5 and so on")] * 9, []),
    ],
    ids=["stands", "asked again", "called off", "moved on"],
)
def test_a_held_message_is_answered_only_if_it_still_stands(serve, later, answered):
    model = HeldModel()
    ann = serve(model, HeldJudge(), cooldown=0.3).guest()
    model.go.clear()  # The cooldown lasts for as long as this reply does.
    ann.say("@bot hello")
    until(lambda: model.requests)
    ann.say("0 0 so")
    ann.say("0.9 0.9 and eggs?")
    for name, text in later:
        ann.say(text, name)
    until(lambda: ann.window()["counts"]["judged"] == 2 + len(later))
    model.go.set()
    until(lambda: "cooldown" not in [(m["judgment"] or {}).get("decision") for m in ann.messages()])
    # One reply covers all that are held, and is promised to whichever is released first.
    first, *further = (reply["asked"] for reply in ann.replies())
    assert first == 1 and len(further) == len(answered[:1]) and set(further) <= set(answered)
    decisions = {m["id"]: (m["judgment"] or {}).get("decision") for m in ann.messages()}
    assert all(decisions[item] == "reply" for item in answered)


def test_a_held_message_does_not_lower_the_score_of_the_next(serve):
    site = serve(
        HeldModel(lambda request: "Would you like the steps?"), BuiltinJudge(), rooms=["b"]
    )
    scores = []
    for room, between in (("lobby", ["Yes please"]), ("b", [])):
        ann = site.guest(room=room)
        ann.tell("@bot how long do I boil an egg?")
        ann.replies()
        *_, last = ann.tell(*between, "and what about duck eggs?")
        scores.append(ann.message(last)["judgment"]["addressed"])
    assert scores[0] == pytest.approx(scores[1], abs=0.01) and scores[0] > 0.7


def test_the_exact_prompt_of_a_queued_mention_is_what_was_sent(serve):
    def answer(request):
        model.go.clear()
        return "Quite so."

    model = HeldModel(answer)
    ann, filler = serve(model).guest(), [message["content"] for message in chatter(30)]
    ann.tell("@bot apples")
    until(lambda: model.requests)
    queued, *_ = ann.tell("@bot pears", *filler[:25])
    model.go.set()
    until(lambda: len(model.requests) == 2 and not model.go.is_set())
    shown = ann.window()
    ann.tell(*filler[25:])
    sent = ann.window()["sent"]
    model.go.set()
    receipt = ann.get(f"replies/{ann.replies()[1]['id']}/prompt").json()
    assert receipt["messages"] == model.requests[1].messages
    for view in (shown, sent):
        assert view["answering"] == queued
        assert [s["text"] for s in view["segments"]] == [s["text"] for s in receipt["segments"]]
