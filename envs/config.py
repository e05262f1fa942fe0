"""The base class of all validated configuration."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    """Immutable, and rejects unknown keys, type coercion, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, serialize_by_alias=True
    )
