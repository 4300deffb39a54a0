from typing import Any

import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_json, say
from devicemark.core.options import ModelOptions, ServerOptions


@click.command("inspect", cls=Command, example="--model HuggingFaceTB/SmolLM3-3B")
@options.takes(ModelOptions, ServerOptions, required=["model"], without=["server", "concurrency", "route"])
@options.as_json
def command(as_json: bool, tokenizer: str | None, **arguments: Any) -> None:
    """Show how a model thinks and stops, without its weights."""
    model = ModelOptions(**arguments)
    say(f"Reading the chat template of {model.model}.")
    from devicemark.chat.profile import chat_template, read_profile
    from devicemark.chat.template import DUMMY_MESSAGE
    from devicemark.runtimes import read_vocabulary

    vocabulary = read_vocabulary(model, tokenizer)
    template = chat_template(vocabulary, model.model)
    profile = read_profile(template, vocabulary)
    rendered = {name: template.prompt(DUMMY_MESSAGE, profile.arguments(name == "on")) for name in ("on", "off")}
    if as_json:
        extra = {"needs_probe": profile.needs_probe, "template_sha256": template.sha256, "rendered": rendered}
        print_json(profile.describe() | extra)
        return
    for name, value in profile.describe().items():
        click.echo(f"{name}: {'none' if value is None else value}")
    if profile.needs_probe:
        click.echo("The template shows no thinking. `run` asks one question, in case the model always thinks.")
    for name, prompt in rendered.items():
        click.echo(f"\n--- the prompt, thinking {name} ---\n{prompt}")
