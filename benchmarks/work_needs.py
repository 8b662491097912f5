"""What each step of a real run went on to use. It knows nothing of how fanfold reads a call."""

import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fanfold import Message, transcripts
from harness import Json

MEASURES = ("edits", "names", "uses", "files", "plan", "asked", "said", "told", "noted")
BY_SHARE = {"uses", "files", "said", "noted"}
"""These count each text that is held. The others count a step if all of its texts are."""

PATH_OR_NAME = re.compile(r"[\w./-]*(?:\w[/_]\w|[a-z][A-Z])[\w./-]*")
COMPOUND = re.compile(r"[a-z][A-Z]|[A-Za-z]_[A-Za-z]")
ELEMENT = re.compile(r"(?s)<([\w-]+)[^>]*>.*?</\1>")
FROM_A_CLIENT = (
    *("# AGENTS", "# TODO LIST", "# task_progress", "[ERROR", "[Request interrupted"),
    *("<returncode>", "Base directory", "Please always", "Tool loaded"),
)
OLD_TEXT = ("old_string", "oldString", "oldText", "old_str")
PATHS = ("path", "file_path", "filePath")
WRITERS = re.compile(
    r"(?:multi)?edit|write(?:_file|_to_file)?|replace(?:_in_file)?|create|str_replace_editor"
)


def runs_in(path: Path) -> Iterator[list[Json]]:
    whole = json.loads(path.read_bytes()) if path.suffix == ".json" else None
    several = len(whole) if isinstance(whole, list) else 0
    for pick in map(str, range(1, several + 1)) if several else [None]:
        read = transcripts.read(path, pick=pick, on_problem=lambda problem: None)
        yield [message.as_openai() | {"content": message.text} for message in read]


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def calls_of(message: Json) -> list[tuple[str, Json]]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [(each["name"].lower(), json.loads(each["arguments"])) for each in functions]


def text_of(message: Json) -> str:
    given = (arguments for _, arguments in calls_of(message))
    return "\n".join([Message.of(message).text, *strings([*given])])


def flat(text: str) -> str:
    """The same however it is spaced, and whether or not it is quoted as JSON."""
    for written, meant in (
        ("\\n", " "),
        ("\\t", " "),
        ('\\"', '"'),
        ("\\\\", "\\"),
        ("\u200b", ""),
    ):
        text = text.replace(written, meant)
    return " ".join(text.split())


def identifiers(text: str) -> set[str]:
    return set(filter(COMPOUND.search, re.findall(r"\b\w{8,}", text)))


def is_from_a_person(message: Json) -> bool:
    return message["role"] == "user" and not message["content"].lstrip().startswith(FROM_A_CLIENT)


def replaced_lines(message: Json) -> set[str]:
    lines: list[str] = []
    for _, given in calls_of(message):
        several = given.get("edits")
        for edit in [given, *(several if isinstance(several, list) else ())]:
            for key in OLD_TEXT if isinstance(edit, dict) else ():
                lines += str(edit.get(key) or "").split("\n")
        for text in strings(given):
            if text.startswith("*** Begin Patch"):
                lines += re.findall(r"(?m)^[- ](.*)", text)
            for block in re.findall(r"(?ms)^[-<]{3,} SEARCH\n(.*?)^===", text):
                lines += block.split("\n")
    return {line for line in map(flat, lines) if len(line) >= 16}


def aimed_at(message: Json) -> set[str]:
    keys = (*PATHS, "command", "cmd", "pattern")
    aims = [str(given[key]) for _, given in calls_of(message) for key in keys if key in given]
    if not message.get("tool_calls"):
        aims = re.findall(r"(?s)```bash\n(.*?)```", message["content"])
    return {name for aim in aims for name in PATH_OR_NAME.findall(aim[:400]) if len(name) >= 8}


def written_files(message: Json) -> Iterator[str]:
    for tool, given in calls_of(message):
        if WRITERS.fullmatch(tool) and given.get("command") != "view":
            yield from [given[key] for key in PATHS if given.get(key)][:1]
        for text in strings(given):
            yield from re.findall(r"(?m)^\*\*\* (?:Update|Add) File: (.+)", text)


def plan_in(message: Json) -> list[str] | None:
    for tool, given in reversed(calls_of(message)):
        items = given.get("todos") or given.get("plan")
        if tool in ("todowrite", "write_todos", "update_plan") and isinstance(items, list):
            keys = ("content", "step", "description")
            return [flat(next(filter(None, map(item.get, keys)), "")) for item in items]
    return None


def needs_of(run: list[Json]) -> dict[int, dict[str, set[str]]]:
    """By the position of each reply, and then by measure. Only what came before it counts."""
    needs, earlier, known, files = {}, "", set[str](), set[str]()
    plan, said, told, noted = list[str](), list[str](), list[str](), list[str]()
    for position, message in enumerate(run):
        text = text_of(message)
        if message["role"] == "assistant":
            needs[position] = {
                "edits": {line for line in replaced_lines(message) if line in earlier},
                "names": {name for name in aimed_at(message) if name in earlier},
                "uses": identifiers(text) & known,
                "files": set(files),
                "plan": set(plan),
                "asked": {words[:2000] for words in said[-1:]},
                "said": {words[:1000] for words in said[-20:]},
                "told": {words[:1000] for words in told[-1:]},
                "noted": {words[:400] for words in noted[-20:]},
            }
            files.update(map(posixpath.basename, written_files(message)))
            plan = plan_in(message) or plan
            if not message.get("tool_calls"):
                told += [flat(text)] if len(text) > 200 and "```bash" not in text else []
            elif len(remark := flat(message["content"])) >= 20:
                noted.append(remark)
        elif is_from_a_person(message):
            words = max(ELEMENT.split(text)[::2], key=len)
            said += [flat(words)] if len(words.strip()) >= 20 else []
        earlier += f" {flat(text)}"
        known |= identifiers(text)
    return needs
