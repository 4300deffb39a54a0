import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from devicemark.cli import options
from devicemark.cli.help import Command, Option
from devicemark.cli.output import print_blocks, print_json, say
from devicemark.cli.progress import Progress
from devicemark.core.metrics import Measurement
from devicemark.core.options import ModelOptions, RuntimeOptions, ServerOptions, SpeedOptions
from devicemark.support.errors import DevicemarkError

_reported = partial(click.option, cls=Option, section="Figures measured elsewhere")
_FIGURE = click.FloatRange(min=0, max=1e9, min_open=True, max_open=True)
_REPORTED = (
    "decode_tokens_per_second",
    "prefill_tokens_per_second",
    "time_to_first_token_ms",
    "peak_memory_mb",
    "size_on_disk_mb",
)


@click.command("speed", cls=Command, example="--model model-Q4_K_M.gguf --add-to runs/model-Q4_K_M")
@click.argument("more_folders", metavar="", nargs=-1)
@options.takes(
    ModelOptions, SpeedOptions, RuntimeOptions, ServerOptions, without=["batch_size", "cache_gb", "concurrency"]
)
@click.option("--add-to", metavar="FOLDER...", help="Keep the figures in the folders of these runs of the model.")
@_reported("--reported-on", metavar="DEVICE", help="The device that they were measured on, or that --server runs on.")
@_reported("--decode", _REPORTED[0], type=_FIGURE, metavar="N", help="Decode tokens a second.")
@_reported("--prefill", _REPORTED[1], type=_FIGURE, metavar="N", help="Prefill tokens a second.")
@_reported("--first-token-ms", _REPORTED[2], type=_FIGURE, metavar="N", help="Time to first token.")
@_reported("--memory-mb", _REPORTED[3], type=_FIGURE, metavar="N", help="Peak memory.")
@_reported("--disk-mb", _REPORTED[4], type=_FIGURE, metavar="N", help="Size on disk.")
@options.as_json
def command(
    add_to: str | None, more_folders: tuple[str, ...], reported_on: str | None, as_json: bool, **arguments: Any
) -> None:
    """Measure a model's speed and memory, here or on a device.

    It times one warm sequence with no drafts: 128 tokens in and 256 out, and then longer prompts.
    """
    if more_folders and not add_to:
        raise DevicemarkError(f"{more_folders[0]} follows no option. Give it with --model or --add-to.")
    model, method = ModelOptions.pick(arguments), SpeedOptions.pick(arguments)
    runtime, server = RuntimeOptions.pick(arguments), ServerOptions.pick(arguments)
    if runtime.on is None:
        method.refuse("without --on", "wait")
    if model.model:
        say(f"Preparing to time {model.model}.")
    from devicemark.report.speed import speed_report
    from devicemark.runner.speed import add_to_folder, measure, measure_server
    from devicemark.store.folder import read_folder

    figures = {name: arguments[name] for name in _REPORTED}
    runs = [read_folder(Path(folder).expanduser()) for folder in (add_to, *more_folders) if folder]
    if any(figures.values()) or (reported_on and not server.server):
        numbers = not any(math.isnan(figure or 0) for figure in figures.values())
        if not (reported_on and figures[_REPORTED[0]] and numbers and runs) or model.model:
            raise DevicemarkError(
                "Reported figures need --reported-on DEVICE, --decode N and --add-to FOLDER, and no --model."
            )
        measurement = Measurement(device=reported_on, source="reported", **figures)
    elif not model.model:
        raise DevicemarkError("Give --model to measure it, or --reported-on to enter figures from elsewhere.")
    elif server.server:
        runtime.refuse("to a server")
        measurement = measure_server(model, server, reported_on, method, Progress())
    else:
        server.refuse("without --server", "route")
        measurement = measure(model, runtime, server.tokenizer, method, runs, Progress())
    shown, *_ = [add_to_folder(run, measurement) for run in runs] or [measurement]
    if as_json:
        print_json(shown.as_json())
    else:
        print_blocks(speed_report(shown))
