"""Draw the docs' two pictures from the reference runs: the board's opening view, and its thinking-budget sweep.

python tools/draw_board.py [RUNS [OUT]]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from devicemark.report.board.ranking import across_budgets, groups
from devicemark.report.board.site import write_board
from devicemark.stats.sweep import sweeps
from devicemark.store.folder import RunFolder
from devicemark.store.remote import open_folders

ROOT = Path(__file__).parents[1]
WIDTH = 1080
CHART_WIDTH = 720


def worth_a_picture(runs: list[RunFolder]) -> list[RunFolder]:
    """The table with a sweep, or else the one with the most runs."""
    tables = [[row.run for group in table for row in group.rows] for table in across_budgets(groups(runs))]
    return max(tables, key=lambda table: (len(sweeps(table)), len(table)))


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
        write_board(worth_a_picture(open_folders((str(runs),))), Path(site), None)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(Path(site, "index.html").as_uri())
        draw_opening(page, out / "board.png")
        if not page.locator(".sweep").count():
            sys.exit(f"{runs} holds no sweep of thinking budgets, so only board.png was drawn.")
        draw_sweep(page, out / "budgets.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
