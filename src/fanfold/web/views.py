"""Messages, commits, the window and receipts as the page reads them.

The cost follows the page, never the log. A prompt shown here is the model's own, never a copy.
"""

import json
import re
from collections.abc import Container, Iterable
from datetime import datetime
from itertools import accumulate, islice, takewhile

from fanfold.agent import AgentStatus
from fanfold.conversation import Conversation, View, receipts
from fanfold.errors import NotFound
from fanfold.memory.work import reading
from fanfold.message import Json, Message
from fanfold.room import RETRYABLE, Room
from fanfold.store import (
    Change,
    Log,
    Notice,
    WindowRow,
    changes,
    events,
    rooms,
    schema,
    tasks,
)
from fanfold.web import contents
from fanfold.window import Prompt, Segment, Window, folding, render, shares

_NEAR = 0.3  # Of the room. A usual message cannot set off a fold from further away.
_OWED_SHOWN = 50
_PREVIEW = 400
_LABEL = re.compile("</?ff:[^<>]*>")
PAGE = 100
_LONGEST_TEXT = 100_000  # Only a tool's output or a paste, outside any room, is longer.


def window(chat: Conversation, room: Room | None = None, *, with_text: bool = True) -> Json:
    """The next prompt, and all that the page draws around it."""
    with chat.log() as log:
        owed = tasks.owed(log, _OWED_SHOWN)
    answering = next((task.message for task in owed if task.kind == "reply"), None)
    view = room.view(answering) if room else View()
    prompt = chat.build(chat.preview(view), view)
    with chat.log() as log:
        window = chat.window(log)
        share = shares(window)
        is_near = window.size() >= share.fold_above - share.room * _NEAR
        leaving = folding.next_to_fold(window) if is_near else []
        about: dict[str, Json] = {
            f"s{item}": {
                "covers": summary.message_count,
                "author": "record"
                if summary.kind == "record"
                else model_name(summary.author or ""),
            }
            for item, summary in window.summaries.items()
        }
        for shown in prompt.segments:
            if shown.kind in ("gauge", "state", "record"):
                about[shown.id] = {"preview": preview(shown.text, _PREVIEW)}
        about |= {name: {"label": text} for name, text in contents.labels(prompt.segments).items()}
        return {
            "commit": log.head,
            "room": contents.room(prompt.segments),
            "set_aside": sorted(window.messages.keys() - sources_of(prompt)),
            "budget": prompt.budget,
            "tokens": prompt.tokens,
            "estimated": prompt.estimated,
            "segments": [
                segment(shown, with_text=with_text) | {"covers": None} | about.get(shown.id, {})
                for shown in prompt.segments
            ],
            "answering": answering,
            "last_receipt": log.latest_receipt(),
            "unchanged": _unchanged(log, prompt),
            "fold_at": share.fold_above,
            "next_to_go": leaving,
            "first_to_go": _first_to_go(window, leaving),
            "shown": list(window.messages),
            "pinned": sorted(window.pinned),
            "newest": window.newest,
            "counts": {
                "messages": len(log.path),
                "folds": log.count_folds(),
                "judged": rooms.judged(log),
            },
            "owed": [
                {"task": task.seq, "message": task.message, "without": task.without}
                for task in owed
            ],
        }


def sources_of(prompt: Prompt, kinds: Container[str] = ("message", "pin", "recall")) -> set[int]:
    return {
        item for segment in prompt.segments if segment.kind in kinds for item in segment.sources
    }


def _first_to_go(window: Window, leaving: list[int]) -> list[int]:
    """About as many as fold when a short message sets it off."""
    share = shares(window)
    freed = accumulate((window.tokens("message", [item]) for item in leaving), initial=0)
    least = share.fold_above - share.fold_to
    return [item for item, before in zip(leaving, freed, strict=False) if before < least]


def receipt(log: Log, reply: int) -> Json:
    found = receipts.rebuild(log, reply)
    prompt, since = found.prompt, _since(log, found.prompt)
    labels = contents.labels(prompt.segments)
    return {
        "reply": reply,
        "text": log.message(reply).full_text,
        "model": model_name(found.model),
        "budget": prompt.budget,
        "tokens": prompt.tokens,
        "usage": found.usage,
        "removed": found.removed,
        "messages": prompt.messages,
        "segments": [
            segment(s, with_text=True) | {"since": since.get(s.id), "label": labels.get(s.id)}
            for s in prompt.segments
        ],
        "room": contents.room(prompt.segments),
        "alternatives": alternatives(found),
        "alternative_failure": _marks(log, [reply])[reply]["alternative_failure"],
    }


def model_name(spec: str) -> str:
    """Without the folders of a local file, which are not for visitors to see."""
    return spec.replace("\\", "/").rpartition("/")[2]


def preview(text: str, length: int) -> str:
    """The start of a text on one line, without the prompt's labels."""
    words = " ".join(_LABEL.sub("", text[: length * 4]).split())
    return words[:length] + "…" * (len(words) > length)


def agent_state(status: AgentStatus) -> str:
    return str(status.state) if status.running else status.label


def segment(segment: Segment, *, with_text: bool) -> Json:
    shown = {name: getattr(segment, name) for name in ("id", "kind", "role", "tokens", "sources")}
    if not with_text:
        return shown
    attachments = [part.get("type") for part in segment.parts if not isinstance(part, str)]
    return shown | {"text": segment.text, "fields": segment.fields, "attachments": attachments}


def _unchanged(log: Log, prompt: Prompt) -> int | None:
    """How many leading segments are as the last call sent them. None before the first call."""
    if not (reply := log.latest_receipt()):
        return None
    sent = receipts.rebuild(log, reply).prompt.segments
    same = (
        (old.role, old.parts, old.fields) == (new.role, new.parts, new.fields)
        for old, new in zip(sent, prompt.segments, strict=False)
    )
    return sum(takewhile(bool, same))


def _since(log: Log, prompt: Prompt) -> dict[str, str]:
    """What has become of each message or summary of a past prompt that has left the window."""
    present = {(row.kind, row.item) for row in log.window_rows()}
    summaries = [int(s.id[1:]) for s in prompt.segments if s.kind == "summary"]
    retired = log.unfolded(summaries)
    fates = {
        f"s{item}": "unfolded" if item in retired else "folded"
        for item in summaries
        if ("summary", item) not in present
    }
    for shown in prompt.segments:
        if shown.kind in ("message", "pin") and ("message", shown.sources[0]) not in present:
            fates[shown.id] = "folded" if shown.sources[0] in log.path else "rewound"
    return fates


def page(log: Log, bot: str, *, before: int = 0, after: int | None = None) -> Json:
    """`more` says whether there are others in the same direction."""
    ids = list(
        islice(log.path.before(before) if after is None else log.path.after(after), PAGE + 1)
    )
    return {"messages": messages(log, bot, ids[:PAGE]), "more": len(ids) > PAGE, "commit": log.head}


def messages(log: Log, bot: str, ids: Iterable[int]) -> list[Json]:
    found = log.messages(ids)
    replies = [message.id for message in found.values() if message.role == "assistant"]
    finishes = {
        row.message: json.loads(row.usage).get("finish")
        for row in log.facts(schema.receipts, "message", replies)
    }
    asked, steps = rooms.answered(log, replies), _steps(log, replies)
    marked = _marks(log, list(found))
    return [
        {
            "id": message.id,
            "role": message.role,
            "name": message.name or (bot if message.role == "assistant" else message.role),
            "text": message.full_text[:_LONGEST_TEXT],
            "cut": len(message.full_text) > _LONGEST_TEXT,
            "at": _time(message.at) if message.dated else None,
            "importance": message.importance,
            "receipt": message.id in finishes,
            "finish": finishes.get(message.id),
            "asked": asked.get(message.id),
            "step": steps.get(message.id),
            **_parts(message),
            **marked[message.id],
        }
        for message in found.values()
    ]


def _steps(log: Log, replies: list[int]) -> dict[int | None, int | None]:
    """By reply, an agent's step number, which is what `fanfold undo` takes."""
    if not (replies and events.last(log, "step")):
        return {}
    (first,) = log.facts(schema.messages, "id", replies[:1])
    return {
        step.message: step.number for step in events.after(log, "step", first.seq - 1, 5 * PAGE)
    }


def _parts(message: Message) -> Json:
    """What only some messages have. Thinking and attachments are the operator's to fetch."""
    parts: Json = {
        "result_of": message.call,
        "call_id": message.tool_call_id,
        "has_thinking": bool(message.thinking),
        "attachments": [
            "image" if image_url(part).startswith("data:image/") else part["type"]
            for part in message.attachments
        ],
    }
    if message.tool_calls:
        parts["calls"] = calls(message, _LONGEST_TEXT)
    present = {name: value for name, value in parts.items() if value}
    return present | {"content": message.text[:_LONGEST_TEXT]} if message.tool_calls else present


def calls(message: Message, longest: int | None = None) -> list[Json]:
    return [
        {"id": call.given_id, "name": call.name, "arguments": call.arguments[:longest]}
        for call in message.tool_calls
    ]


def image_url(part: Json) -> str:
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    return url if isinstance(url, str) else ""


def _marks(log: Log, ids: list[int]) -> dict[int, Json]:
    """What later commits can add to a message."""
    judgments, notices = rooms.judgments(log, "message", ids), rooms.notices(log, "message", ids)
    notices = {item: n for item, n in notices.items() if n.cause != rooms.WITHDRAWN}
    replies = {o.id for o in log.outlines(notices).values() if o.role == "assistant"}
    retried = log.with_alternatives(ids)

    def marks(item: int) -> Json:
        judgment, noticed = judgments.get(item), notices.get(item)
        if judgment and judgment.decision == "reply" and noticed and noticed.cause in RETRYABLE:
            judgment = judgment._replace(decision="failed")
        shown = noticed and notice(noticed)
        return {
            "judgment": judgment and judgment._asdict(),
            # A notice on a reply is about an alternative to it, and no fault of the reply's own.
            "notice": None if item in replies else shown,
            "alternative_failure": shown if item in replies else None,
            "alternatives": alternatives(receipts.rebuild(log, item)) if item in retried else [],
        }

    return {item: marks(item) for item in ids}


def alternatives(receipt: receipts.Receipt) -> list[Json]:
    return [
        {"without": without, "text": said.full_text, "finish": said.fields.get("finish")}
        for without, said, _ in receipt.alternatives
    ]


def notice(notice: Notice) -> Json:
    return {
        "rule": notice.cause,
        "message": notice.text,
        "refusal": notice.refusal,
        "lifts": _time(notice.lifts),
        "can_retry": notice.cause in RETRYABLE,
    }


def summary(log: Log, bot: str, item: int) -> Json:
    """The messages that a summary stands for, and any older summaries still to be opened."""
    if not (found := log.summaries([item])):
        raise NotFound(f"there is no summary {item} in this conversation")
    ids: list[int] = []
    unopened: tuple[int, ...] = (item,)
    while unopened and len(ids) < PAGE:
        covered = log.covered(unopened)
        ids += covered.messages
        unopened = covered.summaries
    parts: Iterable[Segment]
    if found[item].kind == "record":
        parts = render.record(found[item], log.settings())
    else:
        parts = [render.summary(found[item], {r.item for r in log.window_rows() if r.pinned})]
    text = "\n\n".join(part.text for part in parts if part.text)
    opened = reading.parts_of(text) if found[item].kind == "record" else []
    return {
        "count": found[item].message_count,
        "text": text,
        "parts": [part._asdict() for part in opened],
        "messages": messages(log, bot, ids),
        "more": unopened,
        "unfolded": bool(log.unfolded([item])),
    }


def commits(log: Log, after: int, most: int) -> list[Json]:
    """The inspector's lines."""
    found = changes.read(log.connection, log.conversation, after - 1, most + 1)
    budgets = {change.seq: change.budget for change in found}
    found = [change for change in found if change.seq > after][:most]
    notices = rooms.notices(log, "seq", [change.seq for change in found])
    return [
        _line(change, notices.get(change.seq)) | {"budget_before": budgets.get(change.seq - 1)}
        for change in found
    ]


def _line(change: Change, noticed: Notice | None) -> Json:
    def names(keys: Iterable[tuple[str, int]]) -> list[str]:
        return [f"{kind[0]}{item}" if item else kind for kind, item in keys if kind != "framing"]

    return {
        "seq": change.seq,
        "at": _time(change.at),
        "action": change.action,
        "appended": [change.appended.start, change.appended.stop],
        "in": names((row.kind, row.item) for row in change.entered),
        "out": names(change.left),
        "importance": {row.item: row.importance for row in change.entered if row.kind == "message"},
        "arrived": sum(r.tokens or 0 for r in change.entered if _is_new(r, change)),
        "folded": change.folded,
        "unfolded": change.unfolded,
        "tokens_before": change.tokens_before,
        "tokens_after": change.tokens_after,
        "budget": change.budget,
        "notice": noticed and notice(noticed) | {"about": noticed.message},
    }


def _is_new(row: WindowRow, change: Change) -> bool:
    return row.kind == "message" and row.item in change.appended


def updates(log: Log, bot: str, after: int, most: int) -> list[Json]:
    """Each commit's line, with the messages that it added and the marks that it left on others."""
    lines = commits(log, after, most)
    seqs = [line["seq"] for line in lines]
    new = {
        m["id"]: m for m in messages(log, bot, (i for c in lines for i in range(*c["appended"])))
    }
    about = {seq: judgment.message for seq, judgment in rooms.judgments(log, "seq", seqs).items()}
    about |= log.alternatives_in(seqs)
    about |= {c["seq"]: c["notice"]["about"] for c in lines if c["notice"] and c["notice"]["about"]}
    rewound = log.rewinds_in(seqs)
    marked = _marks(log, [item for item in about.values() if item not in new])
    for line in lines:
        subject = about.get(line["seq"])
        line["messages"] = [new[item] for item in range(*line["appended"])]
        line["marks"] = {subject: marked[subject]} if subject in marked else {}
        line["rewound_to"] = rewound.get(line["seq"])
    return lines


def _time(when: datetime | None) -> str | None:
    return when.isoformat() if when else None
