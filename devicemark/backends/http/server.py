"""Someone else's server: finding out which kind it is, and the best route that it allows."""

from urllib.parse import urlencode

from devicemark.backends.base import Identity, public_name
from devicemark.backends.http.chat_api import ChatApi
from devicemark.backends.http.endpoint import Endpoint
from devicemark.backends.http.ollama_api import OllamaApi
from devicemark.backends.http.openai_api import OpenAiApi
from devicemark.backends.http.pages import Listed, is_ollama, listed
from devicemark.backends.http.pool import Pool
from devicemark.backends.http.retry import Transient
from devicemark.backends.http.token_servers import LlamaServerBackend, VllmBackend
from devicemark.backends.llama_cpp.client import GREEDY, Props
from devicemark.backends.model_files import ModelFiles
from devicemark.backends.speakers.in_messages import GREETING, ChatSpeaker
from devicemark.backends.speakers.in_tokens import TokenSpeaker
from devicemark.backends.speakers.reply_check import model_changed
from devicemark.backends.speakers.seam import Speaker
from devicemark.options import ChatOptions, ModelOptions, ServerOptions
from devicemark.support.data import json_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter

_CONCURRENCY, _VLLM_CONCURRENCY = 4, 64


def open_server(model: ModelOptions, options: ServerOptions, chat: ChatOptions, reporter: Reporter) -> Speaker:
    server = _Server(model, options, reporter)
    route = server.choose_route()
    reporter.say(f"Using the server's {route.removesuffix('s')} route, {server.pool.width} requests at a time.")
    return server.token_speaker(chat) if route == "tokens" else server.chat_speaker(chat)


class _Server:
    def __init__(self, model: ModelOptions, options: ServerOptions, reporter: Reporter) -> None:
        self._model, self._route = model.model, options.route
        self._endpoint = Endpoint(options.server or "")
        self.pool = Pool(self._endpoint, 1, reporter)
        self._endpoint.check_listening()
        self._front = self._props = self._endpoint.look_up("/props", Props.model_validate) or Props()
        if self._front.role == "router":
            # This loads the model, which may take minutes.
            page = f"/props?{urlencode({'model': model.model})}"
            self._props = self.pool.one(
                lambda tell: self._endpoint.exchange(page, None, lambda events: Props.model_validate(next(events)))
            )
        self._entry = listed(self._endpoint, model.model)
        self._is_llama = self._props.default_generation_settings is not None
        self._is_vllm = self._entry.owned_by == "vllm" and self._entry.id == model.model
        self._files = _tokenizer_files(model, options.tokenizer, self._entry.root if self._is_vllm else None)
        usual = _VLLM_CONCURRENCY if self._is_vllm else self._props.total_slots or _CONCURRENCY
        self.pool.width, self.pool.confirm_model = options.concurrency or usual, self._confirm_model

    def choose_route(self) -> str:
        has_token_route = self._files is not None if self._is_vllm else self._is_llama and self._props.chat_template
        if self._route == "tokens" and not has_token_route:
            raise DevicemarkError("The token route needs llama-server, or vLLM with --tokenizer. Use --route chat.")
        if self._route in ("tokens", "chat"):
            return self._route
        # Runs on a router have always taken the chat route, and the same command must carry them on.
        return "tokens" if has_token_route and self._front.role != "router" else "chat"

    def token_speaker(self, chat: ChatOptions) -> TokenSpeaker:
        backend: VllmBackend | LlamaServerBackend
        if self._is_vllm and self._files:
            backend = VllmBackend(self.pool, self._model, self._entry.max_model_len, self._files)
        else:
            backend = LlamaServerBackend(self.pool, self._model, self._props)
        backend.identity = self._identity("tokens", self.pool.one(lambda tell: backend.ping()))
        return TokenSpeaker(backend, chat, on_server=True)

    def chat_speaker(self, chat: ChatOptions) -> ChatSpeaker:
        model, ollama, studio = self._model, None, Listed()
        if not self._is_llama and is_ollama(self._endpoint, self._entry):
            ollama = OllamaApi(self._endpoint, model)
        api: ChatApi = ollama or OpenAiApi(self._endpoint, model, GREEDY if self._is_llama else {})
        served_as = self.pool.one(lambda tell: api.greet(GREETING)).model
        if not (ollama or self._is_llama or self._entry.max_model_len):
            # LM Studio loads a model when it is first asked, and states its context only from then on.
            studio = listed(self._endpoint, served_as or model, "/api/v0/models")
        context = self._props.context or self._entry.max_model_len or studio.loaded_context_length
        identity = self._identity("chat", served_as, ollama, studio.quantization)
        vocabulary = self._files.vocabulary if self._files else None
        return ChatSpeaker(api, self.pool, identity, ollama.context if ollama else context, chat, vocabulary)

    def _confirm_model(self) -> None:
        """A server may come back with other weights under the same name."""
        props = self._endpoint.look_up("/props", Props.model_validate) if self._is_llama else None
        now = (props or Props()).model_path, listed(self._endpoint, self._model).root
        for was, found in zip((self._front.model_path, self._entry.root), now, strict=True):
            if was and not found:
                raise Transient("it no longer says which model it holds")
            if was and found != was:
                raise model_changed(was, found)

    def _identity(
        self, route: str, served_as: str | None, ollama: OllamaApi | None = None, variant: str | None = None
    ) -> Identity:
        """All that the server says of its model, but not its address: it may come back at another."""
        model, entry = self._model, self._entry
        source = ollama.fingerprint if ollama else self._props.model_path or entry.root
        weights = entry.meta.model_dump() if entry.meta and self._front.role != "router" else None
        former = self._front.model_path or (entry.root if entry.id == model else None)
        name, quantization = public_name(model), ollama.quantization if ollama else None
        return Identity(
            name,
            f"server-{route}",
            sha256=json_hash([model, served_as, source, weights, variant]),
            quantization=quantization,
            suffixes=("server", quantization) if quantization else ("server",),
            flags={"model": name},
            former_sha256=json_hash([self._endpoint.root, model, ollama.former_fingerprint if ollama else former]),
            served_as=served_as,
        )


def _tokenizer_files(model: ModelOptions, tokenizer: str | None, vllm_root: str | None) -> ModelFiles | None:
    if tokenizer:
        return ModelFiles(tokenizer, model.revision, model.trust_remote_code)
    try:
        # vLLM says which model a served name stands for.
        return ModelFiles(vllm_root, model.revision, model.trust_remote_code) if vllm_root else None
    except DevicemarkError:
        return None
