"""In these tests a letter is a message, and a capital is one that carries its own time."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fanfold.message import Message
from fanfold.transcripts.importing import Logged

THEN, NOW = datetime(2020, 1, 1, tzinfo=UTC), datetime(2030, 1, 1, tzinfo=UTC)


def messages(letters):
    return [Message("user", c.lower(), at=THEN if c.isupper() else None) for c in letters]


def added(file, log, imports=()):
    """`imports` are the stretches of the log that came from transcripts."""
    origins = {n: "import" for stretch in imports for n in stretch}
    origins |= {stretch[-1]: "import end" for stretch in imports}
    logged = Logged(
        [replace(m, at=m.at or NOW, origin=origins.get(n)) for n, m in enumerate(messages(log))], {}
    )
    return "".join(file[n] for n in logged.missing([logged.key(m) for m in messages(file)]))


CASES = {
    "empty log": ("abAB", "", "abAB"),
    "timed, twice": ("ABC", "xAyBC", ""),
    "timed, truly repeated": ("AAA", "AA", "A"),
    "same words at another time": ("A", "a", "A"),
    "timed, repaired": ("ABC", "AC", "B"),
    "whole file": ("ab", "xaby", ""),
    "grown": ("abc", "xab", "c"),
    "grown, with an earlier lookalike": ("abc", "abxab", "c"),
    "grown after other talk": ("abcde", "abcdxy", "e"),
    "grown in pieces": ("abcdefgh", "abcdxefygz", "h"),
    "grown by a repeat": ("abcda", "abcd", "a"),
    "grown by something said long before": ("abcdx", "xyabcd", "x"),
    "a false start": ("aabcde", "aaabcdx", "e"),
    "shared system prompt": ("sxyz", "sabc", "sxyz"),
    "shared greeting and last word": ("shxk", "shabk", "shxk"),
    "shared middle": ("xabcd", "yabcd", "xabcd"),
    "one shared word": ("xk", "k", "xk"),
    "repaired": ("abrcd", "abcdxy", "r"),
    "repaired, short": ("arb", "ab", "r"),
    "repaired first line": ("rabcd", "abcd", "r"),
    "repaired and grown": ("abcdrefg", "abcdef", "rg"),
    "mixed, twice": ("sABtC", "sABtCx", ""),
    "mixed, grown": ("sABtCuD", "sABtCx", "uD"),
    "mixed, another file": ("sXY", "sABC", "sXY"),
}


@pytest.mark.parametrize(("file", "log", "expected"), CASES.values(), ids=CASES)
def test_only_what_is_new_is_added_and_only_once(file, log, expected):
    assert added(file, log) == expected
    assert added(file, log + expected) == ""


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("xy"), st.lists(st.booleans(), max_size=4)), max_size=4))
def test_a_growing_file_adds_just_its_growth(rounds):
    log = file = "abcd"
    fresh = iter("efghijklmnopqrstuvw")
    for talk, timed in rounds:
        growth = "".join(next(fresh).upper() if has_time else next(fresh) for has_time in timed)
        log, file = log + talk, file + growth
        assert added(file, log) == growth
        log += growth


@pytest.mark.parametrize(
    ("file", "log", "imports", "expected"),
    [
        ("abc", "abxy", [range(2)], "c"),
        ("abcdxy", "abcdef", [range(6)], "abcdxy"),
        ("abcdk", "abcdxk", [range(4)], "k"),
        ("abcdef", "abcdxyef", [range(4), range(4, 6), range(6, 8)], ""),
        ("abcdy", "abcdxy", [range(4), range(4, 6)], "y"),
    ],
)
def test_where_an_import_ended_tells_growth_from_a_shared_opening(file, log, imports, expected):
    assert added(file, log, imports) == expected
