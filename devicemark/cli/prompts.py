import json
from typing import Any

import click

from devicemark.cli.help import Command
from devicemark.cli.options import takes
from devicemark.cli.progress import Progress
from devicemark.core.options import BatteryOptions, SystemOptions


@click.command("prompts", cls=Command, example="--limit 24 > prompts.jsonl")
@takes(BatteryOptions, SystemOptions)
def command(**arguments: Any) -> None:
    """Print a battery's prompts, to ask a model elsewhere.

    Each line is a JSON object with `test`, `key` and `prompt`, and `system` where there is a system prompt. For a
    conversation or tools, send its `messages` and `tools` instead.
    """
    from devicemark.runner.prompts import prompts

    for line in prompts(BatteryOptions.pick(arguments), SystemOptions.pick(arguments), Progress()):
        click.echo(json.dumps(line))
