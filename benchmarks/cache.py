"""How much of each prompt could a prefix cache reuse?

A prompt is built before each of the model's turns, and compared as text with the one before. Given
a folder of chats, the second speaker plays the model, and every tenth turn asks about the past.
"""

import argparse
import json
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import fanfold
from fanfold import transcripts
from harness import Chat, Json, heading, read_chats, row, share
from harness import remembered_count as count

ONE_QUESTION_IN = 10


def as_text(messages: list[Json]) -> str:
    return "".join(
        f"<{m['role']}>{m['content'] or ''}{json.dumps(m.get('tool_calls') or '')}"
        for m in messages
    )


def with_questions(chat: Chat) -> Iterator[Json]:
    waiting, turns = list(chat.questions), 0
    for line, message in enumerate(chat.messages):
        is_reply = message["name"] != chat.messages[0]["name"]
        yield message | {"role": "assistant" if is_reply else "user"}
        turns += is_reply
        answerable = [q for q in waiting if max(q["evidence"]) < line]
        if is_reply and answerable and turns % (ONE_QUESTION_IN - 1) == 0:
            waiting.remove(answerable[0])
            yield {"role": "user", "content": answerable[0]["question"], "at": message["at"]}
            yield {"role": "assistant", "content": "As you told me.", "at": message["at"]}


def turns_of(messages: list[Json]) -> list[int]:
    return [index for index, message in enumerate(messages) if message["role"] == "assistant"]


def ours(messages: list[Json], budget: int) -> Iterator[tuple[str, int]]:
    with fanfold.open(":memory:") as store:
        chat = store.conversation("c", budget=budget, tokenizer=count)
        for start, end in pairwise([0, *turns_of(messages)]):
            chat.extend(messages[start:end])
            prompt = chat.prompt()
            yield as_text(prompt.messages), prompt.tokens


def cut(messages: list[Json], budget: int, down_to: float) -> Iterator[tuple[str, int]]:
    """The newest messages only. Cutting down to the whole budget is what `trim_messages` does."""
    sizes, start = [count(as_text([message])) for message in messages], 0
    for end in turns_of(messages):
        if sum(sizes[start:end]) > budget:
            while sum(sizes[start:end]) > budget * down_to:
                start += 1
        yield as_text(messages[start:end]), sum(sizes[start:end])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a transcript, or a folder of chats")
    parser.add_argument("--budget", type=int, default=8192)
    given = parser.parse_args()
    if given.source.is_dir():
        logs = [list(with_questions(chat)) for chat in read_chats(given.source)]
    else:
        logs = [[m.as_openai() for m in transcripts.read(given.source, on_problem=print)]]
    ways = {
        "fanfold, default": ours,
        "A window cut by half when it fills": lambda log, budget: cut(log, budget, 0.5),
        "A sliding window": lambda log, budget: cut(log, budget, 1),
    }
    heading(f"{given.budget:,} tokens", "Reusable", "Once the log has outgrown it", "Full")
    for name, way in ways.items():
        turns = []  # Characters reused and sent, the fullness, and whether the log still fits.
        for log in logs:
            prompts = pairwise(way(log, given.budget))
            whole = cut(log, 10**9, 1)
            for ((last, _), (text, tokens)), (_, size) in zip(prompts, whole, strict=False):
                same = len(os.path.commonprefix([last, text]))  # noqa: RUF071
                turns.append((same, len(text), tokens / given.budget, size <= given.budget))
        late = [turn for turn in turns if not turn[3]] or turns
        reuse = (sum(t[0] for t in some) / sum(t[1] for t in some) for some in (turns, late))
        row(name, *(f"{part:.1%}" for part in reuse), share([turn[2] for turn in turns]))


if __name__ == "__main__":
    main()
