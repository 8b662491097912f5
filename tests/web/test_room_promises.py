"""What the room promises its visitors, it keeps, and says."""

import re

from playwright.sync_api import expect

import fanfold
from fanfold.models import Completion, Usage
from fanfold.room.judges.builtin import BuiltinJudge
from support.pages import message, set_budget
from support.rooms import HeldJudge, HeldModel
from support.servers import until
from support.talk import chatter

FILLER = [message["content"] for message in chatter(60)]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def test_one_reply_covers_every_held_follow_up(serve, visit):
    model = HeldModel()
    site = serve(model, HeldJudge(), cooldown=0.2)
    ann, page = site.guest(), visit(site.url)
    model.go.clear()  # The cooldown lasts for as long as this reply does.
    ann.say("@bot hello")
    until(lambda: model.requests)
    asked = [f"0.9 0.9 and {thing}?" for thing in ("eggs", "ham", "toast", "tea")]
    held = ann.tell(*asked)
    until(lambda: ann.window()["counts"]["judged"] == 4)
    model.go.set()
    for item in held:
        expect(message(page, item).locator(".notice")).to_have_text("Answered in #7.")
    assert len(ann.replies()) == 2
    last_turn = model.requests[-1].messages[-1]["content"]
    assert all(text in last_turn for text in ("answer all of these in one reply", *asked))


def test_a_question_is_sent_with_every_message_that_shows_as_in_the_window(serve, visit):
    site = serve(HeldModel())
    ann, page = site.guest(), visit(site.url)
    ann.tell("The door code is 4417.", *FILLER[:34], "@bot what was the door code?")
    (reply,) = ann.replies()
    expect(message(page, reply["id"])).to_be_visible()
    unfolded = page.locator(".transcript [data-message]:not([data-place='in a summary'])").all()
    shown = {int(element.get_attribute("data-message")) for element in unfolded} - {reply["id"]}
    segments = ann.get(f"replies/{reply['id']}/prompt").json()["segments"]
    assert len(shown) > 5
    assert shown <= {segment["sources"][0] for segment in segments if segment["kind"] == "message"}
    assert "4417" in str(segments)


def test_the_inspector_gives_true_reasons_and_fits_a_phone(serve, visit):
    site = serve(HeldModel(), HeldJudge(), cooldown=600)
    ann, page = site.guest(), visit(site.url, **PHONE)
    ann.say("@bot hello")
    ann.replies()
    ann.say("0.9 0.9 and more?")
    page.locator("[data-tab=window]").click()
    set_budget(page, 400)
    page.get_by_role("button", name="Inspector").click()
    inspector = page.get_by_role("region", name="Inspector")
    expect(inspector).to_contain_text("Budget 500 → 400.")
    expect(inspector).to_contain_text("Reply held (cooldown)")
    since_opening = inspector.text_content().rpartition("new message")[0]
    assert not re.search("Refused|settings changed", since_opening)
    assert inspector.evaluate("element => element.scrollWidth") <= 390


def test_a_fold_is_reported_beside_a_held_reply(serve, visit):
    site = serve(
        HeldModel(lambda request: "Would you like the steps?"), BuiltinJudge(), cooldown=600
    )
    ann, page = site.guest(), visit(site.url)
    ann.tell(*FILLER[:14], "@bot how long do I boil an egg?")
    ann.replies()
    ann.say(f"Yes please, and can you tell me why? {' '.join(FILLER[20:30])}")
    page.get_by_role("button", name="Inspector").click()
    expect(page.locator(".inspector .folded .outcome").first).to_contain_text(
        re.compile("messages folded. Reply held")
    )


def test_a_phone_can_break_a_line(serve, visit):
    site = serve()
    page = visit(site.url, **PHONE)
    page.get_by_label("Message", exact=True).press_sequentially("one\ntwo")
    page.get_by_role("button", name="Send").click()
    expect(message(page, 1)).to_be_visible()
    assert site.guest().message(1)["text"] == "one\ntwo"


def test_an_alternative_that_fails_or_is_cut_off_says_so(serve, visit):
    cut_off = Completion(fanfold.Message("assistant", "Well, the"), "length", Usage())
    site = serve(HeldModel(["Hello.", fanfold.ModelError("down"), cut_off]))
    ann, page = site.guest(), visit(site.url)
    ann.say("@bot hello")
    ann.replies()
    ann.post("replies/2/alternatives", json={"without": "system"}).raise_for_status()
    expect(message(page, 2).locator(".notice")).to_contain_text('"Without this" failed')
    ann.post("replies/2/alternatives", json={"without": "system"}).raise_for_status()
    expect(message(page, 2).locator(".notice")).to_contain_text("cut off at the limit")
