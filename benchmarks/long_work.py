"""Does a step of tool work cost the same after 20,000 steps and 1,000 changed files?

The steps are scripted: each round reads a file, edits it, searches and runs its tests. A step is
the prompt, the call and its result, through the library, with the built-in estimate of tokens.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice

import fanfold
from harness import Json, heading, row
from scale import peak_megabytes


def steps(files: int) -> Iterator[tuple[str, Json, str]]:
    for number in count():
        path = f"shop/part_{number % files}.py"
        lines = [f"    total_{number}_{k} = price_of(item, {k})" for k in range(40)]
        yield "read", {"path": path}, "\n".join(lines)
        yield "edit", {"path": path, "old": lines[9], "new": f"{lines[9]} + 1"}, "Edited."
        yield "grep", {"pattern": f"total_{number}_9"}, f"{path}:10:{lines[9]} + 1"
        yield "bash", {"command": f"pytest -q tests/test_{number % files}.py"}, "3 passed in 0.1s"


def timed(chat: fanfold.Conversation, tool: str, arguments: Json, output: str) -> float:
    started = time.perf_counter()
    chat.prompt()
    call = {"id": "c", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    chat.append({"role": "assistant", "content": f"Now I {tool}.", "tool_calls": [call]})
    chat.append({"role": "tool", "tool_call_id": "c", "content": output})
    return (time.perf_counter() - started) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--budget", type=int, default=24576)
    given = parser.parse_args()
    coming, part = steps(given.files), given.steps // 5
    heading("Steps", "Median ms", "Mean ms, with folds", "Slowest ms", "Peak MB", "Reopening, ms")
    with tempfile.TemporaryDirectory() as folder, fanfold.open(f"{folder}/work.db") as store:
        chat = store.conversation("work", budget=given.budget)
        chat.append("Add one to every ninth total.")
        for done in range(part, given.steps + 1, part):
            times = [timed(chat, *step) for step in islice(coming, part)]
            started = time.perf_counter()
            with fanfold.open(f"{folder}/work.db") as again:
                again.conversation("work").prompt()
            reopening = (time.perf_counter() - started) * 1000
            figures = statistics.median(times), statistics.fmean(times), max(times)
            row(f"{done:,}", *(f"{each:.1f}" for each in (*figures, peak_megabytes(), reopening)))


if __name__ == "__main__":
    main()
