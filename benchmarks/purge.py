"""How long a purge of one secret takes on SQLite, and for how much of that writers wait.

python benchmarks/purge.py [MESSAGES [REPLIES]]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import fanfold
from fanfold.models import ScriptedModel
from fanfold.purge import Purging

SECRET = "sk-live-Zq7Xv9Kw2Mj4Rt8Yp3Hn6Bd5Gf1Ls0Vc"


def main(messages=100_000, replies=200):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(5000)]
    model = ScriptedModel(lambda request: " ".join(rng.choices(words, k=20)))
    with (
        tempfile.TemporaryDirectory() as folder,
        fanfold.open(path := Path(folder, "p.db")) as store,
    ):
        chat = store.conversation("c", budget=4096)
        chat.extend(" ".join(rng.choices(words, k=20)) for _ in range(messages))
        for turn in range(replies):
            said = SECRET if turn == replies // 2 else " ".join(rng.choices(words, k=10))
            fanfold.ask(chat, said, model)
        print("The store is built.", flush=True)
        started = time.perf_counter()
        purging = Purging(store.database, SECRET, None, None)
        read = time.perf_counter()
        print(purging.run().rows, f"in {path.stat().st_size / 1e6:.0f} MB")
        print(f"reading {read - started:.1f} s, rewriting {time.perf_counter() - read:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
