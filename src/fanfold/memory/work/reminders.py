"""What one step brings back between folds. It follows that step's result, so the cache holds."""

import re

from fanfold import tuning
from fanfold.memory.work.files import FileLine
from fanfold.memory.work.passages import best_text, recent_text
from fanfold.memory.work.record import FAILED, Command, record_of
from fanfold.memory.work.tools import Step, steps_in
from fanfold.memory.work.writing import command_line
from fanfold.message import Message
from fanfold.store import Summary
from fanfold.window import Segment, Window, shares

_FILE_NAME = re.compile(r"(?<![\w-])[\w-]++\.[A-Za-z]\w{0,5}\b")
_RARE_WORD = re.compile(
    r"(?i)\b(?!error|fail|exception|traceback|status|command|expected|cannot)(?:\w{6,}|[a-z]+\d{3,})"
)
_SCRIPT = re.compile(r"(?:^|[;&|] *)(?:(?:ba)?sh +|\./)(\w[\w./-]*)")
_MOST_FAILURES = 2


def remind(window: Window, result: Message) -> None:
    if not (result.call and window.summaries and result.call in window.messages):
        return
    block = (m for m in window.messages.values() if result.call in (m.id, m.call))
    for step in steps_in(block):
        if step.id == result.id:
            if [effect.kind for effect in step.effects] == ["same"]:
                texts, steps = _unchanged_text(window, step)
            else:
                texts, steps = _failed_attempts(window, step)
                texts, steps = (texts, steps) if texts else _edited_text(window, step)
            sources = sorted({m.id for s in steps for m in (s.call, s.result) if m})
            if texts:
                window.keep_recall(
                    result.id, Segment("", "", 0, "tool", tuple(texts), tuple(sources))
                )


def _unchanged_text(window: Window, step: Step) -> tuple[list[str], list[Step]]:
    """A client answers a second read with "unchanged", but the first may have been folded."""

    def is_missing(line: FileLine) -> bool:
        measure = window.measures.get(("message", line.step))
        return measure is None or measure.keep is not None

    file = record_of(window).files[step.path]
    texts = best_text(window, [file], is_missing, "", shares(window).tool_output)
    return texts, [source for source, _ in file.effects]


def _edited_text(window: Window, step: Step) -> tuple[list[str], list[Step]]:
    """One edit to a file is seldom the last. If the record left the file out, it comes now."""
    if not (edited := {effect.path for effect in step.effects if effect.kind == "edited"}):
        return [], []
    shown = _shown(window)
    paths = {path for path in edited if f"<ff:file {path}>" not in shown}
    share = shares(window)
    room = min(share.room * tuning.RETURNING_SHARE, share.fold_above - window.size() - 40)
    if not (paths and window.record and room >= tuning.LEAST_RETURNING):
        return [], []
    files = [file for path, file in record_of(window).files.items() if path in paths]
    about = recent_text(window.messages.values())
    texts = best_text(window, files, lambda line: line.step not in window.messages, about, room)
    return texts, [source for file in files for source, _ in file.effects]


def _shown(window: Window) -> str:
    kept = (part for item in window.kept_recall() for part in window.notes[item].parts)
    return "".join([*(summary.text or "" for summary in window.summaries.values()), *kept])


def _failed_attempts(window: Window, step: Step) -> tuple[list[str], list[Step]]:
    """Folded commands that failed on the same file or script, or with the same error."""
    if window.record is None or not (failures := _failures(window.record)):
        return [], []
    names, shown = _names(step), _shown(window)
    alike = (attempt for attempt, its_names in failures if names & its_names)
    found = [attempt for attempt in alike if f"#{attempt.id} `" not in shown][-_MOST_FAILURES:]
    lines = [command_line(Command(attempt), in_full=True) for attempt in found]
    return ["<ff:tried earlier>\n", *lines, "</ff:tried>"] if found else [], found


def _failures(record: Summary) -> list[tuple[Step, set[str]]]:
    """The failed attempts that a record carries, each with what it names."""
    if "failures" not in record.memo:
        failed = {q.message.id: q.message.call for q in record.quotes if q.weight == FAILED}
        wanted = {*failed, *failed.values()}
        held = sorted(
            (q.message for q in record.quotes if q.message.id in wanted), key=lambda m: m.id
        )
        record.memo["failures"] = [(s, _names(s)) for s in steps_in(held) if s.id in failed]
    return list(record.memo["failures"])


def _names(step: Step) -> set[str]:
    ending = step.ending if step.kind == "command" else None
    errors = " ".join(ending.lines) if ending and ending.failed else ""
    named = _FILE_NAME.findall(f"{step.path} {step.command[:500]} {errors}")
    named += _SCRIPT.findall(step.command[:500])
    return {*named, *_RARE_WORD.findall(errors)}
