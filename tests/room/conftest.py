from contextlib import ExitStack

import pytest

from support.rooms import Site


@pytest.fixture
def serve(store):
    with ExitStack() as stack:
        yield lambda *parts, on=store, **options: stack.enter_context(Site(on, *parts, **options))
