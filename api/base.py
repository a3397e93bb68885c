"""What every model shares: camelCase on the wire, no unknown fields, no mutation."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Object = dict[str, Any]
"""A Kubernetes object, or part of one, as JSON."""


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    def wire(self) -> Object:
        """The JSON form, without unset optional fields."""
        return self.model_dump(mode="json", exclude_none=True)


class Stored(Model):
    """Data that nvcre wrote itself. A newer release may have added fields, so they are skipped."""

    model_config = ConfigDict(extra="ignore")
