"""MLX, through mlx-lm's continuous batching."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from devicemark.core.events import Events, Finished, Generated
from devicemark.core.request import TokenRequest
from devicemark.core.sampler import draw
from devicemark.runtimes.artifact import import_extra
from devicemark.runtimes.local import BackendArguments, CheckpointBackend
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line, not_finite

_BATCH = 16


class MlxBackend(CheckpointBackend):
    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        files, runtime = self.files, arguments.runtime
        self._mx = import_extra("MLX", "mlx", "mlx.core", "mlx_lm")
        self._batch = runtime.batch_size or _BATCH
        self._cast = None if runtime.dtype == "auto" else runtime.dtype
        dtype = self._cast or files.text_config.get("dtype") or files.text_config.get("torch_dtype")
        settings = files.mlx_quantization
        label = _label(settings, files.read_json("model.safetensors.index.json")) if settings else None
        self.info = replace(
            files.model_info("mlx", dtype, label, {"backend": "mlx"}),
            suffixes=("mlx", label) if label else ("mlx",),
            format_1_values={"quantization": f"{settings['bits']}bit"} if settings else {},
        )

    def load_model(self) -> Any:
        from mlx_lm.utils import load_model

        self.reporter.say(f"Loading {self.files.name} with MLX.")
        self.files.download(self.files.safetensors_names())
        try:
            model, _ = load_model(self.files.folder, trust_remote_code=self.files.trust_remote_code)
        except Exception as error:
            raise DevicemarkError(
                f"MLX cannot load {self.files.name}: {first_line(error)}. Convert it with `mlx_lm.convert`, "
                "or add --trust-remote-code if it has code of its own."
            ) from error
        if self._cast:
            model.set_dtype(getattr(self._mx, self._cast))
        return model

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        from mlx_lm.generate import BatchGenerator
        from mlx_lm.models.cache import make_prompt_cache

        generator = BatchGenerator(
            self._forward,
            stop_tokens=[[token] for token in requests[0].stop_ids],
            completion_batch_size=self._batch,
            # A prefill batch is padded, and padding changes the state of Nemotron-H's layers.
            prefill_batch_size=1,
        )
        try:
            prompts, caps = [one.prompt for one in requests], [one.max_tokens for one in requests]
            caches, samplers = [make_prompt_cache(self.model) for _ in requests], list(map(self._sampler, requests))
            uids = generator.insert(prompts, caps, caches, samplers=samplers)
            by_uid = dict(zip(uids, requests, strict=True))
            replies: dict[int, list[int]] = {uid: [] for uid in by_uid}
            while steps := generator.next_generated():
                yield Generated(len(steps))
                for step in steps:
                    # Read through a memoryview, since an MLX operation would wait for the next step, already queued.
                    if not math.isfinite(memoryview(step.logprobs)[step.token]):
                        raise not_finite()
                    replies[step.uid].append(step.token)
                    if step.finish_reason:
                        yield Finished(by_uid[step.uid], by_uid[step.uid].reply(replies.pop(step.uid)))
        finally:
            generator.close()

    def _sampler(self, request: TokenRequest) -> Callable[[Any], Any] | None:
        """mlx-lm calls it once for each position, in order. Its token is checked when it comes back."""
        draws, positions = request.draws, itertools.count()
        if draws is None:
            return None
        return lambda logprobs: self._mx.array(
            [max(0, draw(np.array(logprobs)[0], draws, next(positions)))], self._mx.uint32
        )

    def _forward(self, tokens: Any, cache: list[Any]) -> Any:
        from mlx.utils import tree_flatten

        mx = self._mx
        # mlx-lm picks from log-probabilities, where 16 bits would round different logits into a tie.
        logits = self.model(tokens, cache=cache).astype(mx.float32)
        # A counter that no layer reads, such as the offset without RoPE, would grow the lazy graph at every step.
        state = tree_flatten([layer.state for layer in cache])
        counters = [value for _, value in state if isinstance(value, mx.array) and value.ndim <= 1]
        return mx.depends(logits, counters)

    def describe(self) -> Json:
        return {"device": self._mx.default_device().type.name, "batch_size": self._batch}

    def memory_in_use(self) -> int:
        return int(self._mx.get_peak_memory())


def _label(settings: Json, index: Json) -> str:
    """Such as 4bit, mxfp4, or 3bit+6bit where layers have settings of their own."""
    layers = (name.removesuffix(".scales") for name in index.get("weight_map", ()) if name.endswith(".scales"))
    used = [own if isinstance(own, dict) else settings for own in map(settings.get, layers)] or [settings]
    kinds = {one["mode"] if one.get("mode", "affine") != "affine" else f"{one.get('bits', 4)}bit" for one in used}
    return "+".join(sorted(kinds))
