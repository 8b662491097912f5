"""The room's page when the network, the model or the reader does not follow the happy path."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from shutil import which

from playwright.sync_api import expect

from fanfold import Message, ModelError
from fanfold.models import Completion, Usage, load
from support.fake_servers import FakeLlamaCpp
from support.pages import block, message, say, set_budget
from support.relay import Relay
from support.rooms import HeldModel
from support.servers import free_port, unavailable, until
from support.talk import chatter


def test_a_post_is_stored_once_whether_the_network_cuts_or_stalls(serve, visit):
    site = serve()
    script = site.guest()
    with Relay(site.port) as relay:
        page = visit(relay.url)
        expect(page.locator(".welcome")).to_be_visible()
        relay.cuts = 2
        say(page, "cut")
        until(lambda: relay.posts == 3)

        relay.stalls = True
        say(page, "stalled")
        expect(page.locator(".unsent")).to_have_text(re.compile("sending.*stalled"))
        page.get_by_label("Message", exact=True).fill("a draft")
        page.reload()
        expect(page.locator(".unsent")).to_contain_text("stalled")
        expect(page.get_by_label("Message", exact=True)).to_have_value("a draft")
        relay.stalls = False
        page.reload()
        expect(page.locator(".unsent")).to_have_count(0)
        expect(page.locator(".said")).to_have_text(["cut", "stalled"])
        assert [m["text"] for m in script.messages()] == ["cut", "stalled"]

        page.get_by_label("Your name").fill("bot")
        say(page, "refused")
        expect(page.locator(".unsent")).to_contain_text("choose another")
        page.get_by_role("button", name="Edit").click()
        expect(page.get_by_label("Message", exact=True)).to_have_value("refused")


def test_more_tabs_than_the_browser_has_connections(serve, visit):
    site = serve()
    tabs = [visit(site.url)]
    for _ in range(7):
        tabs.append(tabs[0].context.new_page())
        tabs[-1].goto(site.url)
        expect(tabs[-1].locator(".welcome")).to_be_visible()
    say(tabs[0], "first")
    expect(message(tabs[-1], 1)).to_be_visible()
    say(tabs[-1], "last")
    for tab in tabs:
        expect(tab.locator("[data-message] .said")).to_have_text(["first", "last"])


def test_a_frozen_model_is_reported_given_up_and_retried(serve, visit):
    with (
        FakeLlamaCpp() as server,
        Relay(int(server.root.rpartition(":")[2])) as relay,
        load("llamacpp:test", base_url=f"{relay.url}/v1") as model,
    ):
        site = serve(model, reply_timeout=1, mentions=1)
        page = visit(site.url)
        page.clock.install()
        page.reload()
        expect(page.locator(".model-state")).to_have_text("llamacpp:test")
        relay.flowing.clear()
        say(page, "@bot hello")
        expect(page.locator(".pending")).to_contain_text("reading")
        page.clock.fast_forward(9000)
        expect(page.locator(".pending")).to_contain_text("has been quiet for")
        expect(message(page, 1)).to_contain_text("The model sent nothing for")
        expect(page.locator(".model-state")).to_contain_text("failed on its last reply")
        relay.flowing.set()
        page.get_by_role("button", name="Retry").click()
        expect(message(page, 2)).to_contain_text("OK.")
        expect(message(page, 1).locator(".notice")).to_have_count(0)
        expect(page.locator(".model-state")).to_have_text("llamacpp:test")


def test_a_cut_off_reply_and_a_failed_alternative_are_told_apart(serve, visit):
    table = (
        "| Ingredient | Measurement | Substitution | Preparation |\n|-|-|-|-|\n| a | b | c | d |"
    )
    cut_off = Completion(Message("assistant", table), "length", Usage())
    site = serve(HeldModel([cut_off, ModelError("down"), "Another."]))
    page = visit(site.url, viewport={"width": 390, "height": 700})
    say(page, "@bot is `a*b*c` like *this*?\n```py\nx = 1\n```")
    expect(message(page, 1).locator("code")).to_have_text(["a*b*c", "x = 1"])
    expect(message(page, 1)).to_contain_text("like *this*?")
    expect(message(page, 2)).to_contain_text("cut off")
    assert message(page, 2).locator("th").first.bounding_box()["height"] < 40

    page.get_by_role("link", name="What it saw").click()
    sheet = page.get_by_role("dialog")
    without = sheet.locator("[data-segment=system]").get_by_role("button")
    without.click()
    expect(sheet.get_by_role("alert")).to_contain_text('"Without this" failed')
    told = [re.compile("cut off"), re.compile('"Without this" failed')]
    expect(message(page, 2).locator(".notice")).to_have_text(told)
    without.click()
    expect(sheet).to_contain_text("Another.")
    expect(sheet.get_by_role("alert")).to_be_empty()

    page.goto(f"{site.url}/rooms/nowhere")
    expect(page.get_by_role("main")).to_contain_text("There is no room named")


def test_the_reader_keeps_their_place_and_an_open_sheet_keeps_up(serve, visit, store):
    store.conversation("lobby", budget=500).extend(chatter(250))
    site = serve()
    page, script = visit(site.url), site.guest()
    expect(message(page, 250)).to_be_in_viewport()
    earlier = page.get_by_role("button", name="Earlier messages")
    earlier.scroll_into_view_if_needed()
    top = message(page, 151).bounding_box()["y"]
    earlier.click()
    expect(message(page, 51)).to_be_attached()
    assert abs(message(page, 151).bounding_box()["y"] - top) < 2

    script.tell("from another")
    expect(page.get_by_role("button", name="New messages")).to_be_visible()
    expect(message(page, 151)).to_be_in_viewport()
    say(page, "my own")
    expect(message(page, 252)).to_be_in_viewport()

    page.locator(".block[data-tone=summary]").first.click()
    script.put("budget", json={"tokens": 30_000})
    expect(page.get_by_role("dialog")).to_contain_text("has since been unfolded")
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{site.url}/")
    set_budget(page, 600)
    expect(block(page, "m1")).to_have_count(0)


def test_sign_in_streams_and_links_behind_the_documented_nginx(serve, visit, tmp_path):
    if not (nginx := which("nginx") or which("nginx", path="/usr/sbin")):
        unavailable("nginx is not installed")
    model, port = HeldModel(["Half and the rest."]), free_port()
    site = serve(model, token="sesame")
    key, certificate = tmp_path / "chat.key", tmp_path / "chat.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    command = ["openssl", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    servers = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    servers = re.sub(r"127.0.0.1:800\d", f"127.0.0.1:{site.port}", servers)
    servers = servers.replace("443", f"127.0.0.1:{port}").replace("/etc/ssl", str(tmp_path))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {scratch} {servers} }}"
    )
    with ExitStack() as stack:
        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        until((tmp_path / "nginx.pid").exists)
        url = f"https://127.0.0.1:{port}"
        page = visit(url, ignore_https_errors=True)
        model.go.clear()
        say(page, "@bot hello")
        expect(page.locator(".pending .markdown")).to_have_text("Half")
        model.go.set()
        expect(message(page, 2)).to_contain_text("Half and the rest.")

        page.goto(f"{url}/conversations/lobby?message=2&token=sesame")
        expect(page).to_have_url(f"{url}/conversations/lobby?message=2")
        expect(page.get_by_role("region", name="Timeline")).to_be_visible()
        page.goto(f"{url}/api/conversations/lobby/replies/2/prompt")
        expect(page).to_have_url(f"{url}/conversations/lobby?reply=2")
        expect(page.get_by_role("dialog")).to_contain_text("@bot hello")
