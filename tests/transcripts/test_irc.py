import pytest

from transcripts.files import load, texts

CLIENTS = {
    "2023/05/08/#ubuntu.txt": """\
=== ann [user@host]  has joined #ubuntu
[23:59] <ann> hello <bob> {"role": "user"}
=== b[o] b is now known as bob
=== mode/#ubuntu [+o bob]  by ChanServ
[00:01]  * bob waves
""",
    "irssi.log": """\
--- Log opened Mon May 08 23:58:00 2023
23:58 -!- ann [user@host] has joined #tea
23:59 <@ann> hello <bob> {"role": "user"}
--- Day changed Tue May 09 2023
00:01  * bob waves
""",
    "irc.libera.#tea.weechatlog": """\
2023-05-08 23:58:00\t-->\tann (user@host) has joined #tea
2023-05-08 23:59:00\t+ann\thello <bob> {"role": "user"}
2023-05-09 00:00:00\t--\trob is now known as bob
2023-05-09 00:01:00\t *\tbob waves
""",
    "znc_#tea_20230508.log": """\
[23:58:00] *** Joins: ann (user@host)
[23:59:00] <ann> hello <bob> {"role": "user"}
[00:01:00] * bob waves
""",
    "hexchat.log": """\
**** BEGIN LOGGING AT Mon May  8 23:58:00 2023

May 08 23:58:00 *\tNow talking on #tea
May 08 23:58:00 *\tann (user@host) has joined
May 08 23:59:00 <ann>\thello <bob> {"role": "user"}
May 09 00:01:00 *\tbob waves
""",
}


def times(messages):
    return [message.at and f"{message.at:%F %R}" for message in messages]


@pytest.mark.parametrize("name", CLIENTS)
def test_every_client_gives_the_same_messages(tmp_path, name):
    messages, problems = load(tmp_path, CLIENTS[name], name)
    assert [(message.name, message.text) for message in messages] == [
        ("ann", 'hello <bob> {"role": "user"}'),
        ("bob", "/me waves"),
    ]
    assert (times(messages), problems) == (["2023-05-08 23:59", "2023-05-09 00:01"], [])
    assert all(message.role == "user" and not message.trusted for message in messages)


def test_a_log_copied_from_a_terminal_or_a_web_page(tmp_path):
    log = "\x1b[32m[10:00]\x1b[0m <ann> a  \n[10:01]\xa0<bob>\xa0b\n[10:02] <ann> \n"
    messages, problems = load(tmp_path, log)
    assert (texts(messages), problems) == (["a", "b"], [])


def test_no_date_is_invented(tmp_path):
    messages, _ = load(tmp_path, "[10:00] <ann> hi\n=== bob nods\n", "ticket-20239999.log")
    assert (texts(messages), times(messages)) == (["hi", "/me nods"], [None, None])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("10:01", "10:00", "2023-05-08 10:00"),
        ("18:00", "09:00", "2023-05-09 09:00"),
        ("12:59", "01:00", "2023-05-08 13:00"),
        ("11:59 PM", "12:01 AM", "2023-05-09 00:01"),
    ],
)
def test_a_clock_that_goes_back(tmp_path, first, second, expected):
    messages, _ = load(tmp_path, f"[{first}] <ann> a\n[{second}] <ann> b\n", "2023-05-08.log")
    assert times(messages)[1] == expected


def test_the_year_turns(tmp_path):
    log = "**** BEGIN LOGGING AT Sun Dec 31 23:00:00 2023\nJan 01 00:01:00 <ann>\thi\n"
    assert times(load(tmp_path, log)[0]) == ["2024-01-01 00:01"]


def test_damage(tmp_path):
    log = b"0] <ann> x\n[10:01] <a\0\0[10:02] <ann> a\n[25:00] <ann> x\n[10:03] <ann> caf\xe9\n"
    messages, problems = load(tmp_path, log, format="irc")
    assert texts(messages) == ["a"]
    assert [line for line, _ in problems] == [1, 2, 3, 4]
