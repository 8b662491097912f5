"""The console says why the model did not know something, and keeps the reader's place."""

import re
import subprocess
import sys
import threading

import httpx2
import pytest
from playwright.sync_api import expect

import fanfold
from fanfold.models import ScriptedModel, load
from fanfold.proxy import Proxy
from support.agents import Bench, bash, call, finish
from support.fake_servers import chunk, events
from support.pages import block, message
from support.proxied import Upstream, reply_to
from support.rooms import Site
from support.talk import assert_sound, assistant, result, text_of, user, words


def console(visit, site, path=""):
    return visit(f"{site.url}/conversations{path}{'&' if '?' in path else '?'}token={site.token}")


def source(number):
    return "\n".join(f"def handler_{number}_{line}(request): return {line}" for line in range(40))


@pytest.fixture
def work(store):
    """It reads 60 files. Reply 2n calls for file n, which is message 2n + 1."""
    chat = store.conversation("work", budget=1500, tokenizer=words)
    reads = [call("read_file", path=f"src/file{n}.py") for n in range(1, 62)]
    model = ScriptedModel(reads)
    fanfold.ask(chat, "Read the files.", model)
    for number, read in enumerate(reads[:-1], 1):
        fanfold.ask(chat, result(read["tool_calls"][0]["id"], source(number)), model)
    return chat


def test_where_the_room_goes(serve, visit, work):
    page = console(visit, serve(), "/work")
    expect(block(page, "m121")).to_contain_text("read_file src/file60.py")
    page.get_by_text("Where the room goes").click()
    totals = page.locator(".where li > div:first-child .tokens").all_text_contents()
    whole = sum(int(total.replace(",", "")) for total in totals)
    expect(page.locator("[data-count=tokens]")).to_contain_text(f"{whole:,} of 1,500")
    expect(page.locator(".where [data-kind=record]")).to_contain_text("Names of files read")
    page.locator(".block[data-tone=record]").last.click()
    page.get_by_role("dialog").get_by_text(re.compile("^Text of src/file")).first.click()
    expect(page.get_by_role("dialog").locator("details[open] pre")).to_contain_text("def handler_")


def test_did_it_see_this(serve, visit, work):
    page = console(visit, serve(), "/work")
    found = page.get_by_role("region", name="Did it see this?")

    def look_for(text):
        page.get_by_role("searchbox").fill(text)
        page.get_by_role("button", name="Did it see this?").click()

    line = "def handler_10_20(request):"
    holding = [n for n in range(2, 123, 2) if line in text_of(work.receipt(n).prompt)]
    look_for(line.replace(" ", "  "))
    expect(found).to_contain_text(f"It was in {len(holding)} of 61 prompts. The log has it in #21.")
    expect(found.locator("li").nth(1)).to_contain_text(re.compile("#22.* in tool results #21"))
    expect(found.locator("li").last).to_contain_text("no longer in the prompt")
    found.get_by_role("link", name="#22").click()
    expect(page.get_by_role("heading", name="What it saw for reply #22")).to_be_visible()
    look_for("src/file10.py")
    expect(found).to_contain_text("work record: Names of files read")
    look_for("zebra")
    expect(found).to_contain_text("0 of 61 prompts. No message in the log has it.")


def test_the_log_follows_the_timeline_with_that_prompts_marks(serve, visit, work):
    page = console(visit, serve(), "/work?at=8")
    expect(message(page, 8)).to_be_in_viewport()
    expect(message(page, 8)).to_have_attribute("data-place", "this reply")
    expect(message(page, 10)).to_have_attribute("data-place", "said later")
    assert message(page, 7).get_attribute("data-place") is None
    chart = page.get_by_role("slider", name="Turn")
    box = chart.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 39.5 / 61, box["y"] + 20)
    expect(message(page, 80)).to_be_in_viewport()
    page.mouse.up()
    for key in ["ArrowLeft"] * 12 + ["ArrowRight"] * 2:
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("at=60"))
    expect(message(page, 60)).to_be_in_viewport()
    page.get_by_role("button", name="Now").click()
    expect(message(page, 60)).to_have_attribute("data-place", "in a summary")


def test_search_finds_what_is_in_a_calls_arguments_and_survives_back(serve, visit, store):
    chat = store.conversation("c")
    chat.extend(["Go.", call("write", content="A=1\nhunter2secret\n\tparseHeaderValue(caf\u00e9)")])
    page = console(visit, serve())
    for text in ("hunter2secret", "header", "ter2sec", "café"):
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator(".hits h2")).to_have_text("1 result, best first")
    page.locator(".hits a").click()
    expect(message(page, 2)).to_be_visible()
    page.go_back()
    expect(page.locator(".hits h2")).to_have_text("1 result, best first")
    expect(page.get_by_role("searchbox")).to_have_value("café")
    assert "caf" not in page.url


def test_one_result_of_several_is_pinned_alone(serve, visit, store):
    chat = store.conversation("c", budget=1000, tokenizer=words)
    both = assistant(None, tool_calls=[call("read", path=p)["tool_calls"][0] for p in "ab"])
    first, second = (made["id"] for made in both["tool_calls"])
    chat.extend(["Go.", both, result(first, "the schema"), result(second, source(0))])
    page = console(visit, serve(), "/c")
    page.get_by_label("Pin message 3").click(force=True)
    expect(page.locator("[data-place=pinned]")).to_have_attribute("data-message", "3")
    assert "see #3, pinned above" in text_of(chat.prompt())
    for number in range(1, 30):
        read = call("read", path=f"f{number}")
        chat.extend([read, result(read["tool_calls"][0]["id"], source(number))])
    assert [s.id for s in chat.prompt().segments if s.id in ("m2", "m3", "m4")] == ["m3"]
    chat.unpin(3)
    assert "m3" not in [segment.id for segment in chat.prompt().segments]
    chat.set_budget(100_000)
    assert_sound(chat.prompt(), words)
    assert {"m2", "m3", "m4"} <= {segment.id for segment in chat.prompt().segments}
    assert store.verify() == []


def test_a_client_that_hangs_up_is_shown_as_that(serve, visit, store):
    gone = threading.Event()

    def slowly():
        while not gone.wait(0.02):
            yield chunk(content="Well, ")

    with (
        Upstream(events(slowly())) as upstream,
        load("openai:test", base_url=upstream.url) as model,
    ):
        site = serve(proxy=Proxy(store, model))
        body = {"messages": [user("Hi")], "stream": True}
        with httpx2.stream("POST", f"{site.url}/v1/chat/completions", json=body) as answer:
            next(answer.iter_bytes())
        page = console(visit, site, f"/{answer.headers['x-fanfold-conversation']}")
        expect(message(page, 1).locator(".notice")).to_contain_text("The client hung up")
        expect(page.locator(".state")).to_have_text("interrupted")
        gone.set()


def test_a_receipts_link_asks_to_sign_in_and_subagents_are_grouped(serve, visit, store):
    with Upstream() as upstream, load("openai:test", base_url=upstream.url) as model:
        site = serve(proxy=Proxy(store, model))
        client = httpx2.Client(base_url=site.url)
        for session, agent in (("a", ""), ("b", ""), ("a", "helper")):
            headers = {"x-claude-code-session-id": session, "x-claude-code-agent-id": agent}
            system = {"role": "system", "content": f"Primary working directory: /src/{session}"}
            reply_to(client, [system, user(f"Task {session} {agent}")], headers)
        link = client.post("/v1/chat/completions", json={"messages": [user("Hi")]}).headers
    page = visit(link["x-fanfold-receipt"])
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="What it saw")).to_contain_text("Hi")
    page.goto(f"{site.url}/conversations")
    rows = ["Hi", "Task a.*/src/a.*proxy", "Task a helper.*subagent", "Task b.*/src/b", "lobby"]
    expect(page.locator("tbody tr")).to_have_text(list(map(re.compile, rows)))


def test_servers_on_one_host_do_not_sign_each_other_out(serve, visit, tmp_path):
    with fanfold.open(tmp_path / "other.db") as other, Site(other) as elsewhere:
        sites = [serve(), serve(token="sesame"), elsewhere]
        page = console(visit, sites[0])
        for site in sites[1:]:
            page.goto(f"{site.url}/conversations?token={site.token}")
        for site in sites:
            page.goto(f"{site.url}/conversations")
            expect(page.locator("tr[data-conversation=lobby]")).to_be_visible()


def test_every_changed_file_is_listed_with_what_became_of_it(serve, visit, store, tmp_path):
    (folder := tmp_path / "work").mkdir()
    for name in ("doomed", "edited", "restored"):
        (folder / name).write_text("1\n")
    bench = Bench(store, folder)
    bench.checkpoints = True
    bench.controls.set_goal(None, check="true")
    first, second = "rm doomed; echo 2 | tee edited restored", "touch $(seq 60); echo 1 > restored"
    bench.run([bash(first), bash(second), finish()])
    page = console(visit, serve(), "/worker")
    files = page.get_by_role("region", name="Changed files")
    expect(files.locator("[data-change=added]")).to_have_count(60)
    others = files.locator("summary", has_not_text="added")
    expect(others).to_have_text(["edited changed", "doomed removed"])
    expect(page.locator(".work h2")).to_have_text(["Goal", "Last check", "Changed files"])


def test_an_agents_own_page_ends_with_how_it_ended(visit, tmp_path):
    watched = threading.Event()
    (tmp_path / "work").mkdir()
    with Upstream(
        lambda body: watched.wait(20) and finish("All is well."), window=8000
    ) as upstream:
        options = ["--model", "openai:test", "--base-url", upstream.url, "--db", tmp_path / "a.db"]
        command = [sys.executable, "-m", "fanfold", "agent", "a", "--goal", "Do it.", *options]
        pipes = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "stdin": subprocess.DEVNULL,
        }
        with subprocess.Popen(command, cwd=tmp_path / "work", text=True, **pipes) as agent:
            link = next(
                m[0] for line in agent.stdout if (m := re.search(r"http\S+token=\w+", line))
            )
            page = visit(link)
            expect(page.get_by_role("status")).to_have_text("working")
            watched.set()
            said = agent.stdout.read()
    assert "Traceback" not in said
    expect(page.get_by_role("region", name="Agent")).to_contain_text("not running")
    expect(page.get_by_role("status")).to_have_text("done")
    assert "All is well." in page.locator(".reason").text_content()
