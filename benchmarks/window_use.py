"""How much of a model's window the work gets, beside a real client's system prompt and tools.

    python benchmarks/clients.py claude --window 65536 --windows 0.1 --keep FOLDER
    python benchmarks/window_use.py FOLDER/claude/requests.json RUNS...

The first window is large so that the tools are captured whole.

Real runs are replayed through the proxy with that client's fixed prompt. The model is a script that
repeats each run's replies. Its server counts with SmolLM3's tokenizer and has no route for that. It
refuses any request that leaves no room for its reply. Only steps whose history is longer than the
window are averaged.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fanfold
from harness import Json, heading, row
from support.fake_servers import FakeOpenAI
from support.proxied import complete, proxied
from work import count, size_of
from work_needs import runs_in

REPLY_SHARE = 8


class Replayer(FakeOpenAI):
    def __init__(self, window: int) -> None:
        super().__init__(window=window)
        self.routes["GET /v1/models"] = {"data": [{"id": "test", "context_length": window}]}
        self.reply: Json = {}
        self.work = self.largest = self.refused = 0

    def _chat(self, call):
        self.calls.clear()
        system, *said = call.body["messages"]
        self.work = size_of(*said)
        size = self.work + size_of(system) + count(json.dumps(call.body["tools"]))
        if size + call.body["max_tokens"] > self.window:
            self.refused += 1
            return self.overflow(size)
        self.largest = max(self.largest, size)
        choice = {"message": self.reply, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": size, "completion_tokens": 1}}


def replay(run: list[Json], first: Json, window: int, totals: Counter[str]) -> list[int]:
    """The tokens of work at each step. Each run has a new store, so nothing is known before."""
    history, work = [0, *accumulate(map(size_of, run))], []
    fields = {"tools": first["tools"], "max_tokens": window // REPLY_SHARE}
    with (
        tempfile.TemporaryDirectory() as folder,
        fanfold.open(Path(folder, "log.db")) as store,
        Replayer(window) as model,
        proxied(store, model) as client,
    ):
        for position, message in enumerate(run):
            if message["role"] != "assistant" or run[position - 1]["role"] == "assistant":
                continue
            model.reply = message
            answer = complete(client, [first["messages"][0], *run[:position]], **fields)
            totals.update(requests=1, failed=answer.status_code != 200)
            work += [model.work] * (history[position] > window)
    totals["refused"] += model.refused
    totals["largest"] = max(totals["largest"], model.largest)
    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("requests", type=Path, help="as benchmarks/clients.py keeps them")
    parser.add_argument("files", type=Path, nargs="+", help="transcripts of tool work")
    parser.add_argument("--window", type=int, nargs="+", default=[32768, 16384])
    given = parser.parse_args()
    first = next(body for body in json.loads(given.requests.read_text()) if body.get("tools"))
    runs = [run for path in given.files for run in runs_in(path)]
    heading("Window", "Work, on average", "Largest prompt", "Requests", "Refused", "Failed")
    for window in given.window:
        totals = Counter[str]()
        work = [tokens for run in runs for tokens in replay(run, first, window, totals)]
        cells = (
            round(mean(work)),
            *map(totals.__getitem__, ("largest", "requests", "refused", "failed")),
        )
        row(f"{window:,}", *(f"{cell:,}" for cell in cells))


if __name__ == "__main__":
    main()
