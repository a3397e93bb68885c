"""Builds the batches of a category, and the Kubernetes objects that run a batch."""

from dataclasses import dataclass
from datetime import datetime

from nvcre.api.base import Object
from nvcre.api.records import Batch, Owner, PlannedCategory, Round
from nvcre.catalog import workflow
from nvcre.catalog.batch import PLACEHOLDER, WorkflowInput, has_placeholder
from nvcre.controller.admission.networks import Detected
from nvcre.engine import pairings
from nvcre.engine.rounds import as_batches


class PlaceholderLeft(Exception):
    """A bug in nvcre: an object still has the placeholder where a network's name belongs."""


@dataclass(frozen=True)
class Builder:
    owner: Owner
    index: int
    category: PlannedCategory

    def first_batches(self, round_: Round, detected: Detected | None, now: datetime) -> list[Batch]:
        network = detected.network if detected else None
        return as_batches(self.owner, self.index, self.category, round_, 0, network, {}, now)

    def objects(self, batch: Batch) -> list[Object]:
        """Returns the supporting objects, and then the Workflow."""
        built = workflow.build(self.category.recipe, self._request(batch))
        if has_placeholder(built):
            raise PlaceholderLeft(f"{batch.workflow} was built without a network that it needs")
        return built

    def asks_for_network(self, batch: Batch) -> bool:
        request = self._request(batch.model_copy(update={"network": PLACEHOLDER}))
        return has_placeholder(workflow.first_pods(self.category.recipe, request).values())

    def sample_pods(self, batch: Batch) -> list[Object]:
        return workflow.sample_pods(self.category.recipe, self._request(batch))

    def _request(self, batch: Batch) -> WorkflowInput:
        return WorkflowInput(
            name=batch.workflow,
            namespace=self.owner.namespace,
            labels=self.owner.labels,
            groups=[cell.nodes for cell in pairings.cells(batch.groups)],
            pairs=pairings.schedules(batch.groups),
            network=batch.network,
            max_concurrent=self.category.max_concurrent,
            probe=batch.probe,
            workspace=batch.groups[0].workspace,
        )
