from dataclasses import asdict
from typing import Any

import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_json, print_table, say
from devicemark.cli.progress import Progress
from devicemark.core.options import TeacherForcingOptions
from devicemark.report.formats import percent, span, with_interval


@click.command("agreement", cls=Command, example="runs/model-Q4_K_M runs/model-Q8_0 --model HuggingFaceTB/SmolLM3-3B")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True)
@options.takes(TeacherForcingOptions, required=["model"], without=["llama_server"])
@options.as_json
def command(folders: tuple[str, ...], as_json: bool, **forcing: Any) -> None:
    """Measure how far quantized runs stray from the original.

    The original, --model, scores each token of their replies by teacher forcing.
    """
    say(f"Preparing to compare the replies with {forcing['model']}.")
    from devicemark.store.remote import open_folders
    from devicemark.verifier.agreement import measure_agreement

    runs = open_folders(folders)
    results = list(measure_agreement(runs, TeacherForcingOptions.pick(forcing), Progress()))
    if as_json:
        print_json({"runs": [asdict(result) for result in results]})
        return
    table = [["run", "items", "tokens", "same choice", "95% interval", "the rest", "95% interval", "composite"]]
    for run, result in zip(runs, results, strict=True):
        same, odds = result.same_choice, result.times_less_likely
        rest = [f"{odds.value:.3g}x", f"{odds.ci[0]:.3g} to {odds.ci[1]:.3g}"] if odds else ["-", "-"]
        counts = str(result.items), f"{result.tokens:,}"
        table.append(
            [run.name, *counts, percent(same.value), span(same.ci), *rest, with_interval(run.metrics.composite)]
        )
    print_table(table)
    click.echo(
        "\nSame choice: the share of a run's tokens that the original would also have chosen."
        "\nThe rest: how many times less likely it finds the others than its own choice."
    )
