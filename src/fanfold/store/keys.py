"""Random keys that every process on a store shares, and that outlive a restart."""

import secrets

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.sql import upsert


def key_for(connection: sa.Connection, purpose: str) -> str:
    keys = schema.keys
    made = upsert(connection.dialect.name, keys).values(
        purpose=purpose, secret=secrets.token_hex(32)
    )
    connection.execute(made.on_conflict_do_nothing())
    return str(connection.scalar(sa.select(keys.c.secret).where(keys.c.purpose == purpose)))
