"""Text is stored once, under its hash. Every other table refers to it by that digest."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import sqlalchemy as sa

from fanfold.errors import StoreError
from fanfold.store import schema
from fanfold.store.sql import upsert
from fanfold.store.statements import KEYS, by_keys, execute_many

_DIGEST_BYTES = 16
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_STORED = sa.select(schema.contents.c.digest).where(schema.contents.c.digest.in_(KEYS))
_FETCH = sa.select(schema.contents).where(schema.contents.c.digest.in_(KEYS))


def digest_of(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()[:_DIGEST_BYTES]


def compact_json(value: Any) -> str:
    return _compact(value)


def split_digests(listing: str) -> list[bytes]:
    return [bytes.fromhex(digest) for digest in listing.split()]


def fetch(connection: sa.Connection, digests: Iterable[bytes | None]) -> dict[bytes, str]:
    wanted = {digest for digest in digests if digest is not None}
    found = {row.digest: row.body for row in by_keys(connection, _FETCH, wanted)}
    if missing := wanted - found.keys():
        raise StoreError(
            f"the store is damaged: the text with digest {min(missing).hex()} is missing"
        )
    return found


def fetch_list(connection: sa.Connection, digest: bytes) -> list[str]:
    """Read back what `Pending.add_list` stored."""
    digests = split_digests(fetch(connection, [digest])[digest])
    texts = fetch(connection, digests)
    return [texts[digest] for digest in digests]


class Pending:
    """The texts that one commit will store."""

    def __init__(self) -> None:
        self._texts: dict[bytes, str] = {}
        self._members: dict[bytes, tuple[Pending, ...]] = {}

    def add(self, text: str) -> bytes:
        digest = digest_of(text)
        self._texts[digest] = text
        return digest

    def add_list(self, texts: Iterable[str]) -> bytes:
        """Store each text by itself, so that one that recurs in other lists is kept once."""
        return self.add(" ".join(self.add(text).hex() for text in texts))

    def add_page(self, page: str, *members: "Pending") -> bytes:
        """Store a text that refers to others. If it is stored already, so are they."""
        digest = self.add(page)
        self._members[digest] = members
        return digest

    def flush(self, connection: sa.Connection) -> None:
        # In order, or two commits that share texts could deadlock on PostgreSQL.
        if texts := sorted(self._unstored(connection).items()):
            rows = [{"digest": digest, "body": body} for digest, body in texts]
            execute_many(connection, _insert(connection.dialect.name), rows)
        self._texts.clear()
        self._members.clear()

    def _unstored(self, connection: sa.Connection) -> dict[bytes, str]:
        """A level at a time, so that a prompt's pages cost one query and their runs another."""
        texts: dict[bytes, str] = {}
        level = [self]
        while level:
            pages = {digest: held for pending in level for digest, held in pending._members.items()}
            stored = set(by_keys(connection, _STORED, pages).scalars())
            for pending in level:
                texts |= {d: text for d, text in pending._texts.items() if d not in stored}
            level = [member for digest in pages.keys() - stored for member in pages[digest]]
        return texts


@cache
def _insert(dialect: str) -> sa.Insert:
    return upsert(dialect, schema.contents).on_conflict_do_nothing()
