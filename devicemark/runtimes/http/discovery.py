"""Asking a server which kind it is and which model it serves."""

from dataclasses import dataclass
from urllib.parse import urlencode

from pydantic import AliasPath, BaseModel, Field, NonNegativeInt

from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.pool import Pool
from devicemark.runtimes.llama_cpp.client import Props


class _Weights(BaseModel):
    n_params: int | None = None
    size: int | None = None


class ModelEntry(BaseModel):
    """An entry of OpenAI's `/models`, with the fields that each server adds."""

    id: str = ""
    owned_by: str | None = None
    # vLLM and SGLang
    root: str | None = None
    max_model_len: NonNegativeInt | None = None
    # llama-server
    meta: _Weights | None = None
    # LM Studio
    quantization: str | None = None
    loaded_context_length: NonNegativeInt | None = None


class _Listing(BaseModel):
    data: list[ModelEntry] | None = None


class _Tag(BaseModel):
    format: str = Field("", validation_alias=AliasPath("details", "format"))


class _Tags(BaseModel):
    models: list[_Tag] | None


@dataclass(frozen=True)
class ServerInfo:
    # llama-server's `/props` for this model. It is empty for other servers.
    props: Props
    is_router: bool
    # The `model_path` of the top-level `/props`, which is not the model's on a router.
    root_path: str
    entry: ModelEntry
    is_ollama: bool

    @property
    def source(self) -> str | None:
        return self.props.model_path or self.entry.root

    @property
    def weights(self) -> dict[str, int | None] | None:
        return self.entry.meta.model_dump() if self.entry.meta and not self.is_router else None


def read_server_info(pool: Pool, model: str) -> ServerInfo:
    endpoint = pool.endpoint
    root = props = endpoint.get("/props", Props.model_validate) or Props()
    if is_router := root.role == "router":
        # This loads the model, which may take minutes.
        path = f"/props?{urlencode({'model': model})}"
        props = pool.require(lambda _: endpoint.request(path, None, Props.model_validate))
    entry = model_entry(endpoint, model, f"{endpoint.api}/models")
    return ServerInfo(props, is_router, root.model_path, entry, not props.is_llama and _is_ollama(endpoint, entry))


def model_entry(endpoint: Endpoint, model: str, path: str) -> ModelEntry:
    """A server with only one model accepts any name for it."""
    listing = endpoint.get(path, _Listing.model_validate)
    entries = (listing.data if listing else None) or []
    return next((entry for entry in entries if entry.id == model), entries[0] if len(entries) == 1 else ModelEntry())


def _is_ollama(endpoint: Endpoint, entry: ModelEntry) -> bool:
    """SGLang also serves Ollama's API, but there it ignores the thinking switch and never reports hitting the cap."""
    if entry.owned_by in ("sglang", "vllm", "llamacpp"):
        return False
    tags = endpoint.get("/api/tags", _Tags.model_validate)
    return tags is not None and not any(tag.format == "sglang" for tag in tags.models or ())
