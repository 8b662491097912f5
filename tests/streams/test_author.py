"""The model proposes reducers. One is accepted unattended only when nothing is left to judge."""

import json
import os
import pty
import subprocess
import sys
import termios
import time

import pytest

import fanfold
from fanfold.sandbox import confinement
from support.fake_servers import FakeOpenAI
from support.ledgers import GOOD, ZEROES, ledger

TEXT, TOTALS = ledger(120)
TASK = ("--task", "Keep each counter. SET sets it, ADD adds to it, DEL removes it.")
CHOICES = {"choice_for_SET": "set", "choice_for_ADD": "add", "choice_for_DEL": "delete"}
RULE = json.dumps({"key_field_name": "name", "value_field_name": "number", **CHOICES})
SCRIPT = """Here it is:
```python
def update(result, row):
    if memo := row['no such field']:
        result['memo'] = memo
    if row['action'] == 'DEL':
        del result[row['name']]
    elif row['action'] in ('SET', 'ADD'):
        result[row['name']] = row['number'] + result.get(row['name'], 0) * (row['action'] == 'ADD')
```
It is a marvel."""

SALES = "shop,item,price\n" + "".join(f"s{n % 3},i{n},0.{n % 7 + 1}\n" for n in range(60))
SELLING = ("--task", "Total the price for each shop.")
SUM = "SELECT shop, SUM(price) FROM log GROUP BY shop;"
ADDING = "def update(s, row):\n    s[row['shop']] = s.get(row['shop'], 0.0) + float(row['price'])"


TAKINGS = {f"s{k}": sum(n % 7 + 1 for n in range(k, 60, 3)) / 10 for k in range(3)}
KEEPS_LAST = "def update(s, row):\n    s[row['shop']] = row['price']"
VISITS = "page,status\n" + "".join(f"/{'abc'[n % 3]},{404 if n % 4 else 200}\n" for n in range(40))
COUNTING = "def update(s, row):\n    s[row['page']] = s.get(row['page'], 0) + 1"
COUNT = "SELECT page, COUNT(*) FROM log GROUP BY page;"
ALL, MISSING = {"/a": 14, "/b": 13, "/c": 13}, {"/a": 10, "/b": 10, "/c": 10}


def model(rule="No.", script="No.", query="No."):
    def reply(body):
        request = body["messages"][-1]["content"]
        return query if "SQLite" in request else script if "Python" in request else rule

    return FakeOpenAI(default=reply)


def states(candidates):
    return [candidate["state"] for candidate in candidates]


def stored(desk):
    with fanfold.open(desk.db) as store:
        return store.conversation("s").state()


def test_two_drafts_that_use_every_record_and_agree_are_accepted(desk):
    with model(RULE, SCRIPT) as server:
        result = desk.run(TEXT, *TASK, script=None, server=server)
        assert "r" in result["traces"][0]["effect"] and "120 used, 0 ignored" in desk.said
        assert desk.run(f"{TEXT}SET z 1\n", script=None, server=server)["state"]["z"] == 1
    assert result["state"] == TOTALS
    assert result["checks"] == ["a second reducer by the same model, on every line"]
    rule, script = (json.dumps(body["messages"]) for body in server.requests)
    assert all(f"'{kind}'" in rule for kind in ("SET", "ADD", "DEL"))
    assert "key_field" not in script


def test_a_window_too_small_for_a_draft_is_named_before_any_call(desk):
    with model(RULE, SCRIPT) as server:
        said = desk.fails(TEXT, *TASK, "--context-size", "256", script=None, server=server)
    assert "has 256: change --context-size" in said
    assert not server.requests


def test_money_is_summed_exactly(desk):
    with model(script=ADDING, query=SUM) as server:
        assert desk.run(SALES, *SELLING, script=None, server=server)["state"] == TAKINGS


DISTINCT = SUM.replace("SUM(", "SUM(DISTINCT ")
ADDING_RULE = '{"key_field_name": "shop", "value_field_name": "price", "operation": "add"}'
UNSETTLED = {
    "one with no second": ({"script": ADDING}, "only one"),
    "one that errs late": ({"script": f"{ADDING} * (row['item'] != 'i50')", "query": SUM}, "disag"),
    "a third that differs": ({"rule": ADDING_RULE, "script": KEEPS_LAST, "query": SUM}, "disagree"),
    "a query that no reducer can follow": (
        {"rule": ADDING_RULE, "script": ADDING, "query": DISTINCT},
        "cannot keep",
    ),
}


@pytest.mark.parametrize("name", UNSETTLED)
def test_anything_less_is_offered_and_stores_nothing_until_it_is_chosen(desk, name):
    drafts, reason = UNSETTLED[name]
    with model(**drafts) as server:
        offered = states(desk.offers(SALES, *SELLING, script=None, server=server))
    assert reason in desk.said and "--choose" in desk.said and stored(desk) is None
    assert "no result 3" in desk.fails(None, "--choose", 3, script=None)
    result = desk.run(None, "--choose", offered.index(TAKINGS) + 1, script=None)
    assert (result["state"], result["checks"]) == (TAKINGS, ["your choice"])
    assert desk.run(f"{SALES}s9,late,2\n", script=None)["state"] == TAKINGS | {"s9": 2}


def test_a_choice_needs_an_offer_for_the_same_task(desk):
    assert "no results are on offer" in desk.fails(SALES, "--choose", 1, script=None)
    with model(script=ADDING) as server:
        desk.offers(SALES, *SELLING, script=None, server=server)
    assert "for this task" in desk.fails(None, "--task", "Count.", "--choose", 1, script=None)


def test_a_choice_does_not_read_a_pipe_again(desk):
    with model(script=ADDING) as server:
        desk.offers(SALES, *SELLING, script=None, server=server)
    assert "would count twice" in desk.fails(None, "--choose", 1, script=None, source="-")
    assert desk.run(None, "--choose", 1, script=None)["state"] == TAKINGS


def test_with_no_draft_that_runs_there_is_nothing_to_offer(desk):
    with model(script=ZEROES, query=f"{SUM[:-1]} HAVING 0") as server:
        said = desk.fails(SALES, *SELLING, script=None, server=server)
    assert all(cause in said for cause in ("no function update", "finds nothing", "no reducer"))
    assert len(server.requests) == 6 and stored(desk) is None


def test_drafts_that_all_overlook_a_value_of_the_task_are_offered_after_one_that_heeds_it(desk):
    with model(script=COUNTING, query=COUNT) as server:
        task = ("--task", "Count 404 for each page.")
        first, second = desk.offers(VISITS, *task, script=None, server=server)
    assert (first["state"], second["state"]) == (MISSING, ALL)
    assert first["account"] == {"used": 30, "ignored": 11, "not_understood": 0}
    assert {"number": 2, "line": "/a,200", "effect": "left out"} in first["traces"]
    assert desk.run(script=first["script"])["state"] == MISSING


def test_drafts_that_take_an_example_for_a_filter_are_not_believed(desk):
    script = COUNTING.replace("    s[", "    if row['status'] == 404: s[")
    query = COUNT.replace("GROUP", "WHERE status = 404 GROUP")
    with model(script=script, query=query) as server:
        task = ("--task", "Count each page, whatever its status, such as 404.")
        assert states(desk.offers(VISITS, *task, script=None, server=server)) == [MISSING, ALL]


@pytest.mark.parametrize(
    ("aggregate", "value"),
    [("SUM", 0.6), ("COUNT", 3), ("MAX", 0.3), ("MIN", 0.1), ("LAST", 0.2), ("AVG", 0.2)],
)
def test_a_query_alone_becomes_a_reducer(desk, aggregate, value):
    text = "shop,price\na,0.1\na,0.3\nb,\na,0.2\n"
    with model(query=SUM.replace("SUM", aggregate)) as server:
        (state,) = states(desk.offers(text, *SELLING, script=None, server=server))
    average = {"total": 0.6, "count": 3, "average": value}
    assert state == {"a": average if aggregate == "AVG" else value}


def test_what_is_offered_covers_the_whole_of_a_long_input(desk):
    text = "page,status,note\n" + f"/a,200,{'x' * 900}\n" * 1500 + "/z,200,last\n"
    with model(script=COUNTING) as server:
        offered = desk.offers(text, "--task", "Count each page.", script=None, server=server)
    assert states(offered) == [{"/a": 1500, "/z": 1}]


def test_a_later_line_that_is_left_out_goes_to_a_person(desk):
    script = COUNTING.replace("    s[", "    if row['method'] in ('GET', 'PUT'): s[")
    query = COUNT.replace("GROUP", "WHERE method IN ('GET', 'PUT') GROUP")
    text = VISITS.replace("status", "method").replace("404", "GET").replace("200", "PUT")
    with model(script=script, query=query) as server:
        desk.run(text, "--task", "Count each page.", script=None, server=server)
    assert states(desk.offers(f"{text}/a,HEAD\n", script=None)) == [ALL]
    assert "line 42: /a,HEAD" in desk.said
    assert desk.run(None, "--choose", 1, script=None)["lines"] == 42


def test_a_terminal_asks_for_one_key(desk):
    desk.file.write_text(SALES)
    ours, theirs = pty.openpty()
    with model(script=KEEPS_LAST, query=SUM) as server:
        arguments = desk.arguments(*SELLING, script=None, server=server)
        command = [sys.executable, "-m", "fanfold", *arguments]
        with subprocess.Popen(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE) as run:
            os.close(theirs)
            shown = b""
            while b"for none" not in shown:
                shown += os.read(ours, 4096)
            while termios.tcgetattr(ours)[3] & termios.ICANON:  # Earlier keys are thrown away.
                time.sleep(0.01)
            os.write(ours, b"2")
            result = json.loads(run.stdout.read())
    os.close(ours)
    assert b"Result 2" in shown and b"60 used" in shown
    assert result["state"] == TAKINGS


def test_a_cell_that_is_no_number_is_named_with_the_way_on(desk):
    desk.run(SALES * 5, script=ADDING)
    said = desk.fails(f"{SALES * 5}s1,late,abc\n", script=None)
    assert "the cell 'price' holds 'abc'" in said and "Give a --script" in said


def test_a_script_may_ask_whether_a_number_is_a_float(desk):
    script = "def update(s, row):\n    s[row['shop']] = isinstance(row['price'], (int, float))"
    assert desk.run(SALES, script=script)["state"] == {"s0": True, "s1": True, "s2": True}


def test_a_query_does_not_add_text_as_zero(desk):
    with model(query=SUM) as server:
        said = desk.fails(f"{SALES}s1,late,abc\n", *SELLING, script=None, server=server)
    assert "the cell 'price' holds 'abc'" in said


def test_the_second_reducer_checks_later_lines_too(desk):
    with model(script=f"{ADDING} * (row['price'] < 9)", query=SUM) as server:
        desk.run(SALES, *SELLING, script=None, server=server)
    assert len(desk.offers(f"{SALES}s1,late,20\n", script=None)) == 2
    assert "two reducers disagree" in desk.said


def test_a_new_kind_that_the_task_names_has_the_reducer_written_again(desk):
    early = "".join(line for line in TEXT.splitlines(keepends=True) if "DEL" not in line)
    with model(RULE) as server:
        desk.offers(early, *TASK, script=None, server=server)
    early += "NOTE hi\n"
    assert desk.run(early, "--choose", 1, script=None)["account"]["ignored"] == 1
    assert "'DEL', a new kind" in desk.fails(f"{early}DEL r1\n", script=None)
    with model(RULE, SCRIPT) as server:
        assert "r1" not in desk.offers(script=None, server=server)[0]["state"]


@pytest.mark.parametrize("step", ["s[r['for_name']] = 1", "s[r['action']] = r['for_name']"])
def test_a_line_that_lacks_a_field_is_skipped_and_counted(desk, step):
    lines = [f"10:00:{n:02} sshd[7]: Failed password for {'abc'[n % 3]} here\n" for n in range(30)]
    text = "".join([*lines, "10:01:00 sshd[7]: Failed password unknown\n"])
    with model(script=f"def update(s, r):\n    {step}") as server:
        (offered,) = desk.offers(text, "--task", "Each user.", script=None, server=server)
    assert offered["account"] == {"used": 30, "ignored": 0, "not_understood": 1}
    assert None not in offered["state"].values()


def test_an_example_of_the_users_stands_for_the_other_checks(desk):
    example = ("--example", "s1,a,2\ns1,b,3", '{"s1": 5}')
    with model(script=KEEPS_LAST) as server:
        assert "must give" in desk.fails(SALES, *SELLING, *example, script=None, server=server)
    with model(script=ADDING) as server:
        assert desk.run(script=None, server=server)["checks"] == ["your examples"]


@pytest.mark.parametrize("lines", ["/a,404", "/a,404\n/a,200"])
def test_of_the_drafts_that_give_an_example_the_likeliest_is_taken(desk, lines):
    given = ("--task", "Count 404 for each page.", "--example", lines, '{"/a": 1}')
    with model('{"field_name": "page"}') as server:
        assert desk.run(VISITS, *given, script=None, server=server)["state"] == MISSING


def test_a_users_script_is_replaced_only_on_request(desk):
    with model(RULE, SCRIPT) as server:
        broken = GOOD.replace("+=", "-=")
        assert "AssertionError" in desk.fails(TEXT, *TASK, script=broken, server=server)
        assert "--rewrite" in desk.fails(None, "--task", "Another.", script=None, server=server)
        assert server.requests == []
        assert desk.run(None, "--rewrite", script=None, server=server)["state"] == TOTALS


def test_with_no_sandbox_a_models_script_needs_approval(desk, monkeypatch):
    monkeypatch.setattr(confinement, "why_unconfined", lambda: "it is missing")
    with model(RULE, SCRIPT) as server:
        assert "--yes" in desk.fails(TEXT, *TASK, script=None, server=server)
        assert desk.run(None, "--yes", script=None, server=server)["state"] == TOTALS
