"""Working memory: does the prompt hold what a real run's next step went on to use?

Each transcript is replayed, and the prompt before each of the model's turns is scored once the
history no longer fits. The scoring knows nothing of how fanfold reads a tool call.
"""

import argparse
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import fanfold
from fanfold import Message, transcripts
from harness import Json, heading, row
from harness import remembered_count as count

MEASURES = ("edits", "names", "files", "plan", "reuse")
SHORTEST_LINE = 16
# A path, or an identifier with an underscore or an inner capital.
NAME = re.compile(r"[\w.@-]*(?:/[\w.@-]+)+|\b[A-Za-z]\w*(?:_\w+|[a-z][A-Z]\w*)\b")
REPLACED = ("old_string", "oldText", "old_str")
WRITTEN = (*REPLACED, "content", "file_text", "edits", "new_str")
REFUSED = re.compile(
    r"(?i)\W*(?:observation:\s*)?(?:error|<tool_use_error|the user doesn't|could not)"
)


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def arguments_of(message: Message) -> list[Json]:
    return [json.loads(call.arguments) for call in message.tool_calls]


def text_of(message: Message) -> str:
    return "\n".join([message.text, *strings(arguments_of(message))])


def size_of(message: Message) -> int:
    return count(message.full_text) + 6


class Stepped:
    """The newest messages, cut to 60% of the budget when they no longer fit."""

    def __init__(self, budget: int) -> None:
        self.budget, self.messages = budget, list[Message]()

    def append(self, message: Message) -> None:
        self.messages.append(message)

    def make_room(self) -> None:
        size = sum(map(size_of, self.messages))
        last = max(i for i, message in enumerate(self.messages) if message.role != "tool")
        while last and (size > self.budget * 0.6 or self.messages[0].role == "tool"):
            size, last = size - size_of(self.messages.pop(0)), last - 1

    def prompt(self) -> list[Message]:
        if sum(map(size_of, self.messages)) > self.budget:
            self.make_room()
        if (excess := sum(map(size_of, self.messages)) - self.budget) > 0:
            longest = max(self.messages, key=lambda message: len(message.text))
            kept = int(len(longest.text) * max(0, 1 - excess / size_of(longest)))
            self.messages[self.messages.index(longest)] = replace(
                longest, content=longest.text[:kept]
            )
        return list(self.messages)


class Blanked(Stepped):
    """When it is full, all tool output but the last ten is blanked, and then it is cut."""

    def make_room(self) -> None:
        results = [i for i, message in enumerate(self.messages) if message.role == "tool"]
        for i in results[:-10]:
            self.messages[i] = replace(self.messages[i], content="[output removed]")
        if sum(map(size_of, self.messages)) > self.budget * 0.6:
            super().make_room()


class Folded:
    def __init__(self, store: fanfold.Store, budget: int, layout: str | None) -> None:
        name = str(len(store.conversations()))
        self.chat = store.conversation(name, budget=budget, layout=layout, tokenizer=count)
        self.append = self.chat.append

    def prompt(self) -> list[Message]:
        return [Message.parse(message) for message in self.chat.prompt().messages]


def disguised(message: Message) -> Message:
    """The same message from a client whose tools and arguments have names that mean nothing."""

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {key[::-1]: hidden(item) for key, item in value.items()}
        return [hidden(item) for item in value] if isinstance(value, list) else value

    shaped = message.as_openai()
    for call in shaped.get("tool_calls") or ():
        name, written = call["function"]["name"], json.loads(call["function"]["arguments"])
        call["function"] = {"name": name[::-1], "arguments": json.dumps(hidden(written))}
    return Message.parse(shaped, message.at)


def replay(
    run: list[Message], budget: int, window: Any, *, unknown: bool
) -> Iterator[tuple[str, float, int]]:
    """Each score of each turn, with its weight."""
    history, total, previous = "", 0, ""
    changed, plan, waiting = set[str](), list[str](), dict[str, Json]()
    for message in run:
        calls = arguments_of(message)
        if message.role == "assistant" and history:
            prompt = "\n".join(map(text_of, window.prompt()))
            if total > budget:
                edits = [edit for call in calls for edit in call.get("edits") or [call]]
                replaced = "\n".join(edit.get(key) or "" for edit in edits for key in REPLACED)
                lines = {line.strip() for line in replaced.split("\n")}
                needs = {
                    "edits": {line for line in lines if len(line) >= SHORTEST_LINE},
                    "names": {name for text in strings(calls) for name in NAME.findall(text)},
                    "plan": plan,
                }
                for measure, needed in needs.items():
                    if known := [text for text in needed if text in history]:
                        yield measure, all(text in prompt for text in known), 1
                if changed:
                    yield "files", sum(path in prompt for path in changed) / len(changed), 1
                same = os.path.commonprefix([previous, prompt])  # noqa: RUF071
                yield "reuse", len(same) / len(prompt), len(prompt)
            previous = prompt
        waiting |= {call.id: made for call, made in zip(message.tool_calls, calls, strict=True)}
        made = waiting.pop(message.tool_call_id or "", {})
        if made.keys() & WRITTEN and not REFUSED.match(message.text):
            changed.add(made.get("path") or made["file_path"])
        plan = [item["content"] for item in made["todos"]] if "todos" in made else plan
        history, total = f"{history}\n{text_of(message)}", total + size_of(message)
        window.append(disguised(message) if unknown else message)


def percent(weighed: list[list[float]]) -> str:
    return f"{100 * fmean(*zip(*weighed, strict=True)):.1f}" if weighed else "-"


def runs_in(path: Path) -> Iterator[list[Message]]:
    several = path.suffix == ".json" and len(json.loads(path.read_bytes()))
    for pick in map(str, range(1, several + 1)) if several else [None]:
        yield list(transcripts.read(path, pick=pick, on_problem=lambda problem: None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="transcripts of tool work")
    parser.add_argument("--budget", type=int, nargs="+", default=[30720, 8192])
    parser.add_argument("--only", default="", help="a pattern for the rows to run")
    given = parser.parse_args()
    runs = [run for path in given.files for run in runs_in(path)]
    with fanfold.open(":memory:") as store:
        windows: dict[str, Callable[[int], Any]] = {
            "fanfold, default settings": lambda budget: Folded(store, budget, None),
            "Newest messages, cut to 60% when full": Stepped,
            "Old tool output blanked, the last ten kept": Blanked,
            "fanfold, `fill`": lambda budget: Folded(store, budget, "fill"),
            "fanfold, unknown tools": lambda budget: Folded(store, budget, None),
        }
        for budget in given.budget:
            heading(f"{budget:,} tokens", *MEASURES)
            for name in filter(re.compile(given.only).search, windows):
                scores = defaultdict(list)
                for run in runs:
                    window, unknown = windows[name](budget), "unknown" in name
                    for measure, *weighed in replay(run, budget, window, unknown=unknown):
                        scores[measure].append(weighed)
                row(name, *(percent(scores[measure]) for measure in MEASURES))
            row("Turns scored", *(len(scores[measure]) for measure in MEASURES))


if __name__ == "__main__":
    main()
