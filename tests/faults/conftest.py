from contextlib import ExitStack

import pytest
import sqlalchemy as sa

import fanfold
from fanfold.room import host
from fanfold.store import schema
from support.rooms import Site


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
def sqlite(path):
    with fanfold.open(path) as store:
        yield store
        assert store.verify() == []


@pytest.fixture
def serve(monkeypatch):
    """Start a server that shares nothing with any other but the database."""
    monkeypatch.setattr(host, "LEASE_SECONDS", 1.5)
    with ExitStack() as stack:

        def start(location, *parts, **options):
            store = stack.enter_context(fanfold.open(location))
            return stack.enter_context(Site(store, *parts, **options))

        yield start


@pytest.fixture
def unsettled():
    def count(store):
        query = sa.except_(
            *(sa.select(t.c.day, t.c.number) for t in (schema.reservations, schema.settlements))
        )
        with store.database.reading() as connection:
            return len(connection.execute(query).all())

    return count
