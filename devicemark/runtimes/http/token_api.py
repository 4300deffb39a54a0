"""What the servers that take and return token ids have in common."""

from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field

from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest

TokenIds = list[Annotated[int, Field(ge=0, lt=2**31)]]


class Tokenized(BaseModel):
    tokens: TokenIds


def served_reply(request: TokenRequest, ids: list[int], at_limit: bool, model: str | None) -> Reply:
    """`at_limit` is what the server says. `validate_reply` checks that against the count."""
    reply = request.reply(ids)
    kept = reply.token_ids or ids
    capped = kept[-1] not in request.stop_ids and (at_limit or len(ids) > len(kept))
    return replace(reply, capped=capped, served_model=model)
