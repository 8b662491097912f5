"""The program that runs a reducer inside the sandbox: one JSON request in, one JSON answer out.

It needs only the standard library. It observes and does not judge, and it answers exactly once
whatever the script prints or raises.
"""

import ast
import json
import os
import signal
import sqlite3
import sys
import traceback
import types
from decimal import Decimal
from typing import Any, NoReturn

State = dict[str, Any]

_FILE = "reducer.py"
_WATCHED_SIZE = 8000
_WATCHED_LINES = 200
_RESTARTS = 12


def _plain(value: object) -> float:
    if not isinstance(value, Decimal):
        raise TypeError(f"it has a {type(value).__name__}")
    return float(value)


class _StandsForFloat(type):
    def __call__(cls, value: Any = 0) -> Decimal:
        float(value)  # For its error.
        return Decimal(str(value))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Decimal | float)


_exact = _StandsForFloat("float", (), {})


_encode = json.JSONEncoder(allow_nan=False, default=_plain).encode


def _shown(state: State, key: str) -> str | None:
    if not dict.__contains__(state, key):
        return None
    value = dict.get(state, key)
    return str(value) if isinstance(value, Decimal) else repr(value)


class _ExactLiterals(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, float):
            return node
        call = ast.Call(ast.Name("float", ast.Load()), [node], [])
        return ast.fix_missing_locations(ast.copy_location(call, node))


class _Cells(dict[str, Any]):
    """A row. A field that the stream has and this record lacks is None."""

    names: frozenset[str] = frozenset()
    lenient = False
    """A small model also reads fields that only its task speaks of, such as a memo."""
    lacked: str | None = None

    def __missing__(self, name: str) -> None:
        if name in self.names:
            self.lacked = name
        elif not self.lenient:
            raise LookupError(f"no field {name!r} among {', '.join(sorted(self.names))}")

    def get(self, name: str, default: Any = None) -> Any:
        return default if self[name] is None else self[name]


def _keyed(method: Any) -> Any:
    def call(self: "_Entries", key: Any, *rest: Any) -> Any:
        if key is None:
            raise TypeError("a key is None")
        key = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        if key not in self.touched:
            self.touched[key] = _shown(self, key) if self.watched else None
        return method(self, key, *rest)

    return call


class _Entries(dict[str, Any]):
    """A state whose keys are text, as they will be once stored, and that notes which are used."""

    touched: dict[str, str | None]
    watched = True
    __getitem__, __setitem__ = _keyed(dict.__getitem__), _keyed(dict.__setitem__)
    __delitem__, __contains__ = _keyed(dict.__delitem__), _keyed(dict.__contains__)
    get, pop, setdefault = _keyed(dict.get), _keyed(dict.pop), _keyed(dict.setdefault)


class _Last:
    value = None

    def step(self, value: Any) -> None:
        self.value = self.value if value is None else value

    def finalize(self) -> Any:
        return self.value


class Runner:
    def __init__(self) -> None:
        self.request = json.load(sys.stdin.buffer)
        self.place: dict[str, Any] = {}
        """What the script is working on, should it fail."""
        self.traces: dict[tuple[str, bool], tuple[int, str]] = {}
        """For each kind, a line that made an entry and one that changed one, with what it did."""
        self.answers = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.signal(signal.SIGALRM, self.out_of_time)

    def run(self) -> NoReturn:
        try:
            self.answer(getattr(self, self.request["job"])())
        except MemoryError:
            self.fail("ran out of memory")
        except BaseException as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == _FILE]
            at = frames[-1].lineno if frames else getattr(error, "lineno", None)
            self.fail(f"raised {type(error).__name__}: {error}".removesuffix(": ")[:300], at)

    def answer(self, answer: dict[str, Any]) -> NoReturn:
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.answers.write(_encode(answer | {"traces": [*self.traces.values()]}) + "\n")
        self.answers.flush()
        os._exit(0)

    def fail(self, failure: str, at: int | None = None) -> NoReturn:
        self.answer({"failure": failure, "at": at, **self.place})

    def out_of_time(self, number: int, frame: object) -> NoReturn:
        self.fail(f"ran out of time, after {self.request['seconds']:g} seconds")

    def start_clock(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, self.request["seconds"])

    def trace(self, kind: str, index: int, before: dict[str, str | None], state: State) -> bool:
        """Whether any of these entries has changed."""
        for key, old in before.items():
            if (new := _shown(state, key)) != old:
                effect = f"{key:.60}: {old or 'absent':.60} -> {new or 'absent':.60}"
                self.traces.setdefault((kind, old is None), (index, effect))
                return True
        return False

    def load(self, *needed: str) -> Any:
        self.start_clock()
        module = sys.modules["reducer"] = types.ModuleType("reducer")
        vars(module).update(csv=__import__("csv"), json=json, re=__import__("re"))
        tree = ast.parse(self.request["script"], _FILE)
        # A self-test that ran on loading would fail unobserved, and with less to tell.
        tree.body = [node for node in tree.body if not _calls_selftest(node)]
        if "update" in needed:
            tree, vars(module)["float"] = _ExactLiterals().visit(tree), _exact
        exec(compile(tree, _FILE, "exec"), vars(module))
        for name in needed:
            if not callable(getattr(module, name, None)):
                other = ", nor update(state, row)" * (name == "apply")
                self.fail(f"has no function {name}(){other}")
        return module

    def selftest(self) -> dict[str, Any]:
        """The lines that the self-test applies, each with whether it changed the state."""
        module, applied = self.load("apply", "selftest"), []
        apply, ignored = module.apply, getattr(module, "IGNORED", None) or ()

        def observed(state: State, line: str) -> Any:
            before = repr(state)
            self.place = {"in_selftest": True, "line": str(line)}
            result = apply(state, line)
            applied.append((str(line), repr(state) != before))
            self.place = {"in_selftest": True, "after": str(line), "state": repr(state)[:300]}
            return result

        names = [ignored] if isinstance(ignored, str) else [str(kind) for kind in ignored]
        module.apply, self.place = observed, {"in_selftest": True}
        module.selftest()
        return {"applied": applied, "ignored": names}

    def reduce(self) -> dict[str, Any]:
        """The state after the lines, and which of them changed it or did not."""
        request, apply = self.request, self.load("apply").apply
        state: State = json.loads(start := _encode(request["state"]))
        excused, unproven = set(request["excused"]), dict.fromkeys(request["unproven"], 0)
        changed, idle = set(), []
        before: str | None = start
        size = len(start)
        for index, (kind, line) in enumerate(request["lines"]):
            self.place = {"index": index}
            self.start_clock()
            # Comparing a large state at every line would take longer than the work itself.
            watched = size <= _WATCHED_SIZE or unproven.get(kind, _WATCHED_LINES) < _WATCHED_LINES
            before = (before or self.encoded(state)) if watched else None
            _apply(apply, state, line, index in excused)
            if not watched:
                continue
            after = self.encoded(state)
            if before and after != before:
                if kind in unproven:
                    old = json.loads(before)
                    self.trace(kind, index, {k: _shown(old, k) for k in old | state}, state)
                changed.add(kind)
                unproven.pop(kind, None)
            else:
                idle.append(index)
                if kind in unproven:
                    unproven[kind] += 1
            before, size = after, len(after)
        self.place = {}
        self.check_keys(state)
        if request["twice"] and json.loads(self.encoded(state)) != self.with_restarts():
            self.fail("gives another result when it is restarted: keep everything in `state`")
        self.encoded(state)
        return {"state": state, "changed": sorted(changed), "idle": idle, "count": index + 1}

    def update(self) -> dict[str, Any]:
        """The state after the rows, and for each the key that it used and any field it lacked."""
        update, _Cells.names = self.load("update").update, frozenset(self.request["names"])
        given = json.loads(
            _encode([self.request["state"], self.request["rows"]]), parse_float=Decimal
        )
        _Cells.lenient = self.request["lenient"]
        state, changed, effects = _Entries(given[0]), set(), []
        for index, (kind, cells) in enumerate(given[1]):
            self.place, row = {"index": index}, _Cells(cells)
            state.touched, failed = {}, False
            state.watched = kind not in changed or index < _WATCHED_LINES
            self.start_clock()
            try:
                update(state, row)
            except (TypeError, AttributeError, ArithmeticError):
                if not (failed := bool(row.lacked)):
                    raise
            if state.watched and self.trace(kind, index, state.touched, state):
                changed.add(kind)
            effects.append(
                (None if failed else next(iter(state.touched), None), row.lacked, failed)
            )
        self.place = {}
        self.check_keys(state)
        return {"state": json.loads(self.encoded(state)), "changed": [*changed], "effects": effects}

    def query(self) -> dict[str, Any]:
        """The rows that a query gives over these, as the table `log`."""
        names, database = self.request["names"], sqlite3.connect(":memory:")
        database.create_aggregate("last", 1, _Last)
        numeric = self.request["numeric"]
        columns = (f"{name} {'NUMERIC' if name in numeric else 'TEXT'}" for name in names)
        database.execute(f"CREATE TABLE log ({', '.join(columns)})")
        rows = ([row.get(name) for name in names] for _, row in self.request["rows"])
        database.executemany(f"INSERT INTO log VALUES ({', '.join('?' * len(names))})", rows)
        database.set_progress_handler(lambda: 0, 100_000)  # Lets the alarm be handled.
        self.start_clock()
        return {"rows": database.execute(self.request["script"]).fetchall()}

    def with_restarts(self) -> Any:
        """The same work as if in many batches, which loses whatever is not in the state."""
        state, lines = self.request["state"], self.request["lines"]
        excused = set(self.request["excused"])
        for index, (_, line) in enumerate(lines):
            self.place = {"index": index, "restarted": True}
            if index % (len(lines) // _RESTARTS + 1) == 0:
                apply, state = self.load("apply").apply, json.loads(self.encoded(state))
            self.start_clock()
            _apply(apply, state, line, index in excused)
        self.place = {}
        return json.loads(self.encoded(state))

    def encoded(self, state: State) -> str:
        try:
            return _encode(state)
        except (TypeError, ValueError) as error:
            self.fail(f"put something in the state that JSON cannot hold ({error})")

    def check_keys(self, value: object) -> None:
        if isinstance(value, dict):
            for key in value:
                if not isinstance(key, str):
                    self.fail(f"used {key!r} as a key in the state, where keys must be strings")
            value = list(value.values())
        if isinstance(value, list | tuple):
            for member in value:
                self.check_keys(member)


def _calls_selftest(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and ast.unparse(node) == "selftest()"


def _apply(apply: Any, state: State, line: str, excused: bool) -> None:
    """A script need not understand a line whose kind it lists as ignored."""
    try:
        apply(state, line)
    except Exception:
        if not excused:
            raise


if __name__ == "__main__":
    Runner().run()
