from typing import Any

import click

from devicemark.api import score
from devicemark.cli import options
from devicemark.cli.output import print_run


@click.command("score")
@click.argument("replies")
@click.option("--name", metavar="NAME", help="The row's name, and its folder's. Needed for a file of replies.")
@options.battery()
@click.option(
    "--thinking",
    type=click.Choice(["off", "on"], case_sensitive=False),
    default="off",
    show_default=True,
    help="Whether the replies were made with thinking.",
)
@click.option("--model", metavar="M", help="Read the markers and stop tokens from this model's template.")
@click.option("--prompt-opens-thought", is_flag=True, help="The prompt ended with the opening marker.")
@options.max_tokens
@click.option("--out", metavar="DIR", help="Where the run's folder is made.  [default: runs]")
def command(**arguments: Any) -> None:
    """Make a run folder from replies made elsewhere, or score a run folder again.

    Each row of REPLIES has `test`, `key`, and either `reply` (raw), or `answer` and perhaps `thinking`.
    `generated_tokens` and `capped` are optional. A folder is scored in place, unless --name or --out is given.
    """
    print_run(score(**arguments))
