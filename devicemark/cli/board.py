from pathlib import Path

import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_json, say
from devicemark.support.errors import counted, some


@click.command("board", cls=Command, example="runs --out site")
@click.argument("folders", metavar="FOLDERS...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where the site is written.")
@click.option(
    "--reference",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="DeviceMark's board.json, to show its rows apart.",
)
@options.with_text
@options.as_json
def command(folders: tuple[str, ...], out: Path, reference: Path | None, with_text: bool, as_json: bool) -> None:
    """Write a leaderboard of runs, as a static site.

    Each of FOLDERS is a run, a folder of runs, or a Hub data set of them. The site has Markdown, CSV and parquet
    tables too.
    """
    say(f"Reading {some(list(folders))}.")
    from devicemark.report.board.site import write_board
    from devicemark.report.no_text import withheld, withheld_notice
    from devicemark.store.remote import open_folders, skipped_folders

    for sentence in skipped_folders(folders):
        say(sentence)
    runs = open_folders(folders)
    rows = write_board(runs, out, reference, with_text)
    if names := withheld(runs, with_text):
        say(withheld_notice(names))
    if as_json:
        print_json({"index": str(out / "index.html"), "rows": rows})
    else:
        click.echo(f"Wrote {counted(len(rows), 'row')}. Open {out / 'index.html'}")
