"""What every object in a request has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

MAX_FIELDS = 128


class Model(BaseModel):
    """Null means absent, and numbers are finite."""

    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if len(fields) > MAX_FIELDS:
            raise ValueError(f"an object may have at most {MAX_FIELDS} fields")
        return {key: value for key, value in fields.items() if value is not None}


class OpenModel(Model):
    """One of OpenAI's objects, which gain fields all the time."""

    model_config = ConfigDict(extra="ignore")
