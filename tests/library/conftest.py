import shutil

import pytest

import fanfold


@pytest.fixture
def chat(tmp_path, empty_store):
    with fanfold.open(shutil.copy(empty_store, tmp_path)) as store:
        yield store.conversation("c", budget=900)
        assert store.verify() == []
