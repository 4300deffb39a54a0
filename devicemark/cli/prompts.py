import json
from typing import Any

import click

from devicemark.cli.options import takes
from devicemark.cli.progress import Progress
from devicemark.core.options import BatteryOptions, SystemOptions
from devicemark.runner.prompts import prompts


@click.command("prompts")
@takes(BatteryOptions, SystemOptions)
def command(**arguments: Any) -> None:
    """Print a battery's prompts as JSON Lines, to carry to a phone or any other runtime.

    Each line has `test`, `key` and `prompt`, and `system` where there is a system prompt.
    """
    for line in prompts(BatteryOptions.pick(arguments), SystemOptions.pick(arguments), Progress()):
        click.echo(json.dumps(line))
