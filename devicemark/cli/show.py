import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_blocks, print_json
from devicemark.report.markdown import Lines
from devicemark.support.errors import counted


@click.command("show", cls=Command, example="runs/my-run --cause no_answer")
@click.argument("run")
@click.argument("other", required=False)
@click.option("--cause", metavar="C", multiple=True, help="Only items lost for this cause, such as looped.")
@click.option("--test", metavar="T", multiple=True, help="Only items of this test.")
@click.option("--group", metavar="G", multiple=True, help="Only items of this group.")
@click.option("--key", metavar="K", multiple=True, help="This item in full, with its thought, even if it passed.")
@options.as_json
def command(run: str, other: str | None, as_json: bool, **filters: tuple[str, ...]) -> None:
    """Print a run's failed items, and the score of each group.

    With OTHER, it prints both runs' answers to the items that either failed. Each filter may be repeated.
    """
    from devicemark.report.items import Filters, chosen_items, group_scores, group_table, item_json, item_text
    from devicemark.store.remote import open_folder

    runs = [open_folder(address) for address in (run, other) if address]
    items = [item_json(runs, item) for item in chosen_items(runs, Filters(**filters))]
    if as_json:
        print_json({"items": items, "groups": group_scores(runs[0])})
        return
    for item in items:
        heading, *lines = item_text(item, in_full=bool(filters["key"]))
        click.secho(f"\n{heading}", bold=True)
        click.echo("\n".join(lines))
    ending = [f"A is {runs[0].name}, and B is {runs[1].name}."] if other else []
    ending += [f"{one.name} is a copy without its prompts and replies." for one in runs if not one.has_text]
    ending.append(f"{counted(len(items), 'item')} {'shown' if filters['key'] else 'failed'}.")
    print_blocks([[] if other or any(filters.values()) else group_table(runs[0]), Lines(ending)])
