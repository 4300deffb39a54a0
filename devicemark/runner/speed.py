"""Speed by DeviceMark's method: warm, one sequence, no drafts, a 128-token prompt and 256 decoded tokens."""

import statistics
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from devicemark.core.metrics import Measurement
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.report.readme import readme
from devicemark.runtimes import open_local
from devicemark.runtimes.table import RUNTIMES
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import add_speed, other_artifact, ran_locally
from devicemark.support import machine
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.files import write_whole
from devicemark.support.reporter import Reporter

PROMPT_TOKENS, DECODED_TOKENS = 128, 256
_FILLER = "The river runs past the old mill, and the miller counts his sacks of flour. " * 40


def measure(
    model: ModelOptions,
    runtime: RuntimeOptions,
    trials: int,
    run: RunFolder | None,
    reporter: Reporter,
    tokenizer: str | None = None,
) -> Measurement:
    if run and ran_locally(run) and (entry := RUNTIMES.get(run.config.backend or "")):
        if "revision" in entry.speed_inherits and not model.revision and not Path(model.model).exists():
            model = replace(model, revision=run.config.revision)
        if "dtype" in entry.speed_inherits and not runtime.dtype:
            runtime = replace(runtime, dtype=run.config.dtype)
    alone = replace(runtime, batch_size=1)
    with closing(
        open_local(model, alone, reporter, cap=DECODED_TOKENS + 1, drafts=False, tokenizer=tokenizer)
    ) as backend:
        described = backend.info.describe()
        if run and (name := other_artifact(run, described)):
            raise DevicemarkError(
                f"{run.path} scored another artifact: its {name} is {getattr(run.config, name)}, "
                f"not {described[name]}. Measure the model that the run used, or leave out --add-to."
            )
        if backend.context and backend.context <= PROMPT_TOKENS + DECODED_TOKENS:
            raise DevicemarkError(
                f"The method needs a context of {PROMPT_TOKENS + DECODED_TOKENS + 1} tokens, "
                f"and this model has {backend.context}. Measure another model."
            )
        backend.load()
        prompt = backend.encode(_FILLER)[:PROMPT_TOKENS]
        backend.trial(prompt, 8)
        reporter.say(f"Timing {counted(trials, 'trial')}.")
        first, decode, memory = zip(*(backend.trial(prompt, DECODED_TOKENS) for _ in range(trials)), strict=True)
        device = backend.describe().get("device")
        rates = [round(DECODED_TOKENS / seconds, 2) for seconds in decode]
        return Measurement(
            device=machine.processor() if device in (None, "cpu", "mps", "gpu") else device,
            source="measured",
            decode_tokens_per_second=round(statistics.median(rates), 2),
            prefill_tokens_per_second=round(PROMPT_TOKENS / statistics.median(first), 2),
            time_to_first_token_ms=round(1000 * statistics.median(first), 1),
            peak_memory_mb=round(max(memory) / 1e6),
            size_on_disk_mb=round(backend.bytes_on_disk() / 1e6),
            prompt_tokens=PROMPT_TOKENS,
            decoded_tokens=DECODED_TOKENS,
            decode_trials=rates,
            **described,
            hardware=machine.hardware(),
        )


def add_to_folder(run: RunFolder, new: Measurement) -> Measurement:
    """Returns all the figures from the same device and source."""
    merged = add_speed(run.path, new)
    if not run.is_foreign:
        write_whole(run.path / "README.md", readme(run))
    return merged
