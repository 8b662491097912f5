"""The sandbox, tried only against files and listeners that these tests make."""

import fcntl
import os
import socket
import subprocess
import sys
import time
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import fanfold
from fanfold.agent.tools.shell import Shell
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.sandbox.confinement import Sandbox, store_files, why_unconfined
from support.servers import unavailable


@pytest.fixture
def work(tmp_path):
    if reason := why_unconfined():
        unavailable(reason)
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def confined(work):
    with ExitStack() as stack:
        yield lambda folder=work, **given: Shell(stack.enter_context(Sandbox(folder, **given))).bash


def test_only_the_folder_is_written(confined, work, tmp_path):
    (tmp_path / "beside").write_text("private")
    bash = confined()
    assert not bash("echo hello > made").failed
    assert (work / "made").read_text() == "hello\n"
    assert bash("cat ../beside").failed
    bash("echo changed > ../beside")
    assert (tmp_path / "beside").read_text() == "private"


def test_a_mounted_folder_can_be_read_and_not_written(confined, tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/tool").write_text("v1")
    (tmp_path / "link").symlink_to("kit")
    bash = confined(read_only=[tmp_path / "link"])
    assert bash("cat ../link/tool").text == "v1"
    assert "Read-only" in bash("echo v2 > ../link/tool").text
    with pytest.raises(InvalidInput, match="absent: it does not exist"):
        confined(read_only=[tmp_path / "absent"])


@pytest.mark.parametrize("allowed", [False, True])
def test_the_network_is_off_unless_allowed(confined, allowed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = confined(network=allowed)(f": > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}")
    assert result.failed is not allowed


def test_commands_share_tmp_and_their_own_loopback(confined):
    bash = confined()
    bash("echo kept > /tmp/note; python -m http.server -d /tmp -b 127.0.0.1 8123 &")
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/note').read())"
    assert "kept" in bash(f'until python -c "{fetch}" 2>/dev/null; do sleep 0.05; done').text


@pytest.mark.parametrize("name", ["log.db", "deep/down/log.db"])
def test_a_store_inside_the_folder_cannot_be_seen_or_harmed(confined, work, name):
    with fanfold.open(str(work / name)) as store:
        chat = store.conversation("talk")
        chat.append({"role": "user", "content": "the word is xylophone"})
        bash = confined(hidden=store_files(str(work / name)))
        assert "xylophone" not in bash(f"grep -rah xylophone .; cat {name}*").text
        assert bash(f"umount {name}").failed
        bash(f"mv deep moved; ln {name} copy; : > {name}; : > {name}-wal; rm -rf ./*")
        chat.append({"role": "user", "content": "still here"})
    with fanfold.open(str(work / name)) as store:
        assert len(list(store.conversation("talk").messages())) == 2
        assert store.verify() == []


def test_a_hidden_file_stays_hidden_when_an_editor_replaces_it(confined, work):
    (work / ".env").write_text("old key")
    bash = confined(hidden=[work / ".env"])
    assert "key" not in bash("cat .env").text
    (work / "saved").write_text("new key")
    (work / "saved").replace(work / ".env")
    assert "key" not in bash("cat .env").text


def test_keys_in_the_environment_stay_outside(confined, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    monkeypatch.setenv("WANTED", "passed on")
    for confine in (True, False):
        seen = confined(variables=["WANTED"], confine=confine)("env; cat /proc/$PPID/environ").text
        assert "sk-made-up" not in seen
        assert "WANTED=passed on" in seen


@pytest.mark.parametrize("folder", ["home/project", "home", "."])
def test_home_is_out_of_sight_wherever_the_folder_is(confined, work, monkeypatch, folder):
    (work / "home/project").mkdir(parents=True)
    (work / "home/.netrc").write_text("made-up password")
    monkeypatch.setenv("HOME", str(work / "home"))
    result = confined(work / folder)(f"cat ~/.netrc {work}/home/.netrc")
    assert result.failed
    assert "made-up" not in result.text


def test_git_hooks_and_settings_are_read_only(confined, work):
    subprocess.run(["git", "init", "-q", work], check=True)
    bash = confined()
    for command in ("echo x > .git/hooks/pre-commit", "echo x >> .git/config", "mv .git old"):
        assert bash(command).failed
    assert not bash("touch a; git add a; git commit -m a").failed


def run_script(script, *arguments, python=sys.executable, **variables):
    paths = os.pathsep.join([str(Path(fanfold.__file__).parents[1]), *sys.path])
    head = "import sys, pathlib; from fanfold.sandbox.confinement import *\n"
    return subprocess.Popen(
        [python, "-c", head + script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": paths} | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_a_python_under_home_is_usable(work, tmp_path):
    venv.create(tmp_path / "home/env", symlinks=True)
    script = """
sandbox = Sandbox()
process = sandbox.start(["python", "-c", "import sys, sqlite3; print(sys.prefix)"])
print(process.stdout.read().decode())"""
    home = tmp_path / "home"
    agent = run_script(script, python=home / "env/bin/python", HOME=str(home))
    assert agent.communicate()[0].strip() == str(home / "env")


@pytest.mark.parametrize("confine", ["yes", ""])
def test_commands_die_with_the_agent_even_while_they_fork(work, confine):
    script = """
sandbox = Sandbox(pathlib.Path(sys.argv[1]), confine=bool(sys.argv[2]))
forking = "for n in $(seq 300); do sleep 60 & [ $n = 50 ] && echo held; done; wait"
job = sandbox.start(["bash", "-c", f"timeout 60 flock held -c '{forking}' &"])
print(job.stdout.readline().decode(), end="", flush=True)
input()"""
    with run_script(script, work, confine) as agent, (work / "held").open("w") as held:
        assert agent.stdout.readline() == "held\n"
        agent.kill()
        began = time.monotonic()
        fcntl.flock(held, fcntl.LOCK_EX)
        assert time.monotonic() - began < 30


def test_a_bubblewrap_that_is_forbidden_counts_as_none(tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    agent = run_script("print(Sandbox().confined, why_unconfined())", PATH=str(tmp_path))
    assert agent.communicate()[0] == "False bubblewrap does not work here: No permissions\n"


def test_where_apparmor_blocks_bubblewrap_the_remedy_is_given(tmp_path):
    refusal = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho '{refusal}' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    told = run_script("print(why_unconfined())", PATH=str(tmp_path)).communicate()[0]
    assert refusal in told and "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict" in told


def test_a_long_lived_child_is_held_to_its_memory(work):
    script = "while line := input(): print(len(bytes(int(line)).upper()))"
    with Sandbox() as sandbox:
        child = sandbox.start([sys.executable, "-c", script], memory=200 << 20)
        child.stdin.write(b"5\n")
        assert child.stdout.readline() == b"5\n"
        child.stdin.write(b"400000000\n")
        assert b"MemoryError" in child.stdout.read()
        assert child.wait() == 1
        child.close()
        with pytest.raises(FanfoldError, match="cannot start absent"):
            sandbox.start(["absent"])


def test_a_command_that_kills_its_parent_spoils_nothing(confined):
    for confine in (True, False):
        bash = confined(confine=confine)
        with suppress(FanfoldError):
            bash("kill -9 $PPID")
        assert bash("echo again").text == "again\n"
