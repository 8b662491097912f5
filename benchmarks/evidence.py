"""For what share of questions is every evidence message in the prompt, word for word?"""

from collections import defaultdict

import fanfold
from fanfold import models
from harness import arguments, heading, read_chats, row, share
from peers import Memory, Ours, peers


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--budget", type=int, default=2048)
    parser.add_argument("--layout", choices=["fill", "steady"], default="fill")
    parser.add_argument("--db", default=":memory:", help="an empty store, such as a PostgreSQL URL")
    parser.add_argument("--summariser", help="a model for the peer that summarises")
    parser.add_argument("--alone", action="store_true", help="fanfold with no model, and no peers")
    given = parser.parse_args()
    summariser = models.load(given.summariser, temperature=0) if given.summariser else None

    found: dict[str, list[tuple[bool, int]]] = defaultdict(list)
    fullness: dict[str, list[float]] = defaultdict(list)
    with fanfold.open(given.db) as store:
        for chat in read_chats(given.folder):
            memories: dict[str, Memory] = {
                "fanfold": Ours(store, given.budget, layout=given.layout)
            }
            if not given.alone:
                memories["fanfold, `semantic`"] = Ours(
                    store, given.budget, layout=given.layout, semantic=True
                )
                memories |= peers(given.budget, summariser)
            for name, memory in memories.items():
                memory.extend(chat.messages)
                for question in chat.questions:
                    present = chat.has_evidence(question, memory.prompt(question["question"]))
                    found[name].append((present, len(question["evidence"])))
                fullness[name] += getattr(memory, "fullness", [])

    heading(
        f"{given.budget:,} tokens, {given.layout}", "Evidence", "One message", "Several", "Full"
    )
    for name, outcomes in found.items():
        row(
            name,
            share([present for present, _ in outcomes]),
            share([present for present, needed in outcomes if needed == 1]),
            share([present for present, needed in outcomes if needed > 1]),
            share(fullness[name]) if fullness[name] else "",
        )
    print(f"\n{len(found['fanfold'])} questions")


if __name__ == "__main__":
    main()
