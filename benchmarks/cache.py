"""How much of each prompt could a prefix cache reuse, over a long agent run?

A prompt is built before each of the model's turns, and compared as text with the one before.
"""

import argparse
import json
import os
from itertools import pairwise

from langchain_core.messages import convert_to_messages, trim_messages

import fanfold
from fanfold import transcripts
from harness import Json, heading, row, share
from harness import remembered_count as count


def as_text(messages: list[Json]) -> str:
    return "".join(
        f"<{m['role']}>{m['content'] or ''}{json.dumps(m.get('tool_calls') or '')}"
        for m in messages
    )


def reusable(prompts: list[str]) -> str:
    same = sum(len(os.path.commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    return f"{same / sum(map(len, prompts)):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcript")
    parser.add_argument("--budget", type=int, default=30_720)
    given = parser.parse_args()
    messages = list(transcripts.read(given.transcript, on_problem=print))
    turns = [index for index, message in enumerate(messages) if message.role == "assistant"]

    heading(f"{len(turns)} prompts at {given.budget:,}", "Reusable", "Full")
    with fanfold.open(":memory:") as store:
        chat = store.conversation("c", budget=given.budget, tokenizer=count)
        prompts, fullness = [], []
        for start, end in pairwise([0, *turns]):
            chat.extend(messages[start:end])
            prompt = chat.prompt()
            prompts.append(as_text(prompt.messages))
            fullness.append(prompt.tokens / prompt.budget)
        row("fanfold, `steady`", reusable(prompts), share(fullness))

    history = convert_to_messages([("user", as_text([m.as_openai()])) for m in messages])
    prompts, fullness = [], []
    for end in turns:
        kept = trim_messages(
            history[:end],
            max_tokens=given.budget,
            token_counter=lambda some: sum(count(message.content) for message in some),
        )
        prompts.append("".join(str(message.content) for message in kept))
        fullness.append(sum(count(message.content) for message in kept) / given.budget)
    row("LangChain `trim_messages`", reusable(prompts), share(fullness))


if __name__ == "__main__":
    main()
