"""For programs that keep their own history and make their own calls: sync it, and record replies.

The proxy's matcher says where a history stands in a log. Here the caller has named the
conversation, so where the proxy would start another one, this rewinds it or adds to its end.
"""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import takewhile
from typing import Any

from fanfold import tuning
from fanfold.conversation import (
    Conversation,
    Cursor,
    Edit,
    LastRequest,
    Match,
    Said,
    WriteConflict,
    as_openai,
    matching,
    parse_all,
    plain,
)
from fanfold.errors import InvalidInput, NotFound
from fanfold.formats import ANTHROPIC, CODECS, OPENAI, Codec, Counts, History, link
from fanfold.message import Json, Message
from fanfold.models import Usage, prices
from fanfold.store import Log, Prefix, prefixes, schema, spending
from fanfold.window import Prompt


def own_history(chat: Conversation, codec: Codec, raw: bytes) -> History:
    """A request that can match only this conversation."""
    headers = {"x-fanfold-conversation": f"library {chat.id}"}
    return History(codec, raw, headers, "", chat.settled_as, is_own=True)


def sync(chat: Conversation, history: Iterable[Said]) -> int:
    """Bring a conversation up to date with a whole history, and say how many messages were new.

    A system prompt at its start becomes the conversation's.
    """
    if isinstance(history, str | Mapping):
        raise InvalidInput("sync takes a whole history; use append for one message")
    return sync_all(chat, history)[0]


def sync_all(chat: Conversation, said: Iterable[Said], **settings: Any) -> tuple[int, Match]:
    messages = [_as_json(message) for message in as_openai(said)]
    if not messages:
        return 0, Match()
    if OPENAI.prefill({"messages": messages}):
        messages.append({"role": "assistant", "content": ""})  # Or the last would pass for one.
    history = own_history(chat, OPENAI, json.dumps({"messages": messages}).encode())
    chat.configure(**settings | ({"system": history.system} if history.system else {}))
    if not history:
        return 0, Match()
    while True:  # Each lost race is one that another writer has won, so this ends.
        with suppress(WriteConflict):
            Cursor(chat, history, found := locate(chat, history)).catch_up()
            chat.last_request = LastRequest(history.key, history.settled)
            return len(history) - found.known, found


def _as_json(message: Mapping[str, Any] | Message) -> Json:
    if isinstance(message, Mapping) and not hasattr(message.get("at"), "isoformat"):
        return dict(message)
    parsed = Message.parse(message)
    return parsed.as_openai() | (
        {"at": parsed.at.isoformat()} if parsed.at and parsed.dated else {}
    )


def locate(chat: Conversation, history: History) -> Match:
    """Where the history stands in this conversation, which it takes over."""
    while True:
        _hash_the_rest(chat, history)
        with chat.log() as log, suppress(WriteConflict):
            return _place(log, history)


def _hash_the_rest(chat: Conversation, history: History) -> None:
    """Make known to the matcher what was logged in other ways, such as by an import."""
    with chat.log() as log:
        if not log.path.newest or _own_prefix(log, log.path.newest):
            return
    with chat.edit("mark") as edit:
        commit, seed = edit.commit, history.seed
        if not _own_prefix(commit, 0):
            prefixes.add(commit, 0, seed, seed, 0)
        earlier = commit.path.before(commit.path.newest + 1)
        ids = [*takewhile(lambda item: not _own_prefix(commit, item), earlier)][::-1]
        last = _own_prefix(commit, next(commit.path.before(ids[0]), 0)) if ids else None
        chain, tokens = (last.chain, last.tokens) if last else (seed, 0)
        for item, message in sorted(commit.messages(ids).items()):
            fingerprint = history.fingerprint(message.as_openai())
            if chain != seed or message.role not in ("system", "developer"):
                chain = link(chain, fingerprint)
            tokens += len(message.full_text) // tuning.DENSE_TOKEN
            prefixes.add(commit, item, fingerprint, chain, tokens)


def _own_prefix(log: Log, message: int) -> Prefix | None:
    """A branch inherits prefixes too, but they are in its parent's scope."""
    for row in log.facts(schema.marks, "message", [message]):
        if row.conversation == log.conversation:
            return Prefix(row.conversation, "", message, row.chain, row.tokens)
    return None


def _place(log: Log, history: History) -> Match:
    if not (newest := log.path.newest):
        if history.previous_id:
            raise NotFound(f"previous response {history.previous_id[:100]!r} is not in this log")
        return Match()
    if not (last := _own_prefix(log, newest)):
        raise WriteConflict
    if not prefixes.with_chain(log.connection, history.seed):
        raise InvalidInput("this conversation is kept by the proxy: branch it, and use the branch")
    found = matching.match(log.connection, history)
    if found.newest is not None:
        return found
    if found.trimmed and found.prefix:
        return replace(found, newest=newest)
    # The program may have started afresh. Then this may be its second try, or its next turn.
    ending = [row.fingerprint for row in prefixes.of_messages(log, log.path.latest(len(history)))]
    tried = (n for n in range(len(ending), 0, -1) if ending[-n] == history.fingerprints[0])
    resent = next((n for n in tried if ending[-n:] == history.fingerprints[:n]), 0)
    # A message was edited or deleted. A shared greeting is no evidence of that, but an exchange is.
    prefix, known = _common_start(log, history, found.known)
    roles = [message["role"] for message in history.messages[:known]]
    starts_alike = "user" in roles and "assistant" in roles[roles.index("user") :]
    if starts_alike or (resent <= history.last_reply and matching.shares_exchange(log, history)):
        return Match(prefix, known, newest)
    return Match(last, resent, newest, trimmed=True)


def _common_start(log: Log, history: History, most: int) -> tuple[Prefix | None, int]:
    """The last of the history's first messages that the log also starts with, and their number."""
    links = [history.seed, *history.prefix_hashes[:most]]
    for known in range(most, 0, -1):
        for prefix in prefixes.with_chain(log.connection, links[known]):
            if prefix.message in log.path:
                return prefix, known
    return _own_prefix(log, 0), 0


def record(
    chat: Conversation,
    reply: Said,
    prompt: Prompt,
    *,
    model: str | None = None,
    usage: Usage | None = None,
) -> Message:
    """Log the reply to a call that you made, with the prompt as its receipt.

    A whole response from an SDK brings its model's name and its usage.
    """
    whole = plain(reply) if hasattr(reply, "model_dump") else reply
    whole = whole if isinstance(whole, Mapping) else {}
    name = model or str(whole.get("model") or "unknown")
    reported = usage or _usage(name, whole)
    said = parse_all([{"role": "assistant", "content": reply} if isinstance(reply, str) else reply])
    if [message.role for message in said] != ["assistant"]:
        raise InvalidInput("record takes one reply from the model; use append for anything else")
    if not isinstance(prompt, Prompt):
        raise InvalidInput("record takes the Prompt that chat.prompt() gave, not its messages")
    shown = max((item for segment in prompt.segments for item in segment.sources), default=0)

    def commit(edit: Edit) -> Message:
        log = edit.commit
        if shown > log.path.newest:
            raise InvalidInput(
                "this prompt shows a message that is not in the conversation: append the request, "
                "and then take chat.prompt()"
            )
        logged = edit.add_reply(said[0], prompt, name, asdict(reported), prompt)
        if reported.cost:
            spent = spending.reserve(log.connection, chat.id, log.now, "reply", 0, math.inf)
            spending.settle(log.connection, spent, reported.cost)
        return logged

    return chat.commit("reply", commit)


def priced(
    model: str, prompt: int | None, reply: int | None, read: int | None, written: int
) -> Usage:
    """At the catalogue's price, if it lists the model. `prompt` includes cache reads and writes."""
    price = prices.look_up(model, "") if prompt and reply is not None else prices.Price()
    tokens = prices.Tokens(prompt or 0, reply or 0, read or 0, written)
    return Usage(prompt, reply, read, price.cost(tokens) if price.sources else None)


def _usage(model: str, answer: Mapping[str, Any]) -> Usage:
    """Of an answer that shows no format, the usage is read by the first codec that can."""
    its_own = [codec for codec in CODECS.values() if codec.is_answer(dict(answer))]
    read = (codec.counts(answer.get("usage") or {}) for codec in its_own or (OPENAI, ANTHROPIC))
    counts = next((each for each in read if each.prompt or each.reply), Counts())
    return priced(model, counts.prompt, counts.reply, counts.cache_read, counts.cache_write)
