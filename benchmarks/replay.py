"""Replay transcripts message by message, checking each prompt for overflow and orphans."""

import argparse
import json
from pathlib import Path

import fanfold
from fanfold import transcripts
from harness import Json, heading, row
from harness import remembered_count as count


def orphans(messages: list[Json]) -> int:
    """Calls without exactly one result straight after them, and results without a call."""
    found, waiting = 0, []
    for message in messages:
        if message["role"] != "tool":
            found += len(waiting)
            waiting = [call["id"] for call in message.get("tool_calls", ())]
        elif message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        else:
            found += 1
    return found + len(waiting)


def recounted(messages: list[Json]) -> int:
    """The finished prompt's size, counted apart from fanfold's own sums."""
    total = 3
    for message in messages:
        total += 4 + (count(message["content"]) if isinstance(message["content"], str) else 1600)
        total += (
            count(json.dumps(message["tool_calls"], ensure_ascii=False))
            if "tool_calls" in message
            else 0
        )
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", nargs="+", type=Path)
    parser.add_argument("--layout", choices=["steady", "fill"], default="steady")
    given = parser.parse_args()

    heading("Transcript", "Budget", "Prompts", "Largest", "Overflows", "Orphans", "Problems")
    for path in given.transcripts:
        for budget in (2048, 30_720):
            with fanfold.open(":memory:") as store:
                chat = store.conversation("c", budget=budget, layout=given.layout, tokenizer=count)
                sizes, orphaned = [], 0
                for message in transcripts.read(path, on_problem=print):
                    chat.append(message)
                    prompt = chat.prompt()
                    sizes.append(max(prompt.tokens, recounted(prompt.messages)))
                    orphaned += orphans(prompt.messages)
                overflows = sum(size > budget for size in sizes)
                row(
                    path.name,
                    budget,
                    len(sizes),
                    max(sizes),
                    overflows,
                    orphaned,
                    len(store.verify()),
                )


if __name__ == "__main__":
    main()
