"""A stream in the terminal. Standard output gets the result, and standard error all else."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import click

from fanfold.cli import opening
from fanfold.cli.options import Options
from fanfold.cli.talking import Waiting
from fanfold.cli.terminal import counted, err, say, warn, write, write_json
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput, ModelError
from fanfold.message import Json
from fanfold.models import Model
from fanfold.sandbox import confinement
from fanfold.store import batches
from fanfold.streams import (
    Asker,
    Choice,
    Example,
    Fault,
    Plan,
    Runs,
    Stream,
    Watcher,
    fields,
    questions,
    sources,
)
from fanfold.text.encoding import decode

# A small model's likeliest reply is its best, and the same input then gives the same result.
_EMBEDDED_TEMPERATURE = 0.0
_SECONDS_BETWEEN_LINES = 10
_MOST_CHANGES = 40


@dataclass(frozen=True)
class Given:
    name: str
    file: str | None
    task: str
    script: Path | None
    examples: tuple[tuple[str, str], ...]
    questions: tuple[str, ...]
    follow: bool
    is_command: bool
    append: bool
    encoding: str | None
    kind: str | None
    prose: bool | None
    repairs: int
    rewrite: bool
    time_limit: int
    memory_limit: int
    yes: bool
    as_json: bool


class _Terminal(Watcher):
    def __init__(self, chat: Conversation, source: sources.Source | None, approved: bool) -> None:
        self.waiting = Waiting()
        self._chat, self._source, self._approved = chat, source, approved
        self._said_at, self._progress = time.monotonic(), ""

    def notice(self, text: str) -> None:
        warn(f"Note: {text}")

    def doing(self, text: str) -> None:
        self.waiting.spin(f"{self._progress}: {text}" if self._progress else text)

    def written(self, script: str) -> None:
        self.waiting.stop()
        say(f"The model wrote:\n{script.strip()}\n")
        if self._approved:
            return
        problem = f"there is no sandbox, since {confinement.why_unconfined()}"
        if not sys.stdin.isatty():
            raise FanfoldError(f"the model's script was not run: {problem}. --yes runs it anyway")
        click.confirm(f"Run it? Beware that {problem}", abort=True, err=True)

    def choose(self, problem: str, choices: Sequence[Choice]) -> Plan | None:
        if not (sys.stdin.isatty() and err.is_terminal):
            return None
        self.waiting.stop()
        say(f"No reducer could be confirmed: {problem}\n")
        for number, (plan, result) in enumerate(choices, 1):
            say(f"Reducer {number}:\n{plan.script}On the first lines it gives {result}\n")
        numbers = click.IntRange(0, len(choices))
        number = click.prompt("Which is right? 0 for none", 0, type=numbers, err=True)
        return choices[number - 1].plan if number else None

    def advanced(self) -> None:
        with self._chat.log() as log:
            applied, unread = batches.released(log), batches.delivered(log) - batches.released(log)
        self._progress = f"{applied:,} characters applied"
        if self._source and self._source.size and not self._source.once:
            self._progress += f" ({max(0, self._source.offset - unread) / self._source.size:.0%})"
        if err.is_terminal:
            self.waiting.spin(self._progress)
        elif time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES:
            self._said_at = time.monotonic()
            say(self._progress)


def run(options: Options, given: Given) -> None:
    plan = _plan(given)
    with ExitStack() as stack:
        source = _source(given)
        if source:
            stack.enter_context(closing(source))
        else:
            stack.enter_context(opening.existing(options, given.name))
        chat = stack.enter_context(opening.created(options, given.name))
        box = stack.enter_context(
            confinement.Sandbox(hidden=confinement.store_files(opening.location(options)))
        )
        terminal = _Terminal(chat, source, approved=box.confined or given.yes)
        stack.callback(terminal.waiting.stop)
        if given.script and not box.confined:
            terminal.notice(
                f"the script runs with no sandbox, since {confinement.why_unconfined()}"
            )

        def load() -> Model:
            chosen = options
            if options.temperature is None and (options.model or "local:").startswith("local:"):
                chosen = replace(options, temperature=_EMBEDDED_TEMPERATURE)
            return opening.main_model(chosen, stack, terminal.waiting.report)

        asker = None
        if options.model != "none":
            asker = Asker(chat, load, terminal.notice, opening.daily_cap(options))
        runs = Runs(box, given.time_limit, given.memory_limit << 20)
        stream = Stream(
            chat,
            plan,
            runs,
            asker,
            terminal,
            as_prose=given.prose,
            repairs=given.repairs,
            rewrite=given.rewrite,
        )
        try:
            stream.run(source)
        except Fault as fault:
            if fault.line is None or stream.reduction.plan.by_model or not stream.reduction.reached:
                raise
            raise FanfoldError(
                f"{fault}\nNothing is lost. Give a --script that handles it."
            ) from None
        except KeyboardInterrupt:
            if not given.follow:
                raise
            stream = Stream(chat, Plan(), runs, asker, terminal)  # As the last commit left it.
        terminal.doing("answering")
        answers, failure = _answers(chat, given.questions, asker, stream.reduction.plan.task)
        terminal.waiting.stop()
        result = stream.report() | {"answers": [answer._asdict() for answer in answers]}
        if given.as_json:
            write_json(result)
        else:
            write("".join(f"{line}\n" for line in _result(result)))
        for doubt in stream.doubts():
            terminal.notice(doubt)
        for line in _account(result):
            say(line)
        if failure:
            raise failure


def _answers(
    chat: Conversation, asked: Sequence[str], asker: Asker | None, task: str
) -> tuple[list[questions.Answer], ModelError | None]:
    """A question that cannot be answered must not cost the others their answers."""
    answers, failure = [], None
    for question in asked:
        try:
            answers.append(questions.answer(chat, question, asker, task))
        except ModelError as error:
            failure = failure or error
    if failure and not answers:
        raise failure
    return answers, failure


def _plan(given: Given) -> Plan:
    if given.prose and (given.script or given.examples):
        raise InvalidInput("--prose uses no script, so it cannot go with --script or --example")
    if given.rewrite and given.script:
        raise InvalidInput("--rewrite replaces the script, so it cannot go with --script")
    if not all(question.strip() for question in given.questions):
        raise InvalidInput("there is nothing to ask: an --ask is empty")
    examples = tuple(_example(*example) for example in given.examples)
    return Plan(
        _script(given.script) if given.script else "", given.task.strip(), examples, given.kind
    )


def _script(path: Path) -> str:
    try:
        raw = path.expanduser().read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    script = decode(raw, str(path), option=False).replace("\r\n", "\n")
    if not script.strip():
        raise InvalidInput(f"{path} is empty")
    return script


def _example(lines: str, text: str) -> Example:
    try:
        state = json.loads(text)
    except ValueError:
        state = None
    if not isinstance(state, dict):
        raise InvalidInput(f"--example takes lines and then a JSON object, not {text!r}")
    return Example(lines.replace("\r\n", "\n"), state)


def _source(given: Given) -> sources.Source | None:
    def notify(text: str) -> None:
        warn(f"Note: {text}")

    if given.file is None:
        if given.follow or given.is_command or given.append:
            raise InvalidInput("--follow, --command and --append need a FILE")
        return None
    if given.is_command:
        return sources.CommandSource(
            sources.shell(given.file), notify, given.encoding, follow=given.follow
        )
    path = Path(given.file).expanduser()
    if given.file == "-":
        return sources.Pipe(sys.stdin.buffer, notify, given.encoding)
    if path.is_fifo() or path.is_char_device():
        return sources.Pipe(path, notify, given.encoding)
    return sources.File(path, notify, given.encoding, follow=given.follow, append=given.append)


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _result(result: Json) -> Iterator[str]:
    """The answers if anything was asked, and otherwise the state."""
    if result["answers"]:
        yield from (f"{answer['question']}\n  {answer['text']}" for answer in result["answers"])
    elif isinstance(result["state"], str):
        yield result["state"]
    else:
        entries = dict(fields.leaves(result["state"]))
        yield from (f"{name}: {_value(entries[name])}" for name in sorted(entries))


def _account(result: Json) -> Iterator[str]:
    if changed := result.get("changed"):
        yield f"The replay changed {counted(len(changed), 'total')}:"
        for change in changed[:_MOST_CHANGES]:
            old, new = (
                "absent" if change[k] is None else _value(change[k]) for k in ("before", "after")
            )
            yield f"  {change['name']}: {old} -> {new}"
        if len(changed) > _MOST_CHANGES:
            yield "  and more, which --json lists"
    if "account" in result:
        yield from ["A sample of the first lines, with what each did:"] * bool(result["traces"])
        for trace in result["traces"]:
            yield f"line {trace['number']:,}: {trace['line'][:100]}\n  {trace['effect']}"
        parts = (f"{n:,} {name.replace('_', ' ')}" for name, n in result["account"].items())
        yield f"{counted(result['lines'], 'line')}: {', '.join(parts)}."
        if result["checks"]:
            yield f"The reducer was checked against: {'; '.join(result['checks'])}."
    tokens = result["tokens"]
    by_code = f"about {counted(tokens['code'], 'token')}" if tokens["code"] else "none"
    yield f"The model read {counted(tokens['model'], 'token')}; code processed {by_code}."
