"""`fanfold import` takes a file whole or not at all, and each message once."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import fanfold
from fanfold import transcripts
from fanfold.cli import main
from support.talk import assistant, text_of, user
from transcripts.files import jsonl

KEY = "sk-live-0123456789"


@pytest.fixture
def bring(store, tmp_path):
    def run(content):
        (file := tmp_path / "in.jsonl").write_text(content)
        return transcripts.add(store.conversation("c"), transcripts.read(file, on_problem=print))

    return run


def talk(tag, count):
    return [(assistant if n % 2 else user)(f"{tag} {n}") for n in range(count)]


@pytest.mark.parametrize("times", [{}, {"at": 1700000000}])
@pytest.mark.parametrize("target", [{"secret": KEY}, {"conversation": "c", "message": 3}])
def test_a_purge_stays_and_a_lookalike_is_new(store, bring, times, target):
    said = [m | times for m in [*talk("a", 2), user(f"The key is {KEY}"), *talk("b", 2)]]
    bring(jsonl(*said))
    store.purge(**target)
    assert bring(jsonl(*said)) == (0, 5)
    said.append(user("The key is sk-live-9876543210", **times))
    assert bring(jsonl(*said)) == (1, 5)
    assert store.conversation("c").messages()[-1].text.endswith("3210")
    assert KEY not in str(store.conversation("c").messages())


def test_a_short_secret_leaves_no_digest_and_still_stays_purged(store, bring):
    bring(file := jsonl(user("My PIN is 4417."), *talk("a", 3)))
    store.purge("4417")
    assert bring(file) == (0, 4)


@pytest.mark.parametrize("length", [2, 6])
def test_any_run_of_a_file_may_grow(store, bring, length):
    runs = [{"messages": [user("Shared."), *talk(run, length)]} for run in "abc"]
    bring(jsonl(*runs))
    for run in runs * 2:
        run["messages"] += talk(f"more {len(store.conversation('c').messages())}", 2)
        assert bring(jsonl(*runs))[0] == 2
    assert bring(jsonl(*runs))[0] == 0


def test_two_imports_at_once_add_each_message_once(store, location, tmp_path):
    (file := tmp_path / "in.jsonl").write_text(jsonl(*talk("a", 300)))

    def run(_):
        with fanfold.open(location) as own:
            return transcripts.add(own.conversation("c"), transcripts.read(file, on_problem=print))

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run, range(2))) == [(0, 300), (300, 0)]


RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "83% used"}


@pytest.mark.parametrize(
    "records",
    [
        [{"type": "message", "message": user(content)} for content in ("Hi", [RESULT])],
        [{"type": "message", "message": user("Hi")}, {"type": "tool", "output": "83% used"}],
        [user("Hi"), {"type": "function_call_output", "output": "83% used"}],
        [user("Hi"), {"role": "model", "parts": [{"text": "83% used"}]}],
        [{"type": "user", "message": user("Hi")}, {"type": "tool_result", "text": "83% used"}],
    ],
)
def test_a_foreign_file_is_refused_and_is_no_success_even_when_forced(tmp_path, records):
    (file := tmp_path / "in.jsonl").write_text(jsonl(*records))
    command = ["import", str(file), "--into", "c", "--db", str(tmp_path / "s.db")]
    refused = CliRunner().invoke(main, command)
    assert (refused.exit_code, (tmp_path / "s.db").exists()) == (1, False)
    forced = refused.output.partition("give ")[2].partition(".")[0].split()
    assert "left out 1 record" in CliRunner().invoke(main, command + forced).output


def test_anthropics_messages_and_other_names_for_times_are_read(store, bring):
    call = {"type": "tool_use", "id": "t", "name": "df", "input": {}}
    said = [user("Disk?", timestamp=1736935200), assistant([call]), user([RESULT])]
    bring(json.dumps({"system": "Be brief.", "messages": said}))
    system, asked, called, answered = store.conversation("c")
    assert (system.text, str(asked.at.date())) == ("Be brief.", "2025-01-15")
    assert (called.tool_calls[0].name, answered.text, answered.call) == ("df", "83% used", 3)


def test_what_has_no_time_is_given_no_date(store, bring):
    chat = store.conversation("c", budget=400)
    bring(jsonl(user("I adopted Rex yesterday."), *talk("Reading", 200)))
    prompt = text_of(chat.prompt("When did I adopt Rex?"))
    assert "Rex yesterday." in prompt
    assert "[" not in prompt
    assert "at" not in json.loads(transcripts.dumps(chat.message(1)))
