"""Draw the README's picture of the board from the reference runs."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from devicemark.folder.remote import open_folders
from devicemark.publish.board.site import write_board

ROOT = Path(__file__).parents[1]
WIDTH = 1100


def main() -> None:
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        write_board(open_folders((str(ROOT / "runs/reference"),)), Path(site), None)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800})
        page.goto(Path(site, "index.html").as_uri())
        above_categories = {"x": 0, "y": 0, "width": WIDTH, "height": page.locator("#categories").bounding_box()["y"]}
        page.screenshot(path=ROOT / "docs/board.png", full_page=True, clip=above_categories)


if __name__ == "__main__":
    main()
