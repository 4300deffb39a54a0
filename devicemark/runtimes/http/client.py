"""The base classes of the clients for each server's API."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field

from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.core.sampling import SETTINGS, Draws
from devicemark.runtimes.base import TokenBackend
from devicemark.runtimes.http.pool import Pool
from devicemark.support.data import Json

# A model's files or a server's flags may set other defaults, so each request sends these.
NO_PENALTIES: Json = {"seed": 0, "presence_penalty": 0, "frequency_penalty": 0}
TokenIds = list[Annotated[int, Field(ge=0, lt=2**31)]]


class _Tokenized(BaseModel):
    tokens: TokenIds


class Client(ABC):
    def __init__(self, pool: Pool, model: str | None, context: int | None) -> None:
        self.pool, self.endpoint, self.model, self.context = pool, pool.endpoint, model, context

    @abstractmethod
    def ping(self) -> Reply:
        """Asks for one token."""

    def describe(self) -> Json:
        return {"concurrency": self.pool.concurrency, "context": self.context}

    def close(self) -> None:
        self.endpoint.close()


class TokenClient(Client, TokenBackend):
    """For an API that takes and returns token ids. Its `info` is set once the server has named its model."""

    sampling_settings, has_own_sampler = SETTINGS, True

    def tokenize(self, body: Json) -> list[int]:
        return self.endpoint.post("/tokenize", body, _Tokenized.model_validate).tokens


def sampling_fields(draws: Draws | None) -> Json:
    """A filter that is off is sent too, or the server would use its own default."""
    return {"top_k": -1, "top_p": 1.0, "min_p": 0.0, "seed": draws.seed} | draws.sampling.settings if draws else {}


def token_reply(request: TokenRequest, ids: list[int], at_limit: bool, model: str | None) -> Reply:
    """`at_limit` is the server's finish reason, which `validate_reply` checks against the count."""
    reply = request.reply(ids)
    kept = reply.token_ids or ids
    capped = kept[-1] not in request.stop_ids and (at_limit or len(ids) > len(kept))
    return replace(reply, capped=capped, served_model=model)
