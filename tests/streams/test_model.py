import re

import pytest

import fanfold
from support.fake_servers import FakeOpenAI
from support.ledgers import ledger
from support.talk import chatter

TEXT, TOTALS = ledger(400)
STORY = [f"The crew hauled in {n % 7} crates on day {n}, and slept well.\n" for n in range(900)]
STORY[40] = "That night Ingrid hid the brass sextant under the stairs.\n"


def sent(body):
    return "\n".join(message["content"] for message in body["messages"])


def counting(body):
    """A model whose state is the number of sentences that it has read."""
    state = re.search(r"<ff:state>\n(\d+)", sent(body))
    batch = re.search(r"<ff:batch #\d+>\n(.*?)</ff:batch>", sent(body), re.DOTALL)
    return str(int(state[1] if state else 0) + batch[1].count(".\n"))


def test_a_model_that_thinks_is_told_not_to_for_routine_batches(desk):
    with FakeOpenAI(default={"content": "Crates.", "reasoning_content": "Hm."}) as server:
        desk.run("".join(STORY[:200]), "--budget", 2000, script=None, server=server)
    assert [body.get("reasoning_effort") for body in server.requests[:2]] == [None, "none"]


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
