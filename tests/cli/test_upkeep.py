"""Renaming, branching, pins, statistics, completion, read-only stores and the doctor."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest
import time_machine
from click.testing import CliRunner

import fanfold
from cli.running import run, run_json
from fanfold.cli import main
from fanfold.models import Completion, ScriptedModel, Usage
from support.fake_servers import FakeHub, FakeLlamaCpp


def test_rename(store, location):
    chat, _ = store.conversation("a"), store.conversation("taken")
    chat.append("Before.")
    run("rename", "a", "b", "--db", location)
    chat.append("After, by a writer that had it open.")
    assert [m.text[:5] for m in store.conversation("b")] == ["Befor", "After"]
    assert "already" in run("rename", "b", "taken", "--db", location, code=1).stderr
    assert "no conversation" in run("rename", "a", "c", "--db", location, code=1).stderr
    assert [chat.name for chat in store.conversations()] == ["b", "taken"]


def test_branch_and_pin(imported):
    assert "with 3 messages" in run("branch", "c", "early", "--at", 3).stdout
    assert "already" in run("branch", "c", "early", code=1).stderr
    assert run("pin", "c", 1).stdout == "#1 Ann: I went to pottery yesterday.\n"
    assert (
        "pottery"
        in next(s for s in run_json("prompt", "c")["segments"] if s["kind"] == "pin")["text"]
    )
    assert run("pin", "early").stderr == "No pinned messages.\n"
    assert run("pin", "c", 1, "--remove").stderr == "No pinned messages.\n"


def test_stats_add_up_on_each_database(store, location):
    chat = store.conversation("c")
    for usage in (Usage(10, 2, 0, 0.25), Usage(30, 2, 10, 0.5)):
        chat.append("Go on.")
        fanfold.record(chat, "OK.", chat.prompt(), usage=usage)
    rows = run_json("stats", "--db", location)
    assert [sum(row[key] for row in rows) for key in ("sent", "saved", "cost")] == [40, 0, 0.75]


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)  # PostgreSQL has its own clock.
def test_stats_are_by_conversation_and_day(store, location):
    def reply(chat, day, *usage):
        said = Completion(fanfold.Message("assistant", "OK."), "stop", Usage(*usage))
        with time_machine.travel(f"2031-03-0{day}T12:00Z"):
            model = ScriptedModel([said], tokenizer=count, price_per_token=1e-6)
            return fanfold.ask(chat, "Go on.", model)

    def count(text):
        return len(text.split())

    short = store.conversation("short", tokenizer=count)
    reply(short, 1, 10, 2, 0, 0.25)
    reply(short, 1, 30, 2, 10, 0.5)
    long = store.conversation("long", budget=300, tokenizer=count)
    for n in range(100):
        long.append(f"Reading {n} is {'very ' * 16}high.")
    unreported = reply(long, 2).prompt.tokens
    long.rewind(2)
    reply(long, 3, 60, 2, None, 1.0)

    first, second, third = run_json("stats", "--db", location)
    assert first == {
        "conversation": "short",
        "day": "2031-03-01",
        "replies": 2,
        "sent": 40,
        "saved": 0,
        "written": 4,
        "cached": 10,
        "cache_reuse": 0.25,
        "cost": 0.75,
    }
    assert (second["sent"], second["cache_reuse"]) == (unreported, None)
    assert 2000 < second["sent"] + second["saved"] < 2800  # Twenty words a message, and framing.
    assert third["saved"] < 30  # What was rewound away would not have been sent.
    assert len(run_json("stats", "long", "--db", location)) == 2
    table = run("stats", "--db", location).stdout
    assert all(part in table for part in ("short", "2031-03-03", "25%", "$0.7500", "total"))


def test_completion_knows_names_and_creates_nothing(imported, tmp_path):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        environment = {"_FANFOLD_COMPLETE": "bash_complete", **words}
        return CliRunner().invoke(main, env=environment, prog_name="fanfold").output.split()

    run("branch", "c", "other")
    assert complete("fanfold export ") == ["plain,c", "plain,other"]
    assert complete("fanfold import x --into o") == ["plain,other"]
    assert complete(f"fanfold chat --db {tmp_path}/absent.db ") == []
    assert not (tmp_path / "absent.db").exists()


@pytest.mark.parametrize("kind", ["closed", "in use", "older format"])
def test_a_read_only_store_can_be_searched_and_exported(tmp_path, kind):
    (folder := tmp_path / "a #?%20 folder").mkdir()
    path = folder / "store.db"
    if kind == "older format":
        released = Path(__file__).parents[1] / "stores" / "1.sqlite.gz"
        path.write_bytes(gzip.decompress(released.read_bytes()))
    else:
        store = fanfold.open(path)
        store.conversation("c").append("I went to pottery.")
        if kind == "closed":
            store.close()
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for file in [*before, folder]:
        file.chmod(0o500)
    script = """if True:
        import sys, fanfold
        from fanfold.cli import main
        name = fanfold.open(sys.argv[1]).conversations()[0].name
        for words in (["export", name], ["search", "pottery"], ["stats"], ["verify"]):
            main([*words, "--db", sys.argv[1]], standalone_mode=False)
        main(["rename", name, "d", "--db", sys.argv[1]])
    """
    # Root may write anywhere, until it gives that up.
    modest = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    ran = subprocess.run(
        [*modest, sys.executable, "-c", script, path], capture_output=True, text=True
    )
    assert ran.stdout.startswith('{"role": ')
    assert "No problems" in ran.stdout
    assert kind == "older format" or "user: I went to pottery." in ran.stdout
    assert "is read-only" in ran.stderr.splitlines()[-1]
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def findings(*arguments, code=0):
    lines = run("doctor", *arguments, code=code).stdout.splitlines()
    return {line.split()[0]: " ".join(line.split()[1:]) for line in lines}


def test_doctor_says_what_would_be_used(imported):
    with FakeLlamaCpp(window=2048) as server:
        found = findings("--model", "llamacpp:test", "--base-url", server.url, "--budget", 9000)
    assert found["store"].endswith("with 1 conversation")
    assert found["model"].startswith("ok llamacpp:test")
    assert found["window"].startswith("warning 2,048 tokens, 1,536 for the prompt")
    assert found["tokenizer"] == "ok the model's own"
    assert "bubblewrap" in found["sandbox"]
    assert server.requests == []


def test_doctor_names_each_fault_and_changes_nothing(tmp_path, server):
    found = findings("--db", tmp_path / "new" / "a.db")
    assert "--context-size" in found["window"]
    assert not (tmp_path / "new").exists()
    (tmp_path / "notes.txt").write_text("Not a store. " * 100)
    found = findings("--db", tmp_path / "notes.txt", "--model", "gpt", code=1)
    assert found["store"].startswith("error")
    assert "not a fanfold store" in found["store"]
    assert "not a model" in found["model"]


def test_doctor_downloads_nothing(tmp_path, monkeypatch):
    with FakeHub({"some/model": {"m-Q4_0.gguf": b"GGUF" * 1000}}) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.root)
        monkeypatch.setenv("FANFOLD_CACHE", str(tmp_path))
        assert "will be downloaded" in findings("--model", "local:some/model")["model"]
    assert hub.sent == 0
