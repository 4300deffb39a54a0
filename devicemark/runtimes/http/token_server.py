"""What the servers that take and return token ids have in common: llama-server and vLLM."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field

from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.runtimes.base import TokenBackend
from devicemark.runtimes.http.pool import Pool
from devicemark.support.data import Json

TokenIds = list[Annotated[int, Field(ge=0, lt=2**31)]]


class Tokenized(BaseModel):
    tokens: TokenIds


class TokenServer(TokenBackend):
    """Its `info` is set once the server has answered, and so said which model it holds."""

    kind: str

    def __init__(self, pool: Pool, context: int | None) -> None:
        self.pool, self.endpoint, self.context = pool, pool.endpoint, context

    @abstractmethod
    def ping(self) -> Reply:
        """Asks for one token."""

    def describe(self) -> Json:
        return {"server": self.kind, "concurrency": self.pool.concurrency, "context": self.context}

    def close(self) -> None:
        self.endpoint.close()


def served_reply(request: TokenRequest, ids: list[int], at_limit: bool, model: str | None) -> Reply:
    """`at_limit` is what the server says. `validate_reply` checks that against the count."""
    reply = request.reply(ids)
    kept = reply.token_ids or ids
    capped = kept[-1] not in request.stop_ids and (at_limit or len(ids) > len(kept))
    return replace(reply, capped=capped, served_model=model)
