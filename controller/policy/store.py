"""Where policies keep their record of each node: beside the node marks, and in the same way."""

from nvcre.controller.kube.client import Client
from nvcre.controller.node_marks.store import NodeStore
from nvcre.controller.policy.records import NodeRecord


class RecordStore(NodeStore[NodeRecord]):
    def __init__(self, client: Client, namespace: str) -> None:
        super().__init__(client, namespace, NodeRecord, "node-records")
