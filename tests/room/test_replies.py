"""A reply that is owed is given once, to the message that earned it, or else explained."""

import threading

import pytest

import fanfold
from fanfold import ModelError
from fanfold.models import Progress, load
from fanfold.room import host
from fanfold.room.host import check_public
from support.fake_servers import FakeLlamaCpp, error
from support.rooms import HeldJudge, HeldModel, Site
from support.servers import until
from support.talk import chatter


def test_the_model_is_sent_the_window_that_the_page_showed(serve):
    model = HeldModel()
    model.go.clear()
    ann = serve(model).guest()
    ann.tell("The door code is 4417.", *(m["content"] for m in chatter(25)), "@bot the door code?")
    until(lambda: model.requests)
    window = ann.window()
    assert not [message for message in ann.messages() if message["role"] == "assistant"]
    model.go.set()
    seen = ann.get(f"replies/{ann.replies()[0]['id']}/prompt").json()
    assert seen["messages"] == model.requests[0].messages
    assert [s["text"] for s in seen["segments"]] == [s["text"] for s in window["segments"]]
    assert window["counts"]["folds"] and "4417" in str(seen["messages"])


def test_each_reply_answers_its_own_mention_though_others_spoke_since(serve, store):
    model = HeldModel(lambda request: f"To {request.messages[-1]['content'].split()[-1]}")
    model.go.clear()
    ann = serve(model).guest()
    (first,) = ann.tell("@bot apples")
    until(lambda: model.requests)
    second, *_ = ann.tell("@bot pears", *(message["content"] for message in chatter(25)))
    model.go.set()
    replies = [(reply["asked"], reply["text"]) for reply in ann.replies()]
    assert replies == [(first, "To apples"), (second, "To pears")]
    assert not store.conversation("lobby").message(first).trusted


def test_a_reply_that_was_owed_when_the_server_stopped_is_given_once(serve, monkeypatch):
    monkeypatch.setattr(host, "LEASE_SECONDS", 0.9)
    stuck, fresh = HeldModel(["From before."]), HeldModel(["From after."])
    stuck.go.clear()
    before = serve(stuck)
    before.guest().tell("@bot hello")
    until(lambda: stuck.requests)
    ann = serve(fresh).guest()
    threading.Event().wait(1.2)
    assert not fresh.requests, "a lease that is being renewed was taken over"
    before.close()
    assert [reply["text"] for reply in ann.replies()] == ["From after."]
    stuck.go.set()
    ann.tell("and so on")
    assert [reply["text"] for reply in ann.replies()] == ["From after."]


def test_a_failed_reply_is_explained_without_secrets_and_costs_nothing(serve, store):
    model = HeldModel([ModelError("http://private.test refused"), "Here."], price_per_token=1e-4)
    ann = serve(model).guest()
    failed, _ = ann.tell("@bot one", "@bot two")
    assert [reply["text"] for reply in ann.replies()] == ["Here."]
    assert ann.message(failed)["notice"]["rule"] == "model_failed"
    assert "private" not in ann.get("messages").text + ann.get("commits").text
    assert store.spent_today() == pytest.approx((model.count(model.requests[1]) + 1) * 1e-4)


def test_with_no_model_a_mention_gets_a_note_that_stays_out_of_the_window(serve):
    ann = serve(None, HeldJudge()).guest()
    posted = ann.say("@bot hello").json()
    assert "no model" in posted["notice"]["message"]
    assert ann.message(posted["id"])["notice"] == posted["notice"]
    (unasked,) = ann.tell("0.9 0.9 anyone?")
    assert until(lambda: ann.message(unasked)["judgment"])["decision"] == "no_model"
    assert [segment["id"] for segment in ann.window()["segments"]] == ["system", "m1", "m2"]


def test_a_mention_during_the_download_gets_a_note_and_later_its_reply(serve, monkeypatch):
    monkeypatch.setattr(host, "_SECONDS_TO_WAKE", 0)
    arrived = threading.Event()

    class Downloading(HeldModel):
        def profile(self):
            assert arrived.wait(20)
            return super().profile()

    site = serve(Downloading())
    site.voice.report(Progress("Downloading", 1, 4))
    ann = site.guest()
    assert "downloading" in ann.say("@bot hello").json()["notice"]["message"]
    assert ann.put("budget", json={"tokens": 300}).is_success
    arrived.set()
    assert len(ann.replies()) == 1


def test_the_room_works_while_the_server_that_counts_its_tokens_is_down(serve):
    with FakeLlamaCpp() as server, load("llamacpp:test", base_url=server.url) as model:
        ann = serve(model).guest()
        ann.tell("before")
        server.routes["POST /tokenize"] = error(400, "broken")
        ann.tell("during")
        assert ann.window()["segments"][-1]["text"] == "Ann: during"


def test_the_thresholds_decide_and_every_message_is_rated(serve):
    judge = HeldJudge(cost=0.001)
    ann = serve(HeldModel(), judge).guest()
    ids = ann.tell("0.69 1", "1 0.49", "0.7 0.5")
    judged = [until(lambda id_=id_: ann.message(id_)["judgment"]) for id_ in ids]
    assert [judgment["decision"] for judgment in judged] == ["silent", "silent", "reply"]
    assert (judged[0]["addressed"], judged[0]["judge"], judged[0]["cost"]) == (0.69, "held", 0.001)
    ann.replies()
    ann.tell("@bot the code is 4417")
    until(lambda: [m["importance"] for m in ann.messages()] == [3, 3, 3, 1, 1, 1])
    until(lambda: len(judge.scenes) == 6)
    assert [scene.rate_only for scene in judge.scenes] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("name", ["lobby", "diary"])
def test_a_private_conversation_becomes_a_room_only_on_the_operators_word(store, name):
    check_public(store, name, ())
    store.conversation(name).append("A private thought.")
    with pytest.raises(fanfold.Refused, match=f"--publish {name}"):
        check_public(store, name, ["another"])
    check_public(store, name, [name])
    with Site(store, rooms=[name]):
        check_public(store, name, ())
    store.conversation(name).branch("copy")
    with pytest.raises(fanfold.Refused):
        check_public(store, "copy", ())


def test_people_post_and_change_the_budget_while_the_models_server_is_frozen(store):
    thaw = threading.Event()
    with FakeLlamaCpp() as server, load("llamacpp:test", base_url=server.url) as model:
        with Site(store, model) as site:
            ann = site.guest()
            ann.tell("@bot hello")
            assert len(ann.replies()) == 1
            asked = []
            server.routes["POST /tokenize"] = lambda call: (asked.append(call), thaw.wait(60))
            ann.tell("Is anyone going to the market?")
            ann.put("budget", json={"tokens": 700}).raise_for_status()
            assert asked == []
            assert ann.window()["estimated"]
        thaw.set()
