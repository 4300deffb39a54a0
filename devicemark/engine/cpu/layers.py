"""Norms, gated feed-forward layers and rotary embeddings, each as one call.

A module is recognised by what it computes: whatever gives another result than the kernel is left as it is.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from devicemark.engine.cpu.kernels import rows as kernels
from devicemark.engine.cpu.linear import Product
from devicemark.engine.cpu.toolkit import WORTH_SHARING, Toolkit, readable, sample

Tensor = torch.Tensor
_GATED_LAYERS = (("gate_proj", "down_proj"), ("w1", "w2"), ("input_linear", "output_linear"))
# What a module raises when it is tried on an input that is not for it.
MISFITS = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)
ROTARY_FUNCTION = "apply_rotary_pos_emb"


def take_norm(toolkit: Toolkit, module: Any) -> None:
    if not type(module).__name__.endswith("RMSNorm"):
        return
    with suppress(*MISFITS):
        own, (width,) = module.forward, module.weight.shape
        epsilon = module.variance_epsilon if hasattr(module, "variance_epsilon") else module.eps
        # So large a row is normed to ones, which leaves the scale, whether that is the weight or 1 + the weight.
        scale = readable(own(torch.full((1, 1, width), 2.0**20, dtype=torch.float32))).flatten()
        kernel = toolkit.kernel(kernels.write_norm, width, float(epsilon))

        def forward(rows: Tensor, *more: Any, **named: Any) -> Any:
            shape = rows.shape
            if more or named or len(shape) not in (3, 4) or shape[0] != 1 or shape[-1] != width:
                return own(rows, *more, **named)
            rows = readable(rows)
            result, (_, token_stride, head_stride, *_) = rows.new_empty(shape), rows.stride()
            tokens, heads = shape[1], shape[2] if len(shape) == 4 else 1
            given = rows.data_ptr(), token_stride, head_stride, heads, scale.data_ptr(), result.data_ptr()
            toolkit.run(kernel, tokens, *given, shared=tokens * heads * width > WORTH_SHARING)
            return result

        trials = [sample(1, 3, width) * size for size in (1, epsilon**0.5)]
        if all(toolkit.agrees(forward(rows), own(rows)) for rows in trials):
            module.forward = forward
            toolkit.taken["norm"] += 1


def take_gated_layer(toolkit: Toolkit, module: Any, products: dict[Any, Product]) -> None:
    for names in _GATED_LAYERS:
        up, down = (products.get(module._modules.get(name)) for name in names)
        if up and down:
            break
    else:
        return
    own = module.forward

    def forward(rows: Tensor, *more: Any, **named: Any) -> Any:
        return own(rows, *more, **named) if more or named else down(up(rows), gated=True)

    with suppress(*MISFITS):
        # Large inputs show a clamp, and small ones tell SiLU from its like.
        trials = [sample(1, 2, up.inputs) * size for size in (1, 100)]
        if all(toolkit.agrees(forward(rows), own(rows)) for rows in trials):
            module.forward = forward
            toolkit.taken["gated layer"] += 1


class Rotary:
    """Stands in, during a step, for the function that the model's file has."""

    def __init__(self, toolkit: Toolkit, own: Callable[..., Any]) -> None:
        self._toolkit, self.own = toolkit, own
        self._fits: dict[tuple[int, int], bool] = {}

    def __call__(self, *given: Any, **named: Any) -> Any:
        if len(given) == 4 and not named and _is_one_row(*given):
            widths = given[0].shape[3], given[2].shape[2]
            if widths not in self._fits:
                self._fits[widths] = self._agrees(*widths)
            if self._fits[widths]:
                return self._turn(*given)
        return self.own(*given, **named)

    def _agrees(self, width: int, turned: int) -> bool:
        trial = *sample(2, 1, 2, 3, width), *sample(2, 1, 3, turned)
        with suppress(*MISFITS):
            if all(map(self._toolkit.agrees, self._turn(*trial), self.own(*trial))):
                self._toolkit.taken["rotary"] = 1
                return True
        return False

    def _turn(self, query: Tensor, key: Tensor, cosines: Tensor, sines: Tensor) -> tuple[Tensor, Tensor]:
        query, key = readable(query), readable(key)
        cosines, sines = readable(cosines).contiguous(), readable(sines).contiguous()
        results, (_, heads, tokens, width) = (query.new_empty(query.shape), key.new_empty(key.shape)), query.shape
        self._toolkit.run(
            self._toolkit.kernel(kernels.write_rotary, width, cosines.shape[2]),
            tokens,
            *(cosines.data_ptr(), sines.data_ptr(), tokens),
            *(query.data_ptr(), *query.stride()[1:3], heads, results[0].data_ptr()),
            *(key.data_ptr(), *key.stride()[1:3], key.shape[1], results[1].data_ptr()),
            shared=tokens * heads * width > WORTH_SHARING,
        )
        return results


def _is_one_row(query: Any, key: Any, cosines: Any, sines: Any) -> bool:
    try:
        (batch, _, tokens, width), (_, angles, turned) = query.shape, cosines.shape
    except MISFITS:
        return False
    alike = key.shape[2:] == (tokens, width) and sines.shape == cosines.shape
    return bool(alike and batch == 1 and angles == tokens and turned <= width and turned % 2 == 0)


def files_with_rotary(modules: list[Any]) -> list[Any]:
    files = {sys.modules.get(type(module).__module__) for module in modules}
    return [file for file in files if hasattr(file, ROTARY_FUNCTION)]
