"""An agent works through a stream exactly once, however it edits its window or is killed."""

import itertools
import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest

import fanfold
from fanfold.agent import stream_source, toolset
from fanfold.agent.controls import Phase
from fanfold.agent.driver import Driver
from fanfold.sandbox.confinement import Sandbox
from fanfold.store.database import Database
from support.agents import Bench, bash, call, finish, noise, sent
from support.fake_servers import FakeOpenAI
from support.ledgers import GOOD

SCRIPT = """\
def update(state, row):
    if row["action"] == "ADD":
        state[row["name"]] = state.get(row["name"], 0) + row["number"]
    else:
        state.pop(row["name"], None)
"""
SECOND = SCRIPT.replace('== "ADD"', '!= "DEL"')
KEEPS_DELETED = SCRIPT.replace('state.pop(row["name"], None)', "pass")


def ledger(count):
    lines = (f"ADD n{n % 3} {n} parcel{n}" if n % 25 else f"DEL n{n % 3}" for n in range(1, count))
    return "".join(f"{line}\n" for line in lines)


def totals(text, state=()):
    state = Counter(dict(state))
    for verb, name, *rest in map(str.split, text.splitlines()):
        state[name] += int(rest[0]) if verb == "ADD" else -state[name]
    return dict(+state)


def reading(request):
    """A model that knows only its prompt, and sums whatever batch it is shown."""
    last = request.messages[-1]["content"]
    if batch := re.search(r"<ff:batch #\d+>\n(.*)\n</ff:batch>", last, re.DOTALL):
        state = re.search(r"<ff:state>\n(.*)\n</ff:state>$", last)
        return call("next_batch", state=totals(batch[1], json.loads(state[1]) if state else {}))
    return finish() if "stream has ended" in last else call("next_batch")


def scripting(request):
    done = "stream has ended" in request.messages[-1]["content"]
    return finish() if done else call("reduce", script=SCRIPT, query=SECOND)


@pytest.fixture
def feed(monkeypatch, tmp_path):
    """Gives every agent in the test a stream, as `--stream` would."""
    equip, path = toolset.equip, tmp_path / "ledger.log"

    def feed(text, command=None, thinks=False):
        path.write_text(text)
        source = stream_source.named(None if command else str(path), command, follow=False)

        def with_stream(driver, shell, *rest):
            kit, options = equip(driver, shell, *rest), {"approve": None, "thinks": thinks}
            stream_source.stream_reader(
                driver, shell.sandbox, source, stack, given=True, **options
            ).join(kit)
            return kit

        monkeypatch.setattr(toolset, "equip", with_stream)
        return text

    with ExitStack() as stack:
        yield feed


@pytest.mark.parametrize(
    ("budget", "layout"), [(3072, "fill"), (4096, "steady"), (16_384, "steady")]
)
def test_a_half_full_window_reads_a_long_stream(new_bench, feed, budget, layout):
    """Pitfall 27."""
    text, bench = feed(ledger(budget // 5), thinks=True), new_bench(budget=budget, layout=layout)
    status = bench.run(itertools.chain(noise(budget // 1500), itertools.repeat(reading)), steps=40)
    assert status.state is Phase.DONE
    assert json.loads((bench.folder / "STATE.txt").read_text()) == totals(text)
    assert not any(result.startswith("Error") for result in bench.results())
    assert all(r.thinking != ("<ff:batch" in sent(r)) for r in bench.model.requests)


def test_no_edit_of_the_window_takes_an_unread_batch(new_bench, feed):
    text, bench = feed(ledger(40)), new_bench(budget=4096)
    meddling = [
        call("edit_window", action="rewind", ids="4", note="Start again."),
        call("edit_window", action="fold", ids="2", note="Nothing in it."),
        bash("echo '{}' > STATE.txt"),
        call("next_batch"),
        call("next_batch", state="word " * 2000),
    ]
    bench.run([call("next_batch"), *meddling], steps=6)
    with pytest.raises(fanfold.Refused, match="has not been applied"):
        bench.chat.rewind(1)
    rewound, folded, _, stateless, large = bench.results()[-5:]
    assert "out of the window" in rewound and "stays until it is applied" in folded
    assert "first apply the batch" in stateless and "make it shorter" in large
    assert all(text in prompt for prompt in bench.prompts()[1:])
    assert bench.chat.state() is None
    assert bench.run(itertools.repeat(reading)).state is Phase.DONE
    assert json.loads(bench.chat.state()) == totals(text)


def test_two_calls_in_one_reply_release_only_what_was_shown(new_bench, feed):
    text, bench = feed(ledger(200)), new_bench(budget=4096)

    def hasty(request):
        reply = reading(request)
        reply["tool_calls"] += call("next_batch", state="a guess")["tool_calls"]
        return reply

    bench.run(itertools.chain([hasty, hasty], itertools.repeat(reading)), steps=20)
    assert json.loads(bench.chat.state()) == totals(text)


def test_a_checked_script_does_the_work_unseen_and_details_are_recalled(new_bench, feed):
    text, bench = feed(ledger(3000)), new_bench(budget=4096)
    (bench.folder / "right.py").write_text(SCRIPT)
    doubling = [script.replace("+ row", "+ 2 * row") for script in (SCRIPT, SECOND)]
    scripts = [(KEEPS_DELETED, SECOND), doubling, ("right.py", SECOND)]
    steps = [call("reduce"), *(call("reduce", script=one, query=other) for one, other in scripts)]
    status = bench.run([*steps, bash("echo 0 > STATE.txt"), call("next_batch"), finish()])

    contract, fault, _, replay, _, mixed, _ = [m.text for m in bench.chat if m.call]
    assert "'action': 'ADD'" in contract and "'action': 'DEL'" in contract
    assert "Now call reduce" in bench.prompts()[0]
    assert "the two reducers disagree" in fault
    assert f"n1: {2 * totals(text)['n1']} -> {totals(text)['n1']}" in replay
    assert "a script keeps this state" in mixed
    assert status.state is Phase.DONE and bench.chat.state() == totals(text)
    assert json.loads((bench.folder / "STATE.txt").read_text()) == totals(text)
    assert len(set(re.findall(r"parcel\d+", "".join(bench.prompts())))) < 5
    assert "ADD n1 1234 parcel1234" in sent(
        {"messages": bench.chat.prompt("Who got parcel1234?").messages}
    )


def test_repairs_are_bounded_and_finishing_early_is_reported(new_bench, feed):
    feed(ledger(100))
    bench = new_bench(budget=4096)
    status = bench.run(
        call("reduce", script=f"{KEEPS_DELETED}# {n}", query=SECOND) for n in range(9)
    )
    assert (status.state, status.steps, bench.chat.state()) == (Phase.STUCK, 5, None)
    bench.run([call("reduce", script=GOOD), finish()])  # It has only a self-test.
    assert "no function update" in bench.results()[-2]
    assert "update(state, row)" in bench.results()[-2]
    assert "before the stream's end" in bench.news("notice")[-1].text


def test_a_script_over_fields_counts_only_if_a_query_agrees(new_bench, feed):
    feed("who,cents\nann,5\nbob,7\nann,2\n")
    bench, query = new_bench(budget=4096), "SELECT who, SUM(cents) FROM log GROUP BY who"
    last = "def update(state, row):\n    state[row['who']] = row['cents']"
    adding = f"{last} + state.get(row['who'], 0)"
    calls = [call("reduce", script=script, query=query) for script in (last, adding)]
    status = bench.run([call("reduce", script=last), *calls, finish()])
    _batch, alone, wrong, *_ = bench.results()
    assert "nothing checks that script" in alone and "disagree" in wrong
    assert bench.chat.state() == {"ann": 7, "bob": 7}
    told = "4 lines: 3 used, 1 ignored, 0 not understood. It was checked against a second reducer"
    assert told in bench.results()[-2] and told in status.reason


def test_a_command_yields_each_batch_once(new_bench, feed):
    bench, text = new_bench(budget=4096), feed(ledger(60), command="head -25 q; sed -i 1,25d q")
    (bench.folder / "q").write_text(text)
    bench.run(itertools.repeat(reading), steps=10)
    assert json.loads(bench.chat.state()) == totals(text)
    assert sum(message.name == "batch" for message in bench.chat) == 3


class Killed(BaseException):
    pass


@pytest.mark.parametrize("model", [reading, scripting])
def test_a_kill_at_each_commit_loses_and_doubles_nothing(feed, tmp_path, monkeypatch, model):
    text, commit, left = feed(ledger(130)), Database.commit, [-1]
    killed_in = []

    @contextmanager
    def mortal(self, conversation, action):
        with commit(self, conversation, action) as opened:
            yield opened
            left[0] -= 1
            if not left[0]:
                killed_in.append(action)
                raise Killed

    monkeypatch.setattr(Database, "commit", mortal)
    with fanfold.open(tmp_path / "a.db") as store:
        for number in itertools.count(1):
            (folder := tmp_path / str(number)).mkdir()
            chat = store.conversation(str(number), budget=4096)
            bench = Bench(SimpleNamespace(conversation=lambda *_, chat=chat, **__: chat), folder)
            left[0] = number
            with suppress(Killed):
                bench.run(itertools.repeat(model))
                break
            assert bench.run(itertools.repeat(model), steps=10).state is Phase.DONE
            assert json.loads((folder / "STATE.txt").read_text()) == totals(text)
            assert "".join(m.text for m in chat if m.name == "batch") == text
            assert not any("unknown" in result for result in bench.results())
        assert store.verify() == []
    wanted = {"release", "show"} if model is reading else {"reduce"}
    assert {"reply", "deliver", "result", "state", *wanted} <= set(killed_in)


def test_the_command_resumes_its_stream_by_name_after_kill_9(tmp_path):
    (path := tmp_path / "ledger.log").write_text(text := ledger(200))

    def answer(body):
        return reading(SimpleNamespace(messages=body["messages"]))

    def kill(body):
        process.kill()
        return answer(body)

    with FakeOpenAI(answer, answer, kill, default=answer) as server:
        command = [sys.executable, "-m", "fanfold", "agent", "books", "--db", tmp_path / "a.db"]
        command += ["--model", "openai:test", "--base-url", server.url, "--budget", "4096"]
        start = ["--goal", "Sum it.", "--dir", tmp_path / "work", "--stream", path]
        process = subprocess.Popen([*command, *start], stdin=subprocess.DEVNULL)
        assert process.wait(120) == -9
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=120)
    assert json.loads((tmp_path / "work" / "STATE.txt").read_text()) == totals(text)


def test_a_source_that_the_model_could_redirect_is_not_read(bench, tmp_path):
    (path := bench.folder / "in.log").write_text("")
    source = stream_source.named(str(path), None, follow=False)
    path.unlink()
    (tmp_path / "private").write_text("hunter2\n")
    path.symlink_to(tmp_path / "private")
    with Driver.of(bench.chat) as driver, Sandbox(bench.folder) as box, ExitStack() as stack:
        stream_source.stream_reader(
            driver, box, source, stack, given=False, approve=None, thinks=False
        )
    assert "has become a link" in bench.news("notice")[-1].text


def test_without_a_stream_its_tools_are_not_offered(bench):
    bench.run([finish()])
    assert "batch" not in json.dumps(bench.model.requests[0].tools) + bench.prompts()[0]
