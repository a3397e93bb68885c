import itertools

import pytest

from tests.sandbox.bench import Bench

_numbers = itertools.count()


@pytest.fixture
def bench(cluster):
    own = Bench(cluster, f"sandbox-{next(_numbers)}")
    yield own
    own.close()
