"""Writing the site. Each run's items are a script of their own, loaded on demand, since a local page cannot fetch."""

import json
from dataclasses import replace
from pathlib import Path

from devicemark.report.board.downloads import write_downloads
from devicemark.report.board.items import items_of
from devicemark.report.board.page_data import page_data
from devicemark.report.board.ranking import Group, groups, published_group
from devicemark.report.no_text import publishable
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import file_hash, read_object, write_object, write_whole

_PAGE = Path(__file__).with_name("page")
_SIGNATURE = b'<meta name="generator" content="devicemark">'
# It starts the page, so it comes after all that it calls.
_LAST_SCRIPT = "start.js"
_FILES, _WRITTEN = ("index.html", "board.md", "board.csv", "board.parquet"), "written.json"


def write_board(runs: list[RunFolder], out: Path, reference: Path | None, with_text: bool = False) -> list[Json]:
    with publishable(runs, with_text) as copies:
        # The figures come from each run. Its name and its items come from its copy, which may lack its text.
        tables = groups([replace(run, path=copy.path) for run, copy in zip(runs, copies, strict=True)])
        tables += [published_group(reference)] if reference else []
        # The rows read their speeds from the copies, which last only as long as this block.
        return _write_site(tables, {copy.path: copy for copy in copies}, out)


def _write_site(tables: list[Group], by_path: dict[Path, RunFolder], out: Path) -> list[Json]:
    items = out / "board-items"
    _refuse_others_files(out, items / _WRITTEN)
    items.mkdir(parents=True, exist_ok=True)
    rows = (row for group in tables for row in group.rows)
    files = {row.id: _write_items(items_of(by_path[row.run.path], row.times), items) for row in rows if row.run}
    # A board that is stopped from here on is known by its page.
    (items / _WRITTEN).unlink(missing_ok=True)
    write_whole(out / "index.html", _page(page_data(tables, files)))
    # An earlier board may have held text that its owner has since taken out.
    for old in items.glob("run-*.js"):
        if old.name not in files.values() and old.read_bytes().startswith(b"receiveItems("):
            old.unlink()
    flat_rows = write_downloads(tables, out)
    write_object(items / _WRITTEN, {name: file_hash(out / name) for name in _FILES})
    return flat_rows


def _refuse_others_files(out: Path, record: Path) -> None:
    """A board that kept no record of its files is known by its page."""
    written, index = read_object(record) if record.exists() else None, out / "index.html"
    is_a_board = index.is_file() and _SIGNATURE in index.read_bytes()
    for path in (out / name for name in _FILES if (out / name).exists()):
        if not (is_a_board if written is None else written.get(path.name) == file_hash(path)):
            raise DevicemarkError(
                f"{path} exists, and is not a board's file as it was written. Move it, or choose another --out."
            )


def _write_items(listed: list[Json], folder: Path) -> str:
    """The file is named by what it holds, so a page from before a rebuild gets its own items or none."""
    items = _script(listed)
    name = f"run-{text_hash(items)[:16]}.js"
    write_whole(folder / name, f'receiveItems("{name}", {items});\n')
    return name


def _page(data: Json) -> str:
    style = "".join(path.read_text("utf-8") for path in sorted(_PAGE.glob("*.css")))
    scripts = sorted(_PAGE.glob("*.js"), key=lambda path: (path.name == _LAST_SCRIPT, path.name))
    code = "\n".join(path.read_text("utf-8") for path in scripts)
    head, _, tail = (_PAGE / "index.html").read_text("utf-8").partition("<!-- script -->")
    head = head.replace("<!-- style -->", f"<style>\n{style}</style>")
    return f'{head}<script>\n"use strict";\nconst BOARD = {_script(data)};\n{code}</script>{tail}'


def _script(value: object) -> str:
    """JSON in which no text can close the script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
