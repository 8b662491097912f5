"""Do standing instructions survive 500 messages, and does a corrected value ever stand alone?

The cases were written and labelled by a language model. Nothing is fitted to `held_out.json` or
`languages.json`, but neither is blind: the misses of the first have been read, and the second is by
the model that wrote the cues. `blind.json` and `unseen.json` were written apart from the code, and
their misses have not been read. The talk in between is taken from the chats given.
"""

import json
import random
from collections import defaultdict
from itertools import cycle, islice

import fanfold
from harness import CASES, Json, arguments, heading, read_chats, row, share, text_of
from peers import Bm25, Memory, Ours, TrimMessages, peers

BUDGET = 2048
UNRELATED = "What is the capital of Australia?"
TOGETHER = 10  # Cases in one conversation, where they compete for room and for attention.


def memories(store: fanfold.Store, everyone: bool) -> dict[str, Memory]:
    ours = {f"fanfold, `{way}`": Ours(store, BUDGET, layout=way) for way in ("steady", "fill")}
    quick = {"LangChain `trim_messages`": TrimMessages(BUDGET), "BM25": Bm25(BUDGET)}
    return ours | (peers(BUDGET) if everyone else quick)


def other_languages() -> None:
    """Each rule and fact alone, under 300 messages that are about nothing."""
    talk = [
        {"role": role, "content": f"Boat {number} came in at {number % 24}:00."}
        for number in range(150)
        for role in ("assistant", "user")
    ]
    heading("Language", "Rules kept", "Look-alikes taken for rules", "Fact recalled")
    with fanfold.open(":memory:") as store:
        for language, cases in json.loads((CASES / "languages.json").read_text("utf-8")).items():
            rules, others = cases["directives"], cases["not_directives"]
            chat = store.conversation(language, budget=BUDGET * 2)
            chat.extend([*rules, *others, cases["said"]])
            taken = {directive.id - len(rules) for directive in chat.directives()}
            chat.rate(len(rules) + len(others) + 1, 0)  # So that no summary quotes it.
            chat.extend(talk)
            prompt = text_of(chat.prompt(UNRELATED).messages)
            row(
                language,
                f"{sum(rule in prompt for rule in rules)} of {len(rules)}",
                f"{len(taken & set(range(1, len(others) + 1)))} of {len(others)}",
                cases["said"] in text_of(chat.prompt(cases["question"]).messages),
            )


def main() -> None:
    parser = arguments(__doc__)
    sets = ["held_out", "blind", "unseen", "development"]
    parser.add_argument("--cases", default="held_out", choices=sets)
    parser.add_argument("--people", action="store_true", help="the talk is between two people")
    parser.add_argument("--quick", action="store_true", help="skip the peers that embed")
    given = parser.parse_args()
    cases = {}
    for name in ("held_out", given.cases):  # The blind set has no corrections.
        cases |= json.loads((CASES / f"{name}.json").read_text("utf-8"))
    chats = read_chats(given.folder)
    talk = cycle(message["content"] for chat in chats for message in chat.messages)
    # Nothing but their wording tells the cases from the rest.
    speakers: list[Json] = [{"role": "assistant"}, {"role": "user"}]
    if given.people:
        speakers = [{"role": "user", "name": name} for name in ("Quill", "Odile")]

    def user(text: str) -> Json:
        return speakers[1] | {"content": text}

    def filler(length: int) -> list[Json]:
        turns = zip(cycle(speakers), islice(talk, length))
        return [speaker | {"content": text} for speaker, text in turns]

    kept, stale, shown = defaultdict(list), defaultdict(list), defaultdict(list)
    with fanfold.open(":memory:") as store:
        for start in range(0, len(cases["directives"]), TOGETHER):
            directives = cases["directives"][start : start + TOGETHER]
            said = [m for text in directives for m in (user(text), *filler(5))] + filler(500)
            for name, memory in memories(store, not given.quick).items():
                memory.extend(said)
                prompt = memory.prompt(UNRELATED)
                kept[name] += (text in prompt for text in directives)

        corrections = random.Random(0).sample(cases["corrections"], len(cases["corrections"]))
        for start in range(0, len(corrections), TOGETHER):
            group, said = corrections[start : start + TOGETHER], []
            for case in group:
                said += [*filler(15), user(case["said"]), *filler(case["gap"])]
                said.append(user(case["corrected"]))
            said += filler(200)
            for name, memory in memories(store, not given.quick).items():
                memory.extend(said)
                for case in group:
                    prompt = memory.prompt(case["question"])
                    stale[name].append(case["said"] in prompt and case["corrected"] not in prompt)
                    shown[name].append(case["corrected"] in prompt)

        mistaken = []
        for number, text in enumerate(cases["not_directives"]):
            chat = store.conversation(f"remark {number}")
            chat.append(text)
            mistaken.append(bool(chat.directives()))

    heading(given.cases, "Directive kept", "Old value alone", "Correction shown")
    for name in kept:
        row(name, share(kept[name]), share(stale[name]), share(shown[name]))
    print(f"\n{share(mistaken)} of {len(mistaken)} look-alikes were taken for directives")
    other_languages()


if __name__ == "__main__":
    main()
