"""Someone else's server: finding out which kind it is, and the best route that it allows."""

from devicemark.core.options import ChatOptions, ModelOptions, ServerOptions
from devicemark.runtimes.base import ModelInfo, Runtime, public_name
from devicemark.runtimes.http.chat_api import ChatApi
from devicemark.runtimes.http.chat_runtime import GREETING, ChatApiRuntime
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.ollama_api import OllamaApi
from devicemark.runtimes.http.openai_api import OpenAiApi
from devicemark.runtimes.http.pages import Listed, Pages, listed, read_pages
from devicemark.runtimes.http.pool import Pool
from devicemark.runtimes.http.token_servers import LlamaServerBackend, VllmBackend
from devicemark.runtimes.llama_cpp.client import GREEDY
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.runtimes.validation import ModelChanged
from devicemark.support.data import json_hash
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.hub import HubError
from devicemark.support.reporter import Reporter

_CONCURRENCY, _VLLM_CONCURRENCY = 4, 64


def open_server(model: ModelOptions, options: ServerOptions, chat: ChatOptions, reporter: Reporter) -> Runtime:
    pool = Pool(Endpoint(options.server or ""), 1, reporter)
    pool.endpoint.wait_until_up(reporter.say)
    early = read_pages(pool, model.model)
    server = _Server(pool, early, model, options)
    # A proxy may answer 404 for a server that is still starting. Only pages read after a first token are believed.
    if (pages := read_pages(pool, model.model)).summary != early.summary:
        server = _Server(pool, pages, model, options)
    reporter.say(f"Using the server's {server.route.removesuffix('s')} route, {pool.width} requests at a time.")
    return server.runtime(chat)


class _Server:
    def __init__(self, pool: Pool, pages: Pages, model: ModelOptions, options: ServerOptions) -> None:
        """Asks for one token, which loads the model and shows its name."""
        self._pool, self._endpoint, self._pages, self._model = pool, pool.endpoint, pages, model.model
        self._is_vllm = pages.entry.owned_by == "vllm" and pages.entry.id == model.model
        self._files = _tokenizer_files(model, options, pages.entry.root if self._is_vllm else None)
        usual = _VLLM_CONCURRENCY if self._is_vllm else pages.props.total_slots or _CONCURRENCY
        pool.width, self.route = options.concurrency or usual, self._choose_route(options.route)
        self._ollama = OllamaApi(self._endpoint, self._model) if pages.is_ollama else None
        self._api = api = self._token_backend() if self.route == "tokens" else self._chat_api()
        if isinstance(api, VllmBackend | LlamaServerBackend):
            self._served_as = pool.one(lambda tell: api.ping())
        else:
            self._served_as = pool.one(lambda tell: api.greet(GREETING)).served_model
        self._studio = self._studio_entry()

    @property
    def interruptions(self) -> int:
        return self._endpoint.interruptions

    def runtime(self, chat: ChatOptions) -> Runtime:
        if isinstance(self._api, VllmBackend | LlamaServerBackend):
            self._api.info = self._info()
            return TemplateRuntime(self._api, chat, self)
        stated = self._pages.props.context or self._pages.entry.max_model_len or self._studio.loaded_context_length
        context = self._ollama.context if self._ollama else stated
        vocabulary = self._files.vocabulary if self._files else None
        return ChatApiRuntime(self._api, self._pool, self._info(), context, chat, vocabulary, self)

    def confirm_model(self) -> None:
        pages, ollama = read_pages(self._pool, self._model), self._ollama
        for was, found in (
            (self._pages.source, pages.source),
            (self._pages.weights, pages.weights),
            (self._studio.quantization, self._studio_entry().quantization),
            (ollama and ollama.fingerprint, ollama and OllamaApi(self._endpoint, self._model).fingerprint),
        ):
            if was and found != was:
                raise ModelChanged(f"from {was!r} to {found!r}")

    def _choose_route(self, asked: str | None) -> str:
        pages = self._pages
        has_token_route = self._files is not None if self._is_vllm else pages.is_llama and pages.props.chat_template
        if asked == "tokens" and not has_token_route:
            raise DevicemarkError("The token route needs llama-server, or vLLM with --tokenizer. Use --route chat.")
        if asked in ("tokens", "chat"):
            return asked
        # Runs on a router have always taken the chat route, and the same command must carry them on.
        return "tokens" if has_token_route and pages.front.role != "router" else "chat"

    def _token_backend(self) -> VllmBackend | LlamaServerBackend:
        if self._is_vllm and self._files:
            return VllmBackend(self._pool, self._model, self._pages.entry.max_model_len, self._files)
        return LlamaServerBackend(self._pool, self._model, self._pages.props)

    def _chat_api(self) -> ChatApi:
        return self._ollama or OpenAiApi(self._endpoint, self._model, GREEDY if self._pages.is_llama else {})

    def _studio_entry(self) -> Listed:
        """LM Studio loads a model when it is first asked, and states its context only from then on."""
        if self.route == "tokens" or self._ollama or self._pages.is_llama or self._pages.entry.max_model_len:
            return Listed()
        return listed(self._endpoint, self._served_as or self._model, "/api/v0/models")

    def _info(self) -> ModelInfo:
        """All that the server says of its model, but not its address: it may come back at another."""
        model, pages, ollama = self._model, self._pages, self._ollama
        source = ollama.fingerprint if ollama else pages.source
        former = pages.front.model_path or (pages.entry.root if pages.entry.id == model else None)
        name, quantization = public_name(model), ollama.quantization if ollama else None
        return ModelInfo(
            name,
            f"server-{self.route}",
            sha256=json_hash([model, self._served_as, source, pages.weights, self._studio.quantization]),
            quantization=quantization,
            suffixes=("server", quantization) if quantization else ("server",),
            flags={"model": name},
            format_1_values={
                "model_sha256": json_hash([self._endpoint.root, model, ollama.former_fingerprint if ollama else former])
            },
            served_as=self._served_as,
        )


def _tokenizer_files(model: ModelOptions, options: ServerOptions, vllm_root: str | None) -> ModelFiles | None:
    if options.tokenizer:
        return ModelFiles(options.tokenizer, model.revision, model.trust_remote_code)
    try:
        # vLLM says which model a served name stands for.
        return ModelFiles(vllm_root, model.revision, model.trust_remote_code) if vllm_root else None
    except DevicemarkError as error:
        if options.route != "chat" and isinstance(error.__cause__, HubError) and _may_pass(error.__cause__):
            raise RunStopped(
                f"The server holds {vllm_root}, whose tokenizer is needed for the token route, but {error.__cause__}. "
                "Try again, give --tokenizer a local folder, or use --route chat."
            ) from error
        return None


def _may_pass(error: HubError) -> bool:
    """Whether the Hub failed to answer, as against saying that it has no such model."""
    from huggingface_hub import constants, errors

    status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
    is_absent = status in (401, 403, 404) or isinstance(error.__cause__, errors.HFValidationError)
    return not (is_absent or constants.HF_HUB_OFFLINE)
