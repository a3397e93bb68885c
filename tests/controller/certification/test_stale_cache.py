"""The cache may show a Certification as it was before its verdict."""

from copy import deepcopy

import pytest

from nvcre.api.errors import Conflict
from tests.cli.support import DCGM, hardware, simulate, spec_of


def test_a_stored_verdict_is_not_written_again_from_a_stale_copy():
    run = simulate(spec_of(DCGM), 2)
    judge = hardware(run.ledger)
    stale = deepcopy(run.run(judge, until=lambda: run.ledger.open_batches).certification)
    stored = deepcopy(run.run(judge).objects.by_name)
    run.objects.ended, run.certification = [run.certification], stale
    run.now = run.now.replace(year=run.now.year + 1)

    with pytest.raises(Conflict):
        run.run(judge)

    assert run.objects.by_name == stored
