"""A transformers model, run by the engine."""

import re
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import torch

from devicemark.core.events import Events
from devicemark.core.request import TokenRequest
from devicemark.engine.drafts import Numerals
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import pick_device, pick_dtype, runs_on_kernels, why_gpu_is_unused
from devicemark.engine.memory import device_bytes
from devicemark.runtimes.local import BackendArguments, CheckpointBackend
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.machine import allowed_cores
from devicemark.support.reporter import Reporter

_PENALTIES = {"repetition_penalty": 1, "no_repeat_ngram_size": 0}
_MENTIONED = threading.Event()


class TransformersBackend(CheckpointBackend):
    def __init__(self, arguments: BackendArguments) -> None:
        files, runtime = arguments.checkpoint, arguments.runtime
        files.check_runnable()
        super().__init__(arguments)
        self._wanted_device = runtime.device or files.device
        self._device = pick_device(self._wanted_device)
        cache_bytes = int(runtime.cache_gb * 2**30) if runtime.cache_gb else None
        plain, kernels = runtime.plain or bool(files.why_plain), not runtime.no_kernels
        on_kernels = kernels and not plain and runs_on_kernels(files.text_config)
        self._dtype = pick_dtype(runtime.dtype, self._device, _estimate_parameters(files.text_config), on_kernels)
        self._options = EngineOptions(runtime.batch_size, cache_bytes, plain, arguments.drafts, kernels=kernels)
        quantization = (files.config.get("quantization_config") or {}).get("quant_method")
        self.info = files.model_info("transformers", self._dtype, quantization, {"dtype": self._dtype})

    @property
    def engine(self) -> Engine:
        return cast(Engine, self.model)

    def load_model(self) -> Engine:
        if self._wanted_device in (None, "auto") and (why := why_gpu_is_unused()):
            self.reporter.say(f"This run is on the CPU. {why}")
        self.reporter.say(f"Loading {self.files.name} on {self._device} in {self._dtype}.")
        torch.set_num_threads(min(torch.get_num_threads(), allowed_cores()))
        options = replace(self._options, memory_share=self.memory_share)
        engine = Engine(lambda: self.files.load(self._dtype, self._device), options, self._numerals())
        if self.files.why_plain or (engine.packed is None and not self._options.plain):
            reason = self.files.why_plain or engine.describe()["reason"]
            self.reporter.say(f"This model takes the slower plain path: {reason}.")
        elif engine.why_no_kernels:
            self.reporter.say(f"This run is slower without the compiled kernels: {engine.why_no_kernels}.")
        return engine

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        self.check_tokens(request.prompt for request in requests)
        # `speed` turns drafts off, and times this very runtime.
        if self._device.type == "cuda" and self.arguments.drafts and not self.arguments.in_memory:
            _mention_vllm(self.reporter)
        return self.engine.generate(requests)

    def check_tokens(self, sequences: Iterable[list[int]]) -> None:
        """A tokenizer may have tokens that its model lacks, which does no harm until one is used."""
        tables = (module for module in self.engine.model.modules() if isinstance(module, torch.nn.Embedding))
        rows = max((table.num_embeddings for table in tables), default=None)
        highest = max((max(tokens, default=0) for tokens in sequences), default=0)
        if rows and highest >= rows:
            raise DevicemarkError(
                f"The tokenizer writes {self.decode([highest])!r} as token {highest}, but {self.files.name} has only "
                f"{rows} embeddings. Use the model's own tokenizer. If tokens were added to it, resize the "
                "embeddings, and save an adapter with `save_embedding_layers=True`."
            )

    def describe(self) -> Json:
        asked = self.files.generation_config
        memory = device_bytes(self._device)
        return {
            "device": torch.cuda.get_device_name(self._device) if self._device.type == "cuda" else self._device.type,
            "device_memory_gb": memory and round(memory / 2**30),
            "threads": torch.get_num_threads(),
            "parameters": self.engine.parameters,
            "remote_code": self.files.trust_remote_code and "auto_map" in self.files.config,
            "penalties_set_aside": {
                name: asked[name] for name, off in _PENALTIES.items() if asked.get(name) not in (None, off)
            },
            **self.engine.describe(),
            **({"reason": self.files.why_plain} if self.files.why_plain else {}),
            **self.files.describe(),
        }

    def memory_in_use(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        if self._device.type == "mps":
            return torch.mps.driver_allocated_memory()
        return super().memory_in_use()

    def _numerals(self) -> Numerals:
        vocabulary = self.files.tokenizer.get_vocab()
        digits = {token: text for text, token in vocabulary.items() if re.fullmatch("[0-9]{1,3}", text)}
        # Some tokenizers put a word-start mark before a bare number.
        return Numerals(digits, lambda number: [token for token in self.encode(number) if token in digits])


def _mention_vllm(reporter: Reporter) -> None:
    if sys.platform == "linux" and not _MENTIONED.is_set():
        _MENTIONED.set()
        reporter.say("On an NVIDIA GPU, --backend vllm is likely to be several times faster. See docs/gpus.md.")


def _estimate_parameters(config: Json) -> float:
    width = config.get("hidden_size") or config.get("n_embd") or 0
    depth = config.get("num_hidden_layers") or config.get("n_layer") or len(config.get("layers_block_type") or ())
    return float(12 * depth * width**2 + config.get("vocab_size", 0) * width)
