"""A server that --server names: choosing its client and route, and identifying its model."""

from devicemark.core.options import ChatOptions, ModelOptions, ServerOptions
from devicemark.runtimes.base import ModelInfo, Runtime, public_name
from devicemark.runtimes.http.chat_api import ChatApi
from devicemark.runtimes.http.chat_runtime import ChatApiRuntime
from devicemark.runtimes.http.client import TokenClient
from devicemark.runtimes.http.discovery import ModelEntry, ServerInfo, model_entry, read_server_info
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.ollama_api import OllamaApi
from devicemark.runtimes.http.openai_api import OpenAiApi
from devicemark.runtimes.http.pool import Pool
from devicemark.runtimes.http.vllm import VllmClient
from devicemark.runtimes.llama_cpp.client import GREEDY, SAMPLER_ORDER, LlamaClient
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.runtimes.validation import ModelChanged
from devicemark.support.data import json_hash
from devicemark.support.errors import DevicemarkError, RunStopped, counted
from devicemark.support.hub import HubError, http_status
from devicemark.support.reporter import Reporter

_CONCURRENCY, _VLLM_CONCURRENCY = 4, 64


def open_server(model: ModelOptions, options: ServerOptions, chat: ChatOptions, reporter: Reporter) -> Runtime:
    return _connect(model, options, reporter).runtime(chat)


def open_api(model: ModelOptions, options: ServerOptions, reporter: Reporter) -> TokenClient | ChatApi:
    """For a caller that needs no chat template."""
    return _connect(model, options, reporter).api


def _connect(model: ModelOptions, options: ServerOptions, reporter: Reporter) -> "_Server":
    pool = Pool(Endpoint(options.server or ""), reporter)
    pool.endpoint.wait_until_up(reporter.say)
    early = read_server_info(pool, model.model)
    server = _Server(pool, early, model, options)
    # A proxy may answer 404 for a server that is still starting, so it is asked again after the first token.
    if (later := read_server_info(pool, model.model)) != early:
        server = _Server(pool, later, model, options)
    at_once = counted(pool.concurrency, "request")
    reporter.say(f"Using the server's {server.route.removesuffix('s')} route, {at_once} at a time.")
    return server


class _Server:
    def __init__(self, pool: Pool, found: ServerInfo, model: ModelOptions, options: ServerOptions) -> None:
        """Asks for one token, which loads the model and shows its name."""
        self._pool, self._found, self._model = pool, found, model.model
        self._is_vllm = found.entry.owned_by == "vllm" and found.entry.id == model.model
        self._files = _tokenizer_files(model, options, found.entry.root if self._is_vllm else None)
        usual = _VLLM_CONCURRENCY if self._is_vllm else found.props.total_slots or _CONCURRENCY
        pool.concurrency, self.route = options.concurrency or usual, self._choose_route(options.route)
        self._ollama = OllamaApi(self._pool, self._model) if found.is_ollama else None
        self.api = api = self._open_api()
        first_request = api.negotiate if isinstance(api, OpenAiApi) else api.ping
        self._served_as = pool.require(lambda _: first_request()).served_model
        self._lm_studio = self._lm_studio_entry()
        api.context = api.context or self._lm_studio.loaded_context_length

    @property
    def interruptions(self) -> int:
        return self._pool.endpoint.interruptions

    def runtime(self, chat: ChatOptions) -> Runtime:
        if isinstance(self.api, TokenClient):
            self.api.info = self._info()
            return TemplateRuntime(self.api, chat, self)
        return ChatApiRuntime(self.api, self._info(), chat, self._files.vocabulary if self._files else None, self)

    def confirm_model(self) -> None:
        found, ollama = read_server_info(self._pool, self._model), self._ollama
        for before, now in (
            (self._found.source, found.source),
            (self._found.weights, found.weights),
            (self._lm_studio.quantization, self._lm_studio_entry().quantization),
            (ollama and ollama.fingerprint, ollama and OllamaApi(self._pool, self._model).fingerprint),
        ):
            if before and now != before:
                raise ModelChanged(f"from {before!r} to {now!r}")

    def _choose_route(self, asked: str | None) -> str:
        props = self._found.props
        has_token_route = self._files is not None if self._is_vllm else props.is_llama and props.chat_template
        if asked == "tokens" and not has_token_route:
            raise DevicemarkError("The token route needs llama-server, or vLLM with --tokenizer. Use --route chat.")
        if asked in ("tokens", "chat"):
            return asked
        # A router defaults to the chat route, so that the same command resumes a run that an earlier release began.
        return "tokens" if has_token_route and not self._found.is_router else "chat"

    def _open_api(self) -> TokenClient | ChatApi:
        props, stated = self._found.props, self._found.entry.max_model_len
        if self.route == "chat":
            sampling = GREEDY | SAMPLER_ORDER if props.is_llama else {}
            return self._ollama or OpenAiApi(self._pool, self._model, props.context or stated, sampling)
        if self._is_vllm and self._files:
            return VllmClient(self._pool, self._model, stated, self._files)
        return LlamaClient(self._pool, props, self._model)

    def _lm_studio_entry(self) -> ModelEntry:
        """LM Studio loads a model on the first request, and reports its context only after that."""
        if self.route == "tokens" or self._ollama or self._found.props.is_llama or self._found.entry.max_model_len:
            return ModelEntry()
        return model_entry(self._pool.endpoint, self._served_as or self._model, "/api/v0/models")

    def _info(self) -> ModelInfo:
        """The hash covers what the server reports of its model, but not its address, which may change."""
        model, found, ollama = self._model, self._found, self._ollama
        source = ollama.fingerprint if ollama else found.source
        path = found.root_path or (found.entry.root if found.entry.id == model else None)
        format_1_source = ollama.format_1_fingerprint if ollama else path
        name, quantization = public_name(model), ollama.quantization if ollama else None
        return ModelInfo(
            name,
            f"server-{self.route}",
            sha256=json_hash([model, self._served_as, source, found.weights, self._lm_studio.quantization]),
            quantization=quantization,
            suffixes=("server", quantization) if quantization else ("server",),
            flags={"model": name},
            format_1_values={"model_sha256": json_hash([self._pool.endpoint.root, model, format_1_source])},
            served_as=self._served_as,
        )


def _tokenizer_files(model: ModelOptions, options: ServerOptions, vllm_root: str | None) -> ModelFiles | None:
    if options.tokenizer:
        return ModelFiles(options.tokenizer, model.revision, model.trust_remote_code)
    try:
        # vLLM says which model a served name stands for.
        return ModelFiles(vllm_root, model.revision, model.trust_remote_code) if vllm_root else None
    except DevicemarkError as error:
        if options.route != "chat" and isinstance(error.__cause__, HubError) and _is_temporary(error.__cause__):
            raise RunStopped(
                f"The server holds {vllm_root}, whose tokenizer is needed for the token route, but {error.__cause__}. "
                "Try again, give --tokenizer a local folder, or use --route chat."
            ) from error
        return None


def _is_temporary(error: HubError) -> bool:
    """Whether the Hub failed to answer, rather than answering that it has no such model."""
    from huggingface_hub import constants, errors

    is_absent = http_status(error.__cause__) in (401, 403, 404) or isinstance(error.__cause__, errors.HFValidationError)
    return not (is_absent or constants.HF_HUB_OFFLINE)
