import re

import pytest

import fanfold
from fanfold.sandbox import confinement
from fanfold.streams.writing import runs_on, script_in
from support.fake_servers import FakeOpenAI
from support.ledgers import GOOD, ledger
from support.talk import chatter

TEXT, TOTALS = ledger(400)
BUGGY = GOOD.replace("del state[name]", "if not rest: del state[name]")
STORY = [f"The crew hauled in {n % 7} crates on day {n}, and slept well.\n" for n in range(900)]
STORY[40] = "That night Ingrid hid the brass sextant under the stairs.\n"


def sent(body):
    return "\n".join(message["content"] for message in body["messages"])


def counting(body):
    """A model whose state is the number of sentences that it has read."""
    state = re.search(r"<ff:state>\n(\d+)", sent(body))
    batch = re.search(r"<ff:batch #\d+>\n(.*?)</ff:batch>", sent(body), re.DOTALL)
    return str(int(state[1] if state else 0) + batch[1].count(".\n"))


@pytest.mark.parametrize(
    "reply",
    [
        GOOD,
        f"Here it is:\n\n{GOOD}\nI hope that helps!",
        f"Sure.\n```python\n{GOOD}```\nRun it so:\n```sh\npython x.py\n```",
        f"```\n{GOOD}",
        "```py\n" + GOOD.replace("def selftest", "```\nAnd:\n```py\ndef selftest") + "```",
    ],
)
def test_the_script_is_found_in_a_reply(reply):
    assert script_in(reply).split() == GOOD.split()


def test_a_self_test_that_goes_round_is_ended_as_whole_code():
    step = "    apply(state, 'SET b 1')\n    assert state['b'] == 1\n"
    reply = f"```python\n{GOOD}{step * 50}"
    ended = next(reply[:end] for end in range(len(reply)) if runs_on(reply[:end]))
    assert script_in(ended).strip() == f"{GOOD}{step * 2}    apply(state, 'SET b 1')"


def test_the_model_sees_a_sample_once_and_code_does_the_rest(desk):
    with FakeOpenAI(f"```python\n{GOOD}```") as server:
        result = desk.run(TEXT, "--task", "Keep the counters.", script=None, server=server)
        assert desk.run(TEXT + "SET z 1\n", script=None, server=server)["state"]["z"] == 1
    (request,) = server.requests
    assert result["state"] == TOTALS
    assert 0 < result["tokens"]["model"] < result["tokens"]["code"] / 10
    assert "Keep the counters." in sent(request)
    assert not any(line in sent(request) for line in TEXT.splitlines())
    with fanfold.open(desk.db) as store:
        chat = store.conversation("s")
        (reply,) = [message for message in chat if message.role == "assistant"]
        assert chat.receipt(reply.id).prompt.messages == request["messages"]


def test_the_deletion_bug_goes_back_with_its_line(desk):
    with FakeOpenAI(BUGGY, GOOD.split("def selftest")[0]) as server:
        assert desk.run(TEXT, script=None, server=server)["state"] == TOTALS
    assert re.search("DEL .*", TEXT)[0] in sent(server.requests[1])


def test_a_new_kind_is_repaired_and_the_stream_goes_on(desk):
    wider = GOOD.replace('op == "SET"', 'op in ("SET", "PUT")') + "    apply(state, 'PUT a 1')\n"
    desk.run(TEXT)
    with FakeOpenAI(wider) as server:
        assert desk.run(TEXT + "PUT z 9\n", script=None, server=server)["state"] == TOTALS | {
            "z": 9
        }
    assert "line 401: PUT z 9" in sent(server.requests[0])


def test_talk_after_the_script_is_not_waited_for(desk):
    with FakeOpenAI(f"```python\n{GOOD}```\nThe `apply` function is a marvel.") as server:
        assert desk.run(TEXT, script=None, server=server)["state"] == TOTALS
    with fanfold.open(desk.db) as store:
        assert store.conversation("s").messages()[-1].text.endswith("```\nThe")


def test_a_model_that_thinks_is_told_not_to_for_routine_batches(desk):
    with FakeOpenAI(default={"content": "Crates.", "reasoning_content": "Hm."}) as server:
        desk.run("".join(STORY[:200]), "--budget", 2000, script=None, server=server)
    assert [body.get("reasoning_effort") for body in server.requests[:2]] == [None, "none"]


def test_repairs_are_bounded(desk):
    with FakeOpenAI(default=BUGGY) as server:
        assert "in 3 tries" in desk.fails(TEXT, "--repairs", 2, script=None, server=server)
    assert len(server.requests) == 3
    assert desk.run()["state"] == TOTALS


def test_with_no_sandbox_a_models_script_needs_approval(desk, monkeypatch):
    monkeypatch.setattr(confinement, "why_unconfined", lambda: "it is missing")
    with FakeOpenAI(default=GOOD) as server:
        assert "--yes" in desk.fails(TEXT, script=None, server=server)
        assert desk.run(None, "--yes", script=None, server=server)["state"] == TOTALS


def test_values_come_from_the_state_and_details_through_recall(desk):
    text = f"SET rent 40 paid by Ingrid\n{TEXT}SET r99 1\nDEL r99\n"
    asked = ["rent", "What is the final value of rent?", "What is r99?", "Who paid the rent?"]
    with FakeOpenAI("Ingrid.") as server:
        answers = desk.run(text, *(f"--ask={q}" for q in asked), server=server)["answers"]
    assert [answer["text"] for answer in answers] == ["40", "40", "not in the state", "Ingrid."]
    assert [answer["by"] for answer in answers] == ["state"] * 3 + ["model"]
    assert "SET rent 40 paid by Ingrid" in sent(server.requests[0])


@pytest.mark.parametrize("budget", [4096, 16384])
def test_a_half_full_window_never_starves_the_reader(desk, budget):
    with fanfold.open(desk.db) as store:
        chat = store.conversation("s", budget=budget)
        while chat.status().tokens < budget / 2:
            chat.extend(chatter(20))
    with FakeOpenAI(default=counting, window=budget) as server:
        result = desk.run("".join(STORY), "--context-size", budget * 2, script=None, server=server)
    assert (result["state"], result["tokens"]["code"]) == ("900", 0)
    assert 1 < len(server.requests) < 20


def test_a_detail_that_prose_dropped_comes_back(desk):
    with FakeOpenAI(default=counting) as server:
        desk.run("".join(STORY[:200]), "--budget", 2000, script=None, server=server)
        server.default = "Under the stairs."
        desk.run(None, "--ask", "Where is the sextant?", script=None, server=server)
    assert STORY[40].strip() in sent(server.requests[-1])


def test_a_state_that_outgrows_its_share_is_said_plainly_and_loses_nothing(desk):
    with FakeOpenAI(counting, default="crates " * 900) as server:
        said = desk.fails("".join(STORY[:200]), "--budget", 2000, script=None, server=server)
        assert "outgrown its share" in said
        server.default = counting
        assert desk.run(script=None, server=server)["state"] == "200"


def test_a_kind_that_the_task_leaves_out_is_declared_on_the_models_word(desk):
    skipping = GOOD.replace("del state[name]", "pass").replace('not state.get("a")', "state")
    task = ["--task", "Keep the counters, and skip DEL lines."]
    with FakeOpenAI(skipping, "The answer is A) skip the line.") as server:
        assert desk.run(TEXT, *task, script=None, server=server)["ignored"] == ["DEL"]
    assert "skip DEL lines" in sent(server.requests[1])
    assert "def apply" not in sent(server.requests[1])


@pytest.mark.parametrize("answers", [["B) update a total", GOOD], [GOOD]])
def test_a_kind_that_the_task_gives_work_is_repaired(desk, answers):
    task = ["--task", "Keep the counters. DEL removes one."]
    with FakeOpenAI(BUGGY, *answers) as server:
        assert desk.run(TEXT, *task, script=None, server=server)["state"] == TOTALS
    assert "elif f[0] == 'DEL':  # DEL removes one" in sent(server.requests[0])


def test_a_self_test_bent_to_agree_with_its_script_is_pointed_out(desk):
    with FakeOpenAI(GOOD.replace('{"a": 3}', '{"a": 4}'), GOOD) as server:
        desk.run(TEXT, script=None, server=server)
    assert "changed its self-test to agree" in desk.said


def test_a_repair_of_the_code_is_not_taken_for_a_bent_self_test(desk):
    with FakeOpenAI(GOOD.replace("+=", "-="), GOOD) as server:
        desk.run(TEXT, script=None, server=server)
    assert "repair 1" in desk.said
    assert "changed its self-test" not in desk.said
