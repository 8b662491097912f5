import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import fanfold
from fanfold.store import migrate, schema
from fanfold.store.database import Database


def run_sql(location, statement):
    database = Database(location)
    with database.writing() as connection:
        connection.exec_driver_sql(statement)
    database.close()


def test_files_are_owner_only(tmp_path):
    with fanfold.open(tmp_path / "new" / "a.db") as store:
        store.conversation("c").append("secret")
        modes = {
            file.name: stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "new").iterdir()
        }
    assert modes == {"a.db": 0o600, "a.db-wal": 0o600, "a.db-shm": 0o600}


def test_the_migrations_build_the_declared_schema(location):
    database = Database(location)
    with database.reading() as connection:
        options = {"version_table": migrate.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == str(migrate.FORMAT)
    database.close()


def test_a_newer_store_is_refused(location):
    run_sql(location, "UPDATE fanfold_format SET version_num = '999'")
    with pytest.raises(fanfold.StoreError, match=r"format 999.*upgrade fanfold"):
        fanfold.open(location)


@pytest.mark.parametrize("kind", ["foreign", "newer", "text"])
def test_a_file_that_is_not_ours_is_left_untouched(tmp_path, kind):
    path = tmp_path / "other.db"
    if kind == "text":
        path.write_text("Dear diary\n" * 50)
    elif kind == "newer":
        run_sql(str(path), "UPDATE fanfold_format SET version_num = '999'")
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE customers (name)")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(fanfold.StoreError, match="untouched"):
        fanfold.open(path)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("fails", [False, True])
def test_an_older_store_is_migrated_wholly_or_not_at_all(location, tmp_path, monkeypatch, fails):
    with fanfold.open(location) as store:
        store.conversation("c").append("kept")
    later = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations")
    (later / "versions" / "next.py").write_text(
        f"from alembic import op\nrevision = '{migrate.FORMAT + 1}'\n"
        f"down_revision = '{migrate.FORMAT}'\n"
        f"def upgrade():\n    op.execute('CREATE TABLE extra (n INTEGER)')\n"
        f"    assert not {fails}\n"
    )
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "MIGRATIONS", later)
        patch.setattr(migrate, "FORMAT", migrate.FORMAT + 1)
        if fails:
            with pytest.raises(AssertionError):
                fanfold.open(location)
            patch.undo()
        with fanfold.open(location) as store:
            assert store.conversation("c").message(1).text == "kept"
            assert ("extra" in sa.inspect(store.database.engine).get_table_names()) != fails


def test_many_can_create_one_store_and_one_conversation_at_once(location):
    def join(number):
        with fanfold.open(location) as store:
            return store.conversation("shared").append(f"hello {number}").id

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(join, range(6))) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("location", "cause"),
    [("mysql://host/db", "postgresql://"), (".", "is a folder"), ("postgresql://h:x/db", "URL")],
)
def test_a_bad_location_names_its_cause(location, cause):
    with pytest.raises(fanfold.FanfoldError, match=cause):
        fanfold.open(location)


def test_a_password_stays_out_of_errors(postgres):
    with pytest.raises(fanfold.StoreError, match="does not exist") as raised:
        fanfold.open(f"postgresql://tester:hunter2@127.0.0.1:{postgres.port}/absent")
    assert "hunter2" not in str(raised.value)


def test_a_closed_store_says_so():
    with fanfold.open(":memory:") as store:
        chat = store.conversation("c")
    with pytest.raises(fanfold.StoreError, match="closed"):
        chat.append("late")
