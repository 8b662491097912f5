"""A reducer of the model's is accepted only on evidence from outside it."""

import ast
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


def is_working(body):
    return bool(re.search("unit test|what each line does", request_in(body)))


def model(rule="No.", script="No.", query="No.", worked=by_hand, steps=lambda lines: "No."):
    def reply(body):
        request = request_in(body)
        if "unit test" in request:
            return json.dumps(worked(ast.literal_eval(re.search("lines = (.*)", request)[1])))
        if is_working(body):
            return steps(re.findall(r"(?m)^Line \d+: (.*)", request))
        return query if "SQLite" in request else script if "Python" in request else rule

    return FakeOpenAI(default=reply)


def calls(call):
    return lambda lines: "\n".join(f"Line {n} does. Call: {call(s)}" for n, s in enumerate(lines))


def counter_call(line):
    op, name, *rest = line.split()
    return f"delete({name})" if op == "DEL" else f'{op.lower()}("{name}", {rest[0]})'


def test_three_calls_that_never_see_each_other_agree_and_code_does_the_rest(desk):
    with model(RULE, SCRIPT, steps=calls(counter_call)) as server:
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
    "one with no second": (ADDING, "No.", "only the model's script ran"),
    "one that errs late": (f"{ADDING} * (row['item'] != 'i50')", SUM, "disagree"),
    "a filter that matches nothing": (ADDING, f"{SUM[:-1]} HAVING 0", "finds nothing"),
    "a script with its own self-test": (ZEROES, ZEROES, "no function update"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_or_unconfirmed_reducer_gives_no_result(desk, name):
    script, query, reason = WRONG[name]
    with model(script=script, query=query, worked=takings) as server:
        said = desk.fails(SALES, *SELLING, script=None, server=server)
    assert re.search(reason, said) and "no reducer could be confirmed" in said
    assert sum(not is_working(body) for body in server.requests) <= 5
    with fanfold.open(desk.db) as store:
        assert store.conversation("s").state() is None


def test_the_line_where_two_reducers_part_decides_between_them(desk):
    rule = '{"key_field_name": "shop", "value_field_name": "price", "operation": "add"}'
    with model(rule, f"{ADDING} * (row['item'] != 'i50')", SUM, takings) as server:
        assert "state.get" in desk.run(SALES, *SELLING, script=None, server=server)["script"]
    assert any("item: i50" in request_in(body) for body in server.requests)


@pytest.mark.parametrize(("operation", "is_accepted"), [("add", True), ("max", False)])
def test_one_slip_is_forgiven_only_if_another_working_gives_the_result(
    desk, operation, is_accepted
):
    steps = calls(lambda line: f"{operation}('{line[6:8]}', {line.split()[-1]})")
    with model(script=ADDING, query=SUM, worked=lambda _: {"s0": 99}, steps=steps) as server:
        if is_accepted:
            desk.run(SALES, *SELLING, script=None, server=server)
            assert "1 of 2 workings differed" in desk.said
        else:
            assert "worked out from" in desk.fails(SALES, *SELLING, script=None, server=server)


VISITS = "page,status\n" + "".join(f"/{'abc'[n % 3]},{404 if n % 4 else 200}\n" for n in range(40))
COUNTING = "def update(s, row):\n    s[row['page']] = s.get(row['page'], 0) + 1"
COUNT = "SELECT page, COUNT(*) FROM log GROUP BY page;"


def visits(lines):
    return Counter(re.search(r"page: (\S+),", line)[1] for line in lines)


def test_reducers_that_overlook_a_value_of_the_task_are_refused_though_all_agree(desk):
    with model(script=COUNTING, query=COUNT, worked=visits) as server:
        said = desk.fails(VISITS, "--task", "Count 404 for each page.", script=None, server=server)
    assert "takes no notice of whether status is 404" in said


def test_a_line_that_is_skipped_for_no_reason_in_the_task_is_worked_out(desk):
    script = COUNTING.replace("    s[", "    if row['status'] == 404: s[")
    query = COUNT.replace("GROUP", "WHERE status = 404 GROUP")
    with model(script=script, query=query, worked=visits) as server:
        said = desk.fails(VISITS, "--task", "Count each page.", script=None, server=server)
        assert "worked out from" in said
        task = ("--task", "Count 404 for each page.")
        assert desk.run(None, *task, script=None, server=server)["state"]["/a"] == 10


def test_a_count_that_is_wrapped_in_an_object_is_not_a_count(desk):
    script = "def update(s, row):\n    s.setdefault(row['page'], {'n': 0})['n'] += 1"
    with model(script=script, query=COUNT, worked=visits) as server:
        said = desk.fails(VISITS, "--task", "Count each page.", script=None, server=server)
    assert 'one gives {"n": 14} and the other 14' in said


def test_reducers_that_list_the_kinds_they_saw_do_not_skip_a_new_one(desk):
    script = COUNTING.replace("    s[", "    if row['method'] in ('GET', 'PUT'): s[")
    query = COUNT.replace("GROUP", "WHERE method IN ('GET', 'PUT') GROUP")
    text = VISITS.replace("status", "method").replace("404", "GET").replace("200", "PUT")
    with model(script=script, query=query, worked=visits) as server:
        desk.run(text, "--task", "Count each page.", script=None, server=server)
    assert "skips a new one, 'HEAD'" in desk.fails(f"{text}/a,HEAD\n", script=None)


def test_a_cell_that_is_no_number_is_named_with_the_way_on(desk):
    desk.run(SALES * 5, script=ADDING)
    said = desk.fails(f"{SALES * 5}s1,late,abc\n", script=None)
    assert "could not convert string to float: 'abc'" in said and "Give a --script" in said


def test_a_script_may_ask_whether_a_number_is_a_float(desk):
    script = "def update(s, row):\n    s[row['shop']] = isinstance(row['price'], (int, float))"
    assert desk.run(SALES, script=script)["state"] == {"s0": True, "s1": True, "s2": True}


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
    monkeypatch.setattr(stream_run._Terminal, "choose", lambda self, why, choices: choices[0].plan)
    with model(RULE) as server:
        result = desk.run(TEXT, *TASK, script=None, server=server)
    assert (result["state"], result["checks"]) == (TOTALS, ["your approval only"])


def test_with_no_sandbox_a_models_script_needs_approval(desk, monkeypatch):
    monkeypatch.setattr(confinement, "why_unconfined", lambda: "it is missing")
    with model(RULE, SCRIPT) as server:
        assert "--yes" in desk.fails(TEXT, *TASK, script=None, server=server)
        assert desk.run(None, "--yes", script=None, server=server)["state"] == TOTALS
