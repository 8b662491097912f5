"""Where checkpoints are kept: one SQLite file for each agent, in a folder beside the store.

Each version of a file is kept once, uncompressed, by digest. A file that only grew, such as a log,
keeps just what was added.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs

from fanfold.errors import StoreError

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
    return hashlib.sha256(data).digest()[:20]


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


def keep(database: sqlite3.Connection, data: bytes, earlier: bytes, earlier_size: int) -> bytes:
    if not has(database, found := digest(data)):
        grew = digest(memoryview(data)[:earlier_size]) == earlier and has(database, earlier)
        row = (found, earlier, data[earlier_size:]) if grew else (found, None, data)
        database.execute("INSERT INTO copies VALUES (?, ?, ?)", row)
    return found


def fetch(database: sqlite3.Connection, wanted: bytes) -> bytes | None:
    """None if it was too large to keep, or has been purged."""
    pieces, query = [], "SELECT base, added FROM copies WHERE digest = ?"
    while wanted is not None:
        if not (row := database.execute(query, [wanted]).fetchone()):
            return None
        wanted = row[0]
        pieces.append(row[1])
    return b"".join(reversed(pieces))


def purge(location: str, secret: str) -> int:
    """Remove every copy that holds the text, and count them.

    They are not masked, since an undo would then write the mask over a real value.
    """
    forms = [secret.encode(name, "surrogatepass") for name in ("utf-8", "utf-16-le")]
    reach, removed = max(map(len, forms)), 0
    for file in sorted(folder_for(location).glob("*.db")):
        with explained(file), closing(connect(file)) as database:
            ends: dict[bytes, bytes] = {}
            doomed = set()
            for found, base, added in database.execute("SELECT * FROM copies ORDER BY rowid"):
                text = ends.get(base, b"") + added
                ends[found] = text[-reach:]
                if base in doomed or any(form in text for form in forms):
                    doomed.add(found)
            with database:
                database.executemany("DELETE FROM copies WHERE digest = ?", zip(doomed))
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            removed += len(doomed)
    return removed
