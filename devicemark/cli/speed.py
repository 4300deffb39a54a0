import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from devicemark.cli import options
from devicemark.cli.help import Command, Option
from devicemark.cli.output import print_json, print_table, say
from devicemark.cli.progress import Progress
from devicemark.core.metrics import Measurement
from devicemark.core.options import ModelOptions, RuntimeOptions, ServerOptions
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
@options.takes(
    ModelOptions, RuntimeOptions, ServerOptions, without=["batch_size", "cache_gb", "server", "concurrency", "route"]
)
@click.option(
    "--trials", type=click.IntRange(min=1), metavar="N", default=5, show_default=True, help="The median is reported."
)
@click.option("--add-to", metavar="FOLDER", help="Keep the figures in this run's folder.")
@_reported("--reported-on", metavar="DEVICE", help="The device that they were measured on, such as a phone.")
@_reported("--decode", _REPORTED[0], type=_FIGURE, metavar="N", help="Decode tokens a second.")
@_reported("--prefill", _REPORTED[1], type=_FIGURE, metavar="N", help="Prefill tokens a second.")
@_reported("--first-token-ms", _REPORTED[2], type=_FIGURE, metavar="N", help="Time to first token.")
@_reported("--memory-mb", _REPORTED[3], type=_FIGURE, metavar="N", help="Peak memory.")
@_reported("--disk-mb", _REPORTED[4], type=_FIGURE, metavar="N", help="Size on disk.")
@options.as_json
def command(trials: int, add_to: str | None, reported_on: str | None, as_json: bool, **arguments: Any) -> None:
    """Measure a model's decode speed and memory.

    It times one warm sequence with no drafts: 128 tokens in and 256 out.
    """
    if arguments["model"]:
        say(f"Preparing to time {arguments['model']}.")
    from devicemark.report.readme import speed_table
    from devicemark.runner.speed import add_to_folder, measure
    from devicemark.store.folder import read_folder

    figures = {name: arguments.pop(name) for name in _REPORTED}
    run = read_folder(Path(add_to).expanduser()) if add_to else None
    if reported_on or any(figures.values()):
        numbers = not any(math.isnan(figure or 0) for figure in figures.values())
        if not (reported_on and figures[_REPORTED[0]] and numbers and run) or arguments["model"]:
            raise DevicemarkError(
                "Reported figures need --reported-on DEVICE, --decode N and --add-to FOLDER, and no --model."
            )
        measurement = Measurement(device=reported_on, source="reported", **figures)
    elif arguments["model"]:
        model, runtime = ModelOptions.pick(arguments), RuntimeOptions.pick(arguments)
        measurement = measure(model, runtime, trials, run, Progress(), arguments["tokenizer"])
    else:
        raise DevicemarkError("Give --model to measure it here, or --reported-on to enter figures from elsewhere.")
    if run:
        measurement = add_to_folder(run, measurement)
    if as_json:
        print_json(measurement.as_json())
    else:
        print_table([list(column) for column in zip(*speed_table([measurement]), strict=True)])
