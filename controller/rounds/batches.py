"""From a round to its batches, and from a batch to the objects that run it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.catalog import sentinel, workflow
from nvcre.catalog.batch import WorkflowInput
from nvcre.controller.model.records import Batch, Exclusion, Owner, PlannedCategory, Round
from nvcre.controller.rounds import groups


class SentinelLeft(Exception):
    """A fault in nvcre: the placeholder for the network would have reached the cluster."""


@dataclass(frozen=True)
class Builder:
    """Builds for one category of one Certification."""

    owner: Owner
    index: int
    category: PlannedCategory

    def batches(
        self,
        round_: Round,
        number: int,
        network: str | None,
        left: Mapping[str, Exclusion],
        now: datetime,
    ) -> list[Batch]:
        workspace = {"workspace": names.digest(self.owner.uid, self.index, number)}
        pending = (g if g.workspace else g.model_copy(update=workspace) for g in round_.groups)
        counts = groups.split(group.nodes for group in round_.groups)
        variant = self.category.recipe.category.partition("/")[2]
        return [
            Batch(
                category=self.index,
                round=number,
                index=position,
                batches=len(counts),
                stage=round_.stage,
                probe=round_.probe,
                repeat=round_.repeat,
                workflow=names.workflow_name(
                    self.owner.stem, variant, self.index, number, position
                ),
                network=network,
                groups=list(islice(pending, count)),
                left={} if position else dict(left),
                recorded_at=now,
                closed_at=None if count else now,
            )
            for position, count in enumerate(counts)
        ]

    def objects(self, batch: Batch) -> list[Object]:
        """The surroundings first, and the Workflow last."""
        built = workflow.build(self.category.recipe, self._request(batch))
        if sentinel.appears_in(built):
            raise SentinelLeft(f"{batch.workflow} was built without a network that it needs")
        return built

    def asks_for_network(self, batch: Batch) -> bool:
        trial = self._request(batch.model_copy(update={"network": sentinel.SENTINEL}))
        return sentinel.appears_in(workflow.first_pods(self.category.recipe, trial).values())

    def sample_pods(self, batch: Batch) -> list[Object]:
        return workflow.sample_pods(self.category.recipe, self._request(batch))

    def _request(self, batch: Batch) -> WorkflowInput:
        return WorkflowInput(
            name=batch.workflow,
            namespace=self.owner.namespace,
            labels=self.owner.labels,
            groups=[group.nodes for group in batch.groups],
            network=batch.network,
            max_concurrent=self.category.max_concurrent,
            probe=batch.probe,
            workspace=batch.groups[0].workspace,
        )
