"""Asking a server which kind it is and which model it holds."""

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
    """A model in a list of OpenAI's form, with the fields that each server adds."""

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
    models: list[_Tag] | None = None


@dataclass(frozen=True)
class ServerInfo:
    # llama-server's `/props`. These two differ only on a router, where the second is the model's.
    root_props: Props
    props: Props
    entry: ModelEntry
    is_ollama: bool

    @property
    def is_llama(self) -> bool:
        return self.props.default_generation_settings is not None

    @property
    def source(self) -> str | None:
        return self.props.model_path or self.entry.root

    @property
    def weights(self) -> dict[str, int | None] | None:
        return self.entry.meta.model_dump() if self.entry.meta and self.root_props.role != "router" else None

    @property
    def summary(self) -> tuple[object, ...]:
        """All that a run uses."""
        return self.props, self.source, self.weights, self.entry.max_model_len, self.is_ollama


def read_server_info(pool: Pool, model: str) -> ServerInfo:
    endpoint = pool.endpoint
    root_props = props = endpoint.look_up("/props", Props.model_validate) or Props()
    if root_props.role == "router":
        # This loads the model, which may take minutes.
        page = f"/props?{urlencode({'model': model})}"
        props = pool.require(lambda _: endpoint.exchange(page, None, lambda events: Props.model_validate(next(events))))
    entry = model_entry(endpoint, model)
    return ServerInfo(
        root_props, props, entry, props.default_generation_settings is None and _is_ollama(endpoint, entry)
    )


def model_entry(endpoint: Endpoint, model: str, page: str | None = None) -> ModelEntry:
    """A server that holds one model answers to any name."""
    listing = endpoint.look_up(page or f"{endpoint.api}/models", _Listing.model_validate)
    entries = (listing.data if listing else None) or []
    return next((entry for entry in entries if entry.id == model), entries[0] if len(entries) == 1 else ModelEntry())


def _is_ollama(endpoint: Endpoint, entry: ModelEntry) -> bool:
    """SGLang copies Ollama's pages, but there it ignores the thinking switch and never says that it hit the cap."""
    if entry.owned_by in ("sglang", "vllm", "llamacpp"):
        return False
    tags = endpoint.look_up("/api/tags", _Tags.model_validate)
    if tags is None or "models" not in tags.model_fields_set:
        return False
    return not any(tag.format == "sglang" for tag in tags.models or ())
