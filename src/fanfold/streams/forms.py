"""The three forms in which a model drafts a reducer. Each becomes a script, and is run as one."""

import json
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fanfold.streams import fields, reducer
from fanfold.streams.asking import Ask
from fanfold.streams.reducer import Example, Fault, clipped
from fanfold.streams.sampler import Sampler

FORMS = ("rule", "script", "query")
"""The plainest first."""

_CODE = {
    "count": "state[{key}] = state.get({key}, 0) + 1",
    "add": "state[{key}] = state.get({key}, 0) + {value}",
    "subtract": "state[{key}] = state.get({key}, 0) - {value}",
    "set": "state[{key}] = {value}",
    "delete": "state.pop({key}, None)",
    "max": "state[{key}] = max(state.get({key}, {value}), {value})",
    "min": "state[{key}] = min(state.get({key}, {value}), {value})",
    "average": (
        "entry = state.setdefault({key}, {{'total': 0, 'count': 0}})\n"
        "entry['total'] += {value}\n"
        "entry['count'] += 1\n"
        "entry['average'] = entry['total'] / entry['count']"
    ),
    "skip": "pass",
}
_CUES = {
    "add": "add sum total much",
    "count": "count many number often tally frequent common",
    "set": "current final last latest newest recent",
    "max": "max maximum greatest highest largest biggest longest slowest peak",
    "min": "min minimum least lowest smallest shortest fastest cheapest",
    "average": "average mean",
}
_AGGREGATES = {"count": "add", "sum": "add", "max": "max", "min": "min", "avg": "average"}

# The requests share their opening, so that a server reads it once.
_TABLE = """\
Rows from a log:
{rows}

Task: {task}{examples}

"""
_QUERY = """\
Write one SQLite query for the task, on the table `log`. Select the key and its value only. \
{last}SQL only."""
_SCRIPT = """\
Complete this Python function for the task. It is called for each row. Code only, no comments.
```python
def update(result, row):
    # result is a dict, empty at first. Each result[key] is a single number or string.
    # Read it with result.get(key, 0), so that a new key needs no special case.{removing}
```"""
_REMOVING = "\n    # Remove a key with result.pop(key, None)."
_RULE = """\
Which field is the key, which field is the value, and what is done {where}? The choices are \
{choices}. Reply in this JSON form:
{{{members}}}"""
_FIELDS = ("key_field_name", "value_field_name")
_GROUPING = """\
Rows will be counted for each value of one field. Which field{holding}? Reply in this JSON form:
{{"field_name": "..."}}"""

_FUNCTION = re.compile(r"^def update\(.*\n(?:(?:[ \t].*)?(?:\n|\Z))+", re.MULTILINE)
_SIGNATURE = re.compile(r"^def update\(\w+, *(\w+)\):\s*\n([ \t]+)", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import \w+|from \w+ import [\w, ]+)\n", re.MULTILINE)
_SELECT = re.compile(r"(?ims)(?:^[ \t]*WITH|\bSELECT)\s.*?(?=;|```|\Z)")
_WHERE, _GROUP_BY = re.compile(r"(?i)\bWHERE\b"), re.compile(r"(?i)\bGROUP BY\b")
_AGGREGATE = re.compile(rf"(?i)\b({'|'.join(_AGGREGATES)})\s*\(")


@dataclass
class Drafter:
    """Each method makes one call. `mistake` is what was wrong with the last try."""

    view: Sampler
    examples: Sequence[Example]
    ask: Ask

    def query(self, mistake: str) -> str:
        last = "For the latest value use LAST(field), not MAX. " if "set" in self._cued() else ""
        request = self._request(_QUERY.format(last=last), mistake)
        reply = self.ask(request, "```sql\nSELECT", partial(_has_ended, _SELECT))
        if not (query := _SELECT.search(reply)):
            raise Fault("the reply has no SELECT")
        return query[0].strip()

    def script(self, mistake: str) -> str:
        prefill = "```python\ndef update(result, row):\n   "
        if self.view.has_cases:  # Straight to the cases, and past whatever else the task tells of.
            prefill += f" if row[{self.view.layout.kind!r}] == {self.view.named[0]!r}:\n       "
        instruction = _SCRIPT.format(removing=_REMOVING if self.view.has_cases else "")
        request = self._request(instruction, mistake)
        reply = self.ask(request, prefill, partial(_has_ended, _FUNCTION))
        if not (function := _FUNCTION.search(reply)):
            raise Fault("the reply has no function update(result, row)")
        source = "".join([*_IMPORT.findall(reply), function[0].rstrip(), "\n"])
        reducer.parsed(source)
        return source

    def rule(self, mistake: str) -> list[str]:
        """Its script. If it treats all the named kinds alike, also one that takes any kind."""
        view = self.view
        kind, cases = view.layout.kind, view.named if view.has_cases else []
        labels = [f"choice_for_{case}" for case in cases] or ["operation"]
        choices = list(_CODE) if cases else self._cued() or list(_CODE)
        if choices == ["count"]:
            return [self._counting(mistake)]
        instruction = _RULE.format(
            where=f"for each {kind}" if cases else "to the value",
            choices=", ".join(choices).replace("set", "set (keep the latest)"),
            members=", ".join(f'{json.dumps(name)}: "..."' for name in [*_FIELDS, *labels]),
        )
        prefill = f'{{"{_FIELDS[0]}": "'
        if view.key in view.layout.names:
            prefill += f'{view.key}", "{_FIELDS[1]}": "'
        reply = self.ask(self._request(instruction, mistake), prefill, _has_object)
        form = _object_in(reply) or {}
        key, value = (str(form.get(member)) for member in _FIELDS)
        steps = [str(form.get(label)).lower().partition(" ")[0] for label in labels]
        if len(choices) == 1:
            steps = choices
        if unknown := set(steps) - _CODE.keys():
            raise Fault(f"{clipped(min(unknown), 40)!r} is not one of the choices")
        needed = {key, value} if any("{value}" in _CODE[step] for step in steps) else {key}
        self._check_fields(needed)
        code = [_CODE[step].format(key=f"row[{key!r}]", value=f"row[{value!r}]") for step in steps]
        if not cases:
            return [_function(code[0])]
        tests = (
            f"if row[{kind!r}] == {case!r}:\n{_indented(step)}\n"
            for case, step in zip(cases, code, strict=True)
        )
        by_kind = _function("el".join(tests))
        return [by_kind, _function(code[0])] if len(set(code)) == 1 else [by_kind]

    def _counting(self, mistake: str) -> str:
        holding = f" holds the {self.view.key}" if self.view.key else ""
        request = self._request(_GROUPING.format(holding=holding), mistake)
        form = _object_in(self.ask(request, '{"field_name": "', _has_object)) or {}
        if "field_name" not in form:
            raise Fault("the reply names no field")
        self._check_fields({key := str(form["field_name"])})
        return _function(_CODE["count"].format(key=f"row[{key!r}]"))

    def _check_fields(self, names: set[str]) -> None:
        if unknown := names.difference(self.view.layout.names):
            raise Fault(f"{clipped(min(unknown), 40)!r} is not a field")

    def _cued(self) -> list[str]:
        """The operations that the task's words call for."""
        words = fields.stems(self.view.task)
        return [name for name, cues in _CUES.items() if fields.stems(cues) & words]

    def _request(self, instruction: str, mistake: str) -> str:
        examples = "".join(
            f"\nThe lines {lines!r} must give {json.dumps(state)}."
            for lines, state in self.examples
        )
        table = _TABLE.format(rows=self.view.table(), task=self.view.task, examples=examples)
        return table + instruction + (f"\nAvoid this mistake: {mistake}" if mistake else "")


def script_of(query: str) -> str:
    """Runs the query on each row alone, and combines the answers as its aggregate would."""
    aggregate = found[1].lower() if (found := _AGGREGATE.search(query)) else ""
    step = _CODE[_AGGREGATES.get(aggregate, "set")].format(key="key", value="value")
    if aggregate == "count":
        step = f"if value:\n{_indented(step)}"
    one_line = " ".join(line.strip() for line in query.splitlines())
    return _function(f"for key, value in row.select({one_line!r}):\n{_indented(step)}")


def widened(query: str) -> str:
    """The same query for all rows."""
    where = _WHERE.search(query)
    if where and (grouping := _GROUP_BY.search(query, where.end())):
        return query[: where.start()] + query[grouping.start() :]
    return query


def narrowed(script: str, test: str) -> str:
    """The same script, for only each `row` that passes a test."""

    def guarded(signature: re.Match[str]) -> str:
        name, indent = signature.groups()
        alias = "" if name == "row" else f"row = {name}\n{indent}"
        return f"{signature[0]}{alias}if not ({test}):\n{indent}    return\n{indent}"

    return _SIGNATURE.sub(guarded, script, count=1)


def _function(body: str) -> str:
    return f"def update(state, row):\n{_indented(body.rstrip())}\n"


def _indented(code: str) -> str:
    return textwrap.indent(code, "    ")


def _has_ended(pattern: re.Pattern[str], reply: str) -> bool:
    found = pattern.search(reply)
    return found is not None and found.end() < len(reply)


def _has_object(reply: str) -> bool:
    return _object_in(reply) is not None


def _object_in(reply: str) -> Any:
    with suppress(ValueError, RecursionError):
        start = reply.index("{", max(0, reply.find("```")))
        return json.JSONDecoder().raw_decode(reply, start)[0]
    return None
