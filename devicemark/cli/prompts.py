import json
from typing import Any

import click

from devicemark.cli.options import takes
from devicemark.options import BatteryOptions
from devicemark.pipeline.choice import chat_battery


@click.command("prompts")
@takes(BatteryOptions)
def command(**arguments: Any) -> None:
    """Print a battery's prompts as JSON Lines, to carry to a phone or any other runtime."""
    for item in chat_battery(BatteryOptions(**arguments)).items:
        click.echo(json.dumps({"test": item.test, "key": item.key, "prompt": item.prompt}))
