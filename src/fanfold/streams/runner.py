"""The program that runs a reducer inside the sandbox: one JSON request in, one JSON answer out.

It needs only the standard library. It observes and does not judge, and it answers exactly once
whatever the script prints or raises.
"""

import ast
import functools
import json
import os
import re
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
_ABSENT = object()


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


class _Last:
    value = None

    def step(self, value: Any) -> None:
        self.value = self.value if value is None else value

    def finalize(self) -> Any:
        return self.value


class _Table:
    """The table `log`, with only the fields that one query names."""

    def __init__(self, query: str) -> None:
        words = set(re.findall(r"\w+", query.lower()))
        self._query, self._names = query, [n for n in _Cells.names if n in words] or ["no_field"]
        self._numeric = [name for name in self._names if name in _Cells.numeric]
        self._database = database = sqlite3.connect(":memory:")
        database.create_aggregate("last", 1, _Last)
        database.set_progress_handler(lambda: 0, 100_000)  # Lets the alarm be handled.
        columns = (f"{n} {'NUMERIC' if n in self._numeric else 'TEXT'}" for n in self._names)
        database.execute(f"CREATE TABLE log ({', '.join(columns)})")
        self._insert = f"INSERT INTO log VALUES ({', '.join('?' * len(self._names))})"

    def rows(self, records: list[dict[str, Any]]) -> list[Any]:
        self._database.execute("DELETE FROM log")
        cells = ([dict.get(record, name) for name in self._names] for record in records)
        self._database.executemany(self._insert, cells)
        return self._database.execute(self._query).fetchall()

    def check_numbers(self, record: dict[str, Any]) -> None:
        """SQLite would add text as zero."""
        if any(isinstance(dict.get(record, name), str) for name in self._numeric):
            raise ValueError("not a number")


_table = functools.cache(_Table)


def _pairs(rows: list[Any]) -> list[tuple[str, Any]]:
    """The last column is the value, and the others make its key."""
    whole = (row for row in rows if None not in row)
    return [(", ".join(map(str, keys)) or "total", value) for *keys, value in whole]


class _Cells(dict[str, Any]):
    """A row. A field that the stream has and this record lacks is None."""

    names: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    lenient = False
    """For a model's script, a field that no record has is None too."""
    lacked = False

    def __missing__(self, name: str) -> None:
        if name in self.names:
            self.lacked = True
        elif not self.lenient:
            raise LookupError(f"no field {name!r} among {', '.join(sorted(self.names))}")

    def get(self, name: str, default: Any = None) -> Any:
        return default if self[name] is None else self[name]

    def select(self, query: str) -> list[tuple[str, Any]]:
        _table(query).check_numbers(self)
        pairs = _pairs(_table(query).rows([self]))
        return [(key, _exact(v) if isinstance(v, float) else v) for key, v in pairs]


def _keyed(method: Any) -> Any:
    def call(self: "_Entries", key: Any, *rest: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if None in parts:
            raise TypeError("a key is None")
        key = ", ".join(map(str, parts))
        if key not in self.touched:
            self.touched[key] = _shown(self, key) if self.watched else None
            self.earlier[key] = dict.get(self, key, _ABSENT)
        return method(self, key, *rest)

    return call


class _Entries(dict[str, Any]):
    """A state whose keys are text, as they will be once stored, and that notes which are used."""

    touched: dict[str, str | None]
    earlier: dict[str, Any]
    watched = True
    __getitem__, __setitem__ = _keyed(dict.__getitem__), _keyed(dict.__setitem__)
    __delitem__, __contains__ = _keyed(dict.__delitem__), _keyed(dict.__contains__)
    get, pop, setdefault = _keyed(dict.get), _keyed(dict.pop), _keyed(dict.setdefault)

    def undo(self) -> None:
        """Put back the entries that this row replaced."""
        for key, value in self.earlier.items():
            if value is _ABSENT:
                dict.pop(self, key, None)
            else:
                dict.__setitem__(self, key, value)
        self.touched = {}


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
        sqlite3.register_adapter(Decimal, float)
        _Cells.names = tuple(self.request.get("names", ()))
        _Cells.numeric = tuple(self.request.get("numeric", ()))
        _Cells.lenient = self.request.get("lenient", False)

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
        vars(module).update(csv=__import__("csv"), json=json, re=re)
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
        """The state after the rows, and for each the key it used and whether it was skipped."""
        request, update = self.request, self.load("update").update
        given = json.loads(_encode([request["state"], request["rows"]]), parse_float=Decimal)
        state, changed, effects = _Entries(given[0]), set(), []
        for index, (kind, cells) in enumerate(given[1]):
            self.place = {"index": index}
            state.touched, state.earlier = {}, {}
            state.watched = kind not in changed or index < _WATCHED_LINES
            self.start_clock()
            if skipped := self.skips(update, state, _Cells(cells)):
                state.undo()
            if state.watched and self.trace(kind, index, state.touched, state):
                changed.add(kind)
            effects.append((next(iter(state.touched), None), skipped))
        self.place = {}
        self.check_keys(state)
        return {"state": json.loads(self.encoded(state)), "changed": [*changed], "effects": effects}

    def skips(self, update: Any, state: _Entries, row: _Cells) -> bool:
        """Applies a row, unless it lacks a field that the script needs."""
        try:
            update(state, row)
        except (TypeError, AttributeError, ArithmeticError, ValueError, KeyError):
            asked = set(re.findall(r"\w+", self.request["script"]))
            texts = [n for n in row.numeric if n in asked and isinstance(dict.get(row, n), str)]
            # In a log, one name may stand for different things in different kinds of line.
            if texts and not (row.lenient and self.request["is_log"]):
                self.place["cell"] = texts[0]
                raise
            if not (row.lacked or texts):
                raise
            return True
        stored = (dict.get(state, key, _ABSENT) for key in state.touched)
        return row.lacked and row.lenient and any(value is None for value in stored)

    def query(self) -> dict[str, Any]:
        self.start_clock()
        rows = _Table(self.request["script"]).rows([row for _, row in self.request["rows"]])
        return {"rows": rows, "pairs": _pairs(rows)}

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
