"""What a release stored must open in every later one. Never edit testdata/stored; add to it."""

import json
from pathlib import Path

import pytest

from nvcre.api.certification import CertificationSpec
from nvcre.api.status import CertificationStatus
from nvcre.controller.ledger import LedgerStore, read_node_results
from nvcre.controller.plan import blame
from nvcre.controller.plan.objects import Builder
from nvcre.controller.plan.records import Owner

STORED = sorted((Path(__file__).parents[2] / "testdata" / "stored").glob("*.json"))


class Saved:
    """Answers as the API server did, from `kubectl get certification,configmaps -o json`."""

    def __init__(self, config_maps):
        self.by_name = {item["metadata"]["name"]: item for item in config_maps}

    async def get(self, kind, name, namespace):
        return self.by_name.get(name)

    async def items(self, kind, namespace, labels):
        for item in self.by_name.values():
            yield item


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
async def test_a_stored_run_opens_whole_and_gives_the_same_results(file):
    certification, *config_maps = json.loads(file.read_text())["items"]
    saved, owner = Saved(config_maps), Owner.of(certification)

    spec = CertificationSpec.model_validate(certification["spec"])
    status = CertificationStatus.model_validate(certification["status"])
    ledger = await LedgerStore(saved, owner).load()
    results = await read_node_results(saved, owner.namespace, status.node_results_ref.name)

    assert (spec.wire(), status.wire()) == (certification["spec"], certification["status"])
    again = blame.overall([blame.assess(ledger, index) for index in range(len(spec.categories))])
    assert [(n.name, n.result) for n in again] == [(n.name, n.result) for n in results]
    assert blame.tally(again) == status.nodes
    for batch in ledger.batches.values():
        builder = Builder(owner, batch.category, ledger.plan.categories[batch.category])
        assert builder.objects(batch)[-1]["metadata"]["name"] == batch.workflow
