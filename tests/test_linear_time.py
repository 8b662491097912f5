"""Whatever meets outside text takes linear time, so that no text can hold up a server.

Each case is run at two sizes, and only processor time is counted.
"""

import json
import time
from collections import deque

import pytest

import fanfold
from support.patterns import AWKWARD, awkward_texts, patterns
from support.talk import assistant, calls, result, user

TIMES = 8
"""The larger size over the smaller. What is quadratic takes 64 times as long."""


def is_linear(run, size, too_quick_to_tell):
    def seconds(size):
        started = time.thread_time()
        run(size)
        return time.thread_time() - started

    for _ in range(3):  # One measurement may be disturbed.
        large = seconds(size * TIMES)
        if large < too_quick_to_tell or large < seconds(size) * TIMES * 3:
            return True
    return False


def test_every_pattern():
    def scanning(pattern, is_anchored, opening, piece):
        def run(size):
            text = f"{opening}{piece * (size // len(piece))}\0"
            text = text.encode() if isinstance(pattern.pattern, bytes) else text
            return pattern.fullmatch(text) if is_anchored else deque(pattern.finditer(text), 0)

        return run

    found, slow = patterns(), {}
    for where, pattern, is_anchored in found:
        for text in awkward_texts(pattern):
            if not is_linear(scanning(pattern, is_anchored, *text), 1500, 0.003):
                slow[where] = text
                break
    assert slow == {}
    assert len(found) > 200


@pytest.mark.parametrize("kind", AWKWARD)
def test_such_text_in_every_place_of_a_conversation(kind, caplog):
    def converse(size):
        text = f"{size} " + AWKWARD[kind] * (size // len(AWKWARD[kind]))
        command = json.dumps({"command": f"python - <<'EOF'\n{text}\nEOF\n{text}"})
        read = {"name": "Read", "arguments": '{"file_path": "a.txt"}'}
        edit = json.dumps({"file_path": "a.txt", "old_string": text[:40], "new_string": text})
        history = [user(text), assistant(text), user(f"Observation: {text}")]
        history += [calls("a", arguments=command), result("a", text)]
        for name, function in {"b": read, "c": {"name": "Edit", "arguments": edit}}.items():
            call = {"id": name, "type": "function", "function": function}
            history += [assistant(None, tool_calls=[call]), result(name, text)]
        for step in range(8):
            history += [calls(str(step)), result(str(step), f"a line of output {step}\n" * 60)]
        chat = store.conversation(f"c{len(store.conversations())}", budget=3000)
        fanfold.sync(chat, [*history, user(f"What was that? {text}")])
        assert chat.prompt().abridged
        chat.search(text)

    with fanfold.open(":memory:") as store:
        converse(100)  # Loads what is loaded once.
        assert is_linear(converse, 10_000, 0.5)
