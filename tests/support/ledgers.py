"""A small ledger, a reducer for it, and `fanfold stream` in this process."""

import json
import random

from click.testing import CliRunner

from fanfold.cli import main

GOOD = """\
def apply(state, line):
    op, name, *rest = line.split()
    if op == "SET":
        state[name] = int(rest[0])
    elif op == "ADD":
        state[name] += int(rest[0])
    elif op == "DEL":
        del state[name]
    else:
        raise ValueError(op)

def selftest():
    state = {}
    apply(state, "SET a 1")
    apply(state, "ADD a 2")
    assert state == {"a": 3}
    apply(state, "DEL a")
    assert not state.get("a")
"""
ZEROES = GOOD.replace("del state[name]", "state[name] = 0")
"""Wrong in a way that only an example can show."""


def ledger(count, seed=0):
    """That many lines, and their totals."""
    pick, totals, lines = random.Random(seed), {}, []
    for _ in range(count):
        name, n = f"r{pick.randrange(30)}", pick.choice([-9, -4, 3, 17, 80])
        memo = " ".join(pick.choices(["oak", "elm", "fir", "ash", "yew"], k=9))
        if name not in totals:
            op, totals[name] = f"SET {name} {n}", n
        elif pick.random() < 0.2:
            op = f"DEL {name}"
            del totals[name]
        else:
            op = f"ADD {name} {n}"
            totals[name] += n
        lines.append(f"{op} {memo}\n")
    return "".join(lines), totals


class Desk:
    """A folder with a store, an input and a script."""

    def __init__(self, folder, db=None):
        self.db, self.file = db or str(folder / "store.db"), folder / "input.log"
        self.script = folder / "reducer.py"

    def arguments(self, *options, script=GOOD, source=None, server=None):
        given = ["stream", "s", source or self.file, "--db", self.db, "--json"]
        given += (
            ["--model", "openai:test", "--base-url", server.url] if server else ["--model=none"]
        )
        if script:
            self.script.write_text(script)
            given += ["--script", self.script]
        return [*map(str, given), *map(str, options)]

    def invoke(self, text, *options, **choices):
        if text is not None:
            self.file.write_bytes(text if isinstance(text, bytes) else text.encode())
        arguments = self.arguments(*options, **choices)
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        self.said = outcome.stderr
        return outcome

    def run(self, text=None, *options, **choices):
        outcome = self.invoke(text, *options, **choices)
        assert outcome.exit_code == 0, outcome.stderr
        return json.loads(outcome.stdout)

    def fails(self, text=None, *options, **choices):
        outcome = self.invoke(text, *options, **choices)
        assert (outcome.exit_code, outcome.stdout) == (1, "")
        return outcome.stderr

    def offers(self, text=None, *options, **choices):
        outcome = self.invoke(text, *options, **choices)
        assert outcome.exit_code == 3, outcome.stderr
        return json.loads(outcome.stdout)["candidates"]
