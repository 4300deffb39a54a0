"""An output layer that computes only the logits which could be the largest. Greedy decoding needs no others.

An 8-bit copy, at half the memory traffic, gives each logit an upper bound. With W = Q + E and x = y + r, where Q and y
are the rounded weights and row, Cauchy-Schwarz gives |x.W - y.Q| <= |x| |E| + |r| |Q|. Every panel whose bound reaches
the best logit is then computed by the usual kernel, so the choice is the same to the last bit.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.kernels import logit_bounds as kernels
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS, Kernel
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.memory import Arena

# A smaller layer stays in the processor's cache.
FEWEST_WEIGHTS = 2**24
# float32's rounding, with room to spare.
_EPSILON = 2**-22


class OutputLayer:
    def __init__(self, context: KernelContext, linear: CompiledLinear) -> None:
        """`linear` must have no bias, and not be compressed."""
        self._context, self._linear, self._only_best = context, linear, False
        self._panels, self._inputs, self._panel_width = linear.weights.shape
        # For more rows, arithmetic is the limit, and bfloat16's is as fast as that of integers.
        self._most_rows = 12 if linear.multiplies_bfloat16 else math.inf
        # No sum of products may overflow 32 bits.
        self._levels = min(2**15 - 1, (2**31 - 1) // (kernels.WEIGHT_LEVELS * self._inputs))

    @contextmanager
    def only_best(self) -> Iterator[None]:
        """Inside it, a logit that cannot be its row's largest may be given as -inf."""
        self._only_best = True
        try:
            yield
        finally:
            self._only_best = False

    def __call__(self, rows: Tensor) -> Tensor:
        is_faster = self._only_best and rows.shape[:-1].numel() <= self._most_rows
        bounds = self.bounds(rows.reshape(-1, rows.shape[-1])) if is_faster else None
        if bounds is None or not math.isfinite(bounds.sum()):
            return self._linear(rows)
        logits = rows.new_full((len(bounds), self._panels, self._panel_width), -math.inf)
        likeliest = torch.tensor(sorted(set(bounds.argmax(-1).tolist())))
        self._linear.compute_panels(rows, likeliest, logits)
        # The last panel may end in padding, which is no logit.
        logits.view(len(bounds), -1)[:, self._linear.outputs :] = -math.inf
        is_needed = ~(bounds < logits[:, likeliest].amax((1, 2))[:, None]).all(0)
        is_needed[likeliest] = False
        self._linear.compute_panels(rows, is_needed.nonzero()[:, 0], logits)
        return logits.view(*rows.shape[:-1], -1)[..., : self._linear.outputs]

    def bounds(self, rows: Tensor) -> Tensor:
        """[row, panel]. They are not finite if a row or a weight is not."""
        rows = pad(self._linear.as_multiplied(rows), (0, self._inputs - rows.shape[1]))
        steps = rows.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / self._levels
        result, norms = rows.new_empty((len(rows), self._panels)), rows.norm(dim=-1)
        activations = (rows / steps).round_().to(torch.int16)
        self._bound(self._panels, activations=activations, rows=len(rows), steps=steps, norms=norms, result=result)
        return result

    @cached_property
    def _bound(self) -> Kernel:
        """Made at the first greedy step, so a likelihood suite and a sampled run never hold the copy."""
        weights, panels, inputs = self._linear.weights.tensors["weights"], self._panels, self._inputs
        quantized = Arena().take((panels, inputs // 2, self._panel_width), torch.int16)
        scales, squares, errors = torch.empty(3, panels * self._panel_width, dtype=torch.float32)
        self._context.kernel(kernels.write_quantize, FLOAT_KINDS[weights.dtype])(
            panels, inputs=inputs, weights=weights, quantized=quantized, scales=scales, squares=squares, errors=errors
        )
        # |r| / |x| is at most the first term. The second covers the rounding of every sum, the usual kernel's too.
        relative = 0.51 * math.sqrt(inputs) / self._levels + inputs * _EPSILON
        slacks = errors.sqrt() + relative * (squares.sqrt() + errors.sqrt())
        bound = self._context.kernel(kernels.write_bounds)
        return bound.bind(inputs=inputs, panels=panels, quantized=quantized, scales=scales, slacks=slacks)


def keeps_order(before: Tensor, after: Tensor) -> bool:
    """Whether what a model does to its logits, such as a soft cap, leaves a larger one larger."""
    return before.shape == after.shape and (
        torch.equal(before, after) or bool(after[before.argsort()].diff().min() >= 0)
    )
