"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "alternatives",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("without", sa.Text, nullable=False),
        sa.Column("reply", sa.LargeBinary, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "answers",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("asked", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "commits",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("change", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "contents",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "conversations",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "covers",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("item", sa.Integer, primary_key=True),
        sa.Column("summary", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("covers_by_summary", "covers", ["conversation", "summary", "seq"])
    op.create_table(
        "days",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("reservations", sa.Integer, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("message", sa.Integer),
        sa.Column("number", sa.BigInteger),
        sa.Column("text", sa.LargeBinary),
        sa.Column("author", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "judgments",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("message", sa.Integer, nullable=False),
        sa.Column("addressed", sa.Double, nullable=False),
        sa.Column("welcome", sa.Double, nullable=False),
        sa.Column("decision", sa.Text, nullable=False),
        sa.Column("judge", sa.Text, nullable=False),
        sa.Column("cost", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("judgments_by_message", "judgments", ["conversation", "message"])
    op.create_table(
        "keys",
        sa.Column("purpose", sa.Text, primary_key=True),
        sa.Column("secret", sa.Text, nullable=False),
    )
    op.create_table(
        "lineage",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("ancestor", sa.Integer, primary_key=True),
        sa.Column("last_seq", sa.Integer, nullable=False),
        sa.Column("last_message", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "marks",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("chain", sa.LargeBinary, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("marks_by_chain", "marks", ["chain", "conversation", "message"])
    op.create_index("marks_by_fingerprint", "marks", ["fingerprint", "conversation", "message"])
    op.create_table(
        "measures",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("item", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("tokens", sa.Integer, nullable=False),
        sa.Column("keep", sa.Integer),
        sa.Column("counter", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "messages",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("name", sa.LargeBinary),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("utc_offset", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary),
        sa.Column("multipart", sa.Boolean, nullable=False),
        sa.Column("fields", sa.LargeBinary),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("importance", sa.Integer, nullable=False),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.Column("directs", sa.Boolean, nullable=False),
        sa.Column("revises", sa.Integer, nullable=False),
        sa.Column("call", sa.Integer),
        sa.Column("last_reply", sa.Integer, nullable=False),
        sa.Column("bound_to", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "messages_by_call",
        "messages",
        ["conversation", "call", "seq"],
        sqlite_where=sa.text("call IS NOT NULL"),
        postgresql_where=sa.text("call IS NOT NULL"),
    )
    op.create_index(
        "messages_that_revise",
        "messages",
        ["conversation", "id", "seq"],
        sqlite_where=sa.text("revises > 0"),
        postgresql_where=sa.text("revises > 0"),
    )
    op.create_table(
        "notes",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("message", sa.Integer, nullable=False),
        sa.Column("parts", sa.LargeBinary, nullable=False),
        sa.Column("sources", sa.Text, nullable=False),
        sa.Column("weight", sa.Integer, nullable=False),
        sa.Column("start", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "notes_of_batches",
        "notes",
        ["conversation", "start", "seq"],
        sqlite_where=sa.text("start IS NOT NULL"),
        postgresql_where=sa.text("start IS NOT NULL"),
    )
    op.create_table(
        "batches",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("stop", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("message", sa.Integer, nullable=False),
        sa.Column("cursor", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("batches_by_message", "batches", ["conversation", "message", "seq"])
    op.create_table(
        "releases",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("stop", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "notices",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("refusal", sa.Boolean, nullable=False),
        sa.Column("text", sa.LargeBinary, nullable=False),
        sa.Column("lifts", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index("notices_by_message", "notices", ["conversation", "message"])
    op.create_table(
        "pinners",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("cookie", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pins",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("pinned", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "postings",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("term", sa.Text, primary_key=True),
        sa.Column("block", sa.Integer, primary_key=True),
        sa.Column("entries", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ratings",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("importance", sa.Integer, nullable=False),
        sa.Column("rater", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "receipts",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("segments", sa.LargeBinary, nullable=False),
        sa.Column("relayed", sa.LargeBinary),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("budget", sa.Integer, nullable=False),
        sa.Column("estimated", sa.Boolean, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("usage", sa.Text, nullable=False),
        sa.Column("removed", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "reservations",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("conversation", sa.Integer, nullable=False),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sa.Column("cap", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "retirements",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("item", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("cause", sa.Integer),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rewinds",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("through", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("kept", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "settings",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("budget", sa.Integer, nullable=False),
        sa.Column("chosen_budget", sa.Integer),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("system", sa.LargeBinary, nullable=False),
        sa.Column("tools", sa.LargeBinary, nullable=False),
        sa.Column("counter", sa.Text, nullable=False),
        sa.Column("scale", sa.Double, nullable=False),
        sa.Column("images", sa.Boolean, nullable=False),
        sa.Column("result_images", sa.Boolean, nullable=False),
        sa.Column("wants_thinking", sa.Boolean, nullable=False),
        sa.Column("keeps_recall", sa.Boolean, nullable=False),
        sa.Column("semantic", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "settlements",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "summaries",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("first_message", sa.Integer, nullable=False),
        sa.Column("last_message", sa.Integer, nullable=False),
        sa.Column("message_count", sa.Integer, nullable=False),
        sa.Column("first_day", sa.Date, nullable=False),
        sa.Column("last_day", sa.Date, nullable=False),
        sa.Column("quotes", sa.Text, nullable=False),
        sa.Column("text", sa.LargeBinary),
        sa.Column("author", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("summaries_by_last_message", "summaries", ["conversation", "last_message"])
    op.create_table(
        "tanks",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("full_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "tasks",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, nullable=False),
        sa.Column("without", sa.Text),
        sa.Column("day", sa.Date),
        sa.Column("number", sa.Integer),
        sa.Column("holder", sa.Text),
        sa.Column("beat", sa.BigInteger, nullable=False),
        sa.Column("written", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "vectors",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("vector", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "vocabulary",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("term", sa.Text, primary_key=True),
        sa.Column("frequency", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "window_rows",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("item", sa.Integer, primary_key=True),
        sa.Column("tokens", sa.Integer),
        sa.Column("keep", sa.Integer),
        sa.Column("counter", sa.Text),
        sa.Column("pinned", sa.Boolean, nullable=False),
        sa.Column("covered", sa.Boolean, nullable=False),
        sa.Column("importance", sa.Integer),
        sa.Column("call", sa.Integer),
        sqlite_with_rowid=False,
    )
