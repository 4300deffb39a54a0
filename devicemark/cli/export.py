from pathlib import Path

import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_json
from devicemark.support.errors import DevicemarkError


@click.command("export", cls=Command, example="runs/my-run --no-text --out public")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True)
@click.option(
    "--out", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where the copies or tables are made."
)
@click.option("--no-text", is_flag=True, help="Copy each folder without prompts, golds, parsed answers or replies.")
@click.option("--tables", is_flag=True, help="Write Small Model Board's scores, items and models tables.")
@click.option(
    "--no-item-rows", metavar="MODEL", multiple=True, help="With --tables: leave out this model's per-item rows."
)
@click.option("--eval-results", is_flag=True, help="Write the scores as the Hub's metadata for a model's page.")
@options.as_json
def command(
    folders: tuple[str, ...],
    out: Path,
    no_text: bool,
    tables: bool,
    no_item_rows: tuple[str, ...],
    eval_results: bool,
    as_json: bool,
) -> None:
    """Export runs without their text, or as tables or Hub metadata."""
    from devicemark.report.exports import export_eval_results, export_tables
    from devicemark.report.no_text import export_without_text
    from devicemark.store.remote import open_folders

    if not (no_text or tables or eval_results) or (no_item_rows and not tables):
        raise DevicemarkError(
            "Say what to export: --no-text for folders without text, --tables for parquet tables, or --eval-results "
            "for a model card."
        )
    runs = open_folders(folders)
    paths = export_tables(runs, out, no_item_rows) if tables else []
    paths += export_without_text(runs, out) if no_text else []
    paths += export_eval_results(runs, out) if eval_results else []
    if as_json:
        print_json({"written": [str(path) for path in paths]})
    else:
        click.echo("\n".join(f"Wrote {path}" for path in paths))
