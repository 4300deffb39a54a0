"""Draw the README's two pictures from the reference runs: the board's opening view, and its thinking-budget sweep.

python tools/draw_board.py [RUNS [OUT]]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from devicemark.folder.remote import open_folders
from devicemark.publish.board.site import write_board

ROOT = Path(__file__).parents[1]
WIDTH = 1120
CHART_WIDTH = 720
# The table with a sweep, or else the one with the most runs.
TABLE = "BOARD.tables.toSorted((a, b) => b.sweeps.length - a.sweeps.length || b.runs.length - a.runs.length)[0].id"


def draw_opening(page: Page, path: Path) -> None:
    last = page.locator("#runs, .sweep").last.bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"] + 13}
    page.screenshot(path=path, full_page=True, clip=clip)


def draw_sweep(page: Page, path: Path) -> None:
    page.set_viewport_size({"width": CHART_WIDTH, "height": 800})
    page.reload()
    page.locator(".sweep .plot").first.screenshot(path=path)


def main(runs: Path = ROOT / "runs/reference", out: Path = ROOT / "docs") -> None:
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        write_board(open_folders((str(runs),)), Path(site), None)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(Path(site, "index.html").as_uri())
        page.check(f'#tables input[value="{page.evaluate(TABLE)}"]')
        draw_opening(page, out / "board.png")
        if not page.locator(".sweep").count():
            sys.exit(f"{runs} holds no sweep of thinking budgets, so only board.png was drawn.")
        draw_sweep(page, out / "budgets.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
