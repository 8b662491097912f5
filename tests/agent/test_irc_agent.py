"""An agent in a channel, on a real ngircd."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest

from fanfold.agent import Phase
from fanfold.agent.irc import bridge
from fanfold.agent.irc.bridge import Bridge
from fanfold.agent.irc.settings import IrcSettings, Timing
from support.agents import bash, finish, noise, sent
from support.fake_servers import FakeOpenAI
from support.irc_servers import ngircd, person
from support.servers import until

OWNERS = tuple(f"*!~{name}@127.0.0.1" for name in ("ann", "bob", "robot"))


@pytest.fixture
def server():
    with ngircd() as server:
        yield server


@pytest.fixture
def ann(server):
    return person(server, "ann", "#work")


@pytest.fixture
def on_irc(server, bench):
    @contextmanager
    def running(script, bots=(), **options):
        settings = IrcSettings.at(f"irc://127.0.0.1:{server.port}/#work")
        settings = replace(settings, owners=OWNERS, bots=bots, timing=Timing(between_lines=0.001))
        with Bridge(settings, bench.controls, int), bench.running(script, attended=True, **options):
            yield

    return running


def said(bench):
    return [news.text for news in bench.news("said")]


def test_only_what_an_owner_says_to_it_in_the_channel_is_heard(server, ann, bench, on_irc):
    eve = person(server, "eve", "#work")
    with on_irc([finish(), "All is well.", "Told the terminal."]):
        ann.expect("NOTICE #work :Done: It works.")
        eve.send("PRIVMSG #work :fanfold: stop", "PRIVMSG #work :fanfold: delete the quince")
        eve.send("PRIVMSG fanfold :quince", "PRIVMSG #work :ann: quince?")
        ann.expect("ann: quince?")
        ann.send("PRIVMSG #work :eve: quince, and fanfold is slow", "PRIVMSG fanfold :my quince")
        ann.expect("NOTICE ann :Say status")
        ann.send("PRIVMSG #work :fanfold: how is it going?")
        ann.expect("PRIVMSG #work :ann: All is well.")
        bench.controls.say("And how is it now?")
        until(lambda: len(bench.news("answer")) == 2)
    ann.expect("QUIT")
    assert said(bench) == ["how is it going?", "And how is it now?"]
    assert "quince" not in "".join(bench.prompts())
    assert not bench.chat.search("quince")
    channel = b"".join(ann.lines)
    assert channel.count(b"only from my owners") == 1
    assert b"Told the terminal" not in channel


def test_two_owners_who_disagree_stay_apart_after_folds(server, ann, bench, on_irc):
    bob = person(server, "bob", "#work")
    bench.chat.set_budget(4000)
    with on_irc([finish(), "Tabs.", finish(), "Spaces.", *noise(12), finish("Indented.")]):
        ann.expect("Done")
        ann.send("PRIVMSG #work :fanfold: Indent the files with tabs.")
        ann.expect("Done")
        bob.send("PRIVMSG #work :fanfold: No, indent the files with spaces.")
        ann.expect("bob: Spaces.")
        ann.expect("Done: Indented.")
    prompt = bench.chat.prompt("Who wanted tabs, and who spaces, to indent the files?")
    folded = "\n".join(part.text for part in prompt.segments if part.kind in ("summary", "recall"))
    assert "ann on IRC: Indent the files with tabs." in folded
    assert "bob on IRC: No, indent the files with spaces." in sent(prompt)


@pytest.mark.parametrize("bots", [("robot",), ()])
def test_exchanges_with_a_bot_are_capped(server, ann, bench, on_irc, monkeypatch, bots):
    monkeypatch.setattr(bridge, "MOST_EXCHANGES", 5)
    most, robot = bridge.MOST_WITH_A_BOT if bots else 5, person(server, "robot", "#work")
    with on_irc([finish(), *["Well, and you?"] * 20], bots):
        ann.expect("Done")
        for _ in range(most):
            robot.send("PRIVMSG #work :fanfold: how are you?")
            robot.expect("robot: Well, and you?")
        robot.send(*["PRIVMSG #work :fanfold: how are you?"] * 3, "PRIVMSG fanfold :status")
        robot.expect("Goal: ")
        assert len(said(bench)) == most
        assert b"".join(robot.lines).count(b"NOTICE #work :robot: that is enough") == 1
        ann.send("PRIVMSG #work :fanfold: how are you?")
        robot.expect("ann: Well")
        robot.send("PRIVMSG #work :fanfold: how are you?")
        robot.expect("robot: Well")


def test_orders_and_approvals(ann, bench, on_irc):
    with on_irc([bash("touch 'a\rb'"), bash("touch yes"), finish()], asks=True):
        question = ann.expect("Run this")
        assert question.endswith("touch 'a\\rb'\"")
        first = bench.controls.status().seq
        ann.send("PRIVMSG #work :fanfold: Pause", f"PRIVMSG #work :fanfold: deny {first}")
        ann.expect(":Paused")
        ann.send("PRIVMSG fanfold :resume")
        ann.expect("touch yes")
        ann.send(f"PRIVMSG #work :fanfold: approve {first}")
        ann.expect("not waiting for approval")
        ann.send(f"PRIVMSG #work :fanfold: approve {bench.reaches(Phase.ASKING, first).seq}")
        ann.expect("Done")
        ann.send("PRIVMSG #work :fanfold: status")
        ann.expect("Changed: yes")
    assert [path.name for path in bench.folder.iterdir()] == ["yes"]


def test_the_command_waits_on_irc_until_it_is_banned(server, ann, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    with FakeOpenAI(bash("echo hi"), finish(), "I said hi.") as model:
        command = f"""agent a --goal Greet. --dir {tmp_path}/work --yes --budget 4000
            --model openai:test --base-url {model.url} --irc-owner {OWNERS[0]}
            --irc ircs://127.0.0.1:{server.tls_port}/#work"""
        command = [sys.executable, "-m", "fanfold", *command.split()]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as agent:
            try:
                ann.expect("NOTICE #work :Step 1: bash")
                ann.expect("Done: It works.")
                ann.send("PRIVMSG #work :fanfold: what did you do?")
                ann.expect("ann: I said hi.")
                ann.send("MODE #work +b fanfold!*@*", "KICK #work fanfold")
                assert b"banned from the channel" in agent.communicate(timeout=60)[1]
            finally:
                agent.kill()
