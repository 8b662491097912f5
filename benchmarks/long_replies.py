"""Make chats in which each message gets a long reply on its topic, for `evidence.py` to run on.

The replies are stitched from the most similar messages of the other chats, so they use the right
words while holding none of the evidence. That is the hard part of real assistant chats.
"""

import json
from pathlib import Path

from harness import arguments, read_chats
from peers import Bm25

_MESSAGES_A_REPLY = 18


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("into", type=Path, help="a folder for the new chats")
    given = parser.parse_args()
    given.into.mkdir(parents=True, exist_ok=True)
    chats = read_chats(given.folder)
    for chat in chats:
        others = [message for other in chats if other is not chat for message in other.messages]
        similar = Bm25(0)
        similar.extend(others)
        messages = []
        for message in chat.messages:
            nearest = (-similar.scores(message["content"])).argsort()[:_MESSAGES_A_REPLY]
            reply = "\n".join(others[index]["content"] for index in nearest)
            messages += [message, {"role": "assistant", "content": reply, "at": message["at"]}]
        questions = [q | {"evidence": [2 * line for line in q["evidence"]]} for q in chat.questions]
        for part, records in (("messages", messages), ("questions", questions)):
            text = "".join(json.dumps(record) + "\n" for record in records)
            (given.into / f"{chat.name}.{part}.jsonl").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
