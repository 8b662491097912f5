import gc
import os
import shutil
import signal
import uuid

import pytest
from hypothesis import HealthCheck, Phase, settings

import fanfold
from support.servers import postgres_server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job starts with Ctrl-C ignored, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000)  # By default, collecting takes a tenth of the run.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Real models take turns in one worker. Two at once slow each other tenfold."""
    for item in items:
        if item.get_closest_marker("real_model"):
            item.add_marker(pytest.mark.xdist_group("real_model"))


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith("FANFOLD_") and name != "FANFOLD_CACHE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(autouse=True)
def no_hidden_failures(request, caplog):
    """A fault in the record, recall or labels gives a plainer prompt. Here it fails the test."""
    yield
    logged = [r.exc_info for r in caplog.get_records("call") if r.name == "fanfold.window"]
    if logged and not request.node.get_closest_marker("plain_window"):
        raise logged[0][1]


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_location(request, tmp_path):
    """Makes empty places for a store, on each database in turn."""
    if request.param == "sqlite":
        return lambda: str(tmp_path / f"{uuid.uuid4().hex}.db")
    return request.getfixturevalue("postgres").new_location


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    fanfold.open(path := tmp_path_factory.mktemp("empty") / "store.db").close()
    return path


@pytest.fixture
def store(location, empty_store):
    """Whatever a test does, the store must verify afterwards."""
    if "://" not in location:
        shutil.copy(empty_store, location)  # Far quicker than making the tables.
    with fanfold.open(location) as store:
        yield store
        assert store.verify() == []
