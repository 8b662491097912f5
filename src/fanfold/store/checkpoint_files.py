"""Where checkpoints are kept: one SQLite file for each agent, in a folder beside the store.

Each version of a file is kept once, uncompressed, by digest. A file that only grew, such as a log,
keeps just what was added.
"""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path
from typing import BinaryIO

import platformdirs

from fanfold.errors import StoreError

_DIGEST_BYTES = 20
_PIECE = 16 << 20
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS copies (digest BLOB UNIQUE, base BLOB, added BLOB);
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, mode, size, digest, stamp) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS checkpoints (step, part, at, note, PRIMARY KEY (step, part));
CREATE TABLE IF NOT EXISTS changes (
    step, part, path BLOB, old_mode, old_size, old_digest, mode, size, digest,
    PRIMARY KEY (step, part, path)
) WITHOUT ROWID;
"""


def folder_for(location: str) -> Path:
    """`location` is the store's own, which holds no password."""
    if "://" not in location:
        return Path(f"{Path(location).expanduser().resolve()}-checkpoints")
    name = digest(location.encode()).hex()[:16]
    return platformdirs.user_data_path("fanfold") / "checkpoints" / name


def digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


@contextmanager
def explained(file: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"cannot use the checkpoints in {file}: {error}") from None


def connect(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not file.exists():
        os.close(os.open(file, os.O_CREAT, 0o600))
    database = sqlite3.connect(file, timeout=30, check_same_thread=False)
    database.executescript(_TABLES)
    return database


def has(database: sqlite3.Connection, wanted: bytes) -> bool:
    return bool(database.execute("SELECT 1 FROM copies WHERE digest = ?", [wanted]).fetchone())


def keep(
    database: sqlite3.Connection, file: BinaryIO, earlier: bytes, earlier_size: int
) -> tuple[bytes, int]:
    """Copy a file in pieces, each under the digest of all up to its end. Gives digest and size."""
    hashed, base, size = hashlib.sha256(), None, 0
    if 0 < earlier_size <= _PIECE and has(database, earlier):
        hashed.update(start := file.read(earlier_size))
        if hashed.digest()[:_DIGEST_BYTES] == earlier:
            base, size = earlier, len(start)
        else:
            hashed = hashlib.sha256()
            file.seek(0)
    while (piece := file.read(_PIECE)) or base is None:
        hashed.update(piece)
        found, size = hashed.digest()[:_DIGEST_BYTES], size + len(piece)
        if not has(database, found):
            database.execute("INSERT INTO copies VALUES (?, ?, ?)", (found, base, piece))
        base = found
        if len(piece) < _PIECE:  # A file that is being written might never end.
            break
    return base, size


def pieces(database: sqlite3.Connection, wanted: bytes) -> Iterator[bytes]:
    """The content of a copy that `has` is true of."""
    rows = []
    while wanted is not None:
        row, wanted = database.execute(
            "SELECT rowid, base FROM copies WHERE digest = ?", [wanted]
        ).fetchone()
        rows.append(row)
    for row in reversed(rows):
        yield database.execute("SELECT added FROM copies WHERE rowid = ?", [row]).fetchone()[0]


def purge(location: str, holds: Callable[[str], bool], reach: int, *, dry_run: bool) -> int:
    """Remove every copy that holds some text of at most `reach` bytes, and count them.

    They are not masked, since an undo would then write the mask over a real value.
    """
    removed = 0
    for file in sorted(folder_for(location).glob("*.db")):
        with explained(file), closing(connect(file)) as database:
            bases = {base for (base,) in database.execute("SELECT base FROM copies")}
            ends: dict[bytes, bytes] = {}
            doomed = set()
            for found, base, added in database.execute("SELECT * FROM copies ORDER BY rowid"):
                data = ends.get(base, b"") + added
                if found in bases:
                    ends[found] = data[-reach:]
                if base in doomed or any(map(holds, _readings(data))):
                    doomed.add(found)
            removed += len(doomed)
            if not dry_run:
                with database:
                    database.executemany("DELETE FROM copies WHERE digest = ?", zip(doomed))
                if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("it is being read, so purge again later")
    return removed


def _readings(data: bytes) -> Iterator[str]:
    """A file may be in any encoding, and UTF-16 may start at either byte."""
    yield data.decode("utf-8", "replace")
    if not data.isascii():
        yield data.decode("cp1252", "replace")
    if b"\0" in data:
        for encoding, start in product(("utf-16-le", "utf-16-be"), (0, 1)):
            yield data[start:].decode(encoding, "replace")


def remove(location: str, conversation: int) -> None:
    for file in folder_for(location).glob(f"{conversation}-*.db*"):
        with explained(file):
            file.unlink(missing_ok=True)
