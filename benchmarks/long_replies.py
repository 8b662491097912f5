"""Make chats in which each message gets a page in reply, for `evidence.py` to run on.

The person's side is in `cases/long`, written and labelled by a language model. Each reply restates
the request, and goes on with the most similar sentences of that chat and of others. So it uses the
right words while it holds none of the evidence whole, which is the hard part of real assistant
chats. The first two chats were used for tuning, and the last two were not.
"""

import argparse
import json
import random
import re
from functools import cache
from pathlib import Path

from fanfold.store import terms
from harness import CASES, Chat, read_chats, written_chat

_LINES = (14, 40)
_RECAPS = 0.25
"""The share of a reply's lines that go back over its own chat."""
_TO_YOU = {"i": "you", "i'm": "you're", "i've": "you've", "i'd": "you'd", "my": "your", "me": "you"}


def sentences(text: str) -> list[str]:
    turned = re.sub(r"[A-Za-z']+", lambda word: _TO_YOU.get(word[0].lower(), word[0]), text)
    found = re.split(r"(?<=[.!?])\s+|\n", turned)
    return [line.strip() for line in found if len(line) > 30 and not line.endswith("?")]


@cache
def terms_of(text: str) -> set[str]:
    return set(terms(text))


def nearest(text: str, lines: list[str], most: int) -> list[str]:
    return sorted(lines, key=lambda line: -len(terms_of(text) & terms_of(line)) / len(line) ** 0.5)[
        :most
    ]


def with_replies(chat: Chat, stock: list[str]) -> Chat:
    chance, messages, earlier = random.Random(chat.name), [], []
    for message in chat.messages:
        text, length = message["content"], chance.randint(*_LINES)
        recaps = nearest(text, earlier, int(length * _RECAPS))
        lines = [*recaps, *nearest(text, stock, length - len(recaps))]
        chance.shuffle(lines)
        steps = (f"{number}. {line}" for number, line in enumerate(lines, start=1))
        reply = "\n".join(
            [f"I see: {' '.join(sentences(text)[:2])} Here is how I would do it.", *steps]
        )
        messages += [message, {"role": "assistant", "content": reply, "at": message["at"]}]
        earlier += sentences(text)
    questions = [q | {"evidence": [2 * line for line in q["evidence"]]} for q in chat.questions]
    return Chat(chat.name, messages, questions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("into", type=Path, help="a folder for the folders `tuned` and `held-out`")
    given = parser.parse_args()
    said = (message for chat in read_chats(CASES / "chats") for message in chat.messages)
    stock = [line for m in said if m["role"] == "assistant" for line in sentences(m["content"])]
    for number, path in enumerate(sorted((CASES / "long").glob("*.txt"))):
        chat = with_replies(written_chat(path), [re.sub(r"^\d+\. ", "", line) for line in stock])
        folder = given.into / ("tuned" if number < 2 else "held-out")
        folder.mkdir(parents=True, exist_ok=True)
        for part, records in (("messages", chat.messages), ("questions", chat.questions)):
            text = "".join(json.dumps(record) + "\n" for record in records)
            (folder / f"{chat.name}.{part}.jsonl").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
