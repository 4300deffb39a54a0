"""ONNX Runtime GenAI, in this process."""

import itertools
import json
import math
import os
from typing import Any

from devicemark.chat.template import Vocabulary
from devicemark.core.request import TokenRequest
from devicemark.core.sampler import draw
from devicemark.core.sampling import Draws
from devicemark.runtimes.artifact import import_extra
from devicemark.runtimes.local import BackendArguments
from devicemark.runtimes.onnx.folder import CONFIG, OnnxFolder
from devicemark.runtimes.unbatched import RuntimeFailed, Tokens, UnbatchedBackend, damaged_export, thread_count
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.files import file_hash

# The exporter copies the model's sampling settings into genai_config.json.
_GREEDY = {
    "do_sample": False,
    "batch_size": 1,
    "num_beams": 1,
    "num_return_sequences": 1,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
}


class OnnxBackend(UnbatchedBackend):
    """One sequence at a time: parallel sequences are slower than one that uses all the cores."""

    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        # It sends telemetry to Microsoft as soon as it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self._genai = import_extra("ONNX Runtime GenAI", "onnx", "onnxruntime_genai", "onnx")
        # For a program that imported it before we did.
        self._genai.disable_telemetry_events()
        from devicemark.runtimes.onnx.graphs import read_weights

        self._folder = folder = OnnxFolder(arguments.model)
        if folder.values_of("custom_ops_library") and not arguments.model.trust_remote_code:
            raise DevicemarkError(
                f"{folder.name} loads a library of its own. If you trust it, add --trust-remote-code."
            )
        self.vocabulary, self.context = folder.files.vocabulary, folder.settings.context_length
        self.encode, self.decode = folder.files.encode, folder.files.decode
        paths, dtype, quantization = read_weights(folder)
        self.weight_files = list(paths.values())
        sha256 = json_hash([{name: file_hash(path) for name, path in paths.items()}, folder.files.sha256])
        is_new = quantization and quantization not in folder.name.lower()
        variant = folder.path.name if folder.part else quantization if is_new else None
        self.info = folder.model_info("onnx", sha256, dtype, quantization, variant)

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        return OnnxFolder(arguments.model).files.vocabulary

    def load_model(self) -> Any:
        self.reporter.say(f"Loading {self.info.model} with ONNX Runtime GenAI.")
        session = {"intra_op_num_threads": thread_count()}
        try:
            config = self._genai.Config(str(self._folder.path))
            config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}, "search": _GREEDY}))
            return self._genai.Model(config)
        except Exception as error:
            raise DevicemarkError(
                f"ONNX Runtime GenAI cannot load {self.info.model}: {first_line(error)} "
                "Choose the variant for the CPU, or export it again with `-e cpu`."
            ) from error

    def next_tokens(self, request: TokenRequest, slot: int) -> Tokens:
        parameters = self._genai.GeneratorParams(self.model)
        try:
            parameters.set_search_options(max_length=len(request.prompt) + request.max_tokens)
            generator = self._genai.Generator(self.model, parameters)
            generator.append_tokens(request.prompt)
            if request.draws:
                yield from _sampled_tokens(generator, request.draws)
            while True:
                token = _greedy_step(generator)
                yield token
                # It stops at an end token until that is appended. `speed` decodes past end tokens.
                if generator.is_done():
                    generator.append_tokens([token])
        except (RuntimeError, MemoryError) as error:
            raise RuntimeFailed(f"ONNX Runtime GenAI failed: {first_line(error)}") from error

    def describe(self) -> Json:
        return {"device": self.model.device_type.lower(), "threads": thread_count(), "context": self.context}


def _greedy_step(generator: Any) -> int:
    logits = generator.get_logits().ravel()
    if not math.isfinite(logits.max()):
        raise damaged_export()
    generator.generate_next_token()
    token = int(generator.get_next_tokens()[0])
    if logits[token] != logits.max():
        raise DevicemarkError(
            f"ONNX Runtime GenAI did not take the likeliest token. Remove what steers its choice from {CONFIG}."
        )
    return token


def _sampled_tokens(generator: Any, draws: Draws) -> Tokens:
    for nth in itertools.count():
        if (token := draw(generator.get_logits().ravel(), draws, nth)) < 0:
            raise damaged_export()
        yield token
        generator.append_tokens([token])
