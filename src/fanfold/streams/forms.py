"""The three forms in which a model writes a reducer: a rule, a script and a query."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fanfold.streams import reducer
from fanfold.streams.asking import Ask
from fanfold.streams.operations import OPERATIONS, cued
from fanfold.streams.reducer import Example, Fault, clipped
from fanfold.streams.sampler import Sampler

FORMS = ("rule", "script", "query")
"""The plainest first, which is the one that is kept. A query only ever checks another."""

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
```"""
_RULE = """\
Which field is the key, which field is the value, and what is done {where}? The choices are \
{choices} and skip. Reply in this JSON form:
{{{members}}}"""
_FIELDS = ("key_field_name", "value_field_name")
_RETRY = "\nAvoid this mistake: {}"

_CODE = {name: operation.code for name, operation in OPERATIONS.items()} | {"skip": "pass"}
_SYNONYMS = {
    "sum": "add",
    "remove": "delete",
    "del": "delete",
    "replace": "set",
    "last": "set",
    "ignore": "skip",
    "0": "skip",
    "1": "count",
}
_FUNCTION = re.compile(r"^def update\(.*\n(?:(?:[ \t].*)?(?:\n|\Z))+", re.MULTILINE)
_READING = re.compile(r"^    (\w+) = row(?:\[|\.get\()[^\n;]*\n", re.MULTILINE)
_UNPACKING = re.compile(r"^    (\w+(?:, \w+)+) = row\n", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import \w+|from \w+ import [\w, ]+)\n", re.MULTILINE)
_SELECT = re.compile(r"(?ims)(?:^[ \t]*WITH|\bSELECT)\s.*?(?=;|```|\Z)")


@dataclass
class Drafter:
    view: Sampler
    examples: Sequence[Example]
    ask: Ask

    def order(self) -> Sequence[str]:
        """The likeliest first. A query is poor at replacing or deleting a value."""
        if self.examples:
            return "script", "rule"
        return FORMS if self.view.has_cases or self._is_about_last else FORMS[::-1]

    def write(self, form: str, mistake: str = "") -> str:
        """The source of a reducer. With a `mistake`, it is a second try."""
        return {"query": self._query, "script": self._script, "rule": self._rule}[form](mistake)

    @property
    def _is_about_last(self) -> bool:
        return "set" in cued(self.view.task)

    def _request(self, instruction: str, mistake: str) -> str:
        examples = "".join(
            f"\nThe lines {lines!r} must give {json.dumps(state)}."
            for lines, state in self.examples
        )
        table = _TABLE.format(rows=self.view.table(), task=self.view.task, examples=examples)
        return table + instruction + _RETRY.format(mistake) * bool(mistake)

    def _query(self, mistake: str) -> str:
        last = "For the latest value use LAST(field), not MAX. " * self._is_about_last
        request = self._request(_QUERY.format(last=last), mistake)
        reply = self.ask(request, "```sql\nSELECT", partial(_has_ended, _SELECT))
        if not (query := _SELECT.search(reply)):
            raise Fault("the reply has no SELECT")
        return query[0].strip()

    def _script(self, mistake: str) -> str:
        # Begun in the same way, a second try would only repeat the first.
        prefill = "```python\ndef update(result, row):\n   " + " key = row['" * bool(mistake)
        reply = self.ask(self._request(_SCRIPT, mistake), prefill, partial(_has_ended, _FUNCTION))
        if not (function := _FUNCTION.search(reply)):
            raise Fault("the reply has no function update(result, row)")
        source = "".join([*_IMPORT.findall(reply), function[0].rstrip(), "\n"])
        # A small model begins by reading every field, some that there are not, or all as a tuple.
        source = _UNPACKING.sub(_one_by_one, source)
        uses = Counter(re.findall(r"(?<![\w'\"])\w+", source))
        reducer.parsed(source := _READING.sub(lambda m: m[0] * (uses[m[1]] > 1), source))
        return source

    def _rule(self, mistake: str) -> str:
        """The model's choices, compiled to a script."""
        kind, names, named = self.view.layout.kind, self.view.layout.names, self.view.named
        labels = [f"choice_for_{k}" for k in named] if self.view.has_cases else ["operation"]
        # Asked in the same order, a second try would only repeat the first.
        members = [*labels, *_FIELDS] if mistake else [*_FIELDS, *labels]
        members = [json.dumps(name) for name in members]
        instruction = _RULE.format(
            where=f"for each {kind}" if self.view.has_cases else "to the value",
            choices=", ".join(self.view.operations).replace("set", "set (keep the latest)"),
            members=", ".join(f'{name}: "..."' for name in members),
        )
        reply = self.ask(self._request(instruction, ""), f'{{{members[0]}: "', _has_object)
        form = _object_in(reply) or {}
        key, value = (str(form.get(member)) for member in _FIELDS)
        steps = [str(form.get(label)).lower().partition(" ")[0] for label in labels]
        synonyms = _SYNONYMS | ({"add": "count"} if value == "count" not in names else {})
        steps = [synonyms.get(step, step) for step in steps]
        needed = {key} if {"count", "delete", "skip"}.issuperset(steps) else {key, value}
        if not (needed.issubset(names) and _CODE.keys() >= set(steps)):
            raise Fault(f"the reply does not name fields and operations: {clipped(reply, 120)!r}")
        code = [_CODE[step].format(key=f"row[{key!r}]", value=f"row[{value!r}]") for step in steps]
        tests = (
            f"if row[{kind!r}] == {v!r}:\n    {c}\n" for v, c in zip(named, code, strict=False)
        )
        body = "el".join(tests) or f"{code[0]}\n"
        return f"def update(state, row):\n{textwrap.indent(body, '    ')}"


def _one_by_one(unpacking: re.Match[str]) -> str:
    return "".join(f"    {name} = row[{name!r}]\n" for name in unpacking[1].split(", "))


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
