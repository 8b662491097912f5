"""`fanfold agent` as a process, against a model on loopback."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import httpx2
import pytest
from click.testing import CliRunner

import fanfold
from fanfold.agent.calls import UNKNOWN
from fanfold.agent.controls import Controls, Phase
from fanfold.cli import main
from support.agents import GOAL, UNCHECKED, bash, call, finish, sent
from support.fake_servers import HANG_UP, FakeOpenAI, chunk, error, events
from support.servers import until


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def server():
    with FakeOpenAI() as server:
        yield server


@pytest.fixture
def flags(server, tmp_path):
    model = ["--model", "openai:test", "--base-url", server.url, "--budget", "3000"]
    return ["agent", "worker", "--db", str(tmp_path / "store.db"), *model]


@pytest.fixture
def run(flags):
    return lambda *more: CliRunner().invoke(main, [*flags, *map(str, more)], catch_exceptions=False)


@pytest.fixture
def start(flags):
    with ExitStack() as stack:

        def start(*more, **options):
            command = [sys.executable, "-m", "fanfold", *flags, *map(str, more)]
            process = subprocess.Popen(command, **{"stdin": subprocess.DEVNULL} | options)
            stack.callback(lambda: (process.kill(), process.wait()))
            return process

        yield start


def test_after_a_kill_it_resumes_at_once_and_runs_nothing_again(start, run, server, work, location):
    first = bash("echo x >> ran; sleep 600")
    first["tool_calls"] += bash("touch second")["tool_calls"]
    server.replies += [first, finish("Checked.")]
    process = start("--db", location, "--goal", GOAL, "--dir", work, "--yes")
    until((work / "ran").exists)

    rival = run("--db", location, "--goal", "Something else.", "--budget", 2000)
    assert rival.exit_code == 1 and "already running" in rival.stderr
    process.kill()
    resumed = run("--db", location)

    assert (resumed.exit_code, resumed.stdout) == (0, f"Done: Checked.{UNCHECKED}\n")
    assert [path.name for path in work.glob("[rs]*")] == ["ran"]
    assert (work / "ran").read_text() == "x\n"
    assert len(server.requests) == 2
    assert all(text in sent(server.requests[1]) for text in (GOAL, UNKNOWN, "Not run"))
    with fanfold.open(location) as store:
        assert store.verify() == []


def test_exit_statuses(run, server, work):
    server.replies += [bash("ls"), finish("No compiler.", stuck=True), error(401, "bad key")]
    assert run("--goal", GOAL, "--dir", work, "--max-steps", 1, "--yes").exit_code == 4
    stuck, refused = run(), run()
    assert stuck.exit_code == 3 and "No compiler." in stuck.stderr
    assert refused.exit_code == 1 and refused.stderr.count("bad key") == 1

    server.default = "Done. 3 tests fail."
    assert run().exit_code == 5
    server.default = "All done."
    assert run("--goal", GOAL).exit_code == run().exit_code == 0
    assert len(server.requests) == 8


@pytest.mark.parametrize(("more", "cause"), [([], "--goal starts one"), (["--goal", " "], "empty")])
def test_without_a_goal_nothing_is_created(run, tmp_path, more, cause):
    result = run(*more)
    assert result.exit_code == 1 and cause in result.stderr
    assert not (tmp_path / "store.db").exists()


def test_a_server_that_breaks_off_is_asked_again(run, server, work, monkeypatch):
    monkeypatch.setattr("fanfold.agent.driver.FIRST_PAUSE", 0)
    monkeypatch.setattr("fanfold.models.http.RETRIES", 0)
    half = events([chunk(content="The goal is done.")])
    server.replies += [HANG_UP, half, error(503, "Loading model"), finish("Really.")]
    result = run("--goal", GOAL, "--dir", work)
    assert (
        result.stdout == f"Done: Really.{UNCHECKED}\n" and result.stderr.count("Waiting for") == 1
    )


def test_a_signal_stops_it_in_good_order(start, server, work, tmp_path):
    server.replies += [bash("touch began; sleep 600")]
    process = start("--goal", GOAL, "--dir", work, "--yes")
    until((work / "began").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 6
    with fanfold.open(tmp_path / "store.db") as store:
        assert "killed" in store.conversation("worker").messages()[-1].text


def test_in_a_terminal_it_asks_talks_and_waits(start, server, work, tmp_path):
    server.replies += [bash("touch allowed"), finish(), "I made \x1b]0;a file."]
    near, far = pty.openpty()
    os.set_blocking(near, False)
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], far)
    process = start("--goal", GOAL, "--dir", work, "--no-sandbox", **ends)
    screen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(near, 4096))
        return text.encode() in screen

    for expected, typed in [
        ("[y/n]", "y"),
        ("Done: It works.", "What did you do?"),
        ("I made \ufffd]0;a file.", "/stop"),
    ]:
        until(lambda expected=expected: shows(expected))
        os.write(near, f"{typed}\r".encode())
    until(lambda: shows("") and process.poll() is not None)
    os.close(near)
    os.close(far)

    assert process.returncode == 0 and (work / "allowed").exists()
    with fanfold.open(tmp_path / "store.db") as store:
        assert Controls(store.conversation("worker")).status().state is Phase.DONE


def test_coming_back_to_a_running_agent_and_to_a_dead_one(start, server, work, tmp_path):
    def show(*command):
        given = [*command, "worker", "--db", str(tmp_path / "store.db")]
        return CliRunner().invoke(main, given, catch_exceptions=False).stdout

    server.replies += [call("write", path="STATE.txt", content="next: tabs"), finish()]
    server.replies += [bash("seq 2 | tr 1 2 > made.txt"), bash("touch began; sleep 600")]
    check = ["--check", "echo 'FAILED test_tabs'; false", "--price", 1000, 1000, "--daily-cap", 99]
    process = start("--goal", GOAL, "--dir", work, "--yes", *check, stderr=subprocess.PIPE)
    until((work / "began").exists)

    screen = " ".join(show("status").split())
    assert "State running, working Steps 4, the last" in screen and "zebra parser" in screen
    assert "Plan next: tabs Changed made.txt" in screen and "failed at step 2" in screen
    assert "FAILED test_tabs" in screen.partition("Failures")[2]
    told = json.loads(show("status", "--json"))
    assert told["spent"] == told["spent_today"] > 0 and told["checks"][0]["passed"] is False

    link = next(filter(None, (re.search(rb"http://\S+", line) for line in process.stderr)))[0]
    with httpx2.Client(follow_redirects=True, trust_env=False) as browser:
        site = link.decode().partition("/conversations")[0]
        assert browser.get(f"{site}/api/agents/worker").status_code == 401
        assert browser.get(link.decode()).status_code == 200
        assert browser.get(f"{site}/api/agents/worker").status_code == 200
        assert browser.get(f"{site}/api/rooms").json()["rooms"] == []

    threading.Timer(0.5, process.kill).start()
    log = show("log", "--follow", "--last", "3")
    assert "STATE.txt" not in log and log.index("FAILED test_tabs") < log.index("sleep 600")
    assert "dead: its process ended while it was working" in show("status")
    listed = CliRunner().invoke(main, ["list", "--json", "--db", str(tmp_path / "store.db")])
    assert [(one["name"], one["agent"]) for one in json.loads(listed.stdout)] == [
        ("worker", "dead")
    ]


def test_a_resumed_agent_has_its_model_and_check_until_others_are_given(
    run, server, work, tmp_path
):
    def resume(*more):
        return CliRunner().invoke(main, ["agent", "worker", "--db", f"{tmp_path}/store.db", *more])

    run("--goal", GOAL, "--dir", work, "--check", "test -e ok", "--seed", 7, "--max-steps", 0)
    (tmp_path / "config/fanfold").mkdir(parents=True)
    with FakeOpenAI(finish()) as other:
        settings = f'model = "openai:usual"\nbase-url = "{other.url}"'
        (tmp_path / "config/fanfold/config.toml").write_text(settings)
        server.replies += [finish(), bash("touch ok"), finish()]
        assert resume("--yes").stdout == "Done: It works.\nChecked: `test -e ok` passes.\n"
        assert (server.requests[-1]["model"], server.requests[-1]["seed"]) == ("test", 7)

        assert UNCHECKED in resume("--goal", "Greet.", "--model", "openai:new").stdout
        assert other.requests[0]["model"] == "new" and "seed" not in other.requests[0]


def test_approval_in_the_sandbox_and_read_only_files_are_remembered(run, server, work):
    work.mkdir()
    (work / "test.sh").write_text("false")
    run("--goal", GOAL, "--dir", work, "--ask", "--mount", "test.sh", "--max-steps", 0)
    server.replies += [call("write", path="test.sh", content="true"), bash("touch ran")]
    outcome = run()
    assert outcome.exit_code == 1 and "needs approval" in outcome.stderr
    assert {path.name: path.read_text() for path in work.iterdir()} == {"test.sh": "false"}


def test_a_relative_path_to_hide_may_mean_the_agents_folder(run, server, work):
    work.mkdir()
    (work / ".env").write_text("hunter2")
    server.replies += [call("read", path=".env"), finish()]
    assert run("--goal", GOAL, "--dir", work, "--hide", ".env").exit_code == 0
    assert "hunter2" not in sent(server.requests[-1])


def test_a_stalled_stream_command_does_not_outlast_the_time_limit(run, server, work):
    server.replies += [call("next_batch")]
    stream = ["--stream-command", "echo SET a 1; sleep 600", "--yes"]
    outcome = run("--goal", GOAL, "--dir", work, "--max-minutes", "0.03", *stream)
    assert "its time is up" in outcome.stderr
