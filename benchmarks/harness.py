"""What the memory benchmarks share: the data, the tokenizer and the measure."""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

Json = dict[str, Any]
CASES = Path(__file__).parent / "cases"


@cache
def _gpt2() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))


def count(text: str) -> int:
    return len(_gpt2().encode(text).ids)


remembered_count = lru_cache(maxsize=100_000)(count)


@dataclass
class Chat:
    name: str
    messages: list[Json]
    questions: list[Json]

    def has_evidence(self, question: Json, prompt: str) -> bool:
        """Whether every message that the answer needs is in the prompt, word for word."""
        return all(self.messages[line]["content"] in prompt for line in question["evidence"])


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def read_chats(folder: Path) -> list[Chat]:
    """Each NAME.messages.jsonl with its NAME.questions.jsonl, or the chats in `cases/chats`."""
    if folder.resolve() == (CASES / "chats").resolve():
        return [written_chat(path) for path in sorted(folder.glob("*.txt"))]
    names = sorted(path.name.split(".")[0] for path in folder.glob("*.messages.jsonl"))
    if not names:
        raise SystemExit(f"{folder} holds no NAME.messages.jsonl")
    return [
        Chat(
            name,
            *(read_lines(folder / f"{name}.{part}.jsonl") for part in ("messages", "questions")),
        )
        for name in names
    ]


def written_chat(path: Path) -> Chat:
    """`# TIME` opens a session, `? N TEXT` is a question, and `{N}` marks a message it needs."""
    chat, needed, at = Chat(path.stem, [], []), defaultdict(list), ""
    for line in path.read_text("utf-8").splitlines():
        if line.startswith("# "):
            at = line[2:]
        elif line.startswith("? "):
            _, number, question = line.split(" ", 2)
            chat.questions.append({"question": question, "evidence": needed[number]})
        else:
            name, text, numbers = re.fullmatch(r"(.+?): (.*?)(?: \{([\d, ]+)\})?", line).groups("")
            for number in re.findall(r"\d+", numbers):
                needed[number].append(len(chat.messages))
            who = (
                {"role": name} if name in ("user", "assistant") else {"role": "user", "name": name}
            )
            chat.messages.append({**who, "content": text.replace(r"\n", "\n"), "at": at})
    return chat


def arguments(purpose: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("folder", type=Path, help="of NAME.messages.jsonl and NAME.questions.jsonl")
    return parser


def text_of(messages: Iterable[Json]) -> str:
    return "\n".join(message["content"] for message in messages)


def share(outcomes: Sequence[float]) -> str:
    return f"{sum(outcomes) / len(outcomes):.1%}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: object) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))
