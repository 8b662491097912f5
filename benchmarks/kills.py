"""Whether `kill -9` loses anything on SQLite. Two writers at a time share one conversation.

python benchmarks/kills.py [KILLS]
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fanfold
from support.processes import kill_writers

if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 200
    with tempfile.TemporaryDirectory() as folder:
        with fanfold.open(location := f"{folder}/kills.db") as store:
            store.conversation("c", budget=500)
        acknowledged = kill_writers(location, kills, longest_life=0.5)
        with fanfold.open(location) as store:
            chat = store.conversation("c")
            stored = {(message.id, message.text) for message in chat}
            print(
                f"{kills} kills: {len(acknowledged):,} messages acknowledged, "
                f"{len(set(acknowledged) - stored)} lost; {len(stored):,} stored, "
                f"{len(stored) - len({text for _, text in stored})} twice; "
                f"{chat.status().folds:,} folds; verify found {store.verify() or 'nothing'}"
            )
