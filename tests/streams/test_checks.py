import pytest

import fanfold
from fanfold.sandbox import confinement
from support.ledgers import GOOD, ZEROES, Desk, ledger
from support.servers import unavailable

TEXT, TOTALS = ledger(400)
ADDING = "state[name] += int(rest[0])"
BEFORE = "    op, name"


def doing(code):
    """The good script, which also does this on the stream's own ADD lines."""
    return GOOD.replace(ADDING, f"{ADDING}\n        if len(rest) > 1: {code}")


FAULTS = {
    "the deletion bug": (
        GOOD.replace("del state[name]", "if not rest: del state[name]"),
        "'DEL' never change the state",
    ),
    "deletion left out": (
        GOOD.replace("del state[name]", "pass").replace('assert not state.get("a")', ""),
        "'DEL' never change the state",
    ),
    "a kind not tested": (GOOD.split('    apply(state, "DEL')[0], "no line of kind 'DEL'"),
    "a failing test": (GOOD.replace("+=", "-="), "AssertionError, at `assert state =="),
    "a test run on loading": (GOOD.replace("+=", "-=") + "selftest()\n", "state was {'a': -1}"),
    "no assertion": (GOOD.replace("assert ", ""), "asserts nothing"),
    "no test": (GOOD.split("def selftest")[0], "no function selftest"),
    "all ignored": (
        "IGNORED = ['SET', 'ADD', 'DEL']\ndef apply(s, l): pass\ndef selftest(): assert 1",
        "no line that changes the state",
    ),
    "bad syntax": (GOOD.replace("else:", "else"), "not valid Python"),
    "a line not understood": (doing("int(rest[1])"), "ValueError"),
    "an exit": (doing("raise SystemExit(0)"), "SystemExit"),
    "a sudden exit": (doing("__import__('os')._exit(0)"), "ended without finishing"),
    "endless": (doing("[n for n in iter(int, 1) if n]"), "out of time"),
    "greedy": (doing("bytearray(1 << 31)"), "out of memory"),
    "a set in the state": (doing("state['seen'] = {name}"), "JSON cannot hold"),
    "a number for a key": (doing("state[7] = 1"), "keys must be strings"),
    "memory outside the state": (
        "seen = []\n" + doing("seen.append(1); state['adds'] = len(seen)"),
        "keep everything in `state`",
    ),
}


def test_a_good_script_accounts_for_every_line(tmp_path, location):
    desk = Desk(tmp_path, location)
    result = desk.run(f"\n{TEXT}  \n", script=doing("print('chatter')"))
    assert result["state"] == TOTALS
    assert result["lines"] == 402
    assert result["kinds"] == {op: TEXT.count(op) for op in ("SET", "ADD", "DEL")}
    assert result["tokens"]["model"] == 0 < result["tokens"]["code"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_changes_nothing(desk, name):
    script, complaint = FAULTS[name]
    assert complaint in desk.fails(
        TEXT, "--time-limit", 1 if name == "endless" else 60, script=script
    )
    with fanfold.open(desk.db) as store:
        assert store.conversation("s").state() is None


def test_a_single_deletion_that_does_nothing_is_caught_at_the_end(desk):
    said = desk.fails("SET a 1 x\nDEL a x\n", script=FAULTS["the deletion bug"][0])
    assert "line 2: DEL a x" in said


def test_a_kind_may_change_nothing_only_if_declared(desk):
    script = GOOD.replace(BEFORE, f"    if line.startswith(('NOTE', '#')): return\n{BEFORE}")
    script += "    apply(state, 'NOTE hello')\n    apply(state, '# hello')\n"
    text = f"# A ledger\n{TEXT}NOTE all is well\n"
    assert "never change the state" in desk.fails(text, script=script)
    result = desk.run(script=f"IGNORED = {{'NOTE', '#'}}\n{script}")
    assert (result["state"], result["ignored"]) == (TOTALS, ["#", "NOTE"])


def test_a_new_kind_is_an_error_even_if_the_script_would_swallow_it(desk):
    script = GOOD.replace("raise ValueError(op)", "pass")
    desk.run(TEXT, script=script)
    said = desk.fails(f"{TEXT}SET new 1\nHALVE new\n", script=script)
    assert "new kind of line, 'HALVE'" in said
    assert "line 402: HALVE new" in said
    with fanfold.open(desk.db) as store:
        assert store.conversation("s").state() == TOTALS


def test_examples_must_hold_now_and_for_later_scripts(desk):
    example = ("--example", "SET a 5\nDEL a", "{}")
    assert 'must give {}, but gave {"a": 0}' in desk.fails(TEXT, *example, script=ZEROES)
    assert desk.run(None, *example)["state"] == TOTALS
    assert "must give {}" in desk.fails(script=ZEROES)


def test_a_corrected_script_replays_the_log_and_shows_what_changed(desk):
    gone = desk.run(TEXT, script=ZEROES)["state"].keys() - TOTALS.keys()
    result = desk.run()
    assert result["state"] == TOTALS
    assert result["changed"] == [{"name": n, "before": 0, "after": None} for n in sorted(gone)]
    assert f"{min(gone)}: 0 -> absent" in desk.said
    assert desk.run(script=None)["changed"] == []


def test_a_header_is_not_counted_as_data(desk):
    script = (
        "def apply(state, line):\n    who = line.split(',')[1]\n"
        "    state[who] = state.get(who, 0) + 1\n"
        "def selftest():\n    apply(state := {}, '1,ann')\n    assert state\n"
    )
    assert desk.run("id,who\n1,ann\n2,bob\n3,ann\n", script=script)["state"] == {"ann": 2, "bob": 1}


def test_a_state_far_over_its_share_is_exact(desk):
    text = "".join(f"SET name{n} {n}\n" for n in range(3000)) + "DEL name5\nADD name6 1\n"
    state = desk.run(text, "--budget", 1000)["state"]
    assert state == {f"name{n}": n + (n == 6) for n in range(3000) if n != 5}
    assert "outgrown its share" in desk.said


def test_a_script_cannot_see_the_users_files(desk):
    if reason := confinement.why_unconfined():
        unavailable(reason)
    assert "FileNotFoundError" in desk.fails(TEXT, script=doing(f"open({str(desk.file)!r})"))
