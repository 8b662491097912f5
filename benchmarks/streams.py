"""Run `fanfold stream` on a seeded stream, delivered once a batch, and ask it for 24 final values.

Options that are not listed here go to the command: `--model`, `--script` and so on.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from grammars import AccessLog, Grammar, Jobs, Ledger, Logins, Orders, Stock

GRAMMARS = {
    "ledger": Ledger,
    "access": AccessLog,
    "orders": Orders,
    "stock": Stock,
    "logins": Logins,
    "jobs": Jobs,
}
# Prints the oldest batch and destroys it.
NEXT_BATCH = 'set -- spool/*; [ -e "$1" ] || exit 0; cat "$1" && rm "$1"'


def classed(grammar: Grammar, name: str, values: dict[str, object]) -> str:
    given = next(iter(values.values())) if len(values) == 1 else values or None
    if given == grammar.totals.get(name):
        return "right"
    if given is None:
        return "blank"
    return "stale" if isinstance(given, int) and given in grammar.past[name] else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("grammar", choices=GRAMMARS)
    parser.add_argument("--batches", type=int, default=19, help="19, 75 or 1563 for the ledger")
    parser.add_argument("--seed", type=int, default=1, help="for the stream and the model")
    given, passed = parser.parse_known_args()
    grammar = GRAMMARS[given.grammar](given.seed)
    with tempfile.TemporaryDirectory() as folder:
        (spool := Path(folder, "spool")).mkdir()
        for number, batch in enumerate(grammar.batches(given.batches)):
            (spool / f"{number:06}").write_text(batch, "utf-8")
        names = grammar.asked()
        command = [sys.executable, "-m", "fanfold", "stream", "run", f"cd {folder}; {NEXT_BATCH}"]
        command += ["--command", "--task", grammar.task, "--db", f"{folder}/store.db", "--json"]
        command += ["--seed", str(given.seed), *passed]
        command += [f"--ask=What is the final value of {name}?" for name in names]
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
    title = f"{given.grammar}, {given.batches} batches, seed {given.seed}"
    if status:
        raise SystemExit(f"{title}: failed after {seconds:.0f} s")
    result = json.loads(output)
    answers, tokens = result["answers"], result["tokens"]
    classes = Counter(classed(grammar, n, a["values"]) for n, a in zip(names, answers, strict=True))
    print(
        f"{title}: "
        + ", ".join(f"{classes[c]} {c}" for c in ("right", "stale", "blank", "wrong"))
        + f"; {sum(a['by'] == 'state' for a in answers)} read from the state"
        + f"; whole state {'exact' if result['state'] == grammar.totals else 'differs'}"
        + f"; {seconds:.0f} s; peak {usage.ru_maxrss // 1024} MB"
        + f"; tokens by the model {tokens['model']:,}, by code {tokens['code']:,}"
    )


if __name__ == "__main__":
    main()
