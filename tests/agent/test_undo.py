"""`fanfold changes` and `fanfold undo`, after a real run."""

import json
import subprocess

import pytest
from click.testing import CliRunner

import fanfold
from fanfold.agent.driver import Driver
from fanfold.cli import main
from fanfold.sandbox import checkpoints
from fanfold.sandbox.confinement import why_unconfined
from support.agents import bash, call, finish, sent
from support.fake_servers import FakeOpenAI
from support.servers import unavailable


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("FANFOLD_DB", "log.db")
    return tmp_path / "work"


def run(command, code=0):
    outcome = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome.output


def agent(*script, options="", code=0):
    with FakeOpenAI(*script, finish()) as model:
        model.output = run(
            f"agent a --goal Tidy. --yes --budget 4000 --model openai:test --base-url {model.url} "
            + options,
            code,
        )
    return model


def test_changes_are_listed_undone_and_told_to_the_model(work, location, monkeypatch):
    monkeypatch.setenv("FANFOLD_DB", location)
    (work / "notes").write_text("one\n")
    agent(call("edit", path="notes", old="one\n", new="two"), bash("ls"), bash("mv notes moved"))
    listed = {one["step"]: one["changes"] for one in json.loads(run("changes a --json"))}
    assert listed == {
        "0": [],
        "1": [{"path": "notes", "change": "changed"}],
        "3": [{"path": "moved", "change": "added"}, {"path": "notes", "change": "removed"}],
    }
    assert "changed  notes" not in run("changes a --since 1")
    assert "put back" not in run("status a")
    assert "undo --to 3." in run("undo a --to 2")
    assert "put back to step 2" in run("status a")
    assert {path.name: path.read_text() for path in work.iterdir()} == {"notes": "two"}
    assert run("changes a --diff").endswith("-one\n+two\n\\ No newline at end of file\n")
    assert "as it was after step 2, which changed 'moved', 'notes'" in sent(
        agent("Noted.").requests[0]
    )


def test_what_cannot_be_undone_says_why(work):
    agent(bash("touch made"))
    assert "there is no step 9: checkpoints run from 0 to 2" in run("undo a --to 9", 1)
    assert "there is no step 1.4" in run("undo a --to 1.4", 1)
    assert "is not a step" in run("undo a --to last", 1)
    with fanfold.open("log.db") as store, Driver.of(store.conversation("a")):
        store.conversation("talk")
        assert "stop it before you undo" in run("undo a --to 0", 1)
    assert "has no checkpoints" in run("changes talk", 1)
    assert (work / "made").exists()


def test_no_tool_runs_once_checkpoints_fail(work, monkeypatch):
    monkeypatch.setattr(checkpoints, "MOST_FILES", 2)
    assert "--no-checkpoints" in agent(bash("touch a b c"), bash("touch d"), code=1).output
    assert not (work / "d").exists()


def saving(path, text, step):
    """A person saves a file while the model thinks of this step."""
    return lambda body: (path.write_text(text), step)[1]


@pytest.mark.parametrize("earlier", [bash("ls"), call("read", path="notes"), bash("cat notes")])
def test_a_write_over_an_edit_that_the_model_has_not_seen_is_refused(work, earlier):
    (notes := work / "notes").write_text("old")
    write = call("write", path="notes", content="the agent's")
    model = agent(earlier, saving(notes, "the user's", bash("wc notes")), write)
    assert "has changed since you last saw it" in sent(model.requests[-1])
    assert notes.read_text() == "the user's"
    agent(call("read", path="notes"), write, options="--goal Again.")
    assert notes.read_text() == "the agent's"


def test_the_model_may_overwrite_its_own_changes(work):
    (work / "a").write_text("old")
    agent(bash("echo 1 >> a; echo 1 > b"), *(call("write", path=n, content="2") for n in "aabc"))
    assert [(work / name).read_text() for name in "abc"] == ["2"] * 3


def test_an_edit_saved_while_the_model_thinks_survives_a_command(work):
    agent(saving(work / "notes", "the user's", bash("echo gone > notes")))
    run("undo a --to 0.1")
    assert (work / "notes").read_text() == "the user's"


@pytest.mark.parametrize("count", [2, 250])
def test_what_has_no_copy_is_named_and_protected(work, monkeypatch, count):
    if reason := why_unconfined():
        unavailable(reason)
    monkeypatch.setattr(checkpoints, "LARGEST_FILE", 1000)
    (work / "photos").mkdir()
    for number in range(count):
        (work / f"photos/{number}").write_text("x" * 2000)
    subprocess.run("git init -q vendor/lib", shell=True, check=True)
    attack = "rm -rf photos; echo x >> vendor/lib/.git/config || echo REFUSED-$((6*7))"
    commit = "cd vendor/lib && git commit -q --allow-empty -m x && echo COMMITTED-$((6*7))"
    model = agent(bash(attack), call("write", path="photos/1", content=""), bash(commit))
    assert model.output.index("'photos/0'") < model.output.index("rm -rf")
    assert [path.stat().st_size for path in (work / "photos").iterdir()] == [2000] * count
    assert {"REFUSED-42", "COMMITTED-42"} <= set(sent(model.requests[-1]).split())


def test_the_store_its_checkpoints_and_hidden_files_stay_out_of_sight(work, tmp_path):
    if reason := why_unconfined():
        unavailable(reason)
    (work / ".env").write_text("KEY=made-up")
    (tmp_path / "kit").write_text("mounted")
    (tmp_path / "settings.toml").write_text(f"[agent]\nmount = ['{tmp_path}/kit']")
    agent(options="--hide .env")
    look = bash("cat .env ../kit log.db*/*; grep -rla Tidy .; rm -rf ./* .env")
    model = agent(
        look, call("read", path=".env"), options="--config ../settings.toml --goal Again."
    )
    seen = sent(model.requests[-1])
    assert "mounted" in seen
    assert [text for text in ("made-up", "SQLite", "\n./log.db") if text in seen] == []
    assert "already as it was" in run("undo a --to 0")
    assert (work / ".env").read_text() == "KEY=made-up"
