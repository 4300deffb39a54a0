"""How long each of a run's replies takes on a device: as it was measured there, or from its lengths and the speeds."""

import json
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from devicemark.core.metrics import Measurement
from devicemark.core.protocol import DECODED_TOKENS, PROMPT_TOKENS
from devicemark.core.result import Result
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import device_key, read_speeds

# For a folder that does not count its prompts' tokens: English runs at about this, and a template adds about that.
_CHARS_IN_A_TOKEN, _TEMPLATE_TOKENS = 4, 30
_SOURCES = ("measured", "server", "reported")
# Pairs of a depth in tokens and some seconds.
_Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Times:
    # To the end of each reply, in the order of the run's `results`.
    seconds: list[float]
    # `stated` times came with replies that were made elsewhere.
    basis: Literal["measured", "estimated", "stated"]
    # Of an estimate: what it had, and what it had to do without.
    speed_source: str | None = None
    by_depth: bool = False
    has_prefill: bool = True
    has_prompt_tokens: bool = True


class SpeedModel:
    """A decoding step and a prompt each take longer with depth, along straight lines between the measured depths."""

    def __init__(self, entries: list[Measurement]) -> None:
        """Each figure is taken from the first entry that has it. One must have a decode speed."""
        self.entry = entry = next(one for one in entries if one.decode_tokens_per_second)
        prompt, depths = entry.prompt_tokens or PROMPT_TOKENS, entry.depths or []
        self._steps: _Points = [
            (prompt + (entry.decoded_tokens or DECODED_TOKENS) / 2, 1 / (entry.decode_tokens_per_second or 1))
        ]
        self._steps += (
            (one.prompt_tokens + one.decoded_tokens / 2, 1 / one.decode_tokens_per_second) for one in depths
        )
        step = self._steps[0][1]
        first = next(filter(None, map(_first_token_point, [entry, *entries])), None)
        self.has_prefill = first is not None
        # A prefill is never slower than decoding as many tokens, so that is the bound where its speed is unknown.
        self._prefills: _Points = [(1, min(step, first[1]) if first else step), first or (2, 2 * step)]
        self._prefills += ((one.prompt_tokens, one.prompt_tokens / one.prefill_tokens_per_second) for one in depths)

    def seconds(self, prompt: int, generated: int, inserted: int = 0) -> float:
        """`inserted` of the generated tokens closed a thought at its budget, and were fed in as a prompt's are."""
        depths = np.arange(prompt + 1, prompt + generated - inserted)
        return float(_along(self._prefills, prompt + inserted) + _along(self._steps, depths).sum())


def _first_token_point(entry: Measurement) -> tuple[float, float] | None:
    tokens = entry.prompt_tokens or PROMPT_TOKENS
    if entry.prefill_tokens_per_second:
        return tokens, tokens / entry.prefill_tokens_per_second
    return (tokens, entry.time_to_first_token_ms / 1000) if entry.time_to_first_token_ms else None


def _along(points: _Points, at: float | NDArray[np.int64]) -> NDArray[np.float64]:
    """Before the first point it is level. Past the last, the last line goes on, but never downwards."""
    xs, ys = np.array(sorted(dict(points).items())).T
    slope = max(0, (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])) if len(xs) > 1 else 0
    return np.asarray(np.interp(at, xs, ys) + slope * np.maximum(0, np.subtract(at, xs[-1])), np.float64)


def devices_with_times(run: RunFolder) -> list[str]:
    """The device that it ran on, and those that it has a decode speed for."""
    names = [run.config.device, *(one.device for one in read_speeds(run.path) if one.decode_tokens_per_second)]
    return [] if run.is_likelihood else list(filter(None, names))


def times_on(run: RunFolder, device: str | None) -> Times | None:
    """With no device, the times that came with its replies. None unless every reply's time can be known."""
    key, replies = device_key(device or ""), [result for result in run.results if not result.missing]
    if key == device_key(run.config.device or "") and all(result.seconds is not None for result in replies):
        return Times([result.seconds or 0 for result in run.results], "measured" if device else "stated")
    return estimated_times(run, key)


def estimated_times(run: RunFolder, device: str) -> Times | None:
    entries = [entry for entry in read_speeds(run.path) if device_key(entry.device) == device_key(device)]
    replies = [result for result in run.results if not result.missing]
    if not any(one.decode_tokens_per_second for one in entries) or any(one.generated_tokens is None for one in replies):
        return None
    model = SpeedModel(sorted(entries, key=lambda one: [*_SOURCES, one.source].index(one.source)))
    closing = len(run.config.chat.closing_ids or ()) if run.config.chat else 0
    seconds = [
        model.seconds(_prompt_tokens(run, one), one.generated_tokens or 0, closing if one.thought_cut else 0)
        for one in run.results
    ]
    is_counted = all(result.prompt_tokens for result in replies)
    return Times(seconds, "estimated", model.entry.source, bool(model.entry.depths), model.has_prefill, is_counted)


def _prompt_tokens(run: RunFolder, result: Result) -> int:
    if result.prompt_tokens:
        return result.prompt_tokens
    asked = json.dumps(result.messages, ensure_ascii=False) if result.messages else result.prompt or ""
    tools = json.dumps(result.tools, ensure_ascii=False) if result.tools else ""
    stated, around = run.line(result).get("prompt_chars"), run.config.chat and run.config.chat.rendered
    chars = len(asked) or (stated if isinstance(stated, int) else 0)
    chars += len(result.system or run.config.system or "") + len(tools)
    return round(chars / _CHARS_IN_A_TOKEN + (len(around) / _CHARS_IN_A_TOKEN if around else _TEMPLATE_TOKENS))
