import json

import click

from devicemark.batteries import load_battery
from devicemark.batteries.sources import data_folder
from devicemark.cli import options


@click.command("prompts")
@options.battery()
def command(battery: str, battery_seed: int | None, limit: int | None, data_dir: str | None) -> None:
    """Print a battery's prompts as JSON Lines, to carry to a phone or any other runtime."""
    for item in load_battery(battery, data_folder(data_dir), battery_seed).limited(limit).items:
        click.echo(json.dumps({"test": item.test, "key": item.key, "prompt": item.prompt}))
