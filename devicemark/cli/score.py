from pathlib import Path
from typing import Any

import click

from devicemark.cli.options import takes
from devicemark.cli.output import print_run
from devicemark.options import BatteryOptions, RepliesOptions


@click.command("score")
@click.argument("replies")
@takes(RepliesOptions, BatteryOptions)
def command(replies: str, **arguments: Any) -> None:
    """Make a run folder from replies made elsewhere, or score a run folder again.

    Each row of REPLIES has `test`, `key`, and either `reply` (raw), or `answer` and perhaps `thinking`.
    `generated_tokens` and `capped` are optional. A folder is scored in place, unless --name or --out is given.
    """
    from devicemark.pipeline.score import score

    print_run(score(Path(replies).expanduser(), RepliesOptions.pick(arguments), BatteryOptions.pick(arguments)))
