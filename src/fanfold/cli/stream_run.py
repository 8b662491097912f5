"""A stream in the terminal. Standard output gets the result, and standard error all else."""

import json
import shlex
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
from fanfold.errors import FanfoldError, InvalidInput, ModelError, NotFound
from fanfold.message import Json
from fanfold.models import Model
from fanfold.sandbox import confinement
from fanfold.store import batches
from fanfold.streams import (
    Asker,
    Example,
    Fault,
    Plan,
    Runs,
    Stream,
    Undecided,
    Watcher,
    account,
    check_is_stream,
    fields,
    questions,
    sources,
)
from fanfold.text.encoding import decode

# A small model's likeliest reply is its best, and the same input then gives the same result.
_EMBEDDED_TEMPERATURE = 0.0
_SECONDS_BETWEEN_LINES = 10
_MOST_CHANGES, _FIRST_ROWS = 40, 5
_UNDECIDED = 3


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
    header: bool | None
    choose: int | None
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
        # Where the input is piped in, the key is read from the terminal itself.
        self.attended = err.is_terminal and (sys.stdin.isatty() or isinstance(source, sources.Pipe))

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

    def choose(self, undecided: Undecided) -> int | None:
        self.waiting.stop()
        warn(f"You must decide, since {undecided}")
        for number, candidate in enumerate(undecided.candidates, 1):
            say(f"\nResult {number}", "bold")
            say("\n".join(_first_rows(candidate["state"])), "")
            say("\n".join([*_lines_used(candidate), candidate["script"].rstrip()]))
        if not self.attended:
            return None
        keys = [str(number) for number in range(1, len(undecided.candidates) + 1)]
        say(f"\nWhich is right? Press {', '.join(keys)}, or any other key for none.", "bold")
        return int(key) if (key := click.getchar()) in keys else None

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
        _check_name(options, given.name, must_exist=not source)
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
            choice=given.choose,
        )
        try:
            stream.run(source)
        except Undecided as undecided:
            if given.as_json:
                offer = {"reason": str(undecided), "candidates": undecided.candidates}
                write_json({"name": chat.name, **offer})
            warn(
                f"\nNo result was stored. Accept one with `fanfold stream {shlex.quote(chat.name)} "
                "--choose N`, or give a clearer --task, an --example or a --script."
            )
            raise click.exceptions.Exit(_UNDECIDED) from None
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


def _check_name(options: Options, name: str, *, must_exist: bool) -> None:
    try:
        with opening.existing(options, name) as chat:
            check_is_stream(chat)
    except NotFound as error:
        if must_exist and Path(name).is_file():
            usage = f"fanfold stream NAME {shlex.quote(name)}"
            raise NotFound(f"{error}. A stream's name comes before its file: {usage}") from None
        if must_exist:
            raise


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
    changes_script = given.script or given.examples or given.rewrite or given.prose
    if given.choose and changes_script:
        raise InvalidInput("--choose cannot go with --script, --example, --rewrite or --prose")
    if not all(question.strip() for question in given.questions):
        raise InvalidInput("there is nothing to ask: an --ask is empty")
    examples = tuple(_example(*example) for example in given.examples)
    script = _script(given.script) if given.script else ""
    return Plan(script, given.task.strip(), examples, given.kind, given.header)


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
    if given.file == "-" or path.is_fifo() or path.is_char_device():
        if given.choose:
            raise InvalidInput(
                "what was piped in is already logged, and would count twice: give --choose with "
                "no FILE, and pipe in any new lines afterwards"
            )
        return sources.Pipe(sys.stdin.buffer if given.file == "-" else path, notify, given.encoding)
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


def _first_rows(state: Json) -> Iterator[str]:
    """The largest, if all are numbers."""
    entries = list(fields.leaves(state))
    if all(isinstance(value, int | float) for _, value in entries):
        entries.sort(key=lambda entry: -entry[1])
    yield from (f"  {name[:80]}: {_value(value)[:80]}" for name, value in entries[:_FIRST_ROWS])
    if len(entries) > _FIRST_ROWS:
        yield f"  and {len(entries) - _FIRST_ROWS:,} more"


def _lines_used(result: Json) -> Iterator[str]:
    yield account.lines_in(result)
    for trace in result["traces"]:
        yield f"line {trace['number']:,}: {trace['line'][:100]}\n  {trace['effect']}"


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
        yield from _lines_used(result)
        if result["checks"]:
            yield f"The reducer was checked against: {'; '.join(result['checks'])}."
    tokens = result["tokens"]
    by_code = f"about {counted(tokens['code'], 'token')}" if tokens["code"] else "none"
    yield f"The model read {counted(tokens['model'], 'token')}; code processed {by_code}."
