"""Choosing a model's path by a self-check, sizing the batch to memory, and generating."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

import torch

from devicemark.core.events import Events
from devicemark.core.request import TokenRequest
from devicemark.engine.attention import SHORT_CHUNK
from devicemark.engine.cpu.model import CompiledModel
from devicemark.engine.device_check import check_device
from devicemark.engine.drafts import Numerals
from devicemark.engine.layout import Unsupported
from devicemark.engine.memory import free_bytes, is_out_of_memory, no_memory_left, return_freed_memory
from devicemark.engine.packed import PackedModel
from devicemark.engine.plain import generate_plainly, padding_is_harmless
from devicemark.engine.scheduler import BatchLimits, Scheduler, StepStats, max_sequences_per_request
from devicemark.engine.selfcheck import check_packed, plain_logits, sample_sequences
from devicemark.engine.upcast import store_in_float32
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line

# The rest is for the scorers, and for whatever else the machine is doing.
_CPU_CACHE_SHARE_OF_FREE = 0.5
# The rest is for activations, logits and the keys that a batched step gathers.
_GPU_CACHE_SHARE_OF_FREE = 0.6
_PLAIN_BATCH = 8


@dataclass(frozen=True)
class EngineOptions:
    batch_size: int | None = None
    cache_bytes: int | None = None
    plain: bool = False
    drafts: bool = True
    # The GPU's way of attending, which by default a CPU does not use.
    batched_attention: bool | None = None
    kernels: bool = True
    # Of the usual cache budget, where other models need the rest.
    memory_share: float = 1.0


def _reason(error: Exception) -> str:
    """It goes into the run's folder, so it quotes no other program's words."""
    return str(error) if isinstance(error, Unsupported) else f"trying it raised {type(error).__name__}"


class Engine:
    """`load` gives a fresh model. It is called again only if the compiled kernels have to be undone."""

    def __init__(self, load: Callable[[], Any], options: EngineOptions, numerals: Numerals | None = None) -> None:
        self._options, self._numerals = options, numerals or Numerals()
        self.model = load()
        self.parameters: int = self.model.num_parameters()
        self.packed: PackedModel | None = None
        self.counts = StepStats()
        self._why_plain = "asked for"
        self.why_no_kernels: str | None = None
        self._limits: BatchLimits | None = None
        self._plain_batch = options.batch_size or _PLAIN_BATCH
        with torch.no_grad():
            try:
                self._choose_path(load)
            except Exception as error:
                if is_out_of_memory(error):
                    raise no_memory_left() from error
                raise
        return_freed_memory(self.model.device)

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        if self.packed is None:
            self._plain_batch = yield from generate_plainly(self.model, requests, self._plain_batch)
            return
        limits = self._fit_limits(self.packed, max_sequences_per_request(requests))
        scheduler = Scheduler(self.packed, requests, limits, self._numerals, self.counts)
        with closing(scheduler.run()) as events:
            while True:
                # torch's settings are global, and another engine may run between two events.
                with self.running():
                    event = next(events, None)
                if event is None:
                    break
                yield event
        self._limits = scheduler.limits

    @contextmanager
    def running(self) -> Iterator[None]:
        compiled = self.packed and self.packed.compiled
        with torch.inference_mode(), compiled.limit_torch_threads() if compiled else nullcontext():
            yield

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        """The model with its own attention, for ordinary batches."""
        if self.packed:
            self.packed.restore()
        try:
            yield self.model
        finally:
            if self.packed:
                self.packed.patch()

    def describe(self) -> Json:
        if self.packed is None:
            return {"path": "plain", "reason": self._why_plain, "batch_size": self._plain_batch}
        compiled = self.packed.compiled
        return {
            "path": "packed-recurrent" if self.packed.layout.mixers else "packed",
            "attention": "compiled" if compiled else "batched" if self.packed.batched else "in place",
            "linear_kernels": {"compiled": compiled.context.replaced["linear"]} if compiled else {},
            "kernels": compiled.describe() if compiled else None,
            "why_no_kernels": self.why_no_kernels,
            "limits": self._limits and asdict(self._limits),
            "bytes": {"position": self._token_bytes, "state": self._row_bytes},
            "counts": asdict(self.counts),
        }

    def _choose_path(self, load: Callable[[], Any]) -> None:
        sequences, options = sample_sequences(self.model), self._options
        if self.model.device.type == "cpu" and options.kernels and not (options.plain or options.batched_attention):
            self.packed = self._compiled(sequences, load)
            if self.packed:
                return
        store_in_float32(self.model.modules())
        if self.model.device.type != "cpu" or options.batched_attention:
            check_device(self.model)
        expected = self._expected(sequences)
        if not options.plain:
            self.packed = self._checked(sequences, expected)
        if self.packed is None and self._plain_batch > 1 and not padding_is_harmless(self.model, sequences):
            self._plain_batch = 1

    def _expected(self, sequences: list[list[int]]) -> torch.Tensor:
        try:
            return plain_logits(self.model, sequences)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise DevicemarkError(
                f"transformers loads this model but cannot run it: {first_line(error)}. If it is quantized, give the "
                "--dtype that it was saved in, and a --device that its method supports."
            ) from error

    def _compiled(self, sequences: list[list[int]], load: Callable[[], Any]) -> PackedModel | None:
        compiled = None
        try:
            compiled = CompiledModel(self.model)
            with compiled.limit_torch_threads():
                compiled.compile_linear_layers()
                # Each product has been compared with torch's. All else in this pass is still transformers' own.
                expected = compiled.compile_output_layer(lambda: plain_logits(self.model, sequences))
                compiled.compile_other_layers()
                if packed := self._checked(sequences, expected, compiled):
                    return packed
            self.why_no_kernels = self._why_plain
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.why_no_kernels = _reason(error)
        if compiled:
            self.model = compiled = None
            gc.collect()
            self.model = load()
        return None

    def _checked(
        self, sequences: list[list[int]], expected: torch.Tensor, compiled: CompiledModel | None = None
    ) -> PackedModel | None:
        batched = self._options.batched_attention or self.model.device.type != "cpu"
        packed = None
        try:
            packed = PackedModel(self.model, batched, compiled)
            cache = check_packed(packed, sequences, expected)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, DevicemarkError):
                raise
            if packed:
                packed.restore()
            self._why_plain = _reason(error)
            return None
        self._token_bytes, self._row_bytes = cache.bytes_per_token(), cache.bytes_per_row()
        return packed

    def _fit_limits(self, packed: PackedModel, rows_per_request: int) -> BatchLimits:
        share = _CPU_CACHE_SHARE_OF_FREE if packed.device.type == "cpu" else _GPU_CACHE_SHARE_OF_FREE
        budget = self._options.cache_bytes or int(free_bytes(packed.device) * share * self._options.memory_share)
        sequences, step_tokens, longest_draft = (256, 4096, SHORT_CHUNK - 1) if packed.batched else (32, 512, 96)
        drafts = self._options.drafts and packed.supports_drafts
        # A draft is checked with a copy of the state to go back to.
        row_bytes = self._row_bytes * (2 if drafts else 1) * rows_per_request
        sequences = min(self._options.batch_size or sequences, max(1, budget // 2 // max(1, row_bytes)))
        capacity = (budget - sequences * row_bytes) // max(1, self._token_bytes)
        return BatchLimits(sequences, step_tokens, longest_draft if drafts else 0, capacity)
