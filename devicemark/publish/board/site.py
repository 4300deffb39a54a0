"""Writing the site. Each run's items are a script of their own, loaded on demand, since a local page cannot fetch."""

import json
from dataclasses import asdict
from pathlib import Path

from devicemark.folder.reader import Run
from devicemark.folder.readme import INDEPENDENCE
from devicemark.publish.board.ranking import groups
from devicemark.publish.board.reference import reference_group
from devicemark.publish.board.tables import flat_rows, write_tables
from devicemark.records import Record
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import write_whole

_PAGE = Path(__file__).with_name("page")
_SIGNATURE = b'<meta name="generator" content="devicemark">'
_SHOWN = (
    *("test", "key", "correct", "answered", "capped", "generated_tokens", "prompt", "thinking", "answer", "gold"),
    *("parsed", "rules", "ctx", "endings", "label", "loglikelihoods"),
)


def write_board(runs: list[Run], out: Path, reference: Path | None) -> list[Json]:
    index = out / "index.html"
    if index.exists() and _SIGNATURE not in index.read_bytes():
        raise DevicemarkError(f"{index} exists, and is not a board. Choose another --out.")
    tables = groups(runs) + ([reference_group(reference)] if reference else [])
    (out / "board-items").mkdir(parents=True, exist_ok=True)
    # An earlier board may have held text that its owner has since taken out.
    for old in (out / "board-items").glob("run-*.js"):
        old.unlink()
    for number, run in enumerate(runs):
        items = [{name: row[name] for name in _SHOWN if row.get(name) is not None} for row in run.files.items]
        write_whole(out / "board-items" / f"run-{number}.js", f"receiveItems({number}, {_script(items)});\n")
    scripts = (_PAGE / name for name in ("elements.js", "charts.js", "browser.js", "board.js"))
    code = "\n".join(path.read_text("utf-8") for path in scripts)
    head, _, tail = (_PAGE / "index.html").read_text("utf-8").partition("<!-- script -->")
    head = head.replace("<!-- style -->", f"<style>\n{(_PAGE / 'board.css').read_text('utf-8')}</style>")
    data = _script({"groups": list(map(asdict, tables)), "footer": INDEPENDENCE})
    write_whole(index, f'{head}<script>\n"use strict";\nconst BOARD = {data};\n{code}</script>{tail}')
    write_tables(tables, out)
    return flat_rows(tables)


def _script(value: object) -> str:
    """JSON in which no text can close the script element."""
    return json.dumps(value, separators=(",", ":"), default=Record.as_json).replace("<", "\\u003c")
