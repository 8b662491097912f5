"""Receipts: each reply's prompt, kept by reference.

Every piece of rendered text is stored once under its hash. Segments are listed in pages that are
stored the same way, so the part of a prompt that has not changed costs almost nothing to record.
What the proxy relayed is the same text in another shape, so it refers to the segments for that.
A receipt needs no rendering code to be read back, and its checksum proves the result.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from fanfold.errors import NotFound, StoreError
from fanfold.message import Json, Message
from fanfold.store import Commit, Log, Pending, compact_json, contents, schema
from fanfold.text import masks
from fanfold.window import Prompt, Segment

T = TypeVar("T")

_PAGE = 16
_SHORTEST_SHARED = 40
_KEY_LENGTH = 24  # Not a digest's, which a purge would follow.


class Alternative(NamedTuple):
    """What a model said to the same prompt with one segment left out."""

    without: str
    message: Message
    """If it was cut off, its field `finish` says why."""
    model: str


@dataclass(frozen=True)
class Receipt:
    reply: int
    """The id of the message that the model wrote."""
    prompt: Prompt
    model: str
    usage: Json
    """What the server reported: prompt_tokens, reply_tokens, cached_tokens and cost."""
    alternatives: tuple[Alternative, ...]
    removed: bool = False
    """A purge took something out of the prompt, so it is no longer quite what was sent."""


def record(commit: Commit, reply: int, prompt: Prompt, model: str, usage: Json) -> None:
    """If there was a purge since the prompt was built, any of its text may be what was purged."""
    if purged := commit.purged_since(prompt.seq):
        prompt = replace(prompt, segments=tuple(map(emptied, prompt.segments)), relayed=None)
    columns = stored(commit.texts, prompt) | {"usage": compact_json(usage), "removed": purged}
    commit.add(schema.receipts, message=reply, model=model, **columns)


def stored(texts: Pending, prompt: Prompt) -> Json:
    """The columns that keep a prompt."""
    return {
        "segments": _store_segments(texts, prompt),
        "relayed": None if prompt.relayed is None else _store_relayed(texts, prompt),
        "checksum": prompt.checksum,
        "budget": prompt.budget,
        "estimated": prompt.estimated,
    }


def emptied(segment: Segment) -> Segment:
    text = "[]" if segment.kind == "tools" else masks.REMOVED
    return replace(segment, parts=(text,), fields=masks.frame_of(segment.fields), bound_to=None)


def _store_segments(texts: Pending, prompt: Prompt) -> bytes:
    def store(page: Sequence[Segment]) -> str:
        entries, members = zip(*map(_written, page), strict=True)
        return texts.add_page(f"[{','.join(entries)}]", *members).hex()

    # What changes with every turn gets a page of its own, or it would spoil the page it shared.
    segments, end = prompt.segments, len(prompt.segments) - len(prompt.tail)
    pages = [segments[start : min(start + _PAGE, end)] for start in range(0, end, _PAGE)]
    return texts.add(" ".join(store(page) for page in [*pages, segments[end:]] if page))


def _written(segment: Segment) -> tuple[str, Pending]:
    """Its entry, and the texts that this refers to. Most segments were in the last prompt too."""
    if "receipt" not in segment.memo:
        members = Pending()
        segment.memo["receipt"] = compact_json(_entry(members, segment)), members
    entry, members = segment.memo["receipt"]
    return entry, members


def _entry(texts: Pending, segment: Segment) -> list[object]:
    """A part is a digest. In a list it is of JSON, such as an image; in an object, of a run."""
    parts: list[object]
    if len(segment.parts) > _PAGE * 2 and all(isinstance(part, str) for part in segment.parts):
        parts = [{"run": run} for run in _store_runs(texts, map(str, segment.parts))]
    else:
        parts = [
            texts.add(p).hex() if isinstance(p, str) else [texts.add(compact_json(p)).hex()]
            for p in segment.parts
        ]
    fields = texts.add(compact_json(segment.fields)).hex() if segment.fields else None
    label = [segment.id, segment.kind, segment.tokens, segment.role]
    return [*label, parts, _spans(segment.sources), fields, segment.bound_to]


def _store_runs(texts: Pending, parts: Iterable[str]) -> Iterator[str]:
    """A line's own hash says whether it ends a run, so a run survives changes to its neighbours."""
    members, run = Pending(), list[bytes]()
    for part in parts:
        run.append(members.add(part))
        if run[-1][0] % _PAGE == 0:
            yield texts.add_page(" ".join(map(bytes.hex, run)), members).hex()
            members, run = Pending(), []
    if run:
        yield texts.add_page(" ".join(map(bytes.hex, run)), members).hex()


def _spans(ids: Sequence[int]) -> list[list[int]]:
    """Each stretch of consecutive ids, as its first and last."""
    runs = groupby(enumerate(ids), key=lambda pair: pair[1] - pair[0])
    listed = ([id_ for _, id_ in run] for _, run in runs)
    return [sorted({run[0], run[-1]}) for run in listed]


def _store_relayed(texts: Pending, prompt: Prompt) -> bytes:
    """Each message is put in a list. `=KEY` is a text of the segments, and `==` a first `=`."""
    shared, messages = _shared_texts(prompt.segments), prompt.relayed or ()

    def refer(text: str) -> str:
        return shared.get(text) or (f"={text}" if text.startswith("=") else text)

    def store(page: Sequence[Json]) -> str:
        members = Pending()
        digests = (members.add(compact_json([_mapped(message, refer)])) for message in page)
        return texts.add_page(" ".join(map(bytes.hex, digests)), members).hex()

    pages = (messages[start : start + _PAGE] for start in range(0, len(messages), _PAGE))
    return texts.add(" ".join(map(store, pages)))


def _relayed(log: Log, digest: bytes, segments: tuple[Segment, ...]) -> tuple[Json, ...]:
    digests = contents.split_digests(" ".join(contents.fetch_list(log.connection, digest)))
    texts = contents.fetch(log.connection, digests)
    shared = {reference: text for text, reference in _shared_texts(segments).items()}

    def resolve(text: str) -> str:
        return shared.get(text) or text.removeprefix("=")

    # Version 0.1.0 stored each message whole.
    stored = (json.loads(texts[digest]) for digest in digests)
    return tuple(_mapped(m[0], resolve) if isinstance(m, list) else m for m in stored)


def _shared_texts(segments: tuple[Segment, ...]) -> dict[str, str]:
    """The long texts that a request could hold, in any format, each with what stands for it.

    This is part of the store's format.
    """
    shared: dict[str, str] = {}
    for turn in Prompt(segments, 0, False).turns:
        if "shared" not in turn.memo:
            turn.memo["shared"] = _references(_texts_in(turn.message))
        shared |= turn.memo["shared"]
    alone = (s.text for s in segments if s.kind == "message" and s.text not in shared)
    return shared | _references(alone)


def _references(texts: Iterable[str]) -> dict[str, str]:
    return {text: f"={_key(text)}" for text in texts if len(text) >= _SHORTEST_SHARED}


def _texts_in(message: Json) -> list[str]:
    found: list[str] = []

    def collect(text: str) -> str:
        found.append(text)
        if text.startswith("data:"):
            found.append(text.partition(",")[2])
        return text

    _mapped(message, collect)
    for call in message.get("tool_calls", ()):
        with suppress(ValueError, LookupError, TypeError):
            _mapped(json.loads(call["function"]["arguments"]), collect)
    return found


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _key(text: str) -> str:
    return contents.digest_of(text).hex()[:_KEY_LENGTH]


def record_alternative(commit: Commit, reply: int, alternative: Alternative) -> None:
    without, message, model = alternative
    text = commit.texts.add(compact_json(message.as_openai()))
    commit.add(schema.alternatives, message=reply, without=without, reply=text, model=model)


def rebuild(log: Log, reply: int) -> Receipt:
    rows = log.facts(schema.receipts, "message", [log.message(reply).id])
    if not rows:
        raise NotFound(f"message {reply} has no receipt: it is not a reply that fanfold asked for")
    row = rows[0]
    try:
        segments = _segments(log, row.segments)
        relayed = _relayed(log, row.relayed, segments) if row.relayed else None
        prompt = Prompt(segments, row.budget, row.estimated, relayed=relayed)
        intact = prompt.checksum == row.checksum
    except (ValueError, TypeError):
        intact = False
    if not intact:
        raise StoreError(f"the receipt of message {reply} is damaged: its checksum does not match")
    others = sorted(log.facts(schema.alternatives, "message", [reply]), key=lambda row: row.seq)
    texts = contents.fetch(log.connection, (other.reply for other in others))
    alternatives = tuple(
        Alternative(other.without, Message.parse(json.loads(texts[other.reply])), other.model)
        for other in others
    )
    return Receipt(reply, prompt, row.model, json.loads(row.usage), alternatives, row.removed)


def examined(log: Log, replies: Sequence[int], look: Callable[[Segment], T]) -> Iterator[list[T]]:
    """For each reply, what `look` gives for its segments. One that stays is looked at only once."""
    known: dict[str, T] = {}
    for reply in replies:
        (row,) = log.facts(schema.receipts, "message", [reply])
        entries = {str([entry[:2], entry[3:]]): entry for entry in _entries(log, row.segments)}
        new = [key for key in entries if key not in known]
        known |= zip(new, map(look, _loaded(log, [entries[key] for key in new])), strict=True)
        known = {key: known[key] for key in entries}
        yield list(known.values())


def _segments(log: Log, digest: bytes) -> tuple[Segment, ...]:
    return _loaded(log, _entries(log, digest))


def _entries(log: Log, digest: bytes) -> list[list[Any]]:
    pages = contents.fetch_list(log.connection, digest)
    return [entry for page in pages for entry in json.loads(page)]


def _loaded(log: Log, entries: list[list[Any]]) -> tuple[Segment, ...]:
    for _, _, _, _, parts, *_ in entries:
        if runs := [bytes.fromhex(part["run"]) for part in parts if isinstance(part, dict)]:
            listings = contents.fetch(log.connection, runs)
            parts[:] = (part for run in runs for part in listings[run].split())
    references = [
        reference[0] if isinstance(reference, list) else reference
        for *_, parts, _, fields, _ in entries
        for reference in [*parts, fields]
        if reference
    ]
    found = contents.fetch(log.connection, map(bytes.fromhex, references))
    texts = {digest.hex(): text for digest, text in found.items()}
    return tuple(
        Segment(
            id_,
            kind,
            tokens,
            role,
            tuple(json.loads(texts[p[0]]) if isinstance(p, list) else texts[p] for p in parts),
            tuple(item for span in sources for item in range(span[0], span[-1] + 1)),
            json.loads(texts[fields]) if fields else {},
            bound_to,
        )
        for id_, kind, tokens, role, parts, sources, fields, bound_to in entries
    )


def problems(log: Log) -> Iterator[str]:
    receipts = schema.receipts
    own = receipts.select().with_only_columns(receipts.c.message)
    for reply in log.query(own.where(receipts.c.conversation == log.conversation)).scalars():
        try:
            rebuild(log, reply)
        except (StoreError, NotFound) as error:
            yield str(error)
