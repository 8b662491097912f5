import pytest

import fanfold
from support.work import Work


@pytest.fixture
def sqlite():
    with fanfold.open(":memory:") as store:
        yield store


@pytest.fixture
def work(sqlite):
    return Work(sqlite)
