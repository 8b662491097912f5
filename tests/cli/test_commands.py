import json
import subprocess
import sys

import pytest

from cli.running import SAID, run, run_json


def test_import_twice_then_export(location, transcript):
    run("import", transcript, "--into", "c", "--db", location)
    assert "0 messages" in run("import", transcript, "--into", "c", "--db", location).stdout
    exported = run("export", "c", "--db", location).stdout
    assert [json.loads(line) for line in exported.splitlines()] == SAID
    assert run("verify", "--db", location).stdout == "No problems in 1 conversation.\n"


def test_a_damaged_line_is_reported_and_the_rest_kept(transcript):
    lines = transcript.read_text().splitlines()
    transcript.write_text("\n".join([*lines[:4], lines[4][:30], *lines[5:]]))
    assert "line 5" in run("import", transcript, "--into", "c").stderr
    assert [(chat["name"], chat["messages"]) for chat in run_json("list")] == [("c", 120)]


def test_ask_sends_what_prompt_shows(imported, server):
    expected = run_json("prompt", "c", "--ask", "When was pottery?")["messages"]
    server.replies.append("On 30 April.")
    assert run("ask", "c", "When was pottery?").stdout == "On 30 April.\n"
    assert server.requests[-1]["messages"] == expected
    assert run_json("prompt", "c", "--reply", 123)["messages"] == expected
    assert "30 April 2023" in expected[-1]["content"]


def test_prompt_shows_each_segments_share_and_writes_nothing(imported):
    before = run_json("list")
    table = run("prompt", "c", "--ask", "pottery?", "--budget", 500, "--layout", "fill").stdout
    assert all(part in table for part in ("summary", "recall", "%", "of 500 tokens"))
    assert run_json("list") == before


def test_search_and_read(imported):
    assert "#1 1 May 2023 Ann: I went to pottery" in run("search", "c", "pottery").stdout
    assert run_json("search", "pottery")[0]["conversation"] == "c"
    assert run("search", "c", "--zeppelin").stderr == "No matches.\n"
    assert run("read", "c", 1).stdout == "I went to pottery yesterday.\n"


def test_chat_with_its_commands(imported, server):
    typed = "Keep [bold]this[/] safe\n/pin\n/budget 600\n/search pottery\n/prompt\n/saw\n"
    typed += "/help\n/quit\nunsaid\n"
    outcome = run("chat", "c", stdin=typed)
    assert "Pinned #122: Keep [bold]this[/] safe" in outcome.stderr
    assert all(part in outcome.stdout for part in ("OK.", "pottery", "pin", "of 600 tokens"))
    assert len(server.requests) == 1
    outcome = run("chat", "c", stdin="/pin x\n/nonsense\n/rewind\n", code=1)
    assert outcome.stderr.count("Error:") == 2
    assert run_json("list")[0]["messages"] == 121


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["prompt", "nobody"], "no conversation named 'nobody'"),
        (["export", "c", "--db", "absent.db"], "no store at absent.db"),
        (["import", "absent.jsonl", "--into", "d"], "absent.jsonl"),
        (["ask", "c", "hi", "--model", "none"], "no model"),
        (["ask", "c", "hi", "--model", "gpt"], "not a model"),
        (["ask", "c", " "], "empty"),
        (["prompt", "c", "--budget", "5"], "budget is 5"),
        (["list", "--config", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_a_failure_is_one_clear_line(imported, arguments, cause):
    outcome = run(*arguments, code=1)
    assert (outcome.stdout, len(outcome.stderr.splitlines())) == ("", 1)
    assert cause in outcome.stderr
    assert len(run_json("list")) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_outranks_a_variable_which_outranks_the_file(
    imported, tmp_path, monkeypatch, encoding
):
    settings = tmp_path / "config" / "fanfold" / "config.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text("budget = 500\r\nkeep-recall = true\r\n", encoding, newline="")
    monkeypatch.setenv("FANFOLD_CONFIG", str(settings))
    assert run_json("prompt", "c")["budget"] == 500
    monkeypatch.setenv("FANFOLD_BUDGET", "600")
    assert run_json("prompt", "c")["budget"] == 600
    assert run_json("prompt", "c", "--budget", 700)["budget"] == 700


def test_each_command_has_a_table_keyed_by_its_flags(imported, tmp_path):
    (tmp_path / "a.toml").write_text("[list]\njson = true\n[stream]\nrepairs = 2")
    assert json.loads(run("list", "--config", tmp_path / "a.toml").stdout)[0]["name"] == "c"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("budgte = 1", "'budgte' is not"), ("budget = 1.5", "budget:"), ("=", "line 1")],
)
def test_a_bad_settings_file_names_the_fault(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    assert cause in run("list", "--config", tmp_path / "a.toml", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"sqlalchemy", "rich"}),
        (["prompt", "c"], {"alembic"}),
        (["export", "c"], set()),
    ],
)
def test_commands_load_only_what_they_need(imported, arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "fanfold", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in loaded
    assert not loaded & (absent | {"xllamacpp", "huggingface_hub", "httpx2", "starlette", "numpy"})


def test_import_asks_for_the_encoding_and_then_takes_it():
    log = "[10:00] <ann> Un café ?\n".encode("cp1252")
    refusal = run("import", "-", "--into", "c", stdin=log, code=1).stderr
    assert "line 1" in refusal
    assert "--encoding" in refusal
    assert run_json("list") == []
    run("import", "-", "--into", "c", "--encoding", "cp1252", stdin=log)
    assert run("read", "c", 1).stdout == "Un café ?\n"
