"""Requests by number, words by first use, settings, rates, the state of work, and borrowings."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("settings", sa.Column("wire_format", sa.Text))
    op.add_column("settings", sa.Column("rates", sa.Text))
    for name in ("shortens_tools", "warns_of_loops"):
        op.add_column(
            "settings", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        )
    op.add_column("settings", sa.Column("short_tools", sa.LargeBinary))
    op.drop_column("calibrations", "densest")
    op.drop_column("calibrations", "samples")
    op.add_column(
        "calibrations",
        sa.Column("undercounts", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.add_column("calibrations", sa.Column("belief", sa.LargeBinary))
    op.add_column(
        "calibrations", sa.Column("tail_misses", sa.Integer, nullable=False, server_default="0")
    )
    is_request, is_word = sa.text("kind = 'request'"), sa.text("first_use IS NOT NULL")
    op.create_index(
        "requests_by_number",
        "events",
        ["number"],
        sqlite_where=is_request,
        postgresql_where=is_request,
    )
    op.add_column("vocabulary", sa.Column("first_use", sa.Integer))
    if op.get_bind().dialect.name == "sqlite":
        only_letters = "term NOT GLOB '*[^a-z]*'"
    else:
        only_letters = "term COLLATE \"C\" !~ '[^a-z]'"
    op.execute(f"UPDATE vocabulary SET first_use = 1 WHERE length(term) > 2 AND {only_letters}")
    op.create_index(
        "words_by_first_use",
        "vocabulary",
        ["conversation", "first_use"],
        sqlite_where=is_word,
        postgresql_where=is_word,
    )
    op.add_column("summaries", sa.Column("kind", sa.Text, nullable=False, server_default="extract"))
    op.execute("UPDATE summaries SET kind = 'record', author = NULL WHERE author = 'work record'")
    op.create_table(
        "snapshots",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "borrowings",
        sa.Column("conversation", sa.Integer, primary_key=True),
        sa.Column("message", sa.Integer, primary_key=True),
        sa.Column("source", sa.Integer, primary_key=True),
        sa.Column("source_message", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
