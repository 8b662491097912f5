"""The library's speed, beside another checkout's.

    python benchmarks/library_speed.py CHATS TRANSCRIPT --against CHECKOUT

CHATS is a folder of talk with questions, and TRANSCRIPT is tool work. Each checkout runs in its own
process, on a SQLite file with default settings and a scripted model. They take turns, and each
figure is the median over the rounds. Only documented names are used, so any release can run this.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import fanfold
from fanfold import transcripts
from fanfold.models import ScriptedModel
from harness import heading, read_chats, row

ROUNDS, TURNS, WARM = 5, 150, 10
TALK_WINDOW, WORK_WINDOW = 8192, 32_768


@contextmanager
def timed(times):
    start = time.perf_counter()
    yield
    times.append((time.perf_counter() - start) * 1000)


def an_import(store, chats, work):
    store.conversation("warm").extend(chats[0].messages[:100])
    times = []
    with timed(times):
        store.conversation("import").extend(m for chat in chats for m in chat.messages)
    return times[0]


def a_turn(store, chats, work):
    said = [message["content"] for message in chats[-1].messages]
    chat = store.conversation("turn")
    chat.extend(chats[-1].messages[: -2 * TURNS])
    model, times = ScriptedModel(said[1 - 2 * TURNS :: 2], window=TALK_WINDOW), []
    for text in said[-2 * TURNS :: 2]:
        with timed(times):
            fanfold.ask(chat, text, model)
    return statistics.mean(times[WARM:])


def a_question(store, chats, work):
    chat = store.conversation("question")
    chat.extend(chats[-1].messages)
    times = []
    for question in chats[-1].questions[:TURNS]:
        with timed(times):
            assert chat.prompt(question["question"]).messages
    return statistics.mean(times[WARM:])


def a_coding_step(store, chats, work):
    replies = [message for message in work if message["role"] == "assistant"]
    chat, model = store.conversation("work"), ScriptedModel(replies, window=WORK_WINDOW)
    times, waiting = [], []
    for message in work:
        if message["role"] != "assistant":
            waiting.append(message)
            continue
        with timed(times):
            for said in waiting:
                chat.append(said)
            fanfold.ask(chat, None, model)
        waiting = []
    return statistics.mean(times[WARM:])


MEASURES = {
    "Import": an_import,
    "A turn": a_turn,
    "A question": a_question,
    "A coding step": a_coding_step,
}


def measured(options):
    chats = read_chats(options.chats)
    read = transcripts.read(options.transcript, on_problem=lambda problem: None)
    work = [message.as_openai() for message in read if message.full_text.strip()]
    with tempfile.TemporaryDirectory() as folder, fanfold.open(f"{folder}/log.db") as store:
        return MEASURES[options.only](store, chats, work)


def in_checkout(checkout, name):
    command = [sys.executable, *sys.argv, "--only", name]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chats", type=Path)
    parser.add_argument("transcript", type=Path)
    parser.add_argument("--against", type=Path, help="the folder of another checkout")
    parser.add_argument("--only", choices=MEASURES, help="print this one's milliseconds, once")
    options = parser.parse_args()
    if options.only:
        print(measured(options))
        return
    checkouts = [Path(__file__).parent.parent, options.against]
    heading("Measure", "This checkout", "The other", "Times as fast")
    for name in MEASURES:
        rounds = [[in_checkout(checkout, name) for checkout in checkouts] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{ours:.2f} ms", f"{theirs:.2f} ms", f"{theirs / ours:.2f}")


if __name__ == "__main__":
    main()
