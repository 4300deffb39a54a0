"""Decode speed and memory. The first figure is DeviceMark's: warm, one sequence, no drafts, 128 tokens in, 256 out."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

from devicemark.core.metrics import Depth, Measurement, Moment
from devicemark.core.options import ModelOptions, RuntimeOptions, ServerOptions, SpeedOptions
from devicemark.core.protocol import DECODED_TOKENS, PROMPT_TOKENS
from devicemark.devices.cooling import wait_until_rested
from devicemark.devices.device import Device
from devicemark.devices.sensors import energy
from devicemark.report.readme import readme
from devicemark.runtimes import open_local
from devicemark.runtimes.base import TokenBackend
from devicemark.runtimes.http.chat_api import ChatApi
from devicemark.runtimes.http.server import open_api
from devicemark.runtimes.llama_cpp.on_device import DeviceGgufBackend
from devicemark.runtimes.table import RUNTIMES
from devicemark.runtimes.trial import Trial
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import add_speed, other_artifact, ran_locally
from devicemark.support import machine
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.files import write_whole
from devicemark.support.reporter import Reporter

_DEPTHS, _DECODED_AT_A_DEPTH = (512, 2048, 4096), 64
_FILLER = "The river runs past the old mill, and the miller counts his sacks of flour. "
# Takes the tokens in and out.
_TimeOne = Callable[[int, int], Trial]


def measure(
    model: ModelOptions,
    runtime: RuntimeOptions,
    tokenizer: str | None,
    options: SpeedOptions,
    runs: list[RunFolder],
    reporter: Reporter,
) -> Measurement:
    """Of a model whose files we have, here or on a device. `runs` must have scored those files."""
    if runs and ran_locally(runs[0]) and (entry := RUNTIMES.get(runs[0].config.backend or "")):
        if "revision" in entry.speed_inherits and not model.revision and not Path(model.model).exists():
            model = replace(model, revision=runs[0].config.revision)
        if "dtype" in entry.speed_inherits and not runtime.dtype:
            runtime = replace(runtime, dtype=runs[0].config.dtype)
    alone, more = replace(runtime, batch_size=1), {"cap": DECODED_TOKENS + 1, "drafts": False, "tokenizer": tokenizer}
    with closing(open_local(model, alone, reporter, **more)) as backend:
        described = backend.info.describe()
        for run in runs:
            if name := other_artifact(run, described):
                raise DevicemarkError(
                    f"{run.path} scored another artifact: its {name} is {getattr(run.config, name)}, "
                    f"not {described[name]}. Measure the model that the run used, or leave out --add-to."
                )
        depths = _depths(options, backend.context)
        backend.reserve_context(max([PROMPT_TOKENS, *depths]) + DECODED_TOKENS + 1)
        backend.load()
        device = backend.device if isinstance(backend, DeviceGgufBackend) else None
        measured = _Session(_in_tokens(backend), device, options, reporter).run(depths)
        name = backend.describe().get("device")
        here = {"device": machine.processor() if name in (None, "cpu", "mps", "gpu") else name}
        fields = here | described | {"size_on_disk_mb": round(backend.bytes_on_disk() / 1e6)}
        return measured.model_copy(update=fields | {"hardware": backend.hardware()})


def measure_server(
    model: ModelOptions, server: ServerOptions, device: str | None, options: SpeedOptions, reporter: Reporter
) -> Measurement:
    """A server does not say what it runs on, or which files. `device` is its user's word for the first."""
    with closing(open_api(model, replace(server, concurrency=1), reporter)) as api:
        time_one = api.trial if isinstance(api, ChatApi) else _in_tokens(api)
        measured = _Session(time_one, None, options, reporter).run(_depths(options, api.context))
    return measured.model_copy(update={"device": device or "a server", "source": "server"})


def add_to_folder(run: RunFolder, new: Measurement) -> Measurement:
    """Returns all the figures from the same device and source."""
    merged = add_speed(run.path, new)
    if not run.is_foreign:
        write_whole(run.path / "README.md", readme(run))
    return merged


def _depths(options: SpeedOptions, context: int | None) -> list[int]:
    needed = max(PROMPT_TOKENS + DECODED_TOKENS, max(options.lengths or [0]) + _DECODED_AT_A_DEPTH) + 1
    if context and context < needed:
        remedy = "Lower --depths" if needed > PROMPT_TOKENS + DECODED_TOKENS + 1 else "Measure another model"
        raise DevicemarkError(f"The method needs a context of {needed} tokens, and this model has {context}. {remedy}.")
    usual = [depth for depth in _DEPTHS if not context or depth + _DECODED_AT_A_DEPTH < context]
    return usual if options.lengths is None else options.lengths


def _in_tokens(backend: TokenBackend) -> _TimeOne:
    numbers = count(1)

    def time_one(tokens: int, decoded: int) -> Trial:
        # Each prompt begins differently, so that a server has none in its cache.
        return backend.trial(backend.encode(f"{next(numbers)}. {_FILLER * (tokens // 8 + 1)}")[:tokens], decoded)

    return time_one


class _Session:
    def __init__(self, time_one: _TimeOne, device: Device | None, options: SpeedOptions, reporter: Reporter) -> None:
        self._time_one, self._device, self._options, self._reporter = time_one, device, options, reporter
        self._wait_left, self._was_rested = float(options.wait), True

    def run(self, depths: list[int]) -> Measurement:
        self._time_one(PROMPT_TOKENS, 8)
        self._rest()
        before = self._device.readings() if self._device else None
        self._reporter.say(f"Timing {counted(self._options.trials, 'trial')}.")
        trials = [self._time_one(PROMPT_TOKENS, DECODED_TOKENS) for _ in range(self._options.trials)]
        rates, first = list(map(_decode_rate, trials)), statistics.median(one.prefill_seconds for one in trials)
        memory = max(one.memory_bytes or 0 for one in trials)
        measured = Measurement(
            device="",
            source="measured",
            decode_tokens_per_second=round(statistics.median(rates), 2),
            prefill_tokens_per_second=round(trials[0].prompt_tokens / first, 2),
            time_to_first_token_ms=round(1000 * first, 1),
            peak_memory_mb=round(memory / 1e6) or None,
            prompt_tokens=trials[0].prompt_tokens,
            decoded_tokens=min(one.decoded_tokens for one in trials),
            decode_trials=rates,
        )
        if self._device:
            measured.readings_before, measured.readings_after = before, self._device.readings()
        # These come later, since a longer context takes more memory than DeviceMark's figure has.
        if depths:
            measured.depths = sorted(map(self._at_depth, reversed(depths)), key=lambda one: one.prompt_tokens)
        if self._options.minutes:
            self._sustain(measured, 60 * self._options.minutes)
        if self._device and self._options.wait:
            measured.was_rested = self._was_rested
        return measured

    def _at_depth(self, tokens: int) -> Depth:
        self._rest()
        self._reporter.say(f"Timing a prompt of {tokens:,} tokens.")
        trial = self._time_one(tokens, _DECODED_AT_A_DEPTH)
        return Depth(
            prompt_tokens=trial.prompt_tokens,
            decoded_tokens=trial.decoded_tokens,
            prefill_tokens_per_second=round(trial.prompt_tokens / trial.prefill_seconds, 2),
            decode_tokens_per_second=_decode_rate(trial),
        )

    def _sustain(self, measured: Measurement, seconds: float) -> None:
        self._rest()
        self._reporter.say(f"Repeating the trial for {seconds / 60:g} minutes, with no rest.")
        device, moments = self._device, list[Moment]()
        start, first_sample = time.monotonic(), len(device.samples) if device else 0
        if device:
            device.sample()
        while not moments or moments[-1].seconds < seconds:
            rate = _decode_rate(self._time_one(PROMPT_TOKENS, DECODED_TOKENS))
            moments.append(Moment(seconds=round(time.monotonic() - start, 1), decode_tokens_per_second=rate))
            if device:
                moments[-1].readings = device.readings()
        measured.sustained = moments
        if device and (drawn := energy(device.samples[first_sample:])):
            measured.energy = drawn | {"joules_per_token": round(drawn["joules"] / len(moments) / DECODED_TOKENS, 3)}

    def _rest(self) -> None:
        if not (self._device and self._options.wait and self._was_rested):
            return
        start = time.monotonic()
        if why := wait_until_rested(self._device.sample, self._wait_left, self._reporter.say):
            self._reporter.warn(f"The device still {why}, so these figures may be low. To wait longer, raise --wait.")
            self._was_rested = False
        self._wait_left -= time.monotonic() - start


def _decode_rate(trial: Trial) -> float:
    return round(trial.decoded_tokens / trial.decode_seconds, 2)
