"""One greedy chat request, in OpenAI's form or Ollama's, with every form of returned thought read."""

import json
from dataclasses import dataclass
from typing import Any, Protocol

from devicemark.backends.endpoint import Endpoint, Rejected, Transient
from devicemark.backends.llama_client import BASIC_GREEDY
from devicemark.chat.template import DATE_STRING
from devicemark.records import Json, json_hash

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
# Each runtime has its own name for the same setting. A strict server names the ones that it does not take.
_EXTENSIONS = {
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
    "skip_special_tokens": False,
    "generation_config": json.dumps({"do_sample": False, "repetition_penalty": 1.0}),
    "seed": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}


@dataclass(frozen=True)
class Completion:
    content: str
    thought: str
    hit_limit: bool
    tokens: int | None
    prompt_tokens: int | None


class ChatApi(Protocol):
    endpoint: Endpoint

    def complete(self, prompt: str, thinking: bool, arguments: Json, max_tokens: int) -> Completion:
        """`arguments` are the template's, for a server that takes them."""

    def make_room(self, tokens: int) -> None: ...
    def describe(self) -> Json: ...


def read_message(message: Json, how: str | None, tokens: int | None, prompt_tokens: int | None) -> Completion:
    if how not in ("stop", "length", "eos", "eos_token", "stop_sequence"):
        raise Transient(f"a reply that ended with {how!r}")
    content = message.get("content")
    thought = next(filter(None, (_text(message.get(name)) for name in _THOUGHT_FIELDS)), "")
    if isinstance(content, list):
        thought = thought or _text([part for part in content if part.get("type") in _THOUGHT_FIELDS])
        content = _text([part for part in content if part.get("type") not in _THOUGHT_FIELDS])
    # Null is a real reply where a thought took all the tokens, or the model ended at once. Else the text was lost.
    if content is None and not thought and how != "length" and not (tokens is not None and tokens == 1):
        raise Transient("a reply with null content")
    return Completion(_text(content), thought, how == "length", tokens, prompt_tokens)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("thinking") or value.get("content"))
    return value if isinstance(value, str) else ""


class OpenAiApi:
    def __init__(self, endpoint: Endpoint, model: str, sampling: Json) -> None:
        self.endpoint, self._model, self._sampling = endpoint, model, sampling
        self._refused: set[str] = set()

    def complete(self, prompt: str, thinking: bool, arguments: Json, max_tokens: int) -> Completion:
        arguments = {"date_string": DATE_STRING, **arguments}
        system = [{"role": "system", "content": arguments.pop("system")}] if "system" in arguments else []
        body = {"model": self._model, "messages": [*system, {"role": "user", "content": prompt}]}
        required = body | {"temperature": 0, "max_tokens": max_tokens, "stream": False}
        while True:
            extensions = _EXTENSIONS | self._sampling | {"chat_template_kwargs": arguments}
            extensions = {name: value for name, value in extensions.items() if name not in self._refused}
            try:
                return self.endpoint.post(f"{self.endpoint.api}/chat/completions", extensions | required, _read_choice)
            except Rejected as error:
                if not (named := {name for name in extensions if name in str(error)}):
                    raise
                self._refused |= named

    def make_room(self, tokens: int) -> None:
        """The context was fixed when the server started."""

    def describe(self) -> Json:
        return {"api": "openai", "fields_refused": sorted(self._refused)}


def _read_choice(answer: Json) -> Completion:
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    counts = usage.get("completion_tokens"), usage.get("prompt_tokens")
    return read_message(choice["message"], choice.get("finish_reason"), *counts)


class OllamaApi:
    """Ollama's `/v1` can neither switch off its repetition penalty nor widen its context. Its own API can."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.endpoint, self._model, self._room = endpoint, model, 4096
        shown = endpoint.post("/api/show", {"model": model}, dict)
        facts = shown.get("model_info") or {}
        self.context: int | None = facts.get(f"{facts.get('general.architecture')}.context_length")
        self.quantization: str | None = (shown.get("details") or {}).get("quantization_level")
        self.fingerprint = json_hash([shown.get("modelfile"), facts])
        self._can_think = "thinking" in shown.get("capabilities", ["thinking"])

    def complete(self, prompt: str, thinking: bool, arguments: Json, max_tokens: int) -> Completion:
        body = {
            "model": self._model,
            "messages": [{"role": "user", "content": prompt}],
            "think": thinking and self._can_think,
            "stream": False,
            "shift": False,
            "truncate": False,
            "options": BASIC_GREEDY | {"num_predict": max_tokens, "num_ctx": self._room},
        }
        return self.endpoint.post("/api/chat", body, _read_ollama)

    def make_room(self, tokens: int) -> None:
        self._room = max(self._room, (tokens // 1024 + 1) * 1024)

    def describe(self) -> Json:
        return {"api": "ollama", "num_ctx": self._room}


def _read_ollama(answer: Json) -> Completion:
    counts = answer.get("eval_count"), answer.get("prompt_eval_count")
    return read_message(answer["message"], answer.get("done_reason"), *counts)
