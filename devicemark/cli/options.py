"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from devicemark.batteries.battery import DEFAULT_BATTERY
from devicemark.records import PROTOCOL_CAP
from devicemark.settings import CHOICES

F = TypeVar("F", bound=Callable[..., Any])
POSITIVE = click.IntRange(min=1)
MODEL_HELP = "A Hub id, a folder, a .gguf file, or owner/repo:Q4_K_M."


def choice(setting: str) -> click.Choice[str]:
    return click.Choice(CHOICES[setting], case_sensitive=False)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
data_dir = click.option(
    "--data-dir", metavar="DIR", help="Data sets in the Hub's layout. Default: $DEVICEMARK_DATA_DIR, else the Hub."
)
max_tokens = click.option(
    "--max-tokens",
    type=POSITIVE,
    metavar="N",
    default=PROTOCOL_CAP,
    show_default=True,
    help="The cap, thinking included. Another cap makes a partial run.",
)
out = click.option("--out", default="runs", metavar="DIR", show_default=True, help="Where the run's folder is made.")


def battery(others: str = "") -> Callable[[F], F]:
    return together(
        click.option(
            "--battery",
            default=DEFAULT_BATTERY,
            metavar="B",
            show_default=True,
            help=f"replica-v1, devicemark-v0, fresh, or a file.{others}",
        ),
        click.option(
            "--battery-seed",
            type=click.IntRange(min=0),
            metavar="N",
            help="The seed of a generated battery. Default: 0.",
        ),
        click.option(
            "--limit", type=POSITIVE, metavar="N", help="Take N items, the same every time. Makes a partial run."
        ),
        data_dir,
    )


model_files = together(
    click.option("--revision", metavar="R", help="A branch, tag or commit on the Hub."),
    click.option("--trust-remote-code", is_flag=True, help="Run Python code that comes with the model."),
)
runtime = together(
    click.option("--backend", type=choice("backend"), help="Default: whichever the model's files are for."),
    click.option("--dtype", type=choice("dtype"), help="Default: what is fast on the device."),
    click.option("--device", metavar="D", help="cpu, cuda, cuda:1 or mps. Default: the fastest."),
    click.option("--plain", is_flag=True, help="Use transformers' generate() instead of the engine."),
    click.option("--llama-server", metavar="PATH", help="Default: $DEVICEMARK_LLAMA_SERVER, else the one on PATH."),
)
