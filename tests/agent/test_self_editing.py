"""The model edits its own window, within the rules, and can undo whatever it does."""

import json
import re

import pytest

from support.agents import GOAL, bash, call, finish, noise
from support.talk import shown


@pytest.fixture
def bench(new_bench):
    return new_bench(budget=4000)


def edit(action, ids, note="Nothing there."):
    return call("edit_window", action=action, ids=ids, note=note)


def test_fold_unfold_pin_and_unpin(bench):
    looks = [bash("echo alpha"), bash("echo beta")]
    script = [edit("fold", "#3-5", "Both only echo."), edit("unfold", 3), edit("pin", [5])]
    bench.run([*looks, *script, edit("unpin", "5"), edit("unpin", "1"), finish()])
    labelled, folded, unfolded, pinned, unpinned, last = bench.prompts()[2:]
    assert "[#3] alpha" in labelled and "[#5] beta" in labelled
    assert re.search(r"history of 4 messages in #2-5.*\nBoth only echo", folded)
    assert "[#3] alpha" not in folded
    assert "[#3] alpha" in unfolded and not re.search("<ff:(history|work) ", unfolded)
    assert "#5 tool: " in pinned and "[#5] beta" in unpinned
    assert "its pin stays" in last and GOAL in last


def test_a_rewind_keeps_the_prefix_and_can_be_undone(bench):
    script = [bash("echo keep"), *noise(2, 60), edit("rewind", "5", "Counting is a dead end.")]
    bench.run(script, steps=4)
    assert shown(bench.chat) == [2, 3, 8, 9]
    before = bench.model.requests[-1].messages
    bench.run([edit("unfold", "4")], steps=1)
    after = bench.model.requests[0].messages
    assert after[:4] == before[:4]
    assert "dead end" in json.dumps(after[4])
    assert shown(bench.chat) == list(range(2, 12))


def test_a_rewind_takes_neither_the_goal_nor_what_a_person_said(bench):
    def interrupted(request):
        bench.controls.say("Mind the tabs, please.")
        return bash("echo two")

    bench.run([bash("echo one"), interrupted, edit("rewind", "2"), edit("rewind", "1")], steps=4)
    person, goal = bench.results()[-2:]
    assert "is not your own turn" in person and "#1 is pinned" in goal
    assert not bench.chat.status().folds


def test_the_gauge_rises_and_nudges_before_a_fold_and_stays_out_of_the_prefix(bench):
    bench.run(noise(14, 40), steps=14)
    requests = [
        r.messages
        for r, t in zip(bench.model.requests, bench.prompts(), strict=True)
        if not re.search("<ff:(history|work) ", t)
    ]
    gauges = [re.search(r"window (\d+)% full(.*)", r[-1]["content"]) for r in requests]
    percents = [int(gauge[1]) for gauge in gauges]
    assert percents == sorted(set(percents)) and len(requests) < 14
    assert "Largest: #" in gauges[-1][2] and "Largest" not in gauges[0][2]
    assert "% full" not in json.dumps(requests[-1][:-1])


def test_earlier_thinking_is_dropped(bench):
    bench.run([bash("true") | {"reasoning_content": "I ponder at length"}, finish()])
    assert "ponder" not in json.dumps(bench.model.requests[1].messages)
    assert bench.chat.message(2).thinking


def test_a_small_window_is_spared_the_tool_and_the_gauge(new_bench):
    bench = new_bench(budget=2048)
    bench.run([finish()])
    assert "edit_window" not in json.dumps(bench.model.requests[0].tools)
    assert "% full" not in bench.prompts()[0]
