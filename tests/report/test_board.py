import csv
import shutil

import pyarrow.parquet
from support.boards import budget_runs, phone_board, quiz_run
from support.commands import as_json, devicemark, refusal

import devicemark as api
from devicemark.report.card import card


def test_the_downloads_agree_and_hold_what_a_choice_needs(made_up_runs, tmp_path):
    site = phone_board(made_up_runs, tmp_path)
    rows = list(csv.DictReader((site / "board.csv").read_text("utf-8-sig").splitlines()))
    assert (site / "board.csv").read_bytes().startswith(b"\xef\xbb\xbfname,")
    assert [row["name"] for row in rows] == ["strong", "'=weak too", "weak", "partial", "Theirs"]
    table = pyarrow.parquet.read_table(site / "board.parquet").to_pydict()
    assert list(table) == list(rows[0])
    assert table["composite"] == [float(row["composite"]) for row in rows] and table["rank"] == [1, 2, 2, None, 1]
    assert table["peak_memory_mb on Pixel 9"] == [2000, None, 300, None, None]
    assert table["decode_tokens_per_second on iPhone"] == [None, None, 55, None, 30]
    assert (table["size_on_disk_mb"][0], table["lost_thought_unclosed"][0]) == (1800, 60)
    assert table["lost_to_thinking"][:2] == [round(60 / 596, 4), None]

    gap = as_json("compare", site / "runs/strong", site / "runs/weak")["composite"]
    figures = [table[f"against_best{end}"][2] for end in ("", "_low", "_high", "_is_clear")]
    assert figures == [gap["difference"], *gap["ci"], True] and table["against_best"][::4] == [0, None]

    page = (site / "board.md").read_text()
    assert "| =2 | weak |" in page and "| 1 | Big-3B Q4_K_M | on |" in page
    assert "| 1,800 | 12.3 | 2,000 | - | - | 10.1% |" in page and "60 thought unclosed" in page


def test_a_test_of_any_name_keeps_its_figures_and_overwrites_none(tmp_path):
    tests = ("rank", "composite", "test_rank", "a", "a_low", "lost_looped", "=1+1")
    [row] = as_json("board", quiz_run(tmp_path, "run", 1, 4, tests), "--out", tmp_path / "site")["rows"]
    assert (row["rank"], row["lost_looped"], row["a_low"] < 0.25) == (1, 0, True)
    columns = ("test_rank", "test_composite", "test_test_rank", "a", "test_a_low", "test_lost_looped", "=1+1")
    assert [row[column] for column in columns] == [0.25] * len(tests)
    assert ",'=1+1," in (tmp_path / "site/board.csv").read_text()


def test_rows_of_one_budget_are_ranked_among_themselves(tmp_path):
    rows = as_json("board", budget_runs(tmp_path), "--out", tmp_path / "site")["rows"]
    assert {row["name"]: (row["rank"], row["thinking_budget"], bool(row["partial"])) for row in rows} == {
        "none": (1, None, False),
        "off": (1, None, False),
        "b0": (1, 0, True),
        "b256": (1, 256, True),
    }


def test_a_rebuild_leaves_no_text_that_was_taken_out(small_run, tmp_path):
    def holds_a_reply():
        return any(b"hacked" in path.read_bytes() for path in (tmp_path / "site").rglob("*.*"))

    devicemark("board", small_run, "--out", tmp_path / "site")
    assert holds_a_reply()
    devicemark("export", small_run, "--no-text", "--out", tmp_path / "bare")
    devicemark("board", tmp_path / "bare", "--out", tmp_path / "site")
    assert not holds_a_reply()


def test_folders_of_one_name_each_have_a_row(small_run, tmp_path):
    copy = shutil.copytree(small_run, tmp_path / "elsewhere" / small_run.name)
    assert [row["name"] for row in as_json("board", small_run, copy, "--out", tmp_path)["rows"]] == ["partial"] * 2


def test_another_site_is_not_overwritten(small_run, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "not a board" in refusal("board", small_run, "--out", tmp_path)


def test_a_reference_with_no_rows_is_refused(small_run, tmp_path):
    (tmp_path / "board.json").write_text("[]")
    assert "no rows" in refusal("board", small_run, "--out", tmp_path / "site", "--reference", tmp_path / "board.json")


def test_the_data_set_card_has_the_boards_columns(made_up_runs):
    runs = [api.load(made_up_runs / name) for name in ("partial", "weak", "strong")]
    lines = [line.split(" | ") for line in card("", "a/b", runs).splitlines() if line.startswith("| ")]
    rows = [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]
    assert [(row["| rank"], row["folder"], row["thinking"]) for row in rows] == [
        ("| 1", "strong", "on"),
        ("| 2", "weak", "off"),
        ("| -", "partial", "off"),
    ]
    scores = runs[2].scores
    shares = scores["tests"]["math"]["acc"], scores["composite"]["value"], scores["answered_pct"]
    assert [rows[0][name] for name in ("MATH", "composite", "answered")] == [f"{share:.1%}" for share in shares]
