"""Speed by DeviceMark's method: warm, one sequence, no drafts, a 128-token prompt and 256 decoded tokens."""

import statistics
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from devicemark.backends import open_local
from devicemark.backends.base import LocalBackend
from devicemark.engine.job import Job
from devicemark.folder.reader import RunFolder, is_ours
from devicemark.settings import Settings
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.reporter import Reporter

PROMPT_TOKENS, DECODED_TOKENS = 128, 256
_FILLER = "The river runs past the old mill, and the miller counts his sacks of flour. " * 40
_SAME_ARTIFACT = ("model", "revision", "model_sha256", "backend", "dtype", "quantization")


def measure(settings: Settings, trials: int, run: RunFolder | None, reporter: Reporter) -> Json:
    if run and is_ours(run):
        settings = _with_settings_of(run, settings)
    settings = replace(settings, batch_size=1, max_tokens=DECODED_TOKENS + 1)
    with closing(open_local(settings, reporter, drafts=False)) as backend:
        described = backend.identity.describe()
        if run and run.setup.get("backend") in ("transformers", "gguf", "mlx"):
            _check_same_artifact(run, described)
        if backend.context and backend.context <= PROMPT_TOKENS + DECODED_TOKENS:
            raise DevicemarkError(
                f"The method needs a context of {PROMPT_TOKENS + DECODED_TOKENS + 1} tokens, "
                f"and this model has {backend.context}. Measure another model."
            )
        backend.load()
        prompt = backend.encode(_FILLER)[:PROMPT_TOKENS]
        _trial(backend, prompt, 8)
        reporter.say(f"Timing {counted(trials, 'trial')}.")
        first, decode, memory = zip(*(_trial(backend, prompt, DECODED_TOKENS) for _ in range(trials)), strict=True)
        device = backend.describe().get("device")
        rates = [round(DECODED_TOKENS / seconds, 2) for seconds in decode]
        return {
            "device": machine.processor() if device in (None, "cpu", "mps", "gpu") else device,
            "source": "measured",
            "decode_tokens_per_second": round(statistics.median(rates), 2),
            "prefill_tokens_per_second": round(PROMPT_TOKENS / statistics.median(first), 2),
            "time_to_first_token_ms": round(1000 * statistics.median(first), 1),
            "peak_memory_mb": round(max(memory) / 1e6),
            "size_on_disk_mb": round(backend.bytes_on_disk() / 1e6),
            "prompt_tokens": PROMPT_TOKENS,
            "decoded_tokens": DECODED_TOKENS,
            "decode_trials": rates,
            **described,
            "hardware": machine.hardware(),
        }


def _trial(backend: LocalBackend, prompt: list[int], decoded: int) -> tuple[float, float, int]:
    """Seconds to the first token, seconds for the rest, and the most memory seen."""
    memory = [0]

    def seconds_for(tokens: int) -> float:
        def sample(_: object) -> None:
            memory.append(backend.memory_in_use())

        start = time.perf_counter()
        backend.generate(Job([prompt], tokens, frozenset(), sample))
        return time.perf_counter() - start

    first = seconds_for(1)
    return first, max(seconds_for(1 + decoded) - first, 1e-6), max(memory)


def _with_settings_of(run: RunFolder, settings: Settings) -> Settings:
    if run.setup["backend"] not in ("transformers", "mlx"):
        return settings
    revision = settings.revision or (None if Path(settings.model).exists() else run.setup["revision"])
    dtype = settings.dtype or (run.setup["dtype"] if run.setup["backend"] == "transformers" else None)
    return replace(settings, revision=revision, dtype=dtype)


def _check_same_artifact(run: RunFolder, described: Json) -> None:
    for name in _SAME_ARTIFACT:
        if described[name] != run.setup.get(name):
            raise DevicemarkError(
                f"{run.path} scored another artifact: its {name} is {run.setup.get(name)}, not {described[name]}. "
                "Measure the model that the run used, or leave out --add-to."
            )
