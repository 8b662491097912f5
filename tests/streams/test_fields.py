import pytest

from fanfold.streams import fields

SUMMING = "def update(state, row):\n    state[row['who']] = state.get(row['who'], 0) + row['cost']"


def rows(text):
    lines = text.splitlines()
    return [record.row for record in fields.layout_of(lines).records(lines)]


@pytest.mark.parametrize(
    "text",
    [
        "Who,Cost\nann,1234.5\nbob,NA\n",
        'Costs in May\n\nWho,Cost\nann,"$1,234.50"\n,\nbob,\n',
        "Who;Cost\nann;1.234,50\nbob\n",
        "Who;Cost\nann;1 234,50\nbob\n",
        "Who;Cost\nann;1\u202f234,500\u00a0€\nbob\n",
        "Who\tCost\n ann \t1234.50\nbob\t-\n",
        '{"who": "ann", "cost": 1234.5}\n{"who": "bob", "cost": null}\n',
        'who="ann" cost=1234.5\nwho=bob cost=\n',
    ],
)
def test_one_table_however_it_is_written(text):
    assert rows(text) == [{"who": "ann", "cost": 1234.5}, {"who": "bob"}]


def test_decimal_commas_on_every_line_are_not_delimiters():
    assert rows("who;cost\nann;1,50\nbob;2,25\ncy;3,10\n")[0] == {"who": "ann", "cost": 1.5}


def test_a_header_is_known_above_a_stray_cell_or_no_rows():
    assert rows("who,cost\nann,1\nbob,2\ncy,Infinity\n")[0] == {"who": "ann", "cost": 1}
    assert fields.layout_of(["who,cost"], script=SUMMING).records(["who,cost"]) == []


def test_a_name_is_one_key_however_its_accents_are_encoded():
    first, second = rows("who,cost\nZo\u00e9,1\nZoe\u0301,2\n")
    assert first["who"] == second["who"]


def test_a_field_that_is_not_there_is_refused_with_those_that_are(desk):
    assert "no field 'who' among cost, name" in desk.fails("name,cost\nann,1\n", script=SUMMING)


LOGS = {
    "[Sun Dec 04 04:47:44 2005] [notice] Found child 67{n} in slot 1": {
        "level": "notice",
        "child": 671,
    },
    "Dec  9 06:55:46 gate sshd[2{n}]: Failed password from 192.0.2.{n} port 22": {
        "date": "Dec  9",
        "program": "sshd",
        "action": "Failed",
        "ip": "192.0.2.1",
    },
    "081109 203615 14{n} INFO dfs.Node: Received block blk_{n} of size 6{n}": {
        "component": "dfs.Node",
        "block": "blk_1",
        "size": 61,
    },
    '192.0.2.{n} - - [01/Mar/2026:10:00:00 +0000] "GET /a HTTP/1.1" 404 7{n} "-" "curl"': {
        "ip": "192.0.2.1",
        "status": 404,
        "bytes": 71,
    },
    "2026-03-01 10:00:00,123 - db - WARNING - query took {n} ms user=u{n}": {"ms": 1, "user": "u1"},
}


@pytest.mark.parametrize("form", LOGS)
def test_a_logs_words_are_named(form):
    assert LOGS[form].items() <= rows("\n".join(form.format(n=n) for n in range(1, 9)))[0].items()


def test_the_same_thing_has_one_name_in_every_kind_of_line():
    forms = (
        "upgrade lib{0}:all 1.{0}-1 2.{0}-1",
        "status unpacked lib{0}:all 2",
        "status done lib{0}:all 2",
    )
    found = rows("\n".join(f"2026-01-01 10:00:00 {f.format(n)}" for n in range(9) for f in forms))
    assert [row["name"] for row in found[:3]] == ["lib0:all"] * 3
    assert (found[0]["version"], found[2]["status"]) == ("2.0-1", "done")


def test_a_record_may_span_lines_and_runs(desk):
    script = "def update(state, row):\n    state[row['id']] = row['note']"
    text = 'id,note\n1,a\n2,b\n3,"first\n\n""second"""\n4,c\n'
    assert "never closed" in desk.fails(text[:25], script=script)
    assert desk.run(text, script=script)["state"]["3"] == 'first\n\n"second"'


@pytest.mark.parametrize(
    ("line", "cause"),
    [("bob,1,2", "has 3 cells"), ('bob,"1,234"', "the cell 'cost' holds '1,234'")],
)
def test_a_record_that_cannot_be_read_is_named(desk, line, cause):
    said = desk.fails(f"who,cost\nann,1\nann,2\n{line}\n", script=SUMMING)
    assert cause in said and f"line 4: {line}" in said


def test_every_line_is_accounted_for(desk):
    result = desk.run("who,cost\nann,0.1\nbob,\n\nann,0.2\n", script=SUMMING)
    assert result["state"] == {"ann": 0.3}
    assert result["account"] == {"used": 2, "ignored": 2, "not_understood": 1}
    assert "line 5: ann,0.2\n  ann: 0.1 -> 0.3" in desk.said


def test_decimal_commas_are_not_delimiters_where_there_is_no_header_either():
    assert rows("ann;1 250,50\nbob;2,25\ncy;3,10\n")[0] == {"column1": "ann", "column2": 1250.5}


DRINKS = "zoe,cocoa\n" + "ann,tea\nbob,milk\n" * 20
COUNTING = (
    "def apply(state, line):\n    who = line.split(',')[0]\n"
    "    state[who] = state.get(who, 0) + 1\n"
    "def selftest():\n    apply(state := {}, 'x,y')\n    assert state\n"
)


def test_a_first_line_that_may_be_either_is_asked_about_and_the_answer_is_kept(desk):
    assert "--header or --no-header" in desk.fails(DRINKS, script=COUNTING)
    assert desk.run(None, "--no-header", script=None)["state"]["zoe"] == 1
    assert desk.run(f"{DRINKS}zoe,tea\n", script=None)["state"]["zoe"] == 2
    assert desk.run(None, "--header", script=None)["state"]["zoe"] == 1


@pytest.mark.parametrize(
    ("text", "field", "state"),
    [
        ("zoe,tea\n", "column1", {"zoe": 1}),
        ("zoe,NA\nann,1\nbob,2\n", "column1", {"zoe": 1, "ann": 1, "bob": 1}),
        ("name,city\nann,Oslo\nbob,Rome\n", "city", {"Oslo": 1, "Rome": 1}),
    ],
)
def test_the_fields_that_a_script_reads_tell_whether_there_is_a_header(desk, text, field, state):
    script = f"def update(state, row):\n    state[row['{field}']] = 1"
    assert desk.run(text, script=script)["state"] == state


def test_a_task_about_hours_gets_them_as_a_field():
    lines = [f"2026-03-01 {time} started job" for time in ("9:05:00 AM", "12:10:00 AM", "1:00 PM")]
    found = fields.layout_of(lines, "Lines per hour").records(lines)
    assert [record.row["hour"] for record in found] == ["09", "00", "13"]
