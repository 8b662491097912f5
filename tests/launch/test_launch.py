"""`fanfold launch` as a real process, with small programs in place of the clients."""

import json
import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx2
import pytest

import fanfold
from fanfold.launch import CLIENTS, advice, client_for
from fanfold.models import Profile, ScriptedModel
from support.fake_servers import FakeLlamaCpp, FakeOllama
from support.talk import user

TALK = """
import json, os, sys, urllib.request
def say(url, key, *texts):
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]
    body = json.dumps({"model": "any", "messages": messages, "stream": True}).encode()
    request = urllib.request.Request(f"{url}/chat/completions", body, {"x-api-key": key})
    urllib.request.urlopen(request).read()
"""


@pytest.fixture
def server():
    with FakeLlamaCpp(default="A reply that is like no other.", window=32768) as server:
        yield server


@pytest.fixture
def command(tmp_path, server, empty_store):
    """Make a Python script the program `name`, and give the command that launches it."""
    shutil.copy(empty_store, tmp_path / "log.db")

    def command(script, *options, name="tool", server=server):
        (program := tmp_path / name).write_text(f"#!{sys.executable} -S\n{script}")
        program.chmod(0o700)
        model = ("--model", "openai:test", "--base-url", server.url, "--db", tmp_path / "log.db")
        return list(
            map(str, (sys.executable, "-m", "fanfold", "launch", program, *model, *options))
        )

    return command


def finished(command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_any_command_gets_the_proxy_with_arguments_streams_and_status(command, server, tmp_path):
    script = f"""{TALK}
say(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"], input())
print(sys.argv[1:], os.environ["no_proxy"])
sys.exit(7)"""
    variables = {"OPENAI_API_KEY": "sk-the-servers", "http_proxy": "http://127.0.0.1:1"}
    variables |= {"no_proxy": "box", "NO_PROXY": "box"}
    words = command(script, "--", "--model", "$url", "--", "two words")
    run = finished(words, input="Hello\n", env=os.environ | variables)
    assert run.stdout == "['--model', '$url', '--', 'two words'] box,127.0.0.1\n", run.stderr
    assert run.returncode == 7
    sent = next(call for call in server.calls if call.route == server.chat_route)
    assert sent.headers["authorization"] == "Bearer sk-the-servers"
    with fanfold.open(tmp_path / "log.db") as store:
        (chat,) = store.conversations()
        assert [message.text for message in chat] == ["Hello", server.default]
        assert chat.name in run.stderr


def test_a_client_without_an_id_is_given_one_and_the_link_follows_it(command, server):
    script = f"""{TALK}
url = next(word for word in sys.argv if "api-base" in word).partition("=")[2]
reply, key = {server.default!r}, os.environ["AIDER_OPENAI_API_KEY"]
assert key not in str(sys.argv)
say(url, key, "The door code is 4711.")
say(url, key, "The door code is 4711.", reply, "Second")
say(url, key, "Second", reply, "Third")
print(next(word for word in sys.argv if "metadata" in word).partition("=")[2], flush=True)
input()"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command(script, name="aider"), text=True, **pipes) as run:
        link = re.search(r"http://\S+", run.stderr.readline())[0]
        settings = Path(run.stdout.readline().strip())
        with httpx2.Client(trust_env=False, follow_redirects=True) as browser:
            assert browser.get(link.partition("?")[0]).status_code == 401
            page = browser.get(link).raise_for_status().url
            assert page.path.startswith("/conversations/proxy-")
            browser.get(page.copy_with(path="/api/conversations")).raise_for_status()
        assert settings.is_file()
        run.communicate("\n")
    assert "4711" in str(server.requests[-1]), "only an id brings back what the client dropped"
    assert not settings.parent.exists()


def test_only_the_client_may_use_its_proxy_and_its_chat_outlives_the_key(command, server, tmp_path):
    script = f"""{TALK}
url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
say(url, key, *sys.argv[1:])
print(url, key, flush=True)
input()"""
    secrets = []
    for texts in (["Hello"], ["Hello", server.default, "Again"]):
        words = command(script, "--conversation", "notes", "--", *texts)
        with subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as run:
            url, secret = run.stdout.readline().split()
            with httpx2.Client(trust_env=False) as other:
                for key in ("", "fanfold", "sk-other", *secrets):
                    body, headers = {"messages": [user("Hi")]}, {"x-api-key": key}
                    assert (
                        other.post(f"{url}/messages", json=body, headers=headers).status_code == 401
                    )
                pages = url.replace("/v1", "/api/conversations")
                assert other.get(pages, headers={"x-api-key": secret}).status_code == 401
            secrets.append(secret)
            run.communicate("\n")
    assert len(server.requests) == 2
    assert not any(secret in str(call.headers) for secret in secrets for call in server.calls)
    with fanfold.open(tmp_path / "log.db") as store:
        assert [len(chat.messages()) for chat in store.conversations()] == [4]


def test_claude_code_is_offered_no_search_that_only_anthropic_could_run(command):
    script = "import sys; print(open(sys.argv[2]).read())"
    settings = json.loads(finished(command(script, name="claude")).stdout)
    assert settings["permissions"] == {"deny": ["WebSearch"]}


def test_signals_are_passed_on_and_the_proxy_outlives_them(command, server):
    script = f"""{TALK}
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, wanted := [signal.SIGINT])
print("ready", flush=True)
while True:
    name = signal.Signals(signal.sigwait(wanted)).name
    say(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"], name)
    print(name, flush=True)"""
    with subprocess.Popen(
        command(script), stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(signal.SIGINT)
        assert run.stdout.readline() == "SIGINT\n"
        run.terminate()
        assert run.wait() == 128 + signal.SIGTERM


def test_on_a_terminal_ctrl_c_arrives_once_and_job_control_works(command):
    script = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("terminal:", os.isatty(0), os.isatty(1))
senders = [signal.sigwaitinfo([signal.SIGINT]).si_pid]
senders += [again.si_pid for again in [signal.sigtimedwait([signal.SIGINT], 0.3)] if again]
print("senders:", senders)
os.kill(os.getpid(), signal.SIGSTOP)
print("resumed")
print("typed:", input())"""
    ours, theirs = pty.openpty()
    jobs = 'exec <"$0"; set -m; "$@"; fg; fg; echo "status $?"'
    shell = ["bash", "-c", jobs, os.ttyname(theirs), *command(script)]
    seen = ""

    def expect(text):
        nonlocal seen
        while text not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096).decode()
        seen = seen.partition(text)[2]

    with subprocess.Popen(shell, stdout=theirs, stderr=theirs, start_new_session=True) as run:
        try:
            expect("terminal: True True")
            os.write(ours, b"\x03")
            expect("senders: [0]")  # The kernel, and not fanfold as well.
            expect("Stopped")
            expect("resumed")
            os.write(ours, b"\x1a")
            expect("Stopped")
            os.write(ours, b"hello\n")
            expect("typed: hello")
            expect("status 0")
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)


def with_system_prompt(words, then):
    """A script whose first request has a system prompt of so many tokens."""
    return f"""
import json, os, time, urllib.error, urllib.request
system = {{"role": "system", "content": "word " * {words}}}
body = {{"messages": [system, {{"role": "user", "content": "Hi"}}], "stream": True}}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/chat/completions"
key = {{"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}}
request = urllib.request.Request(url, json.dumps(body).encode(), key)
try:
    print(urllib.request.urlopen(request).status)
except urllib.error.HTTPError as error:
    print(error.read(), flush=True)
    {then}"""


def test_a_client_is_judged_by_its_real_first_request(command):
    with FakeLlamaCpp(window=4096) as small:
        fits = finished(command(with_system_prompt(2500, "pass"), name="claude", server=small))
        script = with_system_prompt(5000, "time.sleep(60)")
        stopped = finished(command(script, name="claude", server=small), timeout=30)
        script = with_system_prompt(5000, "print('ran on')")
        forced = finished(command(script, "--force", name="claude", server=small))
    assert (fits.returncode, fits.stdout) == (0, "200\n"), fits.stderr
    assert stopped.returncode == 1
    assert forced.stdout.endswith("ran on\n")
    for said in (stopped.stderr, forced.stdout):
        assert re.search(r"system prompt 50\d\d.*of 32768 .change llama-server.*--lean", said)


def test_lean_adds_the_clients_own_switches_and_says_what_they_cost(command):
    script = "import sys; print(sys.argv[3:])"
    run = finished(command(script, "--lean", "--", "Hi", name="claude"))
    assert run.stdout == "['--tools', 'Bash,Read,Edit,Write', '--disable-slash-commands', 'Hi']\n"
    assert "gives up subagents" in run.stderr
    assert "--lean knows no switches" in finished(command(script, "--lean")).stderr


def test_ollama_is_asked_for_a_window_that_suits_the_client(command):
    script = f"""{TALK}
say(os.environ["ANTHROPIC_BASE_URL"] + "/v1", os.environ["ANTHROPIC_AUTH_TOKEN"], "Hi")"""
    with FakeOllama(window=4096) as ollama:
        run = finished(command(script, name="claude", server=ollama))
    assert "window of 32,768 tokens" in run.stderr
    assert ollama.requests[0]["options"]["num_ctx"] == 32768


def test_a_missing_client_is_reported_before_anything_is_loaded(tmp_path):
    run = finished([sys.executable, "-m", "fanfold", "launch", tmp_path / "codex"])
    assert run.returncode == 127
    assert "npm install -g @openai/codex" in run.stderr


@pytest.mark.parametrize(
    ("profile", "budget", "change"),
    [
        (Profile(32768, 4096, 28672, "-c"), None, "get a window of 65536 (change -c)"),
        (Profile(8192, 1024, 7168, "-c"), None, "get a window of 32768 (change -c)"),
        (Profile(32768, 4096, 28672, "-c"), 4000, "room, give --budget 28672"),
        (Profile(8192, 1024, 2048, "-c"), None, "(change -c), and give --budget 28672"),
        (Profile(32768, 30000, 2768, "-c"), None, "lower --reply-tokens"),
        (Profile(8192, 1024, 7168, "-c", window_known=False), None, "as its server tells none"),
    ],
)
def test_the_advice_names_what_stands_in_the_way(profile, budget, change):
    assert f"{change}. Or give --lean" in advice(CLIENTS["claude"], profile, budget)
    assert "--lean" not in advice(CLIENTS["claude"].leaner(), profile, budget)


@pytest.mark.parametrize("name", [*CLIENTS, "other"])
def test_a_models_name_stays_text_in_every_clients_settings(tmp_path, name):
    words, variables = client_for(name).command(
        [name],
        {"ANTHROPIC_API_KEY": "sk-mine"},
        url="http://127.0.0.1:9",
        key="fanfold",
        model='org/it\'s "$url" \\ new:8b',
        profile=ScriptedModel().profile(),
        folder=tmp_path,
    )
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    for text in (*files.values(), *variables.values()):
        if text.startswith("{"):
            json.loads(text)
    if name == "codex":
        assert tomllib.loads("\n".join(words[2::2]))["model"] == "it-s---url----new:8b"
    everything = str((words, variables, files))
    assert "http://127.0.0.1:9" in everything
    assert "$" not in everything
    if "ANTHROPIC_BASE_URL" in variables:
        assert "sk-mine" not in everything


SESSION = f"""{TALK}
opener = urllib.request.build_opener()
opener.addheaders = [("x-claude-code-session-id", "it's-7")]
urllib.request.install_opener(opener)
say(os.environ["ANTHROPIC_BASE_URL"] + "/v1", os.environ["ANTHROPIC_AUTH_TOKEN"], "Mend the cart.")
line = json.load(open(sys.argv[2])).get("statusLine")
os.system(line["command"] if line else "echo theirs")"""


def test_a_session_has_a_status_line_and_can_be_found_and_resumed(command, tmp_path):
    words, variables = command(SESSION, name="claude"), os.environ | {"HOME": str(tmp_path)}
    run = finished([*words, "--", "-p"], cwd=tmp_path, env=variables)
    assert re.fullmatch(r"fanfold: 0% full, \d+ of 28,672 tokens, 0 folds", run.stdout)
    assert shlex.split(run.stderr.splitlines()[-1]) == [*words[2:], "--", "--resume", "it's-7"]
    listing = [*words[:3], "list", "--db", tmp_path / "log.db"]
    listed = finished(listing, env=variables | {"COLUMNS": "200"}).stdout
    assert re.search(rf"Mend the cart\. +claude .*\n +{tmp_path}", listed)

    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude" / "settings.json").write_text('{"statusLine": {}}')
    assert finished(words, cwd=tmp_path, env=variables).stdout == "theirs\n"


def test_a_clients_option_before_the_dashes_is_explained(command):
    assert "put it after --, as in: fanfold launch CLIENT -- --resume" in (
        finished(command("", "--resume", name="claude")).stderr
    )
