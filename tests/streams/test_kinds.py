import random

import pytest

from fanfold.streams import kinds

OPS = ["buy", "sell", "void"]
GRAMMARS = {
    "first word": "{op} item{n} {n} {word} {word}",
    "timestamp first": "2026-03-01 10:00:{n:02},123 {OP} {who} {n}",
    "syslog": "Mar  1 10:00:{n:02} host shop[{n}]: {OP} {who}",
    "access log": '192.0.2.{n} - - [01/Mar/2026:10:00:{n:02} +0000] "{OP} /a HTTP/1.1" 200 {n}',
    "bracketed": "[10:00:{n:02}] [{OP}] {who} {word}",
    "numbered": "#{n} {OP} {who}",
    "csv": '{n},"{who}, Ltd",{OP},{n}.50',
    "semicolons": "{n};{who};{OP};{n},50",
    "tabs": "{n}\t{who} {word}\t{OP}",
    "pipes": "10:{n:02} | {who} | {OP} | {n}",
    "json": '{{"who": "{who}", "n": {n}, "action": "{op}"}}',
    "nested json": '{{"who": "{who}", "event": {{"n": {n}, "type": "{op}"}}}}',
    "pairs": 'ts={n} who={who} msg="{word} {word}" op={op}',
}
NEED_A_SCRIPT = {
    "few names first": "{who} {op} {n}",
    "a level first": "10:00:{n:02} {level} {op} {who}",
    "unlabelled csv": "{n},{level},{who},{op}",
    "no spaces": "{op}({who}:{n})",
    "key as operation": '{{"{op}": {{"who": "{who}"}}}}',
    "names of any length": "{long} {OP} {n}",
}


def written(form, count=120):
    pick = random.Random(1)
    for _ in range(count):
        op, who = pick.choice(OPS), pick.choice(["ann", "bob", "cy", "di"])
        word = "".join(pick.choices("aeioukrst", k=5))
        level, long = pick.choice(["INFO", "WARN"]), " ".join([who] * pick.randint(1, 3))
        n = pick.randrange(60)
        yield op, form.format(op=op, OP=op.upper(), who=who, n=n, word=word, level=level, long=long)


def assert_found(form, named):
    ops, lines = zip(*written(form), strict=True)
    found = kinds.find(lines, named)
    assert [found.of(line).lower() for line in lines] == list(ops)
    assert found.header is None
    assert not kinds.is_prose(lines)


@pytest.mark.parametrize("name", GRAMMARS)
def test_the_operation_is_found_from_the_lines_alone(name):
    assert_found(GRAMMARS[name], None)


@pytest.mark.parametrize("name", GRAMMARS | NEED_A_SCRIPT)
def test_a_script_that_overlooks_a_kind_still_points_to_the_field(name):
    assert_found((GRAMMARS | NEED_A_SCRIPT)[name], {"buy", "sell", "op", "who"})


def test_names_and_numbers_make_no_kinds():
    lines = [line for _, line in written("{who} {n} 200")]
    assert kinds.find(lines, {"total", "200"}).key is None
    assert kinds.find(lines, set()).key is None


def test_codes_are_kinds_for_a_script_that_ignores_some():
    found = kinds.find([f"/page{n} {200 + n % 2 * 204}" for n in range(40)], {"404"}, {"200"})
    assert found.of("/other 500") == "500"


@pytest.mark.parametrize(
    ("lines", "is_header"),
    [
        (["id,status,amount", "1,paid,5", "2,void,7"], True),
        (["op name n", "SET a 5", "ADD a 7"], True),
        (["who,action", "ann,login", "bob,logout"], True),
        (["NOTE,ann,hello", "ADD,ann,5", "ADD,bob,7"], False),
        (["OPEN,cy,savings", "ADD,ann,5", "ADD,bob,7"], False),
        (["ID,action", "A1,login", "B2,logout"], True),
        (["id,status,amount"], True),
        (["DEL a", "SET a 5", "ADD a 7"], False),
    ],
)
def test_a_header_is_told_from_a_first_line_of_data(lines, is_header):
    assert kinds.find(lines).header == (lines[0] if is_header else None)


def test_sentences_are_prose_and_a_ledger_with_sentences_is_not():
    story = [
        "Ann went to Oslo in May.",
        "She left 3 boxes there, and came",
        "home by sea. It rained.",
    ]
    assert kinds.is_prose(story * 5)
    assert not kinds.is_prose([line for _, line in written("{op} {who} {n} It went {word}.")])


def test_records_that_end_as_sentences_are_not_prose():
    assert not kinds.is_prose([line for _, line in written("Today {who} paid {n} dollars.")])
