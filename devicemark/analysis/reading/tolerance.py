"""How far below the first choice rounding can put the token that an honest run wrote.

`tools/measure_reading.py` gives the figures that these are set by. A folder's claims only choose among them.
"""

from dataclasses import dataclass

from devicemark.backends.base import Identity
from devicemark.records import Setup


@dataclass(frozen=True)
class Tolerance:
    logits: float
    # A logit that is itself rounded is off by up to this share of its size.
    share: float
    name: str

    def at(self, top_logit: float) -> float:
        return self.logits + self.share * abs(top_logit)


FLOAT32 = Tolerance(0.002, 2**-16, "float32")
SIXTEEN_BITS = Tolerance(0.4, 2**-7, "16 bits")
LLAMA_CPP = Tolerance(0.8, 0, "llama.cpp")


def tolerance_for(setup: Setup, reader: Identity) -> Tolerance:
    """A run that does not say how it was computed is taken to have had 16 bits."""
    if reader.backend == "gguf":
        return LLAMA_CPP
    exact = setup.backend == "transformers" and setup.dtype == reader.dtype == "float32"
    return FLOAT32 if exact else SIXTEEN_BITS
