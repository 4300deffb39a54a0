"""The board in a real Chromium."""

import functools
import http.server
import shutil
import threading

import pytest
from playwright import sync_api
from playwright.sync_api import expect
from support.boards import budget_runs, phone_board, quiz_run, report, timed_run
from support.commands import as_json, devicemark, edit_json, read_rows, write_rows
from support.folders import HOSTILE
from support.scripted import Script

STRONG = "Big-3B · Q4_K_M · thinking on"


@pytest.fixture(scope="module")
def site(made_up_runs, tmp_path_factory):
    return phone_board(made_up_runs, tmp_path_factory.mktemp("board"))


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        try:
            launched = playwright.chromium.launch(executable_path=program)
        except sync_api.Error:
            pytest.skip("Chromium is not installed")
        expect.set_options(timeout=20_000)
        yield launched


@pytest.fixture
def tab(browser):
    page, errors, asked = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    assert errors == [] and page.evaluate("window.hacked") is None
    assert [url for url in asked if not url.startswith(("file://", "http://127.0.0.1:"))] == []
    page.close()


@pytest.fixture
def page(tab, site):
    tab.goto((site / "index.html").as_uri())
    return tab


def open_board(tab, runs, fragment=""):
    devicemark("board", runs, "--out", runs / "site", "--with-text")
    tab.goto((runs / "site/index.html").as_uri() + fragment)


def control(page, name):
    return page.locator(f'.controls [name="{name}"]').last


def test_full_runs_are_ranked_with_ties_and_the_others_stand_apart(page):
    expect(page.locator("#runs .rank")).to_have_text(["1", "=2", "=2"])
    expect(page.locator("#runs tbody th").first).to_contain_text("Big-3BQ4_K_M · thinking on")
    expect(page.locator("#runs tr.why").first).to_contain_text("60 thought unclosed")
    expect(page.locator("#runs")).not_to_contain_text("too narrow")
    expect(page.locator("#frontier .curve")).to_have_count(3)
    expect(page.locator("#categories")).to_contain_text("MATH: Geometry")
    page.get_by_role("radio", name="Partial, and so not ranked").check()
    expect(page.locator("#runs")).to_contain_text("49.1 to 68.6")
    expect(page.locator("#runs .rank")).to_have_count(0)
    page.get_by_role("radio", name="published board", exact=False).last.check()
    expect(page.locator("#runs")).to_contain_text("CC-BY-4.0")
    expect(page.locator("#browser")).to_be_hidden()


def test_the_best_run_within_a_phones_limits_is_named_and_none_drops_out_in_silence(page):
    answer = page.locator("#answer")
    expect(control(page, "device").locator("option")).to_have_text(["Pixel 9", "iPhone"])
    expect(answer).to_contain_text("Clearly ahead of the other 2")
    expect(page.locator("#by-speed .point")).to_have_count(2)
    expect(page.locator("#by-speed")).to_contain_text("Not drawn, with no speed on Pixel 9: =weak too")
    control(page, "memory").fill("1999")
    expect(answer).to_contain_text("Best on Pixel 9 within 1999 MBweak")
    expect(answer).to_contain_text(f"Without these limits, the best is {STRONG}")
    expect(answer).to_contain_text("Left out, with no figure to check: =weak too")
    control(page, "memory").fill("2000")
    expect(answer.locator("h3")).to_contain_text("Big-3B")
    control(page, "speed").fill("41")
    expect(answer).to_contain_text("No run is known to fit")


def test_the_paired_result_is_compares_even_where_ranks_tie(tab, tmp_path):
    runs = [quiz_run(tmp_path, name, right, 200) for name, right in (("one", 110), ("two", 100), ("three", 99))]
    open_board(tab, tmp_path)
    expect(tab.locator("#runs .rank")).to_have_text(["=1"] * 3)
    expect(tab.locator("#answer")).to_contain_text("Clearly ahead")
    for a, b in (runs[:2], runs[1:]):
        line = as_json("compare", a, b)["composite"]
        control(tab, "run").select_option(b.name)
        control(tab, "beside").select_option(a.name)
        expect(tab.locator("#pair .named")).to_contain_text([f"B{b.name}", f"A{a.name}"])
        expect(tab.locator("#pair h3")).to_have_text(line["verdict"])
        gap, *others, p = tab.locator("#pair tbody tr").first.locator("td").all_text_contents()
        assert gap == "{:+.1f}{:+.1f} to {:+.1f}".format(*(100 * share for share in (line["difference"], *line["ci"])))
        assert list(map(float, others)) == pytest.approx(
            [100 * line["a"], 100 * line["b"], line["mcnemar"]["only_a"], line["mcnemar"]["only_b"]]
        )
        assert float(p) == pytest.approx(line["mcnemar"]["p"], rel=0.05)


def test_a_half_is_rounded_alike_on_the_page_and_in_markdown(tab, tmp_path):
    report(quiz_run(tmp_path, "run", 1, seconds=0.125), "Pixel", 12.25, 300.5)
    open_board(tab, tmp_path)
    for text in (tab.locator("#runs tbody").inner_text(), (tmp_path / "site/board.md").read_text()):
        assert {"6.3", "12.3", "301", "0.13"} <= set(text.replace("%", "").split())


def test_items_filter_by_verdict_cause_and_reply(page, site):
    count = page.locator("#count")
    control(page, "beside").select_option("weak")
    flips = as_json("compare", site / "runs/strong", site / "runs/weak")["composite"]["mcnemar"]
    for verdict, expected in (("only-here", flips["only_a"]), ("only-there", flips["only_b"])):
        control(page, "verdict").select_option(verdict)
        expect(count).to_have_text(f"{expected} of 596 items")
    control(page, "verdict").select_option("")
    control(page, "cause").select_option("thought_unclosed")
    expect(count).to_have_text("60 of 596 items")
    control(page, "test").select_option("math")
    expect(count).to_have_text("10 of 596 items")
    control(page, "cause-there").select_option("thought_unclosed")
    expect(count).to_have_text("0 of 596 items")
    page.goto(page.url.partition("#")[0] + "#run=strong&beside=&search=WINDOW.hacked")
    expect(count).to_have_text("536 of 596 items")


def test_a_link_and_a_reload_bring_back_the_whole_view(page):
    def seen():
        expect(page.locator(".item[open] .body")).to_be_visible()
        values = page.locator(".controls [name]").evaluate_all("controls => controls.map(control => control.value)")
        return values, page.locator("#runs").inner_text(), page.locator(".item[open]").inner_text()

    control(page, "device").select_option(label="iPhone")
    control(page, "memory").fill("400")
    page.get_by_role("button", name="Composite").click()
    control(page, "run").select_option("=weak too")
    control(page, "verdict").select_option("wrong")
    control(page, "search").fill("a")
    page.click("#more")
    page.locator(".item > summary").nth(30).click()
    expect(page.locator("#runs tbody th").last).to_contain_text("Big-3B")
    view, link = seen(), page.url
    page.reload()
    assert seen() == view
    page.goto("about:blank")
    page.goto(link)
    assert seen() == view
    expect(page.locator(".item[open] > summary")).to_be_in_viewport()


def test_after_back_the_controls_and_the_charts_show_one_phone(page):
    def expect_phone(name, points):
        expect(control(page, "device").locator("option:checked")).to_have_text(name)
        expect(page.locator("#by-speed svg")).to_contain_text(name)
        expect(page.locator("#by-speed .point")).to_have_count(points)

    control(page, "device").select_option(label="iPhone")
    control(page, "memory").press_sequentially("500")
    page.goto("about:blank")
    page.go_back()
    expect_phone("iPhone", 1)
    expect(control(page, "memory")).to_have_value("500")
    page.go_back()
    expect(control(page, "memory")).to_have_value("")
    page.go_back()
    expect_phone("Pixel 9", 2)
    page.go_forward()
    expect_phone("iPhone", 1)


def test_after_a_rebuild_an_open_page_shows_a_runs_own_replies_or_none(tab, tmp_path):
    for name, right in (("b", 9), ("c", 8), ("d", 7)):
        quiz_run(tmp_path, name, right)
    open_board(tab, tmp_path, "#run=b&beside=&item=mmlu_pro/q0")
    expect(tab.locator(".body")).to_contain_text("b says")
    quiz_run(tmp_path, "a", 16)
    shutil.rmtree(tmp_path / "d")
    devicemark("board", tmp_path, "--out", tmp_path / "site", "--with-text")
    control(tab, "run").select_option("c")
    expect(tab.locator(".body")).to_contain_text("c says")
    control(tab, "run").select_option("d")
    expect(tab.locator("#count")).to_contain_text("reload this page")
    expect(tab.locator(".item")).to_have_count(0)
    tab.reload()
    expect(tab.locator("#count")).to_contain_text("The link's run, “d”, is not on this board")
    expect(tab.locator(".item")).to_have_count(0)
    tab.go_back()
    expect(tab.locator(".body")).to_contain_text("c says")
    expect(tab.locator("#stale")).to_be_hidden()


@pytest.mark.parametrize("served", [None, "// a host's own error page"])
def test_a_failed_load_from_a_server_lists_nothing_and_can_be_tried_again(served, tab, tmp_path):
    quiz_run(tmp_path, "one", 9)
    quiz_run(tmp_path, "two", 8)
    devicemark("board", tmp_path, "--out", tmp_path / "site", "--with-text")
    [lost] = [path for path in (tmp_path / "site/board-items").iterdir() if "two says" in path.read_text()]
    kept = lost.rename(tmp_path / "kept")
    if served:
        lost.write_text(served)
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tab.goto(f"http://127.0.0.1:{server.server_port}/#run=one&beside=")
        expect(tab.locator(".item")).to_have_count(16)
        control(tab, "run").select_option("two")
        expect(tab.locator("#count")).to_contain_text("could not be loaded")
        expect(tab.locator(".item")).to_have_count(0)
        kept.replace(lost)
        tab.get_by_role("button", name="Try again").click()
        expect(tab.locator(".item .right")).to_have_count(8)
        server.shutdown()


def test_on_a_phone_only_tables_scroll_sideways_and_they_keep_their_row_names(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".item > summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for table in ("#runs", "#pair", "#losses", "#categories"):
        name = page.locator(f"{table} tbody th").first
        before = name.bounding_box()
        assert page.locator(f"{table} .scroll").evaluate("box => { box.scrollLeft = 9999; return box.scrollLeft }") > 0
        assert name.bounding_box()["x"] == pytest.approx(before["x"], abs=1) and before["width"] < 200


def test_the_keyboard_reaches_an_item_in_a_few_keys_and_sorts(page):
    expect(page.locator(".item")).to_have_count(25)
    for key in ("Tab", "Enter", *["Tab"] * 8, "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".item[open] > summary")).to_be_focused()
    page.get_by_role("button", name="Composite").focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#runs tbody b")).to_have_text(["weak", "Big-3B", "=weak too"])
    page.keyboard.press("Enter")
    expect(page.locator("#runs tbody b")).to_have_text(["Big-3B", "weak", "=weak too"])
    page.keyboard.press("Tab")
    expect(page.locator("#runs :focus")).to_have_count(0)


def test_a_users_words_stay_text_wherever_they_stand(tab, tmp_path):
    for name in ("__proto__", "constructor"):
        folder = quiz_run(tmp_path, name, 1, 2, (HOSTILE, "__proto__", "a/b&c=d#é"), reply=HOSTILE)
        edit_json(folder / "setup.json", model=HOSTILE, battery_title=HOSTILE, deviations=[HOSTILE], system=HOSTILE)
        report(folder, HOSTILE, 1, 1)
    open_board(tab, tmp_path)
    control(tab, "test").select_option("a/b&c=d#é")
    tab.locator(".item > summary").first.click()
    tab.reload()
    expect(tab.locator("#count")).to_have_text("2 of 6 items")
    for part in ("#tables", "#answer", "#runs thead", "#by-speed", "#pair table", ".body"):
        expect(tab.locator(part)).to_contain_text(HOSTILE)
    expect(tab.locator("#runs thead")).to_contain_text("__proto__")
    assert tab.locator("main img, main script").count() == 0


def test_a_sweep_is_drawn_against_tokens_with_thinking_off_beside_it(tab, tmp_path):
    open_board(tab, budget_runs(tmp_path))
    points = tab.locator(".sweep .point")
    expect(points).to_have_count(4)
    assert "75.0" in points.filter(has_text="256").text_content()
    places = {
        title.partition(":")[0]: point.bounding_box()["x"] for point in points.all() for title in [point.text_content()]
    }
    assert sorted(places, key=places.get) == ["off", "0", "256", "unlimited"]
    expect(tab.locator(".sweep text.label")).to_have_count(4)
    expect(tab.locator("#runs tr.block")).to_have_count(3)
    expect(tab.locator("#answer")).to_contain_text("Not clearly ahead of thinking budget 256 (-2.5)")


def test_checkpoints_are_drawn_against_their_training_steps(tab, tmp_path, monkeypatch):
    prompts, steps = ["One?", "Two?"], {"base.script": 0, "checkpoint-90.script": 90, "checkpoint-500.script": 500}
    script = Script(dict.fromkeys(prompts, ("", "no"))).install(monkeypatch)
    script.other_replies = {("checkpoint-500.script", prompt): ("", "yes") for prompt in prompts}
    battery = write_rows(tmp_path / "b.jsonl", [{"prompt": prompt, "gold": "yes"} for prompt in prompts])
    for model, step in steps.items():
        devicemark("run", "--model", model, "--step", step, "--battery", battery, "--out", tmp_path)
    open_board(tab, tmp_path)
    points = tab.locator(".training .point")
    expect(points).to_have_count(3)
    assert [point.text_content().rpartition(" at ")[2] for point in points.all()] == ["0", "90", "500"]
    first, second, last = (point.locator("circle").bounding_box() for point in points.all())
    assert first["x"] < second["x"] < last["x"] and last["y"] < first["y"] == second["y"]


def test_the_run_to_ship_depends_on_the_wait_and_the_figures_are_compares(tab, tmp_path):
    slow = timed_run(tmp_path, "slow", 40, lambda nth: 19 * (nth + 1), memory=900)
    quick, _ = timed_run(tmp_path, "quick", 30, lambda _: 30), quiz_run(tmp_path, "untimed", 39, 40)
    open_board(tab, tmp_path)
    answer = tab.locator("#answer")
    expect(answer.locator("h3")).to_contain_text("slow")
    expect(tab.locator("#by-wait .curve")).to_have_count(2)
    expect(tab.locator("#by-wait")).to_contain_text("Not drawn, with no times on Pixel 9: untimed")
    control(tab, "wait").select_option("20")
    tab.reload()
    expect(answer).to_contain_text("The one to ship on Pixel 9 within 20 squick")
    expect(answer).to_contain_text("100.0% of its replies end in time (estimated from reported speeds)")
    expect(answer).to_contain_text("the best is slow · thinking off, at 100.0, which falls to 25.0")
    expect(answer).to_contain_text("Left out, with no figure to check: untimed")
    expect(tab.locator("#runs tbody b")).to_have_text(["quick", "slow", "untimed"])
    expect(tab.locator("#runs .rank")).to_have_text(["1", "2"])
    expect(tab.locator("#runs")).to_contain_text("30 too late")
    expect(tab.locator("#pair h3")).to_have_text(as_json("compare", quick, slow, "--within", 20)["verdict"])
    expect(tab.locator("#pair code")).to_have_text('devicemark compare quick slow --within 20 --on "Pixel 9"')
    control(tab, "run").select_option("slow")
    control(tab, "cause").select_option("late")
    expect(tab.locator("#count")).to_have_text("30 of 40 items")
    tab.locator(".item > summary").first.click()
    expect(tab.locator(".body")).to_contain_text("estimated on Pixel 9")
    control(tab, "wait").select_option("120")
    expect(answer.locator("h3")).to_contain_text("slow")
    control(tab, "memory").fill("600")
    expect(answer).to_contain_text("The one to ship on Pixel 9 within 600 MB, within 120 squick")
    control(tab, "wait").select_option("2")
    expect(answer).to_contain_text("No run gives a right answer")


def test_a_limit_outlives_a_table_that_cannot_apply_it(page):
    control(page, "memory").fill("1999")
    page.get_by_role("radio", name="Partial, and so not ranked").check()
    expect(page.locator("#unapplied")).to_contain_text("no such figures on pixel 9: within 1999 MB")
    page.get_by_role("radio", name="Big-3B").check()
    expect(page.locator("#answer")).to_contain_text("within 1999 MB")
    expect(page.locator("#unapplied")).to_be_hidden()


def test_a_tie_for_best_names_every_run_and_the_first_column_sorts_by_rank(tab, tmp_path):
    for name, right in (("z", 90), ("y", 90), ("a", 10)):
        quiz_run(tmp_path, name, right, 100)
    open_board(tab, tmp_path)
    expect(tab.locator("#answer h3")).to_have_count(2)
    expect(tab.locator("#runs tr.best:not(.why)")).to_have_count(2)
    tab.get_by_role("button", name="Rank and run").click()
    expect(tab.locator("#runs .rank")).to_have_text(["=1", "=1", "3"])


def test_capped_and_cut_thoughts_and_keys_as_they_are_shown_can_be_found(page, tmp_path):
    count = page.locator("#count")
    control(page, "cause").select_option("capped")
    expect(count).to_have_text("60 of 596 items")
    control(page, "search").fill(page.locator(".item .key").last.inner_text())
    expect(count).to_have_text("1 of 596 items")
    items = quiz_run(tmp_path, "run", 3) / "items.jsonl"
    write_rows(items, [row | {"thought_cut": nth < 5} for nth, row in enumerate(read_rows(items))])
    devicemark("board", tmp_path / "run", "--out", tmp_path / "site")
    page.goto((tmp_path / "site/index.html").as_uri() + "#verdict=thought-cut")
    expect(count).to_have_text("5 of 16 items")
    control(page, "search").fill("says")
    expect(count).to_contain_text("only keys are searched")


def test_an_item_that_is_opened_or_linked_to_has_its_top_on_the_screen(page):
    page.set_viewport_size({"width": 360, "height": 500})
    for nth in range(3):
        page.locator(".item > summary").nth(nth).click()
        expect(page.locator(".item[open] > summary")).to_be_in_viewport(ratio=0.95)
    link = page.url
    page.locator(".item[open] > summary").click()
    page.evaluate("link => { scrollTo(0, 0); location.href = link; }", link)
    expect(page.locator(".item[open] > summary")).to_be_in_viewport()
