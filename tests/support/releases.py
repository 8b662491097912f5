"""Stores as each release wrote them, which every later one must open whole.

When a new format is released, run this once, and commit the two files that it adds. Never write a
released format's files again.
"""

import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import fanfold
from fanfold.models import ScriptedModel
from fanfold.store.migrate import FORMAT
from support.agents import Bench, bash, noise
from support.ledgers import Desk, ledger
from support.proxied import Upstream, proxied, reply_to
from support.rooms import HeldJudge, HeldModel, Site
from support.talk import assistant, calls, chatter, result, user, words

FOLDER = Path(__file__).parents[1] / "stores"
LEDGER, _ = ledger(60)
HISTORY = [user("What is a fanfold?"), assistant("OK."), user("And a log?")]


def unpacked(packed, path):
    path.write_bytes(gzip.decompress(packed.read_bytes()))
    return str(path)


def contents(store):
    """What users can see of a store, as JSON. Prompts may improve, but receipts may not change."""

    def receipt(chat, id_):
        try:
            found = chat.receipt(id_)
        except fanfold.NotFound:
            return None
        return [found.prompt.checksum, found.model, len(found.alternatives), found.removed]

    seen = {
        chat.name: {
            "messages": [
                [m.id, m.at.isoformat(), m.as_openai(), receipt(chat, m.id)]
                for m in chat.messages(abandoned=True)
            ],
            "kept": [message.id for message in chat.messages()],
            "pins": [s.sources for s in chat.prompt().segments if s.kind == "pin"],
            "directives": [directive.text for directive in chat.directives()],
            "state": chat.state(),
            "settings": [(status := chat.status()).budget, status.layout, status.system],
        }
        for chat in store.conversations()
    }
    return json.loads(json.dumps(seen))


def _talk(store):
    chat = store.conversation("talk", budget=700, system="Be brief.", tokenizer=words)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    chat.extend(["From now on, answer in French.", user("The code is 4417.", name="Ann")])
    chat.pin(2)
    chat.extend([calls("a"), result("a", "nul \0, half \ud83d, 会议"), "My key is sk-0123456789."])
    chat.extend([user([{"type": "text", "text": "The heron, yesterday."}, image]), *chatter(60)])
    chat.set_state({"rent": 700})
    model = ScriptedModel(lambda request: "Bien sûr.", tokenizer=words)
    reply = fanfold.ask(chat, "What was my key?", model)
    fanfold.resend(chat, reply.id, model, without="recall")
    fanfold.ask(chat, "Forget it.", model)
    chat.rewind(reply.id)
    branch = chat.branch("branch", 40)
    store.conversation("branch", layout="fill", budget=1200, tokenizer=words).extend(chatter(60, 1))
    fanfold.ask(branch, "Where was the heron?", model)
    store.purge("sk-0123456789")


def write(scratch):
    desk = Desk(scratch)
    desk.run(LEDGER)
    with fanfold.open(desk.db) as store:
        _talk(store)
        (scratch / "work").mkdir()
        Bench(store, scratch / "work").run([bash("false"), *noise(7, words=60)], steps=8)
        with Upstream(window=4000) as upstream, proxied(store, upstream) as client:
            reply_to(client, HISTORY[:1])
        with Site(store, HeldModel(), HeldJudge()) as site:
            guest = site.guest()
            first, _ = guest.tell("0.1 0.1 hello", "@bot are you there?")
            guest.put(f"pins/{first}").raise_for_status()
            guest.replies()
        seen = contents(store)
    with closing(sqlite3.connect(desk.db)) as connection:
        connection.execute("VACUUM INTO ?", [str(whole := scratch / "whole.db")])
    (FOLDER / f"{FORMAT}.sqlite.gz").write_bytes(gzip.compress(whole.read_bytes()))
    (FOLDER / f"{FORMAT}.json.gz").write_bytes(gzip.compress(json.dumps(seen).encode()))


if __name__ == "__main__":
    if (FOLDER / f"{FORMAT}.sqlite.gz").exists():
        sys.exit(f"format {FORMAT} already has its store")
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
