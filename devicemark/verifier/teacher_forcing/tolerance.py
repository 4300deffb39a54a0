"""How far below the top logit an honest run's token may lie, because of rounding.

The values come from `tools/measure_teacher_forcing.py`. A folder can select one of them, but never set its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from devicemark.core.config import RunConfig
from devicemark.core.result import Result
from devicemark.runtimes.base import ModelInfo

# An honest run has one wide tie in about 10,000 tokens.
_SPARE_WIDE_TIES, _TOKENS_TO_A_WIDE_TIE = 2, 2000


@dataclass(frozen=True)
class Tolerance:
    logits: float
    # A logit that is itself rounded is off by up to this share of its size.
    share: float
    name: str
    # A tie that is wider than this is tolerated only while a run has few.
    usual: float = math.inf

    def at(self, top_logit: float) -> float:
        return self.logits + self.share * abs(top_logit)

    def too_many_wide(self, gaps: Sequence[float]) -> bool:
        """`gaps` covers a whole run. Replies of another quantization have small gaps, but many."""
        return sum(gap > self.usual for gap in gaps) > _SPARE_WIDE_TIES + len(gaps) / _TOKENS_TO_A_WIDE_TIE


FLOAT32 = Tolerance(0.002, 2**-16, "float32")
SIXTEEN_BITS = Tolerance(0.4, 2**-7, "16 bits")
LLAMA_CPP = Tolerance(0.8, 0, "llama.cpp")
# A quantized model reverses a near tie at this share of its tokens. The gaps are about exponential, with this mean.
_TIES_IN_A_TOKEN, _MEAN_GAP = 0.02, 0.15
_FALSE_ALARMS_IN_A_RUN = 0.001
_CHARS_IN_A_TOKEN = 3


def quantization_of(label: str | None) -> str | None:
    return None if not label or label.lower() in ("none", "f32", "f16", "bf16") else label


def quantized_tolerance(tokens: float) -> Tolerance:
    """An honest run's widest gap grows with the number of tokens that are checked."""
    logits = _MEAN_GAP * math.log(_TIES_IN_A_TOKEN * max(tokens, 1) / _FALSE_ALARMS_IN_A_RUN)
    return replace(LLAMA_CPP, logits=max(logits, LLAMA_CPP.logits), usual=LLAMA_CPP.logits)


def tolerance_for(config: RunConfig, model: ModelInfo, results: Sequence[Result]) -> Tolerance:
    """A run that does not say how it was computed is taken to have had 16 bits."""
    if model.backend == "gguf" and quantization_of(model.quantization):
        # Estimated from the text, since a folder could overstate its token counts.
        chars = sum(len(result.thinking or "") + len(result.answer or "") for result in results)
        return quantized_tolerance(chars / _CHARS_IN_A_TOKEN)
    if model.backend == "gguf":
        return LLAMA_CPP
    exact = config.backend == "transformers" and config.dtype == model.dtype == "float32"
    return FLOAT32 if exact else SIXTEEN_BITS
