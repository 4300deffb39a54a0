"""Someone else's server: finding out which kind it is, and the best route that it allows."""

from devicemark.backends.base import Identity, Speaker, public_name
from devicemark.backends.chat_api import ChatApi, OllamaApi, OpenAiApi
from devicemark.backends.chat_speaker import ChatSpeaker
from devicemark.backends.endpoint import Endpoint
from devicemark.backends.llama_client import GREEDY
from devicemark.backends.model_files import ModelFiles
from devicemark.backends.server_tokens import LlamaServerBackend, VllmBackend
from devicemark.backends.token_speaker import TokenSpeaker
from devicemark.errors import DevicemarkError
from devicemark.records import Json, json_hash
from devicemark.reporter import Reporter
from devicemark.settings import Settings

_CONCURRENCY, _VLLM_CONCURRENCY = 4, 64


def open_server(settings: Settings, reporter: Reporter) -> Speaker:
    endpoint = Endpoint(settings.server or "")
    endpoint.check_listening()
    props = endpoint.look_up("/props") or {}
    listed = _entry(endpoint.look_up(f"{endpoint.api}/models"), settings.model)
    is_llama, is_vllm = "default_generation_settings" in props, listed.get("owned_by") == "vllm"
    files = _tokenizer_files(settings, listed if is_vllm else {})
    has_token_route = (is_llama and bool(props.get("chat_template"))) or (is_vllm and files is not None)
    if settings.route == "tokens" and not has_token_route:
        raise DevicemarkError("The token route needs llama-server, or vLLM with --tokenizer. Use --route chat.")
    route = "tokens" if has_token_route and settings.route != "chat" else "chat"
    concurrency = settings.concurrency or (_VLLM_CONCURRENCY if is_vllm else props.get("total_slots") or _CONCURRENCY)
    context = props["default_generation_settings"].get("n_ctx") if is_llama else listed.get("max_model_len")

    def identity(served: object, quantization: str | None = None) -> Identity:
        name, sha256 = public_name(settings.model), json_hash([endpoint.root, settings.model, served])
        suffixes = ("server", quantization) if quantization else ("server",)
        return Identity(name, f"server-{route}", None, sha256, None, quantization, suffixes, {"model": name})

    known_as = identity(props.get("model_path") or listed.get("root"))
    reporter.say(
        f"Using the server's {'token' if route == 'tokens' else 'chat'} route, {concurrency} requests at a time."
    )
    if route == "tokens" and files and is_vllm:
        return TokenSpeaker(VllmBackend(endpoint, known_as, context, concurrency, settings.model, files), settings)
    if route == "tokens":
        return TokenSpeaker(LlamaServerBackend(endpoint, known_as, context, concurrency, props), settings)
    api: ChatApi
    if not (is_llama or is_vllm) and "models" in (endpoint.look_up("/api/tags") or {}):
        api = ollama = OllamaApi(endpoint, settings.model)
        context, known_as = ollama.context, identity(ollama.fingerprint, ollama.quantization)
    else:
        api = OpenAiApi(endpoint, settings.model, GREEDY if is_llama else {})
        context = context or _entry(endpoint.peek("/api/v0/models"), settings.model).get("loaded_context_length")
    return ChatSpeaker(api, known_as, context, concurrency, settings, files.vocabulary if files else None)


def _entry(listing: Json | None, model: str) -> Json:
    entries = [entry for entry in (listing or {}).get("data") or () if isinstance(entry, dict)]
    return next((entry for entry in entries if entry.get("id") == model), {})


def _tokenizer_files(settings: Settings, vllm_entry: Json) -> ModelFiles | None:
    if settings.tokenizer:
        return ModelFiles(settings.tokenizer, settings.revision, settings.trust_remote_code)
    try:
        # vLLM says which model a served name stands for.
        return ModelFiles(vllm_entry["root"], settings.revision, settings.trust_remote_code)
    except (KeyError, DevicemarkError):
        return None
