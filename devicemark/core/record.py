"""The base of the records in a run folder, which pydantic validates when they are read."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from devicemark.support.data import Json, whole_number

Count = Annotated[int, BeforeValidator(whole_number)]
Number = Annotated[float, Field(gt=-1e12, lt=1e12)]
Interval = Annotated[list[Number], Field(min_length=2, max_length=2)]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, validate_assignment=True, protected_namespaces=())

    def as_json(self) -> Json:
        """Only the fields that were set."""
        return self.model_dump(exclude_unset=True)


class OpenRecord(Record):
    """Keeps unknown fields, which a later release or a runtime may have added."""

    model_config = ConfigDict(extra="allow")


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg'].lower()}"
