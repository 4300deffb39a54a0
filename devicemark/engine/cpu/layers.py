"""RMSNorm, gated MLPs and rotary embeddings on the CPU kernels.

A module is replaced only if the kernel gives the same result on sample inputs.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from devicemark.engine.cpu.context import PARALLEL_THRESHOLD, KernelContext, sample
from devicemark.engine.cpu.kernels import rowwise as kernels
from devicemark.engine.cpu.linear import CompiledLinear

_GATED_MLPS = (("gate_proj", "down_proj"), ("w1", "w2"), ("input_linear", "output_linear"))
# What a module may raise in a trial, if it is not the type of layer that the kernel implements.
MISMATCH_ERRORS = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)
ROTARY_FUNCTION = "apply_rotary_pos_emb"


def compile_norm(context: KernelContext, module: Any) -> None:
    if not type(module).__name__.endswith("RMSNorm"):
        return
    with suppress(*MISMATCH_ERRORS):
        original, (width,) = module.forward, module.weight.shape
        epsilon = module.variance_epsilon if hasattr(module, "variance_epsilon") else module.eps
        # A large constant row normalises to ones, so the result is the scale: the weight, or 1 + the weight.
        scale = original(torch.full((1, 1, width), 2.0**20, dtype=torch.float32)).flatten()
        kernel = context.kernel(kernels.write_norm, width, float(epsilon)).bind(scale=scale)

        def forward(rows: Tensor, *args: Any, **kwargs: Any) -> Any:
            shape = rows.shape
            if args or kwargs or len(shape) not in (3, 4) or shape[0] != 1 or shape[-1] != width:
                return original(rows, *args, **kwargs)
            result, tokens, heads = rows.new_empty(shape), shape[1], shape[2] if len(shape) == 4 else 1
            kernel(
                tokens, parallel=tokens * heads * width > PARALLEL_THRESHOLD, source=rows, heads=heads, result=result
            )
            return result

        trials = [sample(1, 3, width) * size for size in (1, epsilon**0.5)]
        if all(context.agrees(forward(rows), original(rows)) for rows in trials):
            module.forward = forward
            context.replaced["norm"] += 1


def compile_gated_mlp(context: KernelContext, module: Any, linears: dict[Any, CompiledLinear]) -> None:
    for names in _GATED_MLPS:
        up, down = (linears.get(module._modules.get(name)) for name in names)
        if up and down:
            break
    else:
        return
    original = module.forward

    def forward(rows: Tensor, *args: Any, **kwargs: Any) -> Any:
        return original(rows, *args, **kwargs) if args or kwargs else down(up(rows), gated=True)

    with suppress(*MISMATCH_ERRORS):
        # Large inputs reveal a clamp, and small ones distinguish SiLU from similar activations.
        trials = [sample(1, 2, up.inputs) * size for size in (1, 100)]
        if all(context.agrees(forward(rows), original(rows)) for rows in trials):
            module.forward = forward
            context.replaced["gated layer"] += 1


class Rotary:
    """Replaces `apply_rotary_pos_emb` in the model's Python module during a step."""

    def __init__(self, context: KernelContext, original: Callable[..., Any]) -> None:
        self._context, self.original = context, original
        self._matches: dict[tuple[int, int], bool] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 4 and not kwargs and _is_one_row(*args):
            widths = args[0].shape[3], args[2].shape[2]
            if widths not in self._matches:
                self._matches[widths] = self._agrees(*widths)
            if self._matches[widths]:
                return self._rotate(*args)
        return self.original(*args, **kwargs)

    def _agrees(self, width: int, rotary_dim: int) -> bool:
        trial = *sample(2, 1, 2, 3, width), *sample(2, 1, 3, rotary_dim)
        with suppress(*MISMATCH_ERRORS):
            if all(map(self._context.agrees, self._rotate(*trial), self.original(*trial))):
                self._context.replaced["rotary"] = 1
                return True
        return False

    def _rotate(self, query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        (_, heads, tokens, width), key_shape = query.shape, key.shape
        results = query.new_empty((1, heads, tokens, width)), key.new_empty(key_shape)
        self._context.kernel(kernels.write_rotary, width, cos.shape[2])(
            tokens,
            parallel=tokens * heads * width > PARALLEL_THRESHOLD,
            tokens=tokens,
            cos=cos.contiguous(),
            sin=sin.contiguous(),
            query=query,
            query_heads=heads,
            query_result=results[0],
            key=key,
            key_heads=key_shape[1],
            key_result=results[1],
        )
        return results


def _is_one_row(query: Any, key: Any, cos: Any, sin: Any) -> bool:
    try:
        (batch, _, tokens, width), (_, angles, rotary_dim) = query.shape, cos.shape
    except MISMATCH_ERRORS:
        return False
    same_shapes = key.shape[2:] == (tokens, width) and sin.shape == cos.shape
    return bool(same_shapes and batch == 1 and angles == tokens and rotary_dim <= width and rotary_dim % 2 == 0)


def modeling_files_with_rotary(modules: list[Any]) -> list[Any]:
    files = {sys.modules.get(type(module).__module__) for module in modules}
    return [file for file in files if hasattr(file, ROTARY_FUNCTION)]
