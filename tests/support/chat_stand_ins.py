"""Stand-ins for chat servers, which recite the thinker's script and fail when told to."""

import json

from support.servers import StandIn
from support.thinker import SCRIPT


class OpenAiStandIn(StandIn):
    """`failures` are dealt out, one a request, to the battery's own requests. None lets one through."""

    def __init__(self, thought_field="reasoning_content", obeys_switch=True, failures=(), most_tokens=None, key=None):
        super().__init__()
        self.thought_field, self.obeys_switch, self.failures = thought_field, obeys_switch, list(failures)
        self.most_tokens, self.key = most_tokens, key
        self.requests = []

    def respond(self, method, path, body, headers):
        if self.key and headers.get("Authorization") != f"Bearer {self.key}":
            return 401, {"error": "wrong key"}
        if path != "/v1/chat/completions":
            return (200, {"data": [{"id": "tiny"}]}) if path == "/v1/models" else (404, {})
        request = json.loads(body)
        self.requests.append(request)
        thinks = self.obeys_switch and request["chat_template_kwargs"].get("enable_thinking")
        prompt = request["messages"][-1]["content"]
        message, how, tokens = self.recite(prompt, thinks, request["max_tokens"])
        is_item = request["max_tokens"] > 1 and "17" not in prompt
        match self.failures.pop(0) if self.failures and is_item else None:
            case "drop":
                return None
            case "null":
                message, how, tokens = {"content": None}, "stop", 9
            case "html":
                return 200, b"<html>Bad gateway</html>"
            case int(status):
                return status, {"error": "busy"}, {"Retry-After": "0.3"}
        usage = {"prompt_tokens": 20, "completion_tokens": tokens}
        return 200, {"choices": [{"message": message, "finish_reason": how}], "usage": usage}

    def recite(self, prompt, thinks, cap):
        quick, thought, answer = SCRIPT[prompt]
        if not thinks:
            return {"content": quick}, "stop", min(cap, 5)
        how, tokens = ("stop", min(cap, 20)) if answer else ("length", min(cap, self.most_tokens or cap))
        if self.thought_field:
            return {"content": answer, self.thought_field: thought}, how, tokens
        return {"content": f"<think>{thought}" + (f"</think>\n\n{answer}" if answer else "")}, how, tokens


class OllamaStandIn(OpenAiStandIn):
    def respond(self, method, path, body, headers):
        if path == "/api/chat":
            self.requests.append(request := json.loads(body))
            prompt, cap = request["messages"][-1]["content"], request["options"]["num_predict"]
            message, how, tokens = self.recite(prompt, request["think"], cap)
            return 200, {"message": message, "done_reason": how, "eval_count": tokens, "prompt_eval_count": 20}
        shown = {"model_info": {"general.architecture": "llama", "llama.context_length": 32768}}
        pages = {"/api/tags": {"models": []}, "/api/show": shown | {"details": {"quantization_level": "Q4_K_M"}}}
        return (200, pages[path]) if path in pages else (404, {})


class VllmStandIn(StandIn):
    """vLLM's token-id fields, in front of a real model."""

    def __init__(self, folder):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        super().__init__()
        self.folder, self.tokenizer = folder, AutoTokenizer.from_pretrained(folder)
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
        return 200, {"choices": [{"token_ids": ids, "finish_reason": how}]}
