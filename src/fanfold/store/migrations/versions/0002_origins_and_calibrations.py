"""Messages' origins, what a purge took, calibrations, public rooms, and versions of labels."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_ROOM_PROMPT = b" in a group chat. Answer the last message, briefly and in your own voice."


def upgrade() -> None:
    op.add_column(
        "messages", sa.Column("dated", sa.Boolean, nullable=False, server_default=sa.true())
    )
    op.add_column("messages", sa.Column("origin", sa.Text))
    op.add_column("settings", sa.Column("keep", sa.LargeBinary))
    op.add_column(
        "conversations", sa.Column("derived", sa.Integer, nullable=False, server_default="0")
    )
    has_note = sa.text("author IN ('user', 'model')")
    op.create_index(
        "summaries_with_notes",
        "summaries",
        ["conversation", "id", "seq"],
        sqlite_where=has_note,
        postgresql_where=has_note,
    )
    op.create_table(
        "tombstones",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "calibrations",
        sa.Column("model", sa.LargeBinary, primary_key=True),
        sa.Column("window", sa.Integer),
        sa.Column("limit", sa.Integer),
        sa.Column("turns_left", sa.Integer, nullable=False),
        sa.Column("overflows", sa.Integer, nullable=False),
        sa.Column("densest", sa.Double, nullable=False, server_default="0"),
        sa.Column("samples", sa.Integer, nullable=False, server_default="0"),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    _mark_rooms(op.get_bind())
    _drop_inexact_marks(op.get_bind())


def _mark_rooms(connection: sa.Connection) -> None:
    """A conversation was a room if it has a room's system prompt, or what only a room records."""
    prompts = connection.execute(
        sa.text("SELECT conversation, body FROM settings JOIN contents ON digest = system")
    )
    rooms = {room for room, prompt in prompts if bytes(prompt).endswith(_ROOM_PROMPT)}
    for table in ("judgments", "answers", "pinners", "notices"):
        rooms.update(connection.scalars(sa.text(f"SELECT DISTINCT conversation FROM {table}")))
    mark = sa.text(
        "INSERT INTO events (conversation, kind, seq, at)"
        " SELECT conversation, 'published', seq, at FROM commits"
        " WHERE conversation = :room AND action = 'create'"
    )
    for room in sorted(rooms):
        connection.execute(mark, {"room": room})


def _drop_inexact_marks(connection: sa.Connection) -> None:
    """Format 1's marks ignore later system messages, reminders and thinking in a reply's text.

    From the first such message on, a mark could match a history that does not hold it.
    """
    logged = sa.text(
        "SELECT id, role, body, multipart FROM messages LEFT JOIN contents ON digest = content"
        " WHERE conversation = :chat ORDER BY id"
    )
    part = sa.text("SELECT body FROM contents WHERE digest = :digest")
    lineage = sa.text("SELECT conversation, last_message FROM lineage WHERE ancestor = :chat")
    drop = sa.text("DELETE FROM marks WHERE conversation = :chat AND message >= :first")

    def is_inexact(role: str, body: bytes, multipart: bool) -> bool:
        if multipart:
            digests = (bytes.fromhex(digest) for digest in body.decode().split())
            body = b"".join(connection.scalar(part, {"digest": digest}) for digest in digests)
        return role in ("system", "developer") or b"<system-reminder>" in body or b"<think>" in body

    for chat in connection.scalars(sa.text("SELECT DISTINCT conversation FROM marks")).all():
        rows = connection.execute(logged, {"chat": chat}).all()
        inexact = (r.id for r in rows if is_inexact(r.role, bytes(r.body or b""), r.multipart))
        if first := next(inexact, None):
            for viewer, last_seen in connection.execute(lineage, {"chat": chat}).all():
                if first <= last_seen:
                    connection.execute(drop, {"chat": viewer, "first": first})
