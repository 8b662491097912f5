"""What one step brings back between folds. It follows that step's result, so the cache holds."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from fanfold import tuning
from fanfold.memory.work import passages, shell
from fanfold.memory.work.lists import run_line
from fanfold.memory.work.repetition import Repetition
from fanfold.memory.work.steps import Step, steps_in
from fanfold.memory.work.writing import ranked, state_of
from fanfold.message import Message
from fanfold.text.markup import notice
from fanfold.window import Segment, Window, shares

_FILE_NAME = re.compile(r"(?<![\w-])[\w-]++\.[A-Za-z]\w{0,5}\b")
_RARE_WORD = re.compile(
    r"(?i)\b(?!error|fail|exception|traceback|status|command|expected|cannot)(?:\w{6,}|[a-z]+\d{3,})"
)
_SCRIPT = re.compile(r"(?:^|[;&|] *)(?:(?:ba)?sh +|\./)(\w[\w./-]*)")
_MOST_FAILURES = 2
_LABEL_TOKENS = 40

_Reminder = tuple[list[str], set[int]]
"""Its text, and the messages that this comes from."""


def remind_again(window: Window) -> None:
    """A fold drops every reminder, even those for the results that the model has yet to read."""
    kept = set(window.kept_recall())
    reminded = {window.notes[item].message for item in kept}
    for message in reversed(list(window.messages.values())):
        if message.role == "assistant":
            break
        if message.call and message.id not in reminded:
            remind(window, message, may_fold=False)
    if (added := set(window.kept_recall()) - kept) and window.size() > shares(window).fold_above:
        for item in added:
            window.retire_note(item)


def remind(window: Window, result: Message, *, may_fold: bool = True) -> None:
    if window.settings.warns_of_loops and result.author == "tool":
        _warn_of_loop(window, result)
    if not (result.call and window.summaries and result.call in window.messages):
        return
    for step in steps_in([window.messages[result.call], result]):
        if step.says_unchanged:
            texts, sources = _unchanged_text(window, step, may_fold)
        else:
            texts, sources = _failed_attempts(window, step)
            texts, sources = (texts, sources) if texts else _edited_text(window, step)
        if texts:
            segment = Segment("", "", 0, "tool", tuple(texts), tuple(sorted(sources)))
            window.keep_recall(result.id, segment)


def _warn_of_loop(window: Window, result: Message) -> None:
    if result.call and not window.summaries:  # Until a fold, nothing else needs the state.
        made = [(c.name, c.arguments) for m in window.messages.values() for c in m.tool_calls]
        if len(set(made)) == len(made):
            return
    step, what = state_of(window).repeated
    if step == result.id:
        warning = notice(Repetition(what, pauses=False).warning("report back"))
        window.keep_recall(result.id, Segment("", "", 0, "tool", (warning,)))


def _unchanged_text(window: Window, step: Step, may_fold: bool) -> _Reminder:
    """A client answers a second read with "unchanged", but the first may have been folded."""

    def is_missing(item: int) -> bool:
        measure = window.measures.get(("message", item))
        return measure is None or measure.keep is not None

    most = shares(window).tool_output
    return _text_of(window, {step.path}, is_missing, most if may_fold else min(most, _free(window)))


def _edited_text(window: Window, step: Step) -> _Reminder:
    """One edit to a file is seldom the last. If the record left the file out, it comes now."""
    edited = {effect.path for effect in step.effects if effect.kind == "edited"}
    if not (edited and window.records):
        return [], set()
    shown = _shown(window)
    paths = {path for path in edited if f"<ff:file {passages.label(path)}>" not in shown}
    room = min(shares(window).room * tuning.RETURNING_SHARE, _free(window))
    if not paths or room < tuning.LEAST_RETURNING:
        return [], set()
    return _text_of(window, paths, lambda item: item not in window.messages, room)


def _free(window: Window) -> int:
    return shares(window).fold_above - window.size() - _LABEL_TOKENS


def _text_of(
    window: Window, paths: set[str], may_show: Callable[[int], bool], room: float
) -> _Reminder:
    state = state_of(window)
    files = {path: state.files[path] for path in sorted(paths & state.files.keys())}
    found = [p for path, file in files.items() for p in passages.of_file(path, file, may_show)]
    events = (event for file in files.values() for event in file.events)
    sources = {item for event in events for item in (event.call, event.step)}
    choice = passages.Choice(set(), window.count)
    choice.fill(ranked(window, found), room)
    return passages.blocks(state, choice.chosen), sources


def _shown(window: Window) -> str:
    kept = (part for item in window.kept_recall() for part in window.notes[item].parts)
    return "".join([*(summary.text or "" for summary in window.summaries.values()), *kept])


def _failed_attempts(window: Window, step: Step) -> _Reminder:
    """Folded commands that failed on the same file or script, or with the same error."""
    runs = state_of(window).runs.values() if window.records else ()
    failed = [run for run in runs if run.is_open_failure and run.is_command and not run.check]
    if not (failed := [run for run in failed if run.step not in window.messages]):
        return [], set()
    errors = step.ending.faults if step.command else ()
    names = _names(f"{step.path} {step.command}", step.command, errors)
    alike = [run for run in failed if names & _names(run.what, run.what, run.ending.lines)]
    shown = _shown(window) if alike else ""
    found = [run for run in alike if f"\n#{run.step} " not in shown][-_MOST_FAILURES:]
    lines = [run_line(run, in_full=True) for run in found]
    sources = {item for run in found for item in (run.call, run.step)}
    return ["<ff:tried earlier>\n", *lines, "</ff:tried>"] if found else [], sources


@lru_cache(maxsize=256)
def _names(call: str, command: str, errors: tuple[str, ...]) -> frozenset[str]:
    told = " ".join(errors)
    named = _FILE_NAME.findall(f"{call[:500]} {told}") + _SCRIPT.findall(command[:500])
    return frozenset([*named, *_RARE_WORD.findall(told)])


def outdated_in(window: Window) -> Callable[[Iterable[Message]], bool]:
    """A test of whether a call and its results show text that a file may no longer have."""

    def is_outdated(messages: Iterable[Message]) -> bool:
        return any(
            state_of(window).may_have_changed(path, since=step.id)
            for step in steps_in(messages)
            for path in _files_shown(step)
        )

    def is_or_may_be(messages: Iterable[Message]) -> bool:
        return window.attempt("the work record", partial(is_outdated, messages), lambda: True)

    return is_or_may_be


def _files_shown(step: Step) -> list[str]:
    if step.shown:
        return [step.shown.path]
    if step.only_looks:
        return shell.PATH.findall(f"{step.path} {step.command[:2000]}")
    return [effect.path for effect in step.effects if effect.kind == "wrote"]
