"""The operator's pages show what was really said and sent, and can change any conversation."""

import json
import re
import threading

from playwright.sync_api import expect

import fanfold
from fanfold.models import ScriptedModel, load
from fanfold.proxy import Proxy
from support.fake_servers import error
from support.pages import block, message, set_budget
from support.proxied import Upstream, complete, reply_to
from support.rooms import outcomes
from support.servers import until
from support.talk import assistant, calls, chatter, result, user

COMMAND = "rm -rf build/*.o dist/*.whl && echo `a` __b__ <i> &amp;\n  # two  spaces"
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhg"
    "GAWjR9awAAAABJRU5ErkJggg=="
)
CONTRAST = """element => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((n) => ((n / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const style = getComputedStyle(element);
  const ratio = light(style.color) / light(getComputedStyle(document.body).backgroundColor);
  return Math.max(ratio, 1 / ratio) * style.opacity;
}"""


def console(visit, site, path=""):
    return visit(f"{site.url}/conversations{path}{'&' if '?' in path else '?'}token={site.token}")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def test_a_log_is_shown_exactly_and_all_of_it_can_be_reached(serve, visit, store):
    chat = store.conversation("work", budget=1500)
    edit = {"path": "a.py", "old_string": "one\ntwo\nend", "new_string": "one\n2\nend"}
    picture = {"type": "image_url", "image_url": {"url": PIXEL}}
    chat.extend(
        [
            user([{"type": "text", "text": "Tidy the quokka."}, picture], at="2023-05-01T12:00Z"),
            calls("a", arguments=json.dumps({"command": COMMAND}), reasoning="Let me see."),
            result("a", "a line\n" * 19_300 + "the very end"),
            calls("b", arguments=json.dumps(edit)),
            result("b"),
            user("From now on, always answer in French."),
            *chatter(250),
        ]
    )
    page = console(visit, serve(), "/work?message=2")
    expect(message(page, 2)).to_be_in_viewport()
    assert message(page, 2).locator("dd pre").text_content() == COMMAND
    output = message(page, 2).locator(".call [data-message='3']")
    assert len(output.locator("pre").text_content()) < 100
    output.get_by_role("button", name="Show all").click()
    expect(output.locator("pre")).to_contain_text("the very end")
    expect(message(page, 4).locator(".removed")).to_have_text("-two")
    expect(message(page, 4).locator(".added")).to_have_text("+2")
    page.get_by_text("Thinking").click()
    expect(page.locator(".thinking")).to_contain_text("Let me see.")
    page.get_by_alt_text("Image 1").scroll_into_view_if_needed()
    expect(page.get_by_alt_text("Image 1")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".day").first).to_contain_text("2023")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        folded = page.locator("[data-place='in a summary'] > .said").first
        assert folded.evaluate(CONTRAST) > 4.5

    search(page, "#200")
    expect(message(page, 200)).to_be_in_viewport()
    expect(page).to_have_url(re.compile(r"\?message=200$"))
    search(page, "#999")
    expect(page.get_by_role("alert")).to_contain_text("no message 999")
    search(page, "quokka")
    page.get_by_role("region", name="Search results").get_by_role("link").click()
    expect(message(page, 1)).to_be_in_viewport()

    page.get_by_text("1 directive in force").click()
    page.get_by_label("Remove directive 6").click()
    expect(page.locator(".directives")).to_have_count(0)
    assert chat.directives() == []


def test_a_proxied_chat_is_listed_followed_and_rescued(serve, visit, store):
    thaw = threading.Event()
    with Upstream() as upstream, load("openai:test", base_url=upstream.url) as model:
        site = serve(proxy=Proxy(store, model, budget=600))
        client, page = site.operator(""), console(visit, site)
        client.base_url = site.url
        headers = {"User-Agent": "coder/1.2", "X-Fanfold-Conversation": "ticket-7"}
        history = [
            user("<system-reminder>Hush.</system-reminder>Feed the quokka."),
            assistant("Yes."),
        ]
        history += ({"role": m["role"], "content": m["content"]} for m in chatter(61))
        history += [reply_to(client, history, headers), user("And then?")]
        row = page.locator("tr[data-conversation^=proxy]")
        expect(row).to_have_text(re.compile("Feed the quokka.*ticket-7.*proxy.*coder.*idle"))

        upstream.replies.append(lambda body: (thaw.wait(20), error(400, "A private cause"))[1])
        turn = threading.Thread(target=complete, args=(client, history, headers))
        turn.start()
        expect(row).to_contain_text("awaiting reply")
        page.get_by_role("searchbox").fill("coder")
        expect(page.locator("tbody tr")).to_have_count(1)
        row.get_by_role("button", name="Rename").click()
        page.get_by_label("Title").fill("<b>Zoo</b>")
        page.keyboard.press("Enter")
        expect(row.get_by_role("link")).to_have_text("<b>Zoo</b>")
        search(page, "quokka")
        page.get_by_role("region", name="Search results").get_by_role("link").click()

        expect(page.locator(".pending")).to_contain_text("No reply yet")
        thaw.set()
        turn.join()
        expect(message(page, 65)).to_contain_text("A turn failed")
        expect(page.locator(".toolbar .state")).to_have_text("failed")

        expect(message(page, 3).locator(".place")).to_have_text("in a summary")
        page.get_by_label("Pin message 3", exact=True).click()
        expect(block(page, "m3")).to_contain_text("Pinned")
        set_budget(page, 900)
        expect(page.locator("[data-count=tokens]")).to_contain_text("of 900")
        response = complete(client, history, headers)
        assert response.headers["x-fanfold-budget"] == "900"
        assert history[2]["content"] in upstream.last
        expect(page.locator(".toolbar .state")).to_have_count(0)

    other = page.context.new_page()
    other.goto(f"{site.url}/conversations")
    other.get_by_role("button", name="Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_label("Token")).to_be_visible()
    assert page.request.get(f"{site.url}/api/conversations").status == 401


def talk(store, turns):
    chat = store.conversation("talk", budget=400)
    model = ScriptedModel(lambda request: "Quite so.")
    return chat, [fanfold.ask(chat, user(m["content"]), model) for m in chatter(turns)]


def test_dragging_the_timeline_shows_each_past_window(serve, visit, store):
    _, replies = talk(store, 24)
    site = serve()
    points = site.operator("talk").get("timeline").json()["points"]
    assert [(p["reply"], p["tokens"]) for p in points] == [(r.id, r.prompt.tokens) for r in replies]
    assert points[1]["unchanged"] == points[0]["tokens"]
    fold = next(n for n, point in enumerate(points) if point["folds"])
    before, after = ([s.id for s in replies[n].prompt.segments] for n in (fold - 1, fold))
    assert points[fold]["unchanged"] == 0 and after[0].startswith("s")

    page = console(visit, site, "/talk")
    chart = page.get_by_role("slider", name="Turn")
    expect(chart).to_be_visible()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + 20)
    page.mouse.down()
    expect(page.locator(".past h2")).to_contain_text("#2")
    page.mouse.move(box["x"] + box["width"] * (fold + 0.5) / 24, box["y"] + 20)
    expect(page.locator(".past h2")).to_contain_text(f"#{replies[fold].id}")
    page.mouse.up()
    assert page.locator(".block").evaluate_all("all => all.map(b => b.dataset.segment)") == after
    went = page.get_by_role("region", name="Went").get_by_role("listitem")
    expect(went).to_have_count(len(set(before) - set(after)))
    expect(page.get_by_role("region", name="Came")).to_contain_text("Summary")
    chart.press("ArrowLeft")
    expect(page).to_have_url(re.compile(f"at={replies[fold - 1].id}$"))
    page.reload()
    page.get_by_role("link", name="Exact prompt").click()
    expect(page.get_by_role("dialog").locator(".exact")).to_have_count(len(before))


def test_a_long_timeline_is_sampled_and_loses_no_fold(serve, store, monkeypatch):
    monkeypatch.setattr("fanfold.web.timeline.POINTS", 6)
    chat, replies = talk(store, 24)
    script = serve().operator("talk")
    sampled = script.get("timeline").json()["points"]
    assert [point["turn"] for point in sampled] == [1, 5, 10, 14, 19, 24]
    folds = sum(len(c.folded) for c in chat.changes() if c.seq < sampled[-1]["seq"])
    assert sum(point["folds"] for point in sampled) == folds > 1
    zoomed = script.get(f"timeline?around={replies[11].id}").json()["points"]
    assert [point["turn"] for point in zoomed] == list(range(10, 16))
    chat.rewind(replies[2].id)
    assert script.get("timeline").json()["turns"] == 3
    assert script.get(f"replies/{replies[2].id}/turn").json()["next"] is None


def test_the_consoles_routes_are_private_and_explain_bad_input(serve, store):
    drawing = {"type": "image_url", "image_url": {"url": "data:image/svg+xml;base64,PHN2Zy8+"}}
    store.conversation("lobby").extend([user([drawing]), assistant("Hm.", reasoning="A secret.")])
    site = serve()
    script, ann = site.operator("lobby"), site.guest()
    private = ["about", "search?q=a", "timeline", "messages/2/whole", "messages/1/attachments/0"]
    urls = [f"{site.url}/api/search?q=a", *(f"{script.base_url}{path}" for path in private)]
    assert outcomes(map(ann.get, urls)) == {"operator": 6}
    assert outcomes(map(script.get, urls)) == {"ok": 6}
    assert {ann.get(path).status_code for path in private} == {404}
    assert "secret" not in ann.get("messages").text
    assert script.get("messages/1/attachments/0").headers["content-type"] == "application/json"
    tried = [
        script.put("title", json={"title": 7}),
        script.put("budget", json={}),
        script.get("timeline?around=x"),
        script.put("pins/9"),
        script.delete("directives/1"),
        script.get("replies/2/turn"),
        script.get("messages/1/attachments/1"),
    ]
    assert outcomes(tried) == {"invalid": 3, "not_found": 4}

    script.put("title", json={"title": "Of hunter2-secret"})
    assert "hunter2" in script.get(f"{site.url}/api/conversations").text
    store.purge("hunter2-secret")
    until(lambda: "hunter2" not in script.get(f"{site.url}/api/conversations").text, 5)
