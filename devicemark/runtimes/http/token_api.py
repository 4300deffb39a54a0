"""What the servers that take and return token ids have in common."""

from typing import Annotated

from pydantic import BaseModel, Field

from devicemark.engine.job import Generation, Job

TokenIds = list[Annotated[int, Field(ge=0, lt=2**31)]]


class Tokenized(BaseModel):
    tokens: TokenIds


def served_generation(job: Job, index: int, ids: list[int], at_limit: bool, model: str | None) -> Generation:
    """`at_limit` is the server's word, which the check of every reply then holds against the count."""
    kept = job.generation(index, ids).ids
    capped = kept[-1] not in job.stop_ids and (at_limit or len(ids) > len(kept))
    return Generation(index, kept, capped, model)
