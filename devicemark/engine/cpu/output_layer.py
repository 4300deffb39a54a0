"""An output layer that computes only the logits which could be the largest. Greedy decoding needs no others.

Every panel whose upper bound reaches the best logit is computed by the usual kernel, so the choice is the same to the
last bit.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.cpu.logit_bounds import LogitBounds

# A smaller layer stays in the processor's cache.
FEWEST_WEIGHTS = 2**24
# The bounds cost at least half of the whole layer, so they are given up once they leave more than that to compute.
_MOST_NEEDED = 0.5
_STEPS_AVERAGED = 32


class OutputLayer:
    def __init__(self, context: KernelContext, linear: CompiledLinear, typical_rows: Tensor) -> None:
        """`linear` must have no bias, and not be compressed."""
        self._context, self._linear, self._typical_rows = context, linear, typical_rows
        self._panels, _, self._panel_width = linear.weights.shape
        self._last_panels: Sequence[int] = range(self._panels)
        self._only_best, self._share_needed = False, 0.0
        # Made at the first greedy step, so a likelihood suite and a sampled run never hold the copy.
        self._bounds: LogitBounds | None = None

    @property
    def uses_bounds(self) -> bool:
        return self._share_needed <= _MOST_NEEDED

    @contextmanager
    def only_best(self) -> Iterator[None]:
        """Inside it, the layer may leave out columns that hold no row's largest logit."""
        self._only_best = True
        try:
            yield
        finally:
            self._only_best = False

    def token_of(self, column: int) -> int:
        """For a column of the last result."""
        return self._last_panels[column // self._panel_width] * self._panel_width + column % self._panel_width

    def __call__(self, rows: Tensor) -> Tensor:
        if self._only_best and self.uses_bounds:
            self._bounds = self._bounds or LogitBounds(self._context, self._linear, self._typical_rows)
            likeliest, bounds = self._bounds(rows.reshape(-1, rows.shape[-1]))
            if math.isfinite(bounds.sum()):
                return self._logits(rows, self._needed_panels(rows, likeliest, bounds))
        self._last_panels = range(self._panels)
        return self._linear(rows)

    def _needed_panels(self, rows: Tensor, likeliest: Tensor, bounds: Tensor) -> Tensor:
        is_needed = (bounds - self._logits(rows, likeliest).amax(-1).view(-1, 1)).amax(0) >= 0
        is_needed[likeliest] = True
        needed = is_needed.nonzero()[:, 0]
        self._share_needed += (len(needed) / self._panels - self._share_needed) / _STEPS_AVERAGED
        if not self.uses_bounds:
            self._bounds = None
        return needed

    def _logits(self, rows: Tensor, panels: Tensor) -> Tensor:
        """Of those panels, which must be in order."""
        logits, self._last_panels = self._linear.compute_panels(rows, panels), panels.tolist()
        padding = max(0, (self._last_panels[-1] + 1) * self._panel_width - self._linear.outputs)
        return logits[..., : logits.shape[-1] - padding]


def keeps_order(before: Tensor, after: Tensor) -> bool:
    """Whether what a model does to its logits, such as a soft cap, leaves a larger one larger."""
    return before.shape == after.shape and (
        torch.equal(before, after) or bool(after[before.argsort()].diff().min() >= 0)
    )
