"""Stand-ins for chat servers, each after its own source. They recite the thinker's script, and fail when told to."""

import json
import re

from devicemark.runner.same_model import OPENING_TOKENS
from support.servers import StandIn
from support.thinker import SCRIPT


def event_stream(events):
    body = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events) + "data: [DONE]\n\n"
    return 200, body.encode(), {"Content-Type": "text/event-stream"}


def is_item(prompt, cap):
    """As against a probe, or a request for a reply's opening."""
    return cap not in (1, OPENING_TOKENS) and "17" not in prompt


def pieces(message):
    return [{name: word} for name, text in message.items() for word in re.findall(r"\s*\S+|\s+", text or "")]


class OpenAiStandIn(StandIn):
    """`failures` are dealt out, one a request, to the battery's own requests. None lets one through.

    `odd` maps a prompt to what it gets every time: a status, or its message, finish reason and count.
    """

    model, cap_field, streams, counts = "tiny", "max_tokens", True, True

    def __init__(self, thought_field="reasoning_content", obeys_switch=True, failures=(), key=None, odd=None):
        super().__init__()
        self.thought_field, self.obeys_switch, self.failures = thought_field, obeys_switch, list(failures)
        self.key, self.odd, self.requests = key, odd or {}, []

    def pages(self):
        return {"/v1/models": {"data": [{"id": self.model}]}}

    def respond(self, method, path, body, headers):
        if self.key and headers.get("Authorization") != f"Bearer {self.key}":
            return 401, {"error": "wrong key"}
        if path != "/v1/chat/completions":
            return (200, self.pages()[path]) if path in self.pages() else (404, {})
        self.requests.append(request := json.loads(body))
        thinks = self.obeys_switch and request["chat_template_kwargs"].get("enable_thinking")
        prompt, cap = request["messages"][-1]["content"], request.get(self.cap_field, 9000)
        if isinstance(status := self.odd.get(prompt), int):
            return status, {"error": {"message": "not this one, /home/carol"}}
        message, how, tokens = self.recite(prompt, thinks, cap)
        match self.failures.pop(0) if self.failures and is_item(prompt, cap) else None:
            case "drop":
                return None
            case "null":
                message, how, tokens = {"content": None}, "stop", 9
            case "html":
                return 200, b"<html>Bad gateway</html>"
            case "broken stream":
                return event_stream([{"choices": [{"delta": {"content": "\\boxed{C}"}}]}])
            case "error in the stream":
                return event_stream([{"choices": [{"delta": {"content": "\\boxed{C}"}}]}, {"error": "out of memory"}])
            case int(status):
                return status, {"error": "busy"}, {"Retry-After": "0.3"}
        return self.completion(request, message, how, {"prompt_tokens": 20, "completion_tokens": tokens})

    def completion(self, request, message, how, usage):
        head = {"model": self.model}
        if not (request["stream"] and self.streams):
            choices = [{"message": message, "finish_reason": how}]
            return 200, head | {"choices": choices, "usage": usage if self.counts else None}
        deltas = [{"role": "assistant"}, *pieces(message)]
        events = [head | {"choices": [{"delta": delta, "finish_reason": None}]} for delta in deltas]
        events.append(head | {"choices": [{"delta": {}, "finish_reason": how}]})
        if self.counts and request.get("stream_options", {}).get("include_usage"):
            events.append(head | {"choices": [], "usage": usage})
        return event_stream(events)

    def recite(self, prompt, thinks, cap):
        if cap == 1:
            return {"content": "A"}, "length", 1
        if prompt in self.odd:
            return self.odd[prompt]
        quick, thought, answer = SCRIPT[prompt]
        if not thinks:
            return {"content": quick}, "stop", 5
        how, tokens = ("stop", 20) if answer else ("length", cap)
        if not answer:
            thought = thought[: 4 * cap].strip()
        if self.thought_field:
            return {self.thought_field: thought, "content": answer}, how, tokens
        return {"content": f"<think>{thought}" + (f"</think>\n\n{answer}" if answer else "")}, how, tokens


class LiteRtStandIn(OpenAiStandIn):
    """`litert-lm serve` reads one name of the cap, and says "stop" even when that is what ended the reply."""

    cap_field = "max_completion_tokens"

    def completion(self, request, message, how, usage):
        return super().completion(request, message, "stop", usage)


class LmStudioStandIn(OpenAiStandIn):
    """It loads a model when the first request comes, and only then lists its context."""

    def pages(self):
        entry = {"id": self.model, "quantization": "Q4_K_M", "state": "not-loaded", "max_context_length": 131072}
        loaded = {"state": "loaded", "loaded_context_length": 4096} if self.requests else {}
        return super().pages() | {"/api/v0/models": {"data": [entry | loaded]}}


class OllamaStandIn(OpenAiStandIn):
    """It ends the stream once a token has come 31 times: with no word, or in later releases with `loop_error`."""

    loop_error, quantization, shows = None, "Q4_K_M", 0

    def pages(self):
        self.shows += 1
        # They come out of a Go map, which has no order.
        parameters = sorted(["PARAMETER top_k 20", "PARAMETER top_p 0.95"], reverse=self.shows % 2 == 0)
        shown = {"model_info": {"general.architecture": "llama", "llama.context_length": 32768}}
        shown |= {"details": {"quantization_level": self.quantization}, "modelfile": "\n".join(parameters)}
        return {"/api/tags": {"models": [{"name": "tiny", "details": {"format": "gguf"}}]}, "/api/show": shown}

    def respond(self, method, path, body, headers):
        if path != "/api/chat":
            pages = self.pages()
            return (200, pages[path]) if path in pages else (404, {})
        self.requests.append(request := json.loads(body))
        prompt, cap = request["messages"][-1]["content"], request["options"]["num_predict"]
        message, how, tokens = self.recite(prompt, request["think"], cap)
        lines = [{"model": "tiny", "message": piece, "done": False} for piece in pieces(message)]
        counts = {"eval_count": tokens, "prompt_eval_count": 20}
        lines.append({"model": "tiny", "message": {"content": ""}, "done": True, "done_reason": how} | counts)
        if looped := next((at for at in range(31, len(lines)) if lines[at - 31 : at + 1] == [lines[at]] * 32), None):
            lines[looped:] = [{"error": self.loop_error}] if self.loop_error else []
        elif self.failures and is_item(prompt, cap) and self.failures.pop(0):
            lines[1:] = []
        body = "".join(json.dumps(line) + "\n" for line in lines).encode()
        return 200, body, {"Content-Type": "application/x-ndjson"}


class SglangStandIn(OpenAiStandIn):
    """It has Ollama's pages too, where no reply ever says that it reached the cap."""

    def pages(self):
        model = {"id": "tiny", "owned_by": "sglang", "root": "tiny", "max_model_len": 8192}
        return {
            "/v1/models": {"data": [model]},
            "/api/tags": {"models": [{"name": "tiny", "details": {"format": "sglang"}}]},
            "/api/show": {"details": {"format": "sglang", "quantization_level": ""}, "capabilities": ["completion"]},
            "/api/chat": {"message": {"content": "\\boxed{A}"}, "done": True, "done_reason": "stop", "eval_count": 1},
        }


class VllmStandIn(StandIn):
    """vLLM's token-id fields, in front of a real model. `edit` may change a reply's ids and finish reason."""

    def __init__(self, folder, edit=lambda ids, how: (ids, how)):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        super().__init__()
        self.folder, self.tokenizer, self.edit = folder, AutoTokenizer.from_pretrained(folder), edit
        self.model = AutoModelForCausalLM.from_pretrained(folder)

    def respond(self, method, path, body, headers):
        from support.architectures import generate

        if path == "/v1/models":
            return 200, {"data": [{"id": "tiny", "owned_by": "vllm", "root": str(self.folder), "max_model_len": 512}]}
        if path == "/tokenize":
            return 200, {"tokens": self.tokenizer.encode(json.loads(body)["prompt"])}
        if path != "/v1/completions":
            return 404, {}
        request = json.loads(body)
        assert (request["temperature"], request["repetition_penalty"], request["return_token_ids"]) == (0, 1, True)
        ids = generate(self.model, request["prompt"], request["max_tokens"], request["stop_token_ids"])
        how = "stop" if ids[-1] in request["stop_token_ids"] else "length"
        ids, how = self.edit(ids, how) if len(ids) > 1 else (ids, how)
        choices = [{"token_ids": [token], "finish_reason": None} for token in ids]
        choices[-1]["finish_reason"] = how
        events = [{"model": "tiny", "choices": [choice]} for choice in choices]
        return event_stream([*events, {"model": "tiny", "choices": [], "usage": {"completion_tokens": len(ids)}}])
