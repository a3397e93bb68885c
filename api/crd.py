"""The CustomResourceDefinition, generated from the models."""

from pydantic import BaseModel

from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.names import API_VERSION, GROUP
from nvcre.api.status import CertificationStatus

_COLUMNS = [
    {"name": "Verdict", "type": "string", "jsonPath": ".status.verdict"},
    {"name": "Progress", "type": "string", "jsonPath": ".status.progress"},
    {"name": "Reason", "type": "string", "jsonPath": ".status.reason"},
    {"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes.total", "priority": 1},
    {"name": "Failed", "type": "integer", "jsonPath": ".status.nodes.failed", "priority": 1},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]
# No defaults: an option that is left out stays out of the stored object.
_DROPPED = {"title", "default", "propertyNames", "$defs"}


def crd() -> Object:
    spec = structural_schema(CertificationSpec)
    spec["x-kubernetes-validations"] = [
        {"rule": "self == oldSelf", "message": "spec is immutable after creation"},
        *spec["x-kubernetes-validations"],
    ]
    schema = {
        "description": "Tests GPU nodes, and records which of them are fit for work.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": structural_schema(CertificationStatus),
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"certifications.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": "Certification",
                "listKind": "CertificationList",
                "plural": "certifications",
                "singular": "certification",
            },
            "versions": [
                {
                    "name": API_VERSION.partition("/")[2],
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": _COLUMNS,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def structural_schema(model: type[BaseModel]) -> Object:
    """A model's JSON schema, in the subset that the API server accepts."""
    root = model.model_json_schema()

    def convert(schema: Object) -> Object:
        schema = {key: value for key, value in schema.items() if key not in _DROPPED}
        if "anyOf" in schema:
            (only,) = (option for option in schema.pop("anyOf") if option != {"type": "null"})
            return convert(only | schema)
        if "$ref" in schema:
            return convert(root["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema)
        if "patternProperties" in schema:
            (schema["additionalProperties"],) = schema.pop("patternProperties").values()

        values = schema.pop("additionalProperties", False)
        if values is True:
            schema["x-kubernetes-preserve-unknown-fields"] = True
        elif values:
            schema["additionalProperties"] = convert(values)
        if "items" in schema:
            schema["items"] = convert(schema["items"])
        if "properties" in schema:
            schema["properties"] = {k: convert(v) for k, v in schema["properties"].items()}
        return schema

    return convert(root)
