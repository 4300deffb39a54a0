"""Upper bounds on a linear layer's results, from an 8-bit copy of its weights.

With W = Q + E and x = y + r, where Q and y are the rounded weights and row, Cauchy-Schwarz gives
|x.W - y.Q| <= |x| |E| + |r| |Q|. In a trained model a few inputs have far larger weights or values than the rest, which
would make that useless. So the mean weights are taken out first, and each input is scaled to balance W against x.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.kernels import logit_bounds as kernels
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.memory import Arena

# float32's rounding, with room to spare.
_EPSILON = 2**-22
_SAMPLED_PANELS = 32


def _away_from_zero(sizes: Tensor) -> Tensor:
    return sizes + sizes.mean() / 100 + 1e-20


class LogitBounds:
    def __init__(self, context: KernelContext, linear: CompiledLinear, typical_rows: Tensor) -> None:
        """The bounds hold for any row. They are tightest for rows like the typical ones."""
        self._linear, (panels, inputs, width) = linear, linear.weights.shape
        self._row_dtype = torch.int8 if kernels.multiplies_bytes(context.target) else torch.int16
        # No sum of products may overflow 32 bits.
        self._levels = min(torch.iinfo(self._row_dtype).max, (2**31 - 1) // (kernels.WEIGHT_LEVELS * inputs))
        spread, self._mean = torch.std_mean(linear.weights.unpacked(max(1, panels // _SAMPLED_PANELS)), 0)
        largest = self._padded(typical_rows).abs().amax(0)
        self._balance = (_away_from_zero(spread) / _away_from_zero(largest)).sqrt()
        weights, quantized = linear.weights.tensors["weights"], Arena().take((panels, inputs, width), torch.uint8)
        scales, squares, errors = torch.empty(3, panels * width, dtype=torch.float32)
        quantize = context.kernel(kernels.write_quantize, FLOAT_KINDS[weights.dtype])
        quantize = quantize.bind(inputs=inputs, weights=weights, mean=self._mean, factors=1 / self._balance)
        quantize(panels, quantized=quantized, scales=scales, squares=squares, errors=errors)
        # At least |Q|.
        sizes = squares.sqrt() + errors.sqrt()
        # The second term covers the rounding of every sum, the usual kernel's too.
        slacks = errors.sqrt() + inputs * _EPSILON * (sizes + (self._mean / self._balance).norm())
        self._kernel = context.kernel(kernels.write_bounds).bind(
            inputs=inputs, panels=panels, quantized=quantized, scales=scales, slacks=slacks, sizes=sizes
        )

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The panels that likely hold the rows' largest logits, and the bounds as [row, panel].

        The bounds are not finite if a row or a weight is not.
        """
        rows, (panels, _, width) = self._padded(rows), self._linear.weights.shape
        balanced, (estimates, bounds) = rows * self._balance, rows.new_empty((2, len(rows), panels))
        steps = balanced.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / self._levels
        rounded = (balanced / steps).round_()
        activations = rounded.to(self._row_dtype)
        self._kernel(
            panels,
            activations=activations.view(torch.uint8) if self._row_dtype == torch.int8 else activations,
            starts=activations.sum(-1) * -kernels.WEIGHT_OFFSET,
            rows=len(rows),
            steps=steps,
            norms=balanced.norm(dim=-1),
            residuals=(balanced - rounded * steps).norm(dim=-1),
            estimates=estimates,
            bounds=bounds,
        )
        # The last panel's padding could look best. NumPy's search is vectorised, and torch's is not.
        likeliest = torch.tensor(sorted(set(estimates.numpy()[:, : self._linear.outputs // width].argmax(-1).tolist())))
        return likeliest, bounds.add_((rows * self._mean).sum(-1, keepdim=True))

    def _padded(self, rows: Tensor) -> Tensor:
        return pad(self._linear.as_multiplied(rows), (0, self._linear.weights.shape[1] - rows.shape[1]))
