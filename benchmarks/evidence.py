"""For what share of questions is every evidence message in the prompt, word for word?"""

from collections import defaultdict

import fanfold
from fanfold import models
from harness import arguments, heading, read_chats, row, share
from peers import Memory, Ours, peers


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--budget", type=int, default=2048)
    parser.add_argument("--db", default=":memory:", help="an empty store, such as a PostgreSQL URL")
    parser.add_argument("--summariser", help="a model for the peer that summarises")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="rows whose names hold one of these"
    )
    given = parser.parse_args()
    summariser = models.load(given.summariser, temperature=0) if given.summariser else None

    found: dict[str, list[tuple[bool, int]]] = defaultdict(list)
    fullness: dict[str, list[float]] = defaultdict(list)
    with fanfold.open(given.db) as store:
        for chat in read_chats(given.folder):
            memories: dict[str, Memory] = {
                "fanfold, default": Ours(store, given.budget),
                "fanfold, `fill`": Ours(store, given.budget, layout="fill"),
                "fanfold, `semantic`": Ours(store, given.budget, semantic=True),
                "fanfold, `semantic` in fill": Ours(
                    store, given.budget, layout="fill", semantic=True
                ),
                **peers(given.budget, summariser),
            }
            for name, memory in memories.items():
                if not any(part in name for part in given.only):
                    continue
                memory.extend(chat.messages)
                for question in chat.questions:
                    present = chat.has_evidence(question, memory.prompt(question["question"]))
                    found[name].append((present, len(question["evidence"])))
                fullness[name] += getattr(memory, "fullness", [])

    heading(f"{given.budget:,} tokens", "Evidence", "One message", "Several", "Full")
    for name, outcomes in found.items():
        row(
            name,
            share([present for present, _ in outcomes]),
            share([present for present, needed in outcomes if needed == 1]),
            share([present for present, needed in outcomes if needed > 1]),
            share(fullness[name]) if fullness[name] else "",
        )
    print(f"\n{len(outcomes)} questions")


if __name__ == "__main__":
    main()
