"""How far a quantized run strays from the original model, by teacher forcing its replies on the original."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from devicemark.core.options import TeacherForcingOptions
from devicemark.runtimes.artifact import runtime_for
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter
from devicemark.verifier.teacher_forcing.model import ReferenceModel
from devicemark.verifier.teacher_forcing.run import ForcedRun, why_not_forceable
from devicemark.verifier.teacher_forcing.tolerance import FLOAT32


@dataclass(frozen=True)
class Estimate:
    value: float
    # 95%, by a bootstrap over items.
    ci: list[float]


@dataclass(frozen=True)
class Agreement:
    name: str
    items: int
    tokens: int
    # The share of the tokens that were the original's first choice.
    same_choice: Estimate
    # For the other tokens, the geometric mean of p(first choice) / p(token). None if there are none.
    times_less_likely: Estimate | None


def measure_agreement(runs: list[RunFolder], options: TeacherForcingOptions, reporter: Reporter) -> Iterator[Agreement]:
    for run in runs:
        sampled = run.config.sampling and "A sample strays from the first choice by design. Give a greedy run."
        if why := sampled or why_not_forceable(run):
            raise DevicemarkError(f"{run.name} cannot be measured. {why}")
    if runtime_for(options.model or "", options.revision) == "gguf":
        raise DevicemarkError(
            "llama.cpp does not say how likely every token is. Give --model the original in Hugging Face's layout."
        )
    with closing(ReferenceModel(options, reporter)) as model:
        for run in runs:
            forced = ForcedRun(run, model)
            gaps = [forced.search(one, FLOAT32, strict=False).force_to_end().gaps() for one in forced.with_progress()]
            yield agreement_of(run.name, gaps)


def agreement_of(name: str, gaps: list[list[float]]) -> Agreement:
    """`gaps` has, for each token of each reply, how far its logit lay below the first choice's."""
    others = [[gap for gap in reply if gap > 0] for reply in gaps]
    tokens, strayed = (np.array([len(reply) for reply in lists], np.float64) for lists in (gaps, others))
    if not tokens.any():
        raise DevicemarkError(f"{name} cannot be measured, since its replies are empty.")
    odds = None
    if strayed.any():
        mean = _ratio(np.array([sum(reply) for reply in others]), strayed)
        odds = Estimate(float(np.exp(mean.value)), np.exp(mean.ci).tolist())
    return Agreement(name, len(gaps), int(tokens.sum()), _ratio(tokens - strayed, tokens), odds)


def _ratio(parts: NDArray[np.float64], wholes: NDArray[np.float64]) -> Estimate:
    """Resamples whole items, since the tokens of a reply are not independent."""
    counts = np.random.default_rng(0).multinomial(len(parts), np.full(len(parts), 1 / len(parts)), recompute.ROUNDS)
    above, below = counts @ parts, counts @ wholes
    ends = np.quantile(above[below > 0] / below[below > 0], [0.025, 0.975])
    return Estimate(float(parts.sum() / wholes.sum()), ends.tolist())
