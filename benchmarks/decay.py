"""Does evidence fade as folds pile up? The same questions are asked after 1, 3, 10 and 100.

They are those whose evidence was said before the first fold. When a chat runs out of messages, it
goes on with those of the other chats.
"""

from collections import defaultdict
from itertools import chain

import fanfold
from fanfold import models
from harness import arguments, heading, read_chats, row, share
from peers import Memory, Ours, peers

FOLDS = (1, 3, 10, 100)
BUDGET = 2048

Results = dict[str, dict[int, list[bool]]]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--summariser", help="a model for the peer that summarises")
    given = parser.parse_args()
    summariser = models.load(given.summariser, temperature=0) if given.summariser else None

    chats = read_chats(given.folder)
    found: Results = defaultdict(lambda: defaultdict(list))
    with fanfold.open(":memory:") as store:
        for chat in chats:
            steady = Ours(store, BUDGET)
            others: dict[str, Memory] = {"fanfold, `fill`": Ours(store, BUDGET, layout="fill")}
            others |= peers(BUDGET, summariser)
            talk = chain(chat.messages, *(other.messages for other in chats if other is not chat))
            questions = None
            for folds in FOLDS:
                said = []
                while steady.chat.status().folds < folds:
                    said.append(next(talk))
                    steady.extend(said[-1:])
                if questions is None:
                    questions = [q for q in chat.questions if max(q["evidence"]) < len(said)]
                if folds == FOLDS[-1]:  # The model would have to read for a quarter of an hour.
                    others.pop("Repeated summarising", None)
                for memory in others.values():
                    memory.extend(said)
                for name, memory in {"fanfold, `steady`": steady, **others}.items():
                    found[name][folds] += (
                        chat.has_evidence(q, memory.prompt(q["question"])) for q in questions
                    )

    heading("Folds", *FOLDS)
    for name, by_folds in found.items():
        row(name, *(share(by_folds[folds]) if folds in by_folds else "" for folds in FOLDS))
    print(f"\n{len(found['BM25'][1])} questions")


if __name__ == "__main__":
    main()
