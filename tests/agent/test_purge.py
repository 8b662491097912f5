"""A purge reaches what an agent and a stream leave behind, and both carry on afterwards."""

import json
import subprocess
import sys

from click.testing import CliRunner

import fanfold
from fanfold.cli import main
from fanfold.text.masks import mask
from support.agents import bash, call, finish, noise, sent
from support.fake_servers import FakeOpenAI
from support.traces import KEY

REDUCER = """\
def apply(state, line):
    verb, name, value = line.split()
    state[name] = state.get(name, 0) + int(value)

def selftest():
    apply(state := {}, "ADD a 1")
    assert state == {"a": 1}
"""


def run(tmp_path, *arguments):
    outcome = CliRunner().invoke(main, [*map(str, arguments), "--db", str(tmp_path / "agent.db")])
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def holding(tmp_path, text):
    """Of the store's files and its checkpoints, those that hold the text."""
    files = [*tmp_path.glob("agent.db*"), *tmp_path.glob("agent.db*/*")]
    return [
        f.name for f in files if f.is_file() and text.lower().encode() in f.read_bytes().lower()
    ]


def test_a_key_that_a_command_printed_is_purged_while_the_agent_works(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / ".env").write_text(real := f"TOKEN={KEY}\n")
    said = []

    def purge(request):
        command = [sys.executable, "-m", "fanfold", "purge", "--yes", "--db", tmp_path / "agent.db"]
        said.append(subprocess.run(command, input=KEY, capture_output=True, text=True).stdout)
        return bash(f"echo {KEY} > leaked.txt")

    masked = call("write", path=".env", content=f"TOKEN={mask(len(KEY))}\nDEBUG=1\n")
    script = [bash("tee STATE.txt < .env"), *noise(5), purge, masked, bash("ls"), finish()]
    with FakeOpenAI(*script) as model:
        options = ["--yes", "--budget", 3000, "--model", "openai:test", "--base-url", model.url]
        run(tmp_path, "agent", "a", "--goal", f"Deploy with {KEY}.", "--dir", work, *options)

    assert "checkpoints: 1" in said[0]
    assert holding(tmp_path, KEY[8:]) == []
    assert "hides a value that was purged" in sent(model.requests[-2])
    assert KEY not in sent(model.requests[-2])
    assert (work / ".env").read_text() == real
    assert (work / "STATE.txt").read_text() == f"TOKEN={mask(len(KEY))}\n"
    run(tmp_path, "verify")


def test_what_a_person_told_an_agent_goes_from_its_record_too(bench, tmp_path):
    bench.controls.say("Why is zyxwvut slow?", "Qwertzu")
    bench.run(["It is not.", finish()])
    (said,) = (message for message in bench.chat if message.name == "Qwertzu")
    run(tmp_path, "purge", "--conversation", "worker", "--message", said.id, "--yes")
    assert holding(tmp_path, "zyxwvut") == []


def test_a_stream_resumes_in_the_same_place(tmp_path):
    (tmp_path / "sum.py").write_text(REDUCER)
    (ledger := tmp_path / "ledger").write_text(f"ADD a 1\nADD {KEY} 2\n" * 300)
    stream = ["stream", "sums", ledger, "--script", tmp_path / "sum.py", "--json", "--yes"]
    assert json.loads(run(tmp_path, *stream, "--model", "none"))["state"] == {"a": 300, KEY: 600}

    run(tmp_path, "purge", KEY, "--yes")
    assert holding(tmp_path, KEY[8:]) == []
    run(tmp_path, "purge", "--conversation", "sums", "--message", 1, "--yes")

    with ledger.open("a") as file:
        file.write("ADD a 5\n")
    state = json.loads(run(tmp_path, *stream, "--model", "none"))["state"]
    assert state == {"a": 305, mask(len(KEY)): 600}
    with fanfold.open(tmp_path / "agent.db") as store:
        assert store.verify() == []
