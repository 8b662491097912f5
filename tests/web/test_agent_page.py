import httpx2
from playwright.sync_api import expect

from fanfold.agent import Phase, journal, undo
from fanfold.sandbox import Point
from fanfold.store import events
from support.agents import Bench, bash, finish


def test_the_operator_steers_an_agent_from_its_page(serve, visit, store, tmp_path):
    bench, site = Bench(store, tmp_path), serve()
    script = [bash("echo '<b>hi</b>'"), "I said hi.", bash("touch refused"), finish()]
    with bench.running(script, asks=True, attended=True) as thread:
        page = visit(f"{site.url}/conversations/worker?token={site.token}")
        assert page.url == f"{site.url}/conversations/worker"
        panel = page.get_by_role("region", name="Agent")
        expect(panel.locator(".reason")).to_have_text("echo '<b>hi</b>'")
        page.get_by_label("Message", exact=True).fill("What is going on?")
        page.keyboard.press("Enter")
        expect(page.locator(".unsent")).to_contain_text("What is going on?")
        panel.get_by_role("button", name="Pause").click()
        expect(panel.get_by_role("status")).to_have_text("Pausing")
        panel.get_by_role("button", name="Allow").click()
        expect(panel.get_by_role("status")).to_have_text("paused")

        panel.get_by_role("button", name="Resume").click()
        expect(page.locator(".reply", has_text="I said hi.")).to_be_visible()
        expect(panel.locator(".reason")).to_have_text("touch refused")
        panel.get_by_role("button", name="Stop").click()
        expect(panel).to_contain_text("not running")
        thread.join(60)
    assert not (tmp_path / "refused").exists()


def test_only_the_operator_can_and_bad_orders_are_named(serve, store, tmp_path):
    Bench(store, tmp_path)
    store.conversation("plain")
    url = f"{serve(token='sesame').url}/api/agents"

    def rule(path, body, token="sesame"):
        answer = httpx2.post(f"{url}/{path}", json=body, headers={"X-Fanfold-Token": token})
        return answer.json().get("error", {}).get("rule")

    assert rule("worker/messages", {"text": "hi"}, token="guess") == "operator"
    assert rule("worker/messages", {"text": 7}) == "invalid"
    assert rule("plain/messages", {"text": "hi"}) == "not_found"
    assert rule("worker/pause", {}) == "running"
    assert rule("worker/messages", {"text": "hi"}) is None


def test_an_agents_page_opens_on_its_work_record(serve, visit, store, tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "n").write_text("1\n")
    bench, site = Bench(store, folder), serve()
    bench.checkpoints = True
    bench.controls.set_goal(None, check="grep -q 9 n", score="cat n")
    bench.run([bash("echo 5 > n"), bash("echo 3 > n; false"), finish()], steps=3)
    page = visit(f"{site.url}/conversations/worker?token={site.token}")
    work = page.get_by_role("complementary", name="Work record")
    expect(work.get_by_role("region", name="Score")).to_contain_text("best 5 at step 1")
    expect(work.get_by_role("region", name="Last check")).to_contain_text("failed")
    expect(work.get_by_role("region", name="Recent failures")).to_contain_text("echo 3")
    work.get_by_role("region", name="Changed files").get_by_text("n", exact=True).click()
    expect(work.locator(".removed, .added")).to_have_text(["-1", "+3"])
    expect(page.locator(".step")).to_have_text(["step 1", "step 2", "step 3"])

    undo.undo(bench.chat, Point(1))
    expect(page.locator(".note")).to_contain_text("as it was after step 1")
    expect(work.locator(".added")).to_have_text("+5")
    with bench.chat.edit("status") as edit:  # As a process that was killed leaves it.
        events.add(edit.commit, "answer", "Nothing is done yet.")
        journal.announce(edit.commit, Phase.WORKING)
    expect(page.locator(".note").last).to_contain_text("Nothing is done yet.")
    expect(page.get_by_role("status")).to_contain_text("Dead")

    page.context.clear_cookies()
    expect(page.get_by_label("Token")).to_be_visible()
