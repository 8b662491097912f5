import pytest

import fanfold
from support.agents import Bench


@pytest.fixture
def new_bench(tmp_path):
    """Makes an agent on SQLite, whose store must verify afterwards."""
    (tmp_path / "work").mkdir(exist_ok=True)
    with fanfold.open(tmp_path / "agent.db") as store:
        yield lambda **settings: Bench(store, tmp_path / "work", **settings)
        assert store.verify() == []


@pytest.fixture
def bench(new_bench):
    return new_bench()
