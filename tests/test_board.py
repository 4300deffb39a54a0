import csv
import json
import shutil

import pyarrow.parquet
import pytest
from playwright import sync_api
from playwright.sync_api import expect
from support.commands import devicemark, refusal
from support.folders import HOSTILE

PUBLISHED = {"model": "Theirs", "composite": {"value": 0.5, "ci": [0.4, 0.6]}, "iphone_tok_s": 30, "mem_mb": 900}
PUBLISHED["quality"] = dict.fromkeys(("ifeval_mean4", "mmlu_acc", "math_acc"), 0.5)
PUBLISHED["quality"] |= dict.fromkeys(("ifeval_ci", "mmlu_ci", "math_ci"), (0.4, 0.6))


@pytest.fixture(scope="module")
def site(made_up_runs, tmp_path_factory):
    out = tmp_path_factory.mktemp("board")
    runs = shutil.copytree(made_up_runs, out / "runs")
    for name, memory in (("weak", 300), ("strong", 2000)):
        devicemark("speed", "--reported-on", "Pixel", "--decode", 20, "--memory-mb", memory, "--add-to", runs / name)
    (out / "board.json").write_text(json.dumps([PUBLISHED]))
    devicemark("board", runs, "--out", out, "--reference", out / "board.json")
    return out


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        try:
            yield playwright.chromium.launch(executable_path=program)
        except sync_api.Error:
            pytest.skip("Chromium is not installed")


@pytest.fixture
def page(browser, site):
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((site / "index.html").as_uri())
    yield page
    assert errors == [] and page.evaluate("window.hacked") is None
    page.close()


def test_full_runs_are_ranked_with_ties_and_the_others_stand_apart(page):
    full, partial, published = page.locator("#tables section").all()
    expect(full.locator("tbody td:first-child")).to_have_text(["1", "=2", "=2"])
    expect(partial).to_contain_text("Partial, and so not ranked")
    expect(partial).to_contain_text("too narrow to trust")
    expect(full).not_to_contain_text("too narrow")
    expect(published).to_contain_text("CC-BY-4.0")
    full.get_by_role("button", name="Composite").dblclick()
    expect(full.locator("tbody tr").last).to_contain_text("strong")


def test_the_browser_filters_and_keeps_replies_as_text(page):
    page.select_option("#run-b", label="weak")
    page.select_option("#test", "math")
    expect(page.locator("#count")).to_contain_text("100 of 596")
    expect(page.locator("#items")).to_contain_text(HOSTILE)
    assert page.locator("#items img, #items script, #items details[open]").count() == 0
    page.check("#capped")
    expect(page.locator("#count")).to_contain_text("10 of 596")
    page.select_option("#verdict", "right")
    expect(page.locator("#count")).to_have_text("0 of 596 items")


def test_the_charts_are_drawn_and_memory_filters_the_speed_chart(page):
    expect(page.locator("#composites circle")).to_have_count(3)
    expect(page.locator("#frontier polyline")).to_have_count(3)
    expect(page.locator("#categories")).to_contain_text("MATH: Geometry")
    expect(page.locator("#speed circle")).to_have_count(2)
    page.fill("#memory", "1000")
    expect(page.locator("#speed circle")).to_have_count(1)


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    expect(page.locator("#count")).to_contain_text("596")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_tables_agree_and_no_cell_is_a_formula(site):
    rows = list(csv.DictReader((site / "board.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["strong", "'=weak too", "weak", "partial", "Theirs"]
    table = pyarrow.parquet.read_table(site / "board.parquet").to_pydict()
    assert table["composite"] == [float(row["composite"]) for row in rows] and table["rank"] == [1, 2, 2, None, 1]
    assert "| =2 | weak |" in (site / "board.md").read_text()


def test_another_site_is_not_overwritten(small_run, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "not a board" in refusal("board", small_run, "--out", tmp_path)
