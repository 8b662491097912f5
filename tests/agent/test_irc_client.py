"""The connection. SASL and accounts are tried on a scripted server, since ngircd has neither."""

import re
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfold.agent.irc import lines
from fanfold.agent.irc.client import Client
from fanfold.agent.irc.settings import IrcSettings, Timing
from fanfold.errors import FanfoldError, InvalidInput
from support.irc_servers import ScriptedServer, eventually, ngircd, person

QUICK = Timing(between_lines=0.05, first_retry=0.02, longest_retry=0.16)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def server(stack):
    return stack.enter_context(ngircd())


@pytest.fixture
def connect(stack):
    def started(server, url="irc://127.0.0.1:{0.port}/#work", **changes):
        settings = replace(IrcSettings.at(url.format(server)), **{"timing": QUICK} | changes)
        heard, reports = [], []
        client = Client(settings, heard.append, reports.append)
        client.heard, client.reports = heard, reports
        stack.callback(client.close)
        client.start()
        return client

    return started


def test_addresses():
    assert IrcSettings.at("ircs://irc.example.org/#a") == IrcSettings(
        "irc.example.org", 6697, True, "#a"
    )
    assert IrcSettings.at("irc://[::1]:7/%23%23a?key=k") == IrcSettings("::1", 7, False, "##a", "k")
    assert IrcSettings.at("irc://host/a").channel == "#a"
    bad = ["http://h/#a", "irc://h", "irc://h:0/#a", "irc://h/#a,#b", "irc://h/a%0D%0AQUIT"]
    for url in [*bad, "irc://me:secret@h/#a"]:
        with pytest.raises(InvalidInput) as refused:
            IrcSettings.at(url)
        assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"owners": ("ann!*@*",)}, "anyone can take a nickname"),
        ({"owners": ("*",)}, "anyone can take a nickname"),
        ({"nick": "two words"}, "cannot be an IRC nickname"),
        ({"account": "me"}, "needs its password"),
        ({"password": "secret"}, "only over TLS"),
    ],
)
def test_unsafe_settings_are_refused(change, why):
    with pytest.raises(InvalidInput, match=why):
        replace(IrcSettings.at("irc://irc.example.org/#a"), **change)


@given(st.lists(st.sampled_from(["折" * 99, "🙂", "word ", "\r", "\n", "\0", "\x01", "\ud800"])))
def test_any_text_splits_into_lines_that_fit(parts):
    split = lines.split(text := "".join(parts), "#work")
    for line in split:
        assert len(f":{'n' * 30}!{'u' * 12}@{'h' * 64} PRIVMSG #work :{line}\r\n".encode()) <= 512
        assert not re.search("[\0\x01\r\n]", line)
    if len(split) <= lines.MOST_LINES:
        assert "".join("".join(split).split()) == "".join(lines.plain(text).split())


def test_tls_is_verified(server, connect, monkeypatch):
    with pytest.raises(FanfoldError, match="certificate is not trusted"):
        connect(server, "ircs://127.0.0.1:{0.tls_port}/#work")
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    with pytest.raises(FanfoldError, match="Hostname mismatch"):
        connect(server, "ircs://localhost:{0.tls_port}/#work")
    ann = person(server, "ann", "#work")
    connect(server, "ircs://127.0.0.1:{0.tls_port}/#work").say("over TLS")
    assert ann.expect("PRIVMSG").endswith("#work :over TLS")


def test_a_long_multibyte_reply_arrives_whole_and_paced(server, connect):
    ann, client = person(server, "ann", "#work"), connect(server)
    text = "折り畳み🙂" * 250
    began = time.monotonic()
    client.say(f"{text}\r\nQUIT :injected\n\x01VERSION\x01")
    ann.expect(":VERSION")
    said = [line for line in ann.lines if b"PRIVMSG" in line]
    assert max(map(len, said)) <= 512
    texts = [line.decode().rstrip().partition(" :")[2] for line in said]
    assert ["".join(texts[:-2]), *texts[-2:]] == [text, "QUIT :injected", "VERSION"]
    assert ann.times[-1] - began >= (len(said) - QUICK.burst) * QUICK.between_lines


def test_a_taken_nickname_is_varied_and_later_reclaimed(server, connect):
    holder, _ = person(server, "fanfold", "#work"), person(server, "fanfold2", "#work")
    client = connect(server, timing=replace(QUICK, silence=1), owners=("*!~fanfold@127.0.0.1",))
    assert client.reports[0].endswith("as fanfold3")
    holder.send("PRIVMSG #work :fanfold: not you", "PRIVMSG #work :FANFOLD3, you", "NICK other")
    assert holder.expect(":fanfold3!~fanfold@127.0.0.1 NICK").endswith(":fanfold")
    holder.send("PRIVMSG #work :@fanfold again")
    eventually(lambda: len(client.heard) == 2)
    assert [heard.text for heard in client.heard] == ["you", "again"]


def test_it_reconnects_with_backoff_and_keeps_one_connection(server, connect):
    client = connect(server)
    server.stop()
    eventually(lambda: len(client.reports) > 5)
    delays = [float(report.split()[-2]) for report in client.reports[1:6]]
    assert delays == pytest.approx([0.02, 0.04, 0.08, 0.16, 0.16], rel=0.21)
    server.start()
    ann = person(server, "ann", "#work")
    client.say("back again")
    eventually(lambda: "as fanfold" in client.reports[-1])
    ann.send("NAMES #work")
    assert sorted(re.findall(r"\w+", ann.expect(" 353 ").split(":")[2])) == ["ann", "fanfold"]


def test_a_silent_server_is_left_and_what_waited_is_sent(stack, connect):
    server = stack.enter_context(ScriptedServer())
    client = connect(server, timing=replace(QUICK, silence=0.3, first_retry=0.3))
    eventually(lambda: any("stopped answering" in report for report in client.reports))
    client.say("kept for later")
    eventually(lambda: any(b"kept for" in b"".join(visit.lines) for visit in server.visits[1:]))


def test_a_kick_is_survived_and_a_ban_is_a_failure(server, connect):
    ann, client = person(server, "ann", "#work"), connect(server)
    ann.expect("JOIN")
    ann.send("KICK #work fanfold :out")
    ann.expect("JOIN")
    ann.send("MODE #work +b *!~fanfold@*", "KICK #work fanfold :and stay out")
    assert "banned from the channel" in eventually(lambda: client.failure)
    eventually(lambda: "gave up" in client.reports[-1])
    with pytest.raises(FanfoldError, match="banned from the channel"):
        connect(server)


def test_wrong_passwords_and_keys_are_failures(stack, server, connect):
    locked = stack.enter_context(ngircd(password="right"))
    with pytest.raises(FanfoldError, match="password"):
        connect(locked, password="wrong")
    assert connect(locked, password="right").failure is None
    ann = person(server, "ann", "#work")
    ann.send("MODE #work +k sesame")
    ann.expect("+k")
    with pytest.raises(FanfoldError, match="key is wrong"):
        connect(server)
    connect(server, key="sesame")
    ann.expect("JOIN")


def test_without_accounts_owners_are_known_by_mask(server, connect):
    with pytest.raises(FanfoldError, match="name each owner by a mask"):
        connect(server, owners=("ann",))
    with pytest.raises(FanfoldError, match="does not offer SASL"):
        connect(server, account="me", password="secret")
    client = connect(server, owners=("*!~ANN@127.0.0.?", "eve"))
    for count, (nick, user) in enumerate([("annie", "ann"), ("ann", "eve"), ("eve", "eve")], 1):
        person(server, nick, "#work", user).send("PRIVMSG #work :fanfold: hello")
        eventually(lambda count=count: len(client.heard) == count)
    assert [heard.owner for heard in client.heard] == [True, False, False]


@pytest.mark.parametrize("password", ["short", "p" * 296, "é" * 200])
def test_sasl(stack, connect, password):
    server = stack.enter_context(ScriptedServer(login=f"\0me\0{password}".encode()))
    assert "in #work" in connect(server, account="me", password=password).reports[0]
    with pytest.raises(FanfoldError, match="account or its password was refused"):
        connect(server, account="me", password="wrong")
    assert len(server.visits) == 2
    assert not re.search(b"JOIN|CAP END|PASS", b"".join(server.visits[1].lines))


def test_with_accounts_only_an_account_makes_an_owner(stack, connect):
    server = stack.enter_context(ScriptedServer())
    with pytest.raises(FanfoldError, match="by account and not by mask"):
        connect(server, owners=("kim!*@home",))
    client = connect(server, owners=("kim", "kim!*@home"))
    server.visits[-1].send(
        *("", "@", ":", "PRIVMSG", ":x KICK", "@a=b :x 999"),
        ":kim!u@home PRIVMSG #work :fanfold: not logged in",
        "@account=eve;+account=kim :kim!u@home PRIVMSG #work :fanfold: another account",
        "@account=\u212aim :kim!u@home PRIVMSG #work :fanfold: a look-alike",
        "@account=kim;batch=1 :kim!u@home PRIVMSG #work :fanfold: replayed history",
        "@account=kim :kim!u@home NOTICE #work :fanfold: a notice",
        "@account=kim :kim!u@home PRIVMSG #other :fanfold: elsewhere",
        "@account=kim :kim!u@home PRIVMSG #work :fanfold is slow today",
        "@account=Kim;bot :any!u@away PRIVMSG #WORK :\x02fanfold\x02: the owner",
    )
    eventually(lambda: client.heard and client.heard[-1].bot)
    assert [(heard.text, heard.owner) for heard in client.heard] == [
        ("not logged in", False),
        ("another account", False),
        ("a look-alike", False),
        ("the owner", True),
    ]
    assert b"MODE fanfold +B\r\n" in server.visits[-1].lines
