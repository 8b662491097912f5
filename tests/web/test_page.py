"""The page in real Chromium. One visitor acts, and another sees it happen."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from support.pages import block, message, say, set_budget
from support.rooms import HeldJudge, HeldModel
from support.talk import chatter

FILLER = [message["content"] for message in chatter(30)]


def share(page, id_):
    return (
        block(page, id_).bounding_box()["height"] / page.locator(".stack").bounding_box()["height"]
    )


def placed(page, place):
    found = page.locator(f".transcript [data-place='{place}']").all()
    return [int(element.get_attribute("data-message")) for element in found]


def test_a_reply_streams_to_everyone_and_the_stack_is_its_prompt(serve, visit):
    model = HeldModel(["Try **this**:\n\n- one\n- `two`"])
    model.go.clear()
    site = serve(model)
    ann, ben, script = visit(site.url), visit(site.url), site.guest()
    say(ann, "@bot any ideas?")
    for page in (ann, ben):
        expect(page.locator(".pending .markdown")).to_have_text("Try")
    model.go.set()
    expect(message(ben, 2).locator("strong")).to_have_text("this")
    expect(message(ben, 2).locator("li")).to_have_text(["one", "two"])
    expect(ben.locator(".pending")).to_have_count(0)

    window = script.window()
    counts = ["2 messages", "0 folds", "0 judged", f"{window['tokens']} of 500 tokens"]
    expect(ben.locator(".counts li")).to_have_text(counts)
    for segment in window["segments"]:
        assert share(ben, segment["id"]) == pytest.approx(segment["tokens"] / 500, abs=0.002)
    mark, reply = ben.locator(".unchanged").bounding_box(), block(ben, "m2").bounding_box()
    assert mark["y"] + mark["height"] == pytest.approx(reply["y"], abs=1)

    ben.get_by_role("button", name="Exact prompt").click()
    expect(ben.locator(".prompt pre")).to_have_text([s["text"] for s in window["segments"]])


def test_dragging_the_budget_folds_the_least_important_and_unfolds_them(serve, visit):
    site = serve(HeldModel())
    ann, ben, script = visit(site.url), visit(site.url), site.guest()
    script.tell("hi", "The door code is 4417.", *FILLER[:16], *["ok"] * 4)
    expect(block(ann, "m22")).to_be_visible()
    expect(message(ann, 1).get_by_role("img", name="Importance 0 of 4")).to_be_visible()
    expect(message(ann, 2).locator(".dots .on")).to_have_count(4)

    before, slider = share(ann, "m2"), ann.get_by_role("slider").bounding_box()
    ann.mouse.move(slider["x"] + slider["width"] / 4, slider["y"] + 14)
    ann.mouse.down()
    ann.mouse.move(slider["x"] + slider["width"] / 5, slider["y"] + 14)
    expect(ann.locator(".over")).to_contain_text("Let go to fold")
    assert share(ann, "m2") > before * 1.15
    assert script.window()["budget"] == 500
    ann.mouse.up()

    expect(message(ben, 1)).to_contain_text("in a summary")
    folded = placed(ben, "in a summary")
    assert 3 in folded and 2 not in folded
    ben.locator(".block[data-tone=summary]").first.click()
    expect(ben.get_by_role("dialog").locator(".said").first).to_have_text("hi")
    expect(ben.get_by_role("dialog").locator(".message")).to_have_count(len(folded))
    ben.keyboard.press("Escape")

    ann.get_by_role("slider").press("End")
    expect(ben.locator("[data-place='in a summary']")).to_have_count(0)
    expect(ben.locator(".block")).to_have_count(23)


def test_pinning_saves_a_message_that_was_next_to_go(serve, visit):
    site = serve(HeldModel(), pins=1)
    ann, ben, script = visit(site.url), visit(site.url), site.guest()
    script.tell(*FILLER[:3])
    expect(block(ann, "m3")).to_be_visible()
    assert placed(ann, "next to go") == []
    script.tell(*FILLER[3:16])
    expect(block(ann, "m16")).to_be_visible()
    assert 1 in (leaving := placed(ann, "next to go")) and max(leaving) <= 13

    ann.get_by_label("Pin message 1", exact=True).click()
    expect(message(ben, 1).locator(".place")).to_have_text("pinned")
    ann.get_by_label("Pin message 2", exact=True).click()
    expect(ann.get_by_role("alert")).to_contain_text("may hold 1")
    script.tell(*FILLER[16:20])
    expect(message(ben, 2).locator(".place")).to_have_text("in a summary")
    expect(block(ben, "m1")).to_contain_text("Pinned")

    ben.get_by_role("log").press("\\")
    lines = ben.get_by_role("region", name="Inspector").locator("tbody tr")
    expect(lines.filter(has_text="Refused (visitor_pins)")).to_have_count(1)
    why = re.compile(r"new message.*summary 1.*#2.*\d+ \+ \d+ new = \d+, over the budget, so")
    expect(lines.filter(has_text="over the budget")).to_have_text(why)
    tokens = script.window()["tokens"]
    expect(ben.locator(".inspector .key")).to_contain_text(f"The next prompt has {tokens} tokens")
    expect(lines).to_have_count(script.window()["commit"])
    ben.keyboard.press("\\")
    expect(lines).to_have_count(0)
    ben.get_by_label("Message", exact=True).press_sequentially("\\frac")
    expect(ben.get_by_label("Message", exact=True)).to_have_value("\\frac")


def test_what_it_saw_can_be_shared_and_tried_without_a_segment(serve, visit):
    model = HeldModel(lambda asked: "4417" if "4417" in str(asked.messages) else "No idea.")
    site = serve(model)
    ann, script = visit(site.url), site.guest()
    script.tell("The code is 4417.", *FILLER[:10], "@bot the code?")
    message(ann, 13).get_by_role("link", name="What it saw").click()
    ben = visit(ann.url)
    ann.keyboard.press("Escape")
    expect(ann).to_have_url(f"{site.url}/")
    ann.go_forward()
    expect(ann.get_by_role("dialog")).to_be_visible()
    ann.go_back()
    expect(ann.get_by_role("dialog")).to_have_count(0)
    sheet = ben.get_by_role("dialog")
    expect(sheet.locator("[data-segment=m1] pre")).to_have_text("Ann: The code is 4417.")

    sheet.locator("[data-segment=m1]").get_by_role("button", name="Without this").click()
    expect(message(ann, 13).locator(".alternative:not(.pending)")).to_contain_text("No idea.")
    expect(sheet.locator("[data-segment=m1] button")).to_be_disabled()
    first, second = (request.messages[-1]["content"] for request in model.requests)
    assert second == first.removeprefix("Ann: The code is 4417.\n\n")
    assert "No idea." not in script.get("window").text

    set_budget(ann, 250)
    expect(sheet.locator("[data-segment=m2] .place")).to_have_text("since folded")
    say(ann, "@bot again?")
    message(ann, 15).get_by_role("link", name="What it saw").click()
    script.put("budget", json={"tokens": 2000})
    expect(ann.locator(".exact[data-tone=summary] .place").first).to_have_text("since unfolded")


def test_judgments_and_limits_are_explained(serve, visit):
    site = serve(HeldModel(), HeldJudge(), mentions=1)
    ann, ben = visit(site.url), visit(site.url)
    say(ann, "0.82 0.31 just musing")
    judged = message(ben, 1).locator(".judged")
    expect(judged).to_contain_text("→ bot 0.82")
    expect(ben.get_by_role("tooltip")).to_have_count(0)
    for show in (judged.hover, lambda: (ben.mouse.move(0, 0), judged.focus())):
        show()
        expect(ben.get_by_role("tooltip")).to_have_text(re.compile("0.82.*0.31.*Stayed quiet"))
    site.guest().tell(*(f"0.{n} 0 and on" for n in range(1, 6)))
    strip = ben.get_by_role("region", name="Attention").locator(".odds b")
    expect(strip).to_have_text(["0.20", "0.30", "0.40", "0.50"])
    expect(ben.locator("[data-count=judged]")).to_have_text("6 judged")

    say(ann, "@bot one")
    expect(message(ann, 8)).to_contain_text("Quite so.")
    say(ann, "@bot two")
    expect(message(ben, 9)).to_have_text(
        re.compile(r"@bot two.*The sender.*mentions\. Lifts in \d+ s")
    )
    say(ann, "x" * 4001)
    expect(ann.get_by_role("alert")).to_contain_text("4,000 characters")
    expect(ann.get_by_label("Message", exact=True)).to_have_value("x" * 4001)


def test_markup_stays_text(serve, visit):
    tag = "<img src=x onerror=alert(1)>"
    links = "[a](javascript:alert(1)) ![b](http://127.0.0.1:1/b.png) <script>alert(1)</script>"
    site = serve(HeldModel([f"{tag}\n\n{links}"]))
    ann, ben = visit(site.url), visit(site.url)
    ann.get_by_label("Your name").fill(tag)
    say(ann, f"@bot **{tag}**")
    expect(message(ben, 1).locator(".speaker")).to_have_text(tag)
    expect(message(ben, 1).locator(".said")).to_have_text(f"@bot **{tag}**")
    expect(message(ben, 2)).to_contain_text("<script>alert(1)</script>")
    expect(message(ben, 2).locator(".markdown a")).to_have_text(["b"])
    ben.get_by_role("link", name="What it saw").click()
    expect(ben.get_by_role("dialog")).to_contain_text(tag)
    expect(ben.locator("body script, body img:not(.brand img)")).to_have_count(0)


def test_a_reconnect_misses_and_repeats_nothing(serve, visit):
    site, other = serve(), serve()
    ann, ben = visit(site.url), visit(other.url)
    say(ann, "one")
    expect(ann.locator(".said")).to_have_text(["one"])
    site.close()
    expect(ann.get_by_role("alert")).to_contain_text("connection is lost")
    say(ben, "two")
    say(ben, "@bot three")
    expect(message(ben, 3)).to_contain_text("No model is connected")
    serve(port=site.port)
    expect(ann.get_by_role("alert")).to_be_empty()
    say(ann, "four")
    for page in (ann, ben):
        expect(page.locator(".said")).to_have_text(["one", "two", "@bot three", "four"])


def test_the_operator_follows_a_conversation_that_another_process_writes(serve, visit, location):
    def write(text):
        code = (
            "import sys, fanfold\n"
            "chat = fanfold.open(sys.argv[1]).conversation('work/day 1')\n"
            "fanfold.ask(chat, sys.argv[2], fanfold.models.ScriptedModel('Done.'))"
        )
        subprocess.run([sys.executable, "-c", code, location, text], check=True)

    write("Plan the day.")
    site = serve(token="sesame", rooms=["porch"])
    page = visit(f"{site.url}/conversations")
    page.get_by_label("Token").fill("sesame")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Plan the day.").click()
    expect(page.locator(".block")).to_have_count(2)
    write("And the night.")
    expect(block(page, "m3")).to_contain_text("And the night.")
    page.keyboard.press("\\")
    expect(page.locator(".inspector tbody tr").first).to_contain_text("#4")
    message(page, 4).get_by_role("link", name="What it saw").click()
    expect(page.locator(".exact pre")).to_have_text(["Plan the day.", "Done.", "And the night."])

    visitor = visit(f"{site.url}/rooms/porch")
    expect(visitor.get_by_role("navigation").get_by_role("link")).to_have_text(["lobby", "porch"])
    say(visitor, "Only on the porch.")
    expect(block(visitor, "m1")).to_be_visible()
    assert site.guest().messages() == []


def test_a_phone_shows_one_side_at_a_time(serve, visit):
    site = serve()
    page = visit(site.url, viewport={"width": 360, "height": 700}, color_scheme="dark")
    say(page, "w" * 300)
    expect(message(page, 1)).to_be_in_viewport(ratio=1)
    expect(block(page, "m1")).to_be_hidden()
    page.get_by_role("button", name="Window", exact=True).click()
    expect(page.get_by_role("slider")).to_be_in_viewport()
    block(page, "m1").click()
    expect(message(page, 1)).to_be_visible()
    assert page.locator("html").evaluate("root => root.scrollWidth") == 360
