"""Does a turn stay cheap as the log grows? A turn is one append and then a prompt with recall.

The log is made of the chats' sentences, shuffled into messages that are all different, with a rare
word in each so that the vocabulary keeps growing too. Turns at each size are timed in a fresh
process, with GPT-2's tokenizer. The import uses the built-in estimate, as `fanfold import` does.
"""

import multiprocessing
import random
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import fanfold
from harness import Chat, Json, arguments, count, heading, read_chats, row

BUDGET = 2048
TURNS = 100


def invented(chats: list[Chat]) -> Iterator[Json]:
    rng, at = random.Random(0), datetime(2020, 1, 1, tzinfo=UTC)
    said = [message for chat in chats for message in chat.messages]
    sentences = [s for message in said for s in re.split(r"(?<=[.!?]) ", message["content"])]
    while True:
        at += timedelta(minutes=2)
        for role in ("user", "assistant"):
            text = " ".join(rng.choices(sentences, k=3))
            yield {"role": role, "content": f"{text} (ref {rng.randrange(100_000):x})", "at": at}


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's other figure is inherited from the parent process.
        return int(re.findall(r"VmHWM:\s+(\d+)", status.read_text())[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def median_ms(step: Callable[[str], object], questions: list[str]) -> float:
    times = []
    for question in questions:
        started = time.perf_counter()
        step(question)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def grow(folder: Path, path: Path, start: int, end: int) -> tuple[float, int, float]:
    """Import more messages. Gives the seconds that took, their bytes, and the peak of memory."""
    messages, size = invented(read_chats(folder)), 0
    next(islice(messages, start, start), None)

    def weighed() -> Iterator[Json]:
        nonlocal size
        for message in islice(messages, end - start):
            size += len(message["content"].encode())
            yield message

    with fanfold.open(path) as store:
        started = time.perf_counter()
        store.conversation("c", budget=BUDGET).extend(weighed())
        return time.perf_counter() - started, size, peak_megabytes()


def take_turns(path: Path, remarks: list[str], questions: list[str]) -> tuple[float, ...]:
    """Gives the milliseconds to open, for a remark and for a question, and the peak of memory."""
    open_store = fanfold.open
    started = time.perf_counter()
    with open_store(path) as store:
        store.conversation("c").prompt()
        opened = (time.perf_counter() - started) * 1000
        chat = store.conversation("c", tokenizer=count)

        def turn(question: str) -> None:
            chat.append(question)
            chat.prompt()

        return opened, median_ms(turn, remarks), median_ms(turn, questions), peak_megabytes()


def trim(folder: Path, size: int, questions: list[str]) -> float:
    from langchain_core.messages import HumanMessage, convert_to_messages, trim_messages

    said = islice(invented(read_chats(folder)), size)
    history = convert_to_messages([(m["role"], m["content"]) for m in said])

    def turn(question: str) -> None:
        history.append(HumanMessage(question))
        trim_messages(history, max_tokens=BUDGET, token_counter="approximate")  # Its fastest.

    return median_ms(turn, questions[:9])


def apart(function: Callable[..., Any], *given: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, given)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    given = parser.parse_args()
    asked = [q["question"] for chat in read_chats(given.folder) for q in chat.questions]
    said = [m["content"] for chat in read_chats(given.folder) for m in chat.messages]
    rng = random.Random(0)

    heading(
        "Messages",
        "Ordinary turn",
        "Question",
        "`trim_messages`",
        "Open",
        "Memory",
        "Import",
        "Disk",
    )
    with tempfile.TemporaryDirectory() as folder:
        path, held, text = Path(folder, "store.db"), 0, 0
        for size in given.sizes:
            questions = rng.sample(asked, TURNS)
            seconds, added, importing = apart(grow, given.folder, path, held, size)
            rate, held, text = (size - held) / seconds, size, text + added
            disk = path.stat().st_size / text
            opened, turn, question, talking = apart(
                take_turns, path, rng.sample(said, TURNS), questions
            )
            theirs = apart(trim, given.folder, size, questions) if size <= 10**5 else None
            row(
                f"{size:,}",
                f"{turn:.1f} ms",
                f"{question:.1f} ms",
                f"{theirs:.1f} ms ({theirs / turn:.1f}x, {theirs / question:.1f}x)"
                if theirs
                else "",
                f"{opened:.0f} ms",
                f"{max(importing, talking):.0f} MB",
                f"{rate:,.0f}/s",
                f"{disk:.1f}x",
            )


if __name__ == "__main__":
    main()
