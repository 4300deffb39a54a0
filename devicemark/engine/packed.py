"""Runs a transformers model on many sequences that are packed into one row, with no padding."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

from devicemark.engine.attention import CachedAttention, InPlaceAttention
from devicemark.engine.batched_attention import BatchedAttention
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu.attention import CompiledAttention
from devicemark.engine.cpu.mixers import CompiledRecurrence
from devicemark.engine.cpu.model import CompiledModel
from devicemark.engine.delta_rule import in_place_delta_rule
from devicemark.engine.layout import LayerLayout, Unsupported, read_layout
from devicemark.engine.recurrent import Recurrence

_IMPLEMENTATION = "devicemark"
_NO_LIMIT = (0, float("inf"))
_HARMLESS_ARGUMENTS = {"dropout", "position_ids", "use_cache", "return_dict", "is_causal", "logits_to_keep"}


class Attention(Protocol):
    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor: ...


@dataclass(frozen=True)
class _Step:
    layout: LayerLayout
    attention: Attention
    recurrence: Recurrence | None
    # Runs the part of a layer that reads this step's `attention` or `recurrence`.
    run: Callable[[Callable[[], Tensor]], Tensor]


_step: ContextVar[_Step] = ContextVar("step")


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    step = _step.get()
    # The self-check is too short to show the effect of a window or a soft cap, so unknown arguments are refused.
    for name, argument in kwargs.items():
        if argument is not None and argument is not False and name not in _HARMLESS_ARGUMENTS:
            raise Unsupported(f"its attention takes `{name}`")
    if attention_mask is not None or sliding_window != step.layout.windows[module.layer_idx]:
        raise Unsupported("it masks attention in a way of its own")
    arguments = module.layer_idx, query, key, value, scaling, sliding_window
    return step.run(lambda: _step.get().attention.attend(*arguments)), None


def _mix(layer: int, forward: Any, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
    def mix() -> Tensor:
        recurrence = _step.get().recurrence
        assert recurrence
        return recurrence.mix(layer, forward, hidden_states)

    return _step.get().run(mix)


AttentionInterface.register(_IMPLEMENTATION, _attend)


def greedy_choices(logits: Tensor) -> list[int]:
    """-1 for a row whose best logit is not finite. A NaN counts as the best."""
    # NumPy's search is vectorised, and torch's on a CPU is not.
    on_cpu = logits.device.type == "cpu"
    picks = torch.from_numpy(logits.float().numpy().argmax(-1)) if on_cpu else logits.argmax(-1)
    return torch.where(logits.gather(-1, picks[:, None])[:, 0].isfinite(), picks, -1).tolist()


class PackedModel:
    """Patches the model's attention and recurrent layers, until `restore` is called."""

    def __init__(self, model: Any, batched: bool, compiled: CompiledModel | None = None) -> None:
        self.model, self.batched, self.compiled = model, batched, compiled
        self.dtype: torch.dtype = compiled.context.dtype if compiled else model.dtype
        self.device: torch.device = model.device
        self.layout = read_layout(model)
        # The towers of a multimodal model never run here, and some cannot change their attention.
        decoder = model.get_decoder()
        self._text_model = decoder if hasattr(decoder, "set_attn_implementation") else model
        self._original_implementation = self._text_model.config._attn_implementation
        self.patch()

    @property
    def supports_ragged_chunks(self) -> bool:
        """Whether chunks of different lengths can share a step at no extra cost."""
        return self.compiled.has_every_mixer if self.compiled else not self.layout.mixers

    @property
    def supports_drafts(self) -> bool:
        # Mamba-2 clamps its time step in a chunk of several tokens but not in a decode step, so drafts would differ.
        limits = {tuple(getattr(mixer, "time_step_limit", _NO_LIMIT)) for mixer in self.layout.mixers}
        return self.supports_ragged_chunks and limits <= {_NO_LIMIT}

    def patch(self) -> None:
        self._text_model.set_attn_implementation(_IMPLEMENTATION)
        for mixer in self.layout.mixers:
            mixer.forward = partial(_mix, mixer.layer_idx, mixer.forward)

    def restore(self) -> None:
        self._text_model.set_attn_implementation(self._original_implementation)
        for mixer in self.layout.mixers:
            mixer.forward = mixer.forward.args[1]

    def step(self, cache: Cache, chunks: list[Chunk]) -> Tensor:
        """One forward pass. Returns the logits of each chunk's last `logits_to_keep` tokens, in order."""
        attention = self._attention(cache, chunks)
        ends = zip(chunks, attention.offsets[1:], strict=True)
        with self.compiled.replay.replaying(attention.offsets[-1]) if self.compiled else nullcontext():
            return self.forward(
                [token for chunk in chunks for token in chunk.tokens],
                [position for chunk in chunks for position in range(chunk.position, chunk.end)],
                [row for chunk, end in ends for row in range(end - chunk.logits_to_keep, end)],
                attention,
                self.recurrence(cache, chunks) if self.layout.mixers else None,
            )

    def greedy_step(self, cache: Cache, chunks: list[Chunk]) -> list[int]:
        """The `greedy_choices` of a step, for which most logits need not be computed."""
        if not (head := self.compiled and self.compiled.output_layer):
            return greedy_choices(self.step(cache, chunks))
        with head.only_best():
            return [head.token_of(best) if best >= 0 else best for best in greedy_choices(self.step(cache, chunks))]

    def _attention(self, cache: Cache, chunks: list[Chunk]) -> CachedAttention:
        if self.compiled:
            return CompiledAttention(self.compiled.context, cache, chunks)
        return (BatchedAttention if self.batched else InPlaceAttention)(cache, chunks, self.device)

    def recurrence(self, cache: Cache, chunks: list[Chunk]) -> Recurrence:
        if self.compiled:
            return CompiledRecurrence(self.compiled.mixers, cache, chunks, self.layout.states_per_mixer)
        return Recurrence(cache, chunks, self.layout.states_per_mixer, self.device)

    def run_mixer(self, mixer: Any, cache: Cache, chunk: Chunk, hidden: Tensor) -> Tensor:
        """Runs a single recurrent layer on one chunk."""
        return self.recurrence(cache, [chunk]).mix(mixer.layer_idx, mixer.forward.args[1], hidden)

    def forward(
        self,
        tokens: list[int],
        positions: list[int],
        logit_rows: list[int],
        attention: Attention,
        recurrence: Recurrence | None = None,
    ) -> Tensor:
        ids, position_ids = torch.tensor([[tokens], [positions]], device=self.device)
        rows = torch.tensor(logit_rows or [0], device=self.device)
        previous = _step.set(
            _Step(self.layout, attention, recurrence, self.compiled.replay.each_step if self.compiled else call)
        )
        try:
            with self.compiled.patched_rotary() if self.compiled else in_place_delta_rule(self.layout.mixers):
                logits: Tensor = self.model(
                    input_ids=ids, position_ids=position_ids, use_cache=False, logits_to_keep=rows
                ).logits
        finally:
            _step.reset(previous)
        return logits[0, : len(logit_rows)]
