import pytest

import fanfold
from support.ledgers import Desk


@pytest.fixture
def desk(tmp_path):
    """Whatever a test does, the store must verify afterwards."""
    yield (desk := Desk(tmp_path))
    with fanfold.open(desk.db) as store:
        assert store.verify() == []
