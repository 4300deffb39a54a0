"""Batteries and replies as CSV, TSV and .xlsx: each gives the clean file's result, or one message that says why not."""

import csv
import datetime
import json

import pytest
from support.commands import write_rows
from support.tables import delimited, items, refused, rewritten, saved, workbook
from support.thinker import BATTERY

from devicemark.batteries import load_battery
from devicemark.inputs.replies_file import read_replies
from devicemark.support.files import MAX_ROW_CHARS

HEADER = ["test", "key", "prompt", "gold", "check", "system"]
ROWS = [
    ["Geo", "1", 'Capital of "France"; one word,\nplease', "Paris", "", "Be brief."],
    ["Geo", "2", "Où\tça ?", "00731", "contains", ""],
    ["Café orders", "3", "As JSON", '{"a": [1, 2]}', "json", ""],
]


@pytest.fixture
def clean(tmp_path):
    return items(write_rows(tmp_path / "clean.jsonl", [dict(zip(HEADER, row, strict=True)) for row in ROWS]))


PLAIN = delimited([HEADER, *ROWS])
TEXTS = {
    "commas": PLAIN,
    "semicolons and a BOM": "\ufeff" + delimited([HEADER, *ROWS], delimiter=";"),
    "tabs": delimited([HEADER, *ROWS], delimiter="\t"),
    "Excel's Unicode text": delimited([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "sep=": "sep=^\r\n" + delimited([HEADER, *ROWS], delimiter="^"),
    "all quoted, with a BOM": "\ufeff" + delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "old Mac line ends": PLAIN.replace("\r\n", "\n").replace("\n", "\r"),
    "title rows": 'Our "prompt" set; v2, final\nPrompt,by Ada\n\n' + delimited([HEADER, *ROWS], delimiter=";"),
    "empty rows and columns": delimited([["", *row[:2], "", *row[2:], ""] for row in (HEADER, [""] * 6, *ROWS, [" "])]),
    "header case and spaces": delimited([[f" {name.upper()}\u00a0" for name in HEADER], *ROWS]),
    "spaces after commas": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "a separator after each row": delimited([HEADER, *([*row, ""] for row in ROWS)]),
    "short rows": delimited([HEADER, ROWS[0], ROWS[1][:5], ROWS[2][:5]]),
    "a data frame": delimited([["", *HEADER], *([n, r[0], f"{r[1]}.0", *r[2:]] for n, r in enumerate(ROWS))]),
    "NA for a blank": delimited([HEADER, *([cell or "NA" for cell in row] for row in ROWS)]),
    "two files joined": delimited([HEADER, ROWS[0]]) + "\ufeff" + delimited([HEADER, *ROWS[1:]]) + "\x1a",
    "a test's other spelling": delimited([HEADER, ROWS[0], ["ｇeo. ", *ROWS[1][1:]], ROWS[2]]),
}


@pytest.mark.parametrize("how", TEXTS)
def test_a_text_table_gives_the_json_files_items(how, clean, tmp_path):
    for name in ("b.csv", "b.txt"):
        battery = load_battery(str(saved(tmp_path, TEXTS[how], name)))
        assert (battery.items, battery.warnings) == (clean, [])


def test_a_workbook_gives_the_json_files_items(clean, tmp_path):
    def decorate(sheet):
        sheet.merge_cells("A1:G1")
        sheet.merge_cells("B4:B6")
        sheet["XFD9000"].number_format = "0.00"
        sheet.parent.create_sheet("Read me", 0).append(["How to use this"])
        sheet.parent.create_sheet("Empty")
        sheet.parent.copy_worksheet(sheet).sheet_state = "hidden"

    rows = [[None, row[0], int(row[1]), *row[2:]] for row in ROWS]
    path = workbook(tmp_path, [["Title"], [], [None, *HEADER], rows[0], [], *rows[1:]], decorate)
    battery = load_battery(str(rewritten(path, "xl/worksheets/sheet2.xml", b"A1:XFD9000", b"A1:A1")))
    assert battery.items == clean
    assert len(battery.warnings) == 1 and "'Read me'" in battery.warnings[0]


def test_only_a_prompt_and_a_gold_are_needed_and_a_cell_may_be_long(tmp_path):
    first, second = items(saved(tmp_path, delimited([["Gold", "Prompt"], ["a", "x" * 200_000], ["b", "\\boxed\text"]])))
    assert (first.id, first.check, len(first.prompt)) == (("questions", "1"), "exact", 200_000)
    assert (second.id, second.prompt) == (("questions", "2"), "\\boxed\text")


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_the_built_in_tests_can_be_written_in_a_table(write, tmp_path):
    names = list(dict.fromkeys(name for row in BATTERY for name in row))
    rows = [[write(cell) if isinstance(cell, list) else cell for cell in map(row.get, names)] for row in BATTERY]
    assert items(saved(tmp_path, delimited([names, *rows]))) == items(write_rows(tmp_path / "b", BATTERY))


def gold_cell(folder, value, number_format="General"):
    def formatted(sheet):
        sheet["B2"].number_format = number_format

    return workbook(folder, [["prompt", "gold"], ["?", value]], formatted)


@pytest.mark.parametrize(
    ("value", "number_format", "gold"),
    [
        (731.0, "General", "731"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (123456789012345, "General", "123456789012345"),
        (731, "00000", "00731"),
        (0, "0", "0"),
        (0.07, "0%", "7%"),
        (0.125, "0.00%", "12.50%"),
        (5, '0"%"', "5%"),
        (4.5, "0.0#", "4.5"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-$1,234.50"),
        (4.99, "#,##0.00\\ [$€-407]", "4.99 €"),
        (True, "General", "true"),
        (datetime.date(2024, 3, 1), "yyyy\\-mm\\-dd;@", "2024-03-01"),
        (datetime.date(2024, 3, 1), "mm-dd-yy", "2024-03-01"),
        (datetime.datetime(2024, 3, 1), "YYYY-MM-DD HH:MM:SS", "2024-03-01"),
        (datetime.datetime(2024, 3, 1, 4, 30), "m/d/yy h:mm", "2024-03-01 04:30:00"),
        (datetime.date(2024, 3, 1), "dd\\.mm\\.yyyy", "01.03.2024"),
        (datetime.date(2024, 3, 1), "M/d/yyyy", "3/1/2024"),
        (datetime.time(4, 30), "h:mm", "4:30"),
        ("a_x000D_\nb", "@", "a\nb"),
    ],
    ids=str,
)
def test_a_workbooks_cell_is_read_as_it_shows(value, number_format, gold, tmp_path):
    assert items(gold_cell(tmp_path, value, number_format))[0].gold == gold


@pytest.mark.parametrize(
    ("value", "number_format", "cause"),
    [
        (datetime.date(2024, 1, 1), "mm/yyyy", "stored as a date"),
        (datetime.date(2024, 3, 4), "d-mmm", "stored as a date"),
        (datetime.timedelta(hours=30), "[h]:mm:ss", "stored as a date or time"),
        (3.14159, "0.00", "holds 3.14159 but shows 3.14"),
        (4111111111111110, "0", "only 15 digits"),
        (0.5, "# ?/?", "shown in the format"),
        (5551234, "000\\-0000", "shown in the format"),
        ("=1+1", "General", "formula with no saved value"),
        ("#DIV/0!", "General", "spreadsheet error"),
        ("x" * 40000, "General", "was cut"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_cell_whose_meaning_is_in_doubt_is_refused_only_where_it_is_read(value, number_format, cause, tmp_path):
    said = refused(gold_cell(tmp_path, value, number_format))
    assert "sheet 'Sheet', row 2: `gold`" in said and cause in said
    assert items(workbook(tmp_path, [["prompt", "gold", "note"], ["?", "x", value]]))[0].gold == "x"


def test_a_formula_gives_its_saved_value_unless_that_only_holds_its_place(tmp_path):
    def with_value(value):
        path = gold_cell(tmp_path, "=1-1")
        return rewritten(path, "xl/worksheets/sheet1.xml", b"<v></v>", b"<v>%d</v>" % value)

    assert items(with_value(2))[0].gold == "2"
    assert "formula with no saved value" in refused(with_value(0))
    assert items(rewritten(with_value(0), "xl/workbook.xml", b'fullCalcOnLoad="1"', b""))[0].gold == "0"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.csv", "prompt,gold\ncafé,x".encode("cp1252"), "not UTF-8"),
        ("b.tsv", "prompt\tgold\na\tb".encode("utf-16")[:-1], "not UTF-8"),
        ("b.csv", "", "is empty"),
        ("b.csv", "prompt,gold\n,\n", "holds no items"),
        (
            "b.csv",
            "Title\nPrompt;Wanted\na;b",
            "line 2: no row is a header with `prompt` and `gold`. This one has 'Prompt', 'Wanted'",
        ),
        ("b.csv", "prompt,gold,Gold\na,b,c", "two columns are called `gold`"),
        ("b.csv", 'prompt,gold\n"a\nb",c\nHi, you,d', "line 4: the row has 3 cells"),
        ("b.csv", "prompt,gold,group\na,b,\nHi, you,d,", "line 3: the row has 4 cells"),
        ("b.csv", 'prompt,gold\n"a,b\nc,d', "line 2: a cell that begins with a quotation mark"),
        ("b.csv", "prompt,gold\na,b\ngold,prompt\nc,d", "a second header"),
        ("b.csv", "test,prompt,gold\nx,a,b\n,c,d", "line 3: `test` is missing"),
        ("b.csv", "prompt,gold\na,#NAME?", "spreadsheet error"),
        ("b.csv", "prompt;gold;check\na;1.234;number", "a decimal or a number of thousands"),
        ("b.tsv", "prompt\tgold\tcheck\na\t1,234\tnumber", "a decimal or a number of thousands"),
        ("b.csv", "test;prompt;gold\nmath;a;3,5", "reads in two ways"),
        ("b.csv", "prompt,gold\na," + "x" * MAX_ROW_CHARS, "line 2: the row is over the limit"),
        ("b.xlsx", "prompt,gold\na,b", "as a workbook"),
        ("b.xls", "x", "Save it as .xlsx"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_table_that_cannot_be_read_for_sure_says_why(name, text, cause, tmp_path):
    assert cause in refused(saved(tmp_path, text, name))


def test_a_formula_may_give_an_empty_cell(tmp_path):
    path = workbook(tmp_path, [["prompt", "gold", "check"], ["?", "a", '=""']])
    assert items(rewritten(path, "xl/worksheets/sheet1.xml", b'r="C2"', b'r="C2" t="str"'))[0].check == "exact"


def test_a_workbook_with_two_tables_is_refused(tmp_path):
    path = workbook(tmp_path, [HEADER, *ROWS], lambda sheet: sheet.parent.copy_worksheet(sheet))
    assert "each of the sheets 'Sheet', 'Sheet Copy'" in refused(path)


@pytest.mark.parametrize("merged", [False, True])
def test_a_small_workbook_that_unpacks_past_the_limit_is_refused(merged, tmp_path, monkeypatch):
    # A merged text is stored once, so only the cells that were read show its size.
    rows = [["prompt", "gold"], *[["x" * 30000, "y"]] * 10]
    path = workbook(tmp_path, rows, lambda sheet: merged and sheet.merge_cells("A2:A11"))
    monkeypatch.setattr("devicemark.inputs.xlsx_file.MAX_FILE_BYTES", 100_000)
    assert path.stat().st_size < 100_000 and "unpacked, is over the limit" in refused(path)


def test_replies_are_read_from_a_table_by_key_or_by_prompt(clean, tmp_path):
    def read(path):
        return [(key, reply.text, reply.seconds) for (_, key), reply in read_replies(path, clean).replies.items()]

    def rounded(sheet):
        sheet["C2"].number_format = "0.0"

    due = [("1", "Paris", 1.25), ("2", "00731", None)]
    assert read(saved(tmp_path, "Run 4\nKey;Reply;Seconds\n1.0;Paris;1,25\n2;00731;\n3;;")) == due
    assert read(saved(tmp_path, "key,reply,seconds\n1,Paris,1.25E+00\n2,00731,NaN")) == due
    for text in ('key,reply,generated_tokens\n1,a,"1,200"', "key;reply;generated_tokens\n1;a;1.200"):
        assert read_replies(saved(tmp_path, text), clean).replies["Geo", "1"].generated_tokens == 1200
    rows = [["prompt", "reply", "seconds"], [ROWS[0][2], "Paris", 1.25], [ROWS[1][2], "00731"]]
    assert read(workbook(tmp_path, rows, rounded)) == due
