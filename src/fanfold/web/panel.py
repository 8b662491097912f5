"""The window and receipts as the page reads them. Each is the model's own prompt, never a copy."""

import re
from itertools import takewhile

from fanfold.message import Json
from fanfold.store import remarks, schema, tasks
from fanfold.store.log import Log
from fanfold.web import transcript
from fanfold.window import folding, receipts
from fanfold.window.keeper import Keeper
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.shares import shares

_NEAR = 0.7  # Of the size that sets off a fold.
_OWED_SHOWN = 50
_PREVIEW = 400
_LABEL = re.compile("</?ff:[^>]*>")


def window(keeper: Keeper, *, with_text: bool = True) -> Json:
    """The next prompt, and all that the page draws around it."""
    prompt = keeper.prompt()
    with keeper.log() as log:
        draft = keeper.draft(log)
        fold_at = shares(draft).fold_above
        about: dict[str, Json] = {
            f"s{item}": {
                "covers": summary.message_count,
                "author": model_name(summary.author or ""),
            }
            for item, summary in draft.summaries.items()
        }
        for shown in prompt.tail:
            if shown.kind in ("gauge", "state"):
                about[shown.id] = {"preview": _LABEL.sub("", shown.text[:_PREVIEW]).strip()}
        return {
            "commit": log.head,
            "budget": prompt.budget,
            "tokens": prompt.tokens,
            "estimated": prompt.estimated,
            "segments": [
                _segment(segment, with_text) | {"covers": None} | about.get(segment.id, {})
                for segment in prompt.segments
            ],
            "unchanged": _unchanged(log, prompt),
            "fold_at": fold_at,
            "next_to_go": folding.next_to_fold(draft) if draft.size() >= fold_at * _NEAR else [],
            "shown": list(draft.messages),
            "pinned": sorted(draft.pinned),
            "newest": draft.newest,
            "counts": {
                "messages": len(log.path),
                "folds": log.last(schema.summaries),
                "judged": remarks.judged(log),
            },
            "owed": [
                {"task": task.seq, "message": task.message, "without": task.without}
                for task in tasks.owed(log, _OWED_SHOWN)
            ],
        }


def receipt(log: Log, reply: int) -> Json:
    found = receipts.rebuild(log, reply)
    prompt, since = found.prompt, _since(log, found.prompt)
    return {
        "reply": reply,
        "text": log.message(reply).full_text,
        "model": model_name(found.model),
        "budget": prompt.budget,
        "tokens": prompt.tokens,
        "usage": found.usage,
        "removed": found.removed,
        "messages": prompt.messages,
        "segments": [_segment(s, True) | {"since": since.get(s.id)} for s in prompt.segments],
        "alternatives": transcript.alternatives(found),
    }


def model_name(spec: str) -> str:
    """Without the folders of a local file, which are not for visitors to see."""
    return spec.replace("\\", "/").rpartition("/")[2]


def _segment(segment: Segment, with_text: bool) -> Json:
    shown = {name: getattr(segment, name) for name in ("id", "kind", "role", "tokens", "sources")}
    return shown | {"text": segment.text, "fields": segment.fields} if with_text else shown


def _unchanged(log: Log, prompt: Prompt) -> int | None:
    """How many leading segments are as the last call sent them. None before the first call."""
    if not (reply := log.last(schema.receipts, "message")):
        return None
    sent = receipts.rebuild(log, reply).prompt.segments
    same = (
        (old.role, old.parts, old.fields) == (new.role, new.parts, new.fields)
        for old, new in zip(sent, prompt.segments, strict=False)
    )
    return sum(takewhile(bool, same))


def _since(log: Log, prompt: Prompt) -> dict[str, str]:
    """What has become of each message or summary of a past prompt that has left the window."""
    present = {(row.kind, row.item) for row in log.window()}
    summaries = [int(s.id[1:]) for s in prompt.segments if s.kind == "summary"]
    retirements = log.facts(schema.retirements, "item", summaries)
    retired = {row.item for row in retirements if row.kind == "summary"}
    fates = {
        f"s{item}": "unfolded" if item in retired else "folded"
        for item in summaries
        if ("summary", item) not in present
    }
    for segment in prompt.segments:
        if segment.kind in ("message", "pin") and ("message", segment.sources[0]) not in present:
            fates[segment.id] = "folded" if segment.sources[0] in log.path else "rewound"
    return fates
