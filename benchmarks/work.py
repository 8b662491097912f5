"""Working memory: does the prompt hold what a real run's next step went on to use?

Each transcript is replayed, and the prompt before each of the model's turns is scored once the
history no longer fits. docs/benchmarks.md defines the measures.
"""

import argparse
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import fanfold
from fanfold import Message
from harness import Json, heading, row
from work_needs import BY_SHARE, MEASURES, flat, is_from_a_person, needs_of, runs_in, text_of

Prompts = Iterator[tuple[int, list[Json]]]
"""The position of each reply, and the prompt before it."""


@cache
def _tokenizer() -> Tokenizer:
    # GPT-2's spends a token on each space of indentation, which no coding model's does.
    return Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "tokenizer.json"))


@lru_cache(maxsize=200_000)
def count(text: str) -> int:
    return len(_tokenizer().encode(text, add_special_tokens=False))


def size_of(*messages: Json) -> int:
    return sum(count(Message.of(message).full_text) + 3 for message in messages)


def folded(run: list[Json], budget: int, **settings: Any) -> Prompts:
    with fanfold.open(":memory:") as store:
        system = "You are a coding agent."
        chat = store.conversation("run", budget=budget, system=system, tokenizer=count, **settings)
        for position, message in enumerate(run):
            if message["role"] == "assistant":
                yield position, chat.prompt().messages
            chat.append(message)


def renamed(run: list[Json], budget: int) -> Prompts:
    """From a client whose tools and arguments have names that mean nothing."""

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {key[::-1]: hidden(item) for key, item in value.items()}
        return [hidden(item) for item in value] if isinstance(value, list) else value

    disguised = json.loads(json.dumps(run))
    for call in (call for message in disguised for call in message.get("tool_calls") or ()):
        name, given = call["function"]["name"], json.loads(call["function"]["arguments"])
        call["function"] = {"name": name[::-1], "arguments": json.dumps(hidden(given))}
    return folded(disguised, budget)


def stepped(run: list[Json], budget: int, whole_results: int | None = None) -> Prompts:
    """The latest request and the newest messages, cut to 60% of the budget when it is full."""
    window: list[Json] = []
    request: list[Json] = []
    results = 1

    def prompt() -> list[Json]:
        return [m for m in request if not any(m is shown for shown in window)] + window

    for position, message in enumerate(run):
        if message["role"] == "assistant":
            if whole_results and size_of(*window) > budget:
                old = [i for i, m in enumerate(window) if m["role"] == "tool"][:-whole_results]
                for index in old:
                    window[index] = window[index] | {"content": "[cleared]"}
            if size_of(*prompt()) > budget:
                while window[1:] and (
                    size_of(*prompt()) > budget * 0.6 or window[0]["role"] == "tool"
                ):
                    del window[0]
            yield position, prompt()
            results = len(message.get("tool_calls") or ()) or 1
        window.append(capped(message, budget * 0.4 / (results if message["role"] == "tool" else 1)))
        request = window[-1:] if is_from_a_person(message) else request


def capped(message: Json, tokens: float) -> Json:
    """Without its middle, if it is too long."""
    text = message["content"]
    keep = len(text) // 2
    while keep > 100 and (size := size_of(message)) > tokens:
        keep = int(keep * min(0.9, tokens / size))
        message = message | {"content": f"{text[:keep]}\n...\n{text[-keep:]}"}
    return message


def cliff(run: list[Json], budget: int) -> Prompts:
    from cliffcompaction import config, dialects, engine
    from cliffcompaction.dialects import openai_chat  # noqa: F401

    # It takes four characters for a token, so its threshold is put in those terms.
    scale = engine.estimate_tokens({"messages": run}) / size_of(*run)
    compactor = engine.Engine(config.Config(threshold_tokens=int(budget * scale)))
    for position in (i for i, message in enumerate(run) if message["role"] == "assistant"):
        request = compactor.prepare({"messages": run[:position]}, dialects.openai_chat.DIALECT)
        yield position, request.outgoing_body()["messages"]


WINDOWS: dict[str, Callable[[list[Json], int], Prompts]] = {
    "fanfold, default settings": folded,
    "fanfold, `fill`": partial(folded, layout="fill"),
    "fanfold, tools renamed": renamed,
    "Newest messages, cut to 60% when full": stepped,
    "Old output blanked, the last ten kept": partial(stepped, whole_results=10),
    "CliffCompaction": cliff,
}


class Score:
    def __init__(self) -> None:
        self.got: Counter[str] = Counter()
        self.of: Counter[str] = Counter()

    def add(self, run: list[Json], prompts: Prompts, budget: int) -> None:
        needs, history = needs_of(run), [0, *accumulate(map(size_of, run))]
        previous, previous_position = "", 0
        for position, prompt in prompts:
            text = "".join(f"<{message['role']}>{text_of(message)}" for message in prompt)
            if history[position] > budget:
                self._held(needs[position], flat(text))
                cached = len(os.path.commonprefix([previous, text])) / len(text)  # noqa: RUF071
                self.got["reread"] += round(size_of(*prompt) * (1 - cached))
                self.of["reread"] += min(
                    history[position] - history[previous_position], budget // 2
                )
            previous, previous_position = text, position

    def _held(self, needs: dict[str, set[str]], prompt: str) -> None:
        for measure, texts in needs.items():
            held = [text in prompt for text in texts]
            if measure not in BY_SHARE:
                held = [all(held)] if held else []
            self.got[measure] += sum(held)
            self.of[measure] += len(held)

    def cells(self) -> list[str]:
        shares = (f"{100 * self.got[m] / self.of[m]:.1f}" if self.of[m] else "-" for m in MEASURES)
        return [*shares, f"{self.got['reread'] / max(1, self.of['reread']):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="transcripts of tool work")
    parser.add_argument("--budget", type=int, nargs="+", default=[24576, 8192])
    parser.add_argument("--only", default="", help="a pattern for the rows to run")
    given = parser.parse_args()
    runs = [run for path in given.files for run in runs_in(path)]
    for budget in given.budget:
        heading(f"{budget:,} tokens", *MEASURES, "reread")
        for name in filter(re.compile(given.only).search, WINDOWS):
            score = Score()
            for run in runs:
                score.add(run, WINDOWS[name](run, budget), budget)
            row(name, *score.cells())


if __name__ == "__main__":
    main()
