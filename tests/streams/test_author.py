"""A reducer of the model's is accepted only on evidence from outside it."""

import json
import re
from collections import Counter

import pytest

import fanfold
from fanfold.cli import stream_run
from fanfold.sandbox import confinement
from support.fake_servers import FakeOpenAI
from support.ledgers import GOOD, ZEROES, ledger

TEXT, TOTALS = ledger(120)
TASK = ("--task", "Keep each counter. SET sets it, ADD adds to it, DEL removes it.")
RULE = '{"key_field": "name", "value_field": "number", "SET": "set", "ADD": "add", "DEL": "delete"}'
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


def by_hand(lines):
    state = {}
    for op, name, *rest in map(str.split, lines):
        if op == "DEL":
            del state[name]
        elif op != "NOTE":
            state[name] = int(rest[0]) + state.get(name, 0) * (op == "ADD")
    return state


def takings(lines):
    state = Counter()
    for line in lines:
        state[re.search(r"shop: (\w+)", line)[1]] += float(line.split()[-1])
    return state


def request_in(body):
    return body["messages"][-1]["content"]


def model(rule="No.", script="No.", query="No.", worked=by_hand):
    def reply(body):
        request = request_in(body)
        if "by hand" in request:
            return json.dumps(worked(re.findall(r"(?m)^Line \d+: (.*)", request)))
        return query if "SQLite" in request else script if "Python" in request else rule

    return FakeOpenAI(default=reply)


def test_three_calls_that_never_see_each_other_agree_and_code_does_the_rest(desk):
    with model(RULE, SCRIPT) as server:
        result = desk.run(TEXT, *TASK, script=None, server=server)
        assert "r" in result["traces"][0]["effect"] and "120 used, 0 ignored" in desk.said
        assert desk.run(f"{TEXT}SET z 1\n", script=None, server=server)["state"]["z"] == 1
    assert result["state"] == TOTALS
    assert len(result["checks"]) == 2
    rule, script, worked = (json.dumps(body["messages"]) for body in server.requests)
    assert all(f"'{kind}'" in rule for kind in ("SET", "ADD", "DEL"))
    assert "key_field" not in script and "update(" not in worked
    assert max(Counter(re.findall(r"Line \d+: \w+ (\w+)", worked)).values()) > 1


def test_money_is_summed_exactly(desk):
    with model(script=ADDING, query=SUM, worked=takings) as server:
        state = desk.run(SALES, *SELLING, script=None, server=server)["state"]
    assert state == {f"s{k}": sum(n % 7 + 1 for n in range(k, 60, 3)) / 10 for k in range(3)}


KEEPS_LAST = "def update(s, row):\n    s[row['shop']] = row['price']"
WRONG = {
    "two that agree with each other": (KEEPS_LAST, SUM.replace("SUM", "LAST"), "worked out from"),
    "one with no second": (ADDING, "No.", "must name the rows' fields|no SELECT"),
    "one that errs late": (f"{ADDING} * (row['item'] != 'i50')", SUM, "failed"),
    "a filter that matches nothing": (ADDING, f"{SUM[:-1]} HAVING 0", "finds nothing"),
    "a script with its own self-test": (ZEROES, ZEROES, "no function update"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_or_unconfirmed_reducer_gives_no_result(desk, name):
    script, query, reason = WRONG[name]
    with model(script=script, query=query, worked=takings) as server:
        said = desk.fails(SALES, *SELLING, script=None, server=server)
    assert re.search(reason, said) and "no reducer could be confirmed" in said
    assert sum("by hand" not in request_in(body) for body in server.requests) <= 5
    with fanfold.open(desk.db) as store:
        assert store.conversation("s").state() is None


def test_the_line_where_two_reducers_part_decides_between_them(desk):
    rule = '{"key_field": "shop", "value_field": "price", "operation": "add"}'
    with model(rule, f"{ADDING} * (row['item'] != 'i50')", SUM, takings) as server:
        assert "state.get" in desk.run(SALES, *SELLING, script=None, server=server)["script"]
    assert any("item: i50" in request_in(body) for body in server.requests)


def test_the_second_reducer_checks_later_lines_too(desk):
    with model(script=f"{ADDING} * (row['price'] < 9)", query=SUM, worked=takings) as server:
        desk.run(SALES, *SELLING, script=None, server=server)
    assert "two reducers disagree" in desk.fails(f"{SALES}s1,late,20\n", script=None)


def test_a_new_kind_needs_the_model_only_if_the_task_names_it(desk):
    early = "".join(line for line in TEXT.splitlines(keepends=True) if "DEL" not in line)
    script = SCRIPT.replace("del result[row['name']]", "pass")
    with model(RULE, script) as server:
        desk.run(early, *TASK, script=None, server=server)
    early += "NOTE hi\n"
    assert desk.run(early, script=None)["account"]["ignored"] == 1
    assert "'DEL', a new kind" in desk.fails(f"{early}DEL r1\n", script=None)
    with model(RULE, SCRIPT) as server:
        assert "r1" not in desk.run(script=None, server=server)["state"]


def test_a_log_line_that_lacks_the_key_is_not_passed_over(desk):
    lines = [f"10:00:{n:02} sshd[7]: Failed password for {'abc'[n % 3]} here\n" for n in range(30)]
    text = "".join([*lines, "10:01:00 sshd[7]: Failed password unknown\n"])
    script = "def update(s, r):\n    if u := r['for_name']:\n        s[u] = s.get(u, 0) + 1"
    with model(script=script) as server:
        said = desk.fails(text, "--task", "Count each user.", script=None, server=server)
    assert "needs the field 'for_name'" in said and "line 31" in said


def test_an_example_of_the_users_stands_for_the_other_checks(desk):
    example = ("--example", "s1,a,2\ns1,b,3", '{"s1": 5}')
    with model(script=KEEPS_LAST) as server:
        assert "must give" in desk.fails(SALES, *SELLING, *example, script=None, server=server)
    with model(script=ADDING) as server:
        assert desk.run(script=None, server=server)["checks"] == ["your examples"]


def test_a_users_script_is_replaced_only_on_request(desk):
    with model(RULE, SCRIPT) as server:
        broken = GOOD.replace("+=", "-=")
        assert "AssertionError" in desk.fails(TEXT, *TASK, script=broken, server=server)
        assert "--rewrite" in desk.fails(None, "--task", "Another.", script=None, server=server)
        assert server.requests == []
        assert desk.run(None, "--rewrite", script=None, server=server)["state"] == TOTALS


def test_a_person_may_choose_a_reducer_that_was_not_confirmed(desk, monkeypatch):
    monkeypatch.setattr(stream_run._Terminal, "choose", lambda self, problem, plans: plans[0])
    with model(RULE) as server:
        result = desk.run(TEXT, *TASK, script=None, server=server)
    assert (result["state"], result["checks"]) == (TOTALS, ["your approval only"])


def test_with_no_sandbox_a_models_script_needs_approval(desk, monkeypatch):
    monkeypatch.setattr(confinement, "why_unconfined", lambda: "it is missing")
    with model(RULE, SCRIPT) as server:
        assert "--yes" in desk.fails(TEXT, *TASK, script=None, server=server)
        assert desk.run(None, "--yes", script=None, server=server)["state"] == TOTALS
