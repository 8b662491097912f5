"""Does a real model answer better with recall, and what does each layout cost it in time?

`accuracy` puts 60 questions, twelve drawn at random from each LoCoMo chat, to the model with
fanfold's prompt and with BM25's best lines. An answer is right if it matches its pattern in
`cases/answer_keys.tsv`, which a language model wrote from the evidence before any answer was seen.
`speed` takes turns in one chat under each layout.
"""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import pairwise

import fanfold
from fanfold import models
from fanfold.models import Completion, Model, Request
from fanfold.window.tokens import estimate
from harness import CASES, Chat, Json, arguments, heading, read_chats, row, share
from peers import Bm25

SYSTEM = "Answer the question from the conversation, in one short sentence."
TURNS = 6


def answer(model: Model, messages: list[Json]) -> str:
    *_, completion = model.stream(Request(messages))
    assert isinstance(completion, Completion)
    return " ".join(completion.message.text.split())


def lines_of(chat: Chat) -> list[str]:
    return [f"[{m['at'][:10]}] {m['name']}: {m['content']}\n" for m in chat.messages]


def plain_prompt(
    chat: Chat, order: Iterable[int], question: str, model: Model, room: int
) -> list[Json]:
    """As many lines as fit, taken in that order and shown in their own."""
    count, lines, kept = model.profile().tokenizer or estimate, lines_of(chat), []
    for index in order:
        if (room := room - count(lines[index])) < 0:
            break
        kept.append(index)
    history = "".join(lines[index] for index in sorted(kept))
    return [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": f"{history}\n{question}"},
    ]


def accuracy(store: fanfold.Store, chats: list[Chat], model: Model, budget: int, only: str) -> None:
    keys = [
        line.split("\t") for line in (CASES / "answer_keys.tsv").read_text("utf-8").splitlines()
    ]
    right: dict[str, list[bool]] = defaultdict(list)
    for chat in chats:
        ours = store.conversation(
            chat.name, budget=budget, system=SYSTEM, tokenizer=model.profile().tokenizer
        )
        ours.extend(chat.messages)
        bm25, room = Bm25(budget), budget - 60
        bm25.extend(chat.messages)
        asked = [(chat.questions[int(n)]["question"], key) for c, n, key in keys if c == chat.name]
        for question, key in asked:
            best_first = (-bm25.scores(question)).argsort()
            prompts = {
                "fanfold, default": ours.prompt(question).messages,
                "BM25": plain_prompt(chat, best_first, question, model, room),
            }
            for name, prompt in prompts.items():
                if only not in name:
                    continue
                said = answer(model, prompt)
                right[name].append(bool(re.search(key, said, re.IGNORECASE)))
                print(name, right[name][-1], question, said, sep="\t", flush=True)
    heading(f"{budget:,} tokens", "Right")
    for name, outcomes in right.items():
        row(name, f"{sum(outcomes)} of {len(outcomes)} ({share(outcomes)})")


def speed(store: fanfold.Store, chats: list[Chat], model: Model, budget: int) -> None:
    heading(f"{budget:,} tokens, {TURNS} turns", "First token, median", "Prompt", "Cached")
    for layout in ("steady", "fill"):
        ours = store.conversation(
            layout, budget=budget, layout=layout, system=SYSTEM, tokenizer=model.profile().tokenizer
        )
        ours.extend(chats[0].messages)
        waits, usages = [], []
        for question in chats[0].questions[: TURNS + 1]:
            times = [time.perf_counter()]
            note = lambda _, times=times: times.append(time.perf_counter())  # noqa: E731
            usages.append(fanfold.ask(ours, question["question"], model, on_delta=note).usage)
            waits.append(next(later - earlier for earlier, later in pairwise(times)))
        # The first turn finds the cache empty under either layout.
        sent = sum(usage.prompt_tokens or 0 for usage in usages[1:])
        cached = sum(usage.cached_tokens or 0 for usage in usages[1:])
        row(layout, f"{statistics.median(waits[1:]):.1f} s", sent // TURNS, f"{cached / sent:.0%}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("measure", choices=["accuracy", "speed"])
    parser.add_argument("--budget", type=int, default=512)
    parser.add_argument("--only", default="", help="the rows of `accuracy` whose names hold this")
    parser.add_argument("--threads", type=int, help="for the embedded model")
    parser.add_argument("--model", help="[default: the embedded model]")
    given = parser.parse_args()
    with (
        fanfold.open(":memory:") as store,
        models.load(given.model, temperature=0, reply_tokens=48, threads=given.threads) as model,
    ):
        measure = partial(accuracy, only=given.only) if given.measure == "accuracy" else speed
        measure(store, read_chats(given.folder), model, given.budget)


if __name__ == "__main__":
    main()
