import itertools
from contextlib import ExitStack

import pytest

import fanfold
from support.proxied import Upstream, proxied


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL"):
        for vendor in ("OPENAI", "ANTHROPIC"):
            monkeypatch.delenv(f"{vendor}_{name}", raising=False)


@pytest.fixture
def sqlite(tmp_path):
    """For what does not depend on the database."""
    with fanfold.open(tmp_path / "proxy.db") as store:
        yield store
        assert store.verify() == []


@pytest.fixture
def upstream():
    """Numbers its replies, so that each is unlike any other."""
    numbers = itertools.count(1)
    with Upstream(default=lambda body: f"reply {next(numbers)}", window=4000) as upstream:
        yield upstream


@pytest.fixture
def connect(upstream):
    """Start a proxy on a store, and return a client of it. A second one is a second server."""
    with ExitStack() as stack:
        yield lambda store, to=upstream, **options: stack.enter_context(
            proxied(store, to, **options)
        )
