"""A store's transactions, and the conversations in it. Safe to share between threads."""

import tempfile
import threading
import time
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa

from fanfold.errors import Disconnected, InvalidInput, NotFound, Refused, StoreError
from fanfold.retry import retrying
from fanfold.store import changes, engines, migrate, schema, signals
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.sql import upsert
from fanfold.store.statements import driver_of
from fanfold.store.turnstile import Turnstile

RESTART_SECONDS = 10.0
"""How long a PostgreSQL that has gone away is waited for. After that, each use fails at once."""

_LONGEST_NAME = 200
_heads, _lineage = schema.conversations, schema.lineage


class Database:
    def __init__(self, location: str, *, read_only: bool = False) -> None:
        """A file that cannot be written is opened read-only whether or not that is asked for."""
        self.read_only = read_only or engines.is_read_only(location)
        self._cleanup = ExitStack()
        self._closed = False
        self._waiting_until: float | None = 0  # One that was never reached is not waited for.
        self._while_restarting = retrying(
            self._may_be_restarting, first_pause=0.1, longest_pause=0.1
        )
        self.observers: list[signals.Observer] = []
        if location == ":memory:":  # Readers and writers need a file to share.
            location = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory())}/store.db"
        self.engine, self.location = engines.connect(location, self.read_only)
        self._cleanup.callback(self.engine.dispose)
        self._sqlite = self.engine.dialect.name == "sqlite"
        self._driver: Any = self.engine.dialect.loaded_dbapi
        # SQLite's own wait is by sleeping, which is slow and unfair among threads.
        self._writer = threading.Lock()
        self._turnstile = Turnstile(str(self.engine.url.database))
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        with self.reading() as connection:
            current = migrate.is_current(connection, self.location)
        if self.read_only:
            if not current:
                self._use_migrated_copy()
            return
        if self._sqlite:
            self._use_write_ahead_log()
        if not current:
            with self.writing() as connection:
                migrate.migrate(connection, self.location)

    def _use_migrated_copy(self) -> None:
        if not self._sqlite:
            raise StoreError(f"{self.location} is empty or of an older format: run `fanfold list`")
        copy = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory())}/store.db"
        with self.outside_transactions() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (copy,))
        Database(copy).close()
        self.engine, _ = engines.connect(copy, read_only=True)

    def _use_write_ahead_log(self) -> None:
        deadline = time.monotonic() + engines.BUSY_SECONDS

        def is_busy(error: BaseException, tries: int) -> bool:
            return "locked" in str(error) and time.monotonic() < deadline

        # This one statement does not wait for a busy database by itself.
        with self._explained(), self.engine.connect() as connection:
            retry = retrying(is_busy, first_pause=0.01, longest_pause=0.01)
            retry(connection.exec_driver_sql, "PRAGMA journal_mode = WAL")

    def close(self) -> None:
        self._closed = True
        self._cleanup.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed:
            raise StoreError(f"the store at {self.location} is closed")
        try:
            yield
        except sa.exc.NoResultFound:  # Its head and its settings are all that must be there.
            raise NotFound("this conversation has been purged") from None
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, self._driver.Error) as error:
            self.report("store_error")
            raise engines.explained(error, self.location) from error

    def _connect(self, opening: str) -> sa.Connection:
        """A restart of the server is only a pause, for whoever was between transactions."""

        def attempt() -> sa.Connection:
            with ExitStack() as stack:
                connection = stack.enter_context(self.engine.connect())
                if self._sqlite:
                    connection.begin()
                    driver_of(connection).execute(opening)
                else:
                    connection.exec_driver_sql(opening)
                stack.pop_all()
            self._waiting_until = None
            return connection

        return attempt() if self._sqlite else self._while_restarting(attempt)

    def _may_be_restarting(self, error: BaseException, tries: int) -> bool:
        if not isinstance(error, sa.exc.OperationalError):
            return False
        if (until := self._waiting_until) is None:
            until = self._waiting_until = time.monotonic() + RESTART_SECONDS
        return error.connection_invalidated or time.monotonic() <= until

    def report(self, event: str, **details: signals.Detail) -> None:
        for observer in self.observers:
            observer({"event": event, **details})

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A snapshot, which neither blocks a writer nor waits for one."""
        begin = "BEGIN" if self._sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._explained(), self._connect(begin) as connection:
            yield connection
            connection.commit()  # A rollback would make psycopg forget its prepared statements.

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        if self.read_only:
            raise StoreError(
                f"the store at {self.location} is read-only: check the permissions of the file "
                "and of its folder"
            )
        # A commit must see what was written while it waited for the lock.
        begin = "BEGIN IMMEDIATE" if self._sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED"
        with self._explained(), ExitStack() as stack:
            if self._sqlite:
                with self._turnstile.held():
                    if not self._writer.acquire(timeout=engines.BUSY_SECONDS):
                        raise self._driver.OperationalError("database is locked")
                    stack.callback(self._writer.release)
                    connection = stack.enter_context(self._connect(begin))
            else:
                connection = stack.enter_context(self._connect(begin))
            noted = stack.enter_context(signals.collected(connection))
            try:
                yield connection
            except Refused as refusal:
                self.report("refusal", rule=refusal.rule)
                raise
            connection.commit()
        for signal in noted:
            for observer in self.observers:
                observer(signal)

    @contextmanager
    def outside_transactions(self) -> Iterator[sa.Connection]:
        """For what no transaction may hold, such as VACUUM."""
        with self._explained(), self._connect("SELECT 1") as connection:
            yield connection

    @contextmanager
    def watch(self) -> Iterator[changes.Wait]:
        with self.outside_transactions() as connection, changes.watch(connection) as wait:
            yield wait

    @contextmanager
    def log(self, conversation: int) -> Iterator[Log]:
        with self.reading() as connection:
            yield Log(connection, conversation)

    @contextmanager
    def commit(self, conversation: int, action: str) -> Iterator[Commit]:
        sent = None
        try:
            with self.writing() as connection:
                commit = Commit(connection, conversation, action)
                yield commit
                commit.finish()
                sent = commit
        except Disconnected:
            if not (sent and self._stands(sent)):
                raise

    def _stands(self, commit: Commit) -> bool:
        """The server went silent when told to commit. Whether it did so can only be read back."""
        head = _heads.select().where(_heads.c.id == commit.conversation)
        try:
            with self.writing() as connection:
                connection.execute(head.with_for_update())  # It may still be at it.
                stored = changes.read(connection, commit.conversation, commit.seq - 1, 1)
        except StoreError as error:
            raise StoreError(f"{error}. The last change may have been stored: look first") from None
        return [change.at for change in stored] == [commit.now]

    @contextmanager
    def create(self, name: str, fork: tuple[int, int] | None = None) -> Iterator[Commit | None]:
        """The first commit of a new conversation, or None if the name is taken.

        With `fork`, it inherits that conversation's facts up to that commit, and numbers its own
        messages, summaries and commits onward from them.
        """
        check_name(name)
        with self.writing() as connection:
            created = connection.scalar(
                upsert(connection.dialect.name, _heads)
                .values(name=name, seq=fork[1] if fork else 0)
                .on_conflict_do_nothing()
                .returning(_heads.c.id)
            )
            if created is None:
                yield None
                return
            ancestors = [(created, schema.UNLIMITED, schema.UNLIMITED)]
            ancestors += _ancestors(connection, *fork) if fork else []
            connection.execute(_lineage.insert().values([(created, *row) for row in ancestors]))
            commit = Commit(connection, created, "branch" if fork else "create")
            yield commit
            commit.finish()

    def rename(self, conversation: int, name: str) -> None:
        """All else refers to a conversation by its id, so whoever has it open carries on."""
        check_name(name)
        with self.commit(conversation, "rename") as commit:
            try:
                commit.connection.execute(
                    _heads.update().where(_heads.c.id == conversation).values(name=name)
                )
            except sa.exc.IntegrityError:
                raise InvalidInput(f"there is already a conversation named {name!r}") from None

    def find(self, name: str) -> int | None:
        check_name(name)
        with self.reading() as connection:
            found = connection.scalar(sa.select(_heads.c.id).where(_heads.c.name == name))
        return None if found is None else int(found)

    def names(self) -> dict[int, str]:
        """Every conversation's name by its id, oldest first."""
        with self.reading() as connection:
            rows = connection.execute(sa.select(_heads.c.id, _heads.c.name).order_by(_heads.c.id))
            return {row.id: row.name for row in rows}


def check_name(name: str) -> None:
    if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST_NAME:
        raise InvalidInput(f"a conversation's name must be text of 1 to {_LONGEST_NAME} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InvalidInput(f"a conversation's name cannot hold control characters: {name!r}")


def _ancestors(connection: sa.Connection, parent: int, seq: int) -> list[tuple[int, int, int]]:
    messages, rows = schema.messages, []
    for row in connection.execute(_lineage.select().where(_lineage.c.conversation == parent)).all():
        last_seq = min(row.last_seq, seq)
        last_message = connection.scalar(
            sa.select(messages.c.id)
            .where(messages.c.conversation == row.ancestor, messages.c.seq <= last_seq)
            .order_by(messages.c.id.desc())
            .limit(1)
        )
        rows.append((row.ancestor, last_seq, last_message or 0))
    return rows
