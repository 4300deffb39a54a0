"""A user's file never loses, joins or rewrites text in silence, and one past a limit is refused before it is read."""

import csv
import io
import json
import random

import pytest
from support.commands import write_rows
from support.tables import delimited, items, refused, rewritten, saved, workbook

from devicemark.batteries import load_battery
from devicemark.inputs.replies_file import read_replies
from devicemark.inputs.table import MAX_CELLS, MAX_ROWS
from devicemark.inputs.xlsx_file import MAX_WORKBOOK_CELLS
from devicemark.likelihood.option_files import read_questions
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import MAX_ROW_CHARS

SHEET = "xl/worksheets/sheet1.xml"


def pairs(path):
    return [(item.prompt, item.gold) for item in items(path)]


def replies_refused(folder, text, battery="prompt,gold\nFirst?,a\nSecond?,b\n", system=None):
    asked = items(saved(folder, battery))
    with pytest.raises(DevicemarkError) as error:
        read_replies(saved(folder, text, "r.csv"), asked, system)
    return str(error.value)


@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("Hi, what is 2+2?,4,", "line 2: the row has 4 cells, and the header 3"),
        ("Hi, you,4,\nHow many?,12,500,\nq,a,g,", "line 2: 'Hi, you' may be one cell or two"),
        ("q,a\nHi, what is 2+2?,4", "line 3: the row has 3 cells, and line 2 has 2, so 'Hi, what is 2+2?'"),
        ("Flag?,red,green\nq,a", "line 2: the row has 3 cells, and line 3 has 2, so 'red,green'"),
        ("q,a,g\nHi, what is 2+2?,4", "line 3: 'Hi, what is 2+2?' may be"),
        ("q,a,g\nHi, what is 2+2?, 4", "line 3: 'Hi, what is 2+2?' may be"),
        ("q,a,g\nCapital?,Paris, France", "line 3: 'Paris, France' may be"),
        ("q,a,g\nHow many?,12,500", "line 3: '12,500' may be"),
        ("q,a,\nHow much?,$1,250.50", "line 3: '$1,250.50' may be"),
        ("q,a,\nHalf of seven?,3,5", "line 3: '3,5' may be"),
        ("How many?,12,500", "line 2: '12,500' may be"),
        ("q,one line\nand another", "line 3: the row has 1 cell"),
    ],
)
def test_a_cell_that_lacks_its_quotes_is_named(rows, cause, separator, tmp_path):
    said = refused(saved(tmp_path, f"prompt,gold,group\n{rows}\n".replace(",", separator)))
    assert cause in said.replace(repr(separator)[1:-1], ",")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,gold,\nq,a,\nFlag?,red,green", "line 3: the row has a cell with no heading"),
        ("prompt, gold, group\nq, a\nHi, you, b", "line 3: the row has 3 cells, and line 2 has 2"),
        ("prompt,gold,check,system,group\nq,a\nr,b,,Be brief, please", "'Be brief, please' may be"),
        ("note,prompt,gold\nx,q,one line\nand another", "line 3: the row has 1 cell"),
        ('prompt\tgold\n"Hi\t4\nA nail of 5"\t5', "line 2: a cell begins with a quotation mark, and takes in 2"),
        ('gold\tprompt\n4\t"Hi\n3\tSo\n5\tA nail of 5"', "line 2: a cell begins with a quotation mark, and takes in 3"),
        ('prompt\tgold\n"Hi\t4\nb\t5', "line 2: a cell that begins with a quotation mark"),
        (",q,a\n0,What,b", "line 1: no row is a header with `prompt` and `gold`. This one has 'q', 'a'"),
        ("question,answer,expected\na,b,c", "`gold` may be the column 'answer' or 'expected'"),
        ("question,input,answer\na,b,c", "`prompt` may be the column 'question' or 'input'"),
        ("test,prompt,gold,check\nMath,a,1,number\nMath,Use \\boxed{},2,", "line 3 of the same test"),
    ],
)
def test_any_other_table_that_reads_in_two_ways_is_refused(text, cause, tmp_path):
    assert cause in refused(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "due"),
    [
        ("prompt,gold,check\nq,a\nr,12,number", [("q", "a"), ("r", "12")]),
        ("prompt,gold,key\nq,12,500\nr,7,501", [("q", "12"), ("r", "7")]),
        ('prompt,gold,group\nq,a,g\nr,"12",500', [("q", "a"), ("r", "12")]),
        ("prompt,gold,group\nq, a, g\nr, b, g", [("q", "a"), ("r", "b")]),
        ('prompt,gold\n"a, b", "c, d"', [("a, b", "c, d")]),
        ('prompt\tgold\n"Hi" in French?\tSalut\n"Go\t"Va"', [('"Hi" in French?', "Salut"), ('"Go', '"Va"')]),
        ('prompt\tgold\n"if x:\n\ty"\t4', [("if x:\n\ty", "4")]),
        ("|prompt|gold|\n|---|:---:|\n|q|a|", [("q", "a")]),
        ("```csv\nprompt,gold\nq,a\n```\n", [("q", "a")]),
        ("Question,Answer\nq,a", [("q", "a")]),
        (",question,answer\n0,q,a", [("q", "a")]),
        ("Unnamed: 0,prompt,answer\n0,q,a", [("q", "a")]),
    ],
)
def test_a_table_that_reads_in_one_way_is_read(text, due, tmp_path):
    path = saved(tmp_path, text)
    assert (pairs(path), load_battery(str(path)).warnings) == (due, [])


@pytest.mark.parametrize("separator", ",;|\t")
def test_what_the_csv_module_writes_is_read_back(separator, tmp_path):
    draw, pieces = random.Random(0), ["word", ", ", ",", ";", "|", '"', "\n", "12", "500", " ", "é", "\\", "?"]
    rows = [[f"a{''.join(draw.choices(pieces, k=5))}z" for _ in range(3)] for _ in range(500)]
    text = delimited([["prompt", "gold", "group"], *rows], delimiter=separator)
    assert list(csv.reader(io.StringIO(text), delimiter=separator))[1:] == rows
    assert [[item.prompt, item.gold, item.group] for item in items(saved(tmp_path, text))] == rows


def test_question_and_answer_give_way_to_prompt_and_gold_in_every_format(tmp_path):
    assert pairs(workbook(tmp_path, [["Question", "Answer"], ["q", "a"]])) == [("q", "a")]
    assert pairs(write_rows(tmp_path / "b.jsonl", [{"question": "q", "answer": "a"}])) == [("q", "a")]
    path = saved(tmp_path, "question,prompt,answer,gold\nw,q,x,a")
    assert pairs(path) == [("q", "a")] and "'question', 'answer'" in load_battery(str(path)).warnings[0]
    replies = read_replies(saved(tmp_path, "question,answer,reply\nq,a,said", "r.csv"), items(path)).replies
    assert replies["questions", "1"].text == "said"


def test_text_under_no_heading_or_a_repeated_one_is_named(tmp_path):
    [warning] = load_battery(str(saved(tmp_path, ",prompt,gold,category,category\nGeo,q,a,x,y"))).warnings
    assert "'column 1'" in warning and "'category (column 5)'" in warning


@pytest.mark.parametrize(
    ("rows", "test", "kinds"),
    [
        ("Math,q,1,number\nmath,r,2,", "Math", ["number", "exact"]),
        ("math,q,1,number", "Math", ["number"]),
        ("IFEval,q,1,contains", "IFEval", ["contains"]),
        ("Math,What is 2+2?,4,", "Math", ["exact"]),
        ("Math,Put 2+2 in \\boxed{},4,", "math", [None]),
        ("math,What is 2+2?,4,", "math", [None]),
    ],
)
def test_a_test_may_share_a_built_in_tests_name(rows, test, kinds, tmp_path):
    asked = items(saved(tmp_path, f"test,prompt,gold,check\n{rows}"))
    assert [(item.test, getattr(item, "check", None)) for item in asked] == [(test, kind) for kind in kinds]
    assert list(read_replies([{"test": test.upper(), "key": 1, "reply": "1"}], asked).replies) == [(test, "1")]


@pytest.mark.parametrize("typed", ["3.10", "2.0", "1e3", "1E-07", "0.12345678901234567890", "1e999", "12"])
def test_a_json_number_that_becomes_text_stays_as_typed(typed, tmp_path):
    row = '{"test": N, "group": N, "system": N, "prompt": N, "gold": N, "reply": N, "check": "%s"}'.replace("N", typed)
    for check in ("exact", "contains", "regex"):
        path = saved(tmp_path, f"[{row % check}]", "b.json")
        [item] = items(path)
        assert [item.test, item.group, item.system, item.prompt, item.gold] == [typed] * 5
    assert read_replies(path, [item]).replies[item.id].text == typed


def test_json_keys_that_are_equal_as_numbers_stay_apart(tmp_path):
    rows = (f'{{"key": {key}, "prompt": "?", "gold": "a", "reply": "{key}"}}' for key in ("1.1", "1.10", "7.0"))
    path = saved(tmp_path, "\n".join(rows), "b.jsonl")
    replies = read_replies(path, items(path)).replies
    assert {key: reply.text for (_, key), reply in replies.items()} == {"1.1": "1.1", "1.10": "1.10", "7": "7.0"}


@pytest.mark.parametrize(
    ("more", "typed", "gold"),
    [
        ('"check": "number"', "2.50", "2.5"),
        ('"check": "number"', "1e3", "1000"),
        ('"check": "number"', "0.12345678901234567890", "0.12345678901234567890"),
        ('"check": "json"', '{"é":[2.50,0.12345678901234567891]}', '{"é": [2.5, 0.12345678901234567891]}'),
        ('"test": "math"', "1e-7", "1 \\times 10^{-7}"),
        ('"test": "math"', "12345678901234567891.0", "12345678901234567891.0"),
    ],
)
def test_a_json_gold_that_is_compared_by_value_keeps_every_digit(more, typed, gold, tmp_path):
    assert items(saved(tmp_path, f'{{"prompt": "?", "gold": {typed}, {more}}}', "b.jsonl"))[0].gold == gold


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "?", "gold": "a", "gold": "b"}', "an object has the name 'gold' twice"),
        ('{"prompt": "?", "gold": "a",}', "comma before a closing bracket"),
        ("// Mine", "Remove comments"),
    ],
)
def test_a_slip_in_json_is_named(line, cause, tmp_path):
    said = refused(saved(tmp_path, f"\n{line}", "b.jsonl"))
    assert "line 2" in said and cause in said


@pytest.mark.parametrize("seconds", ["1.2345E+03", "1,234.5", "1.234,5", "1\u00a0234,5", "１２３４．５"])
def test_seconds_are_read_however_they_are_grouped(seconds, tmp_path):
    asked = items(saved(tmp_path, "prompt,gold\nq,a"))
    [reply] = read_replies(saved(tmp_path, f"key;reply;seconds\n1;a;{seconds}", "r.csv"), asked).replies.values()
    assert reply.seconds == 1234.5


def test_whole_seconds_are_a_float(tmp_path):
    asked = items(saved(tmp_path, "prompt,gold\nq,a"))
    sheet = workbook(tmp_path, [["key", "reply", "seconds"], [1, "a", 2]])
    for source in (
        sheet,
        saved(tmp_path, "key,reply,seconds\n1,a,2", "r.csv"),
        [{"key": 1, "reply": "a", "seconds": 2}],
    ):
        [reply] = read_replies(source, asked).replies.values()
        assert repr(reply.seconds) == "2.0"


@pytest.mark.parametrize("column", ["error", "Err Message", "exception_msg", "failure_type", "timeout_code", "status"])
def test_a_failure_in_a_table_is_never_scored(column, tmp_path):
    assert "line 3: questions 2 records a failure" in replies_refused(tmp_path, f"key,reply,{column}\n1,a,\n2,So,503")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("key,prompt,reply\n1,First? Say a.,a", "it has 'First? Say a.' where the battery has 'First?'"),
        ("key,question,reply\n1,First,a", "its prompt is not that of questions 1"),
        ("key,prompt,reply\n1,Second?,a", "its prompt that of questions 2"),
        ("key,system,reply\n1,Say a.,a", "Give it as --system"),
        ("key,reply\n1,One line\nand another\n2,b", "line 3: the row has 1 cell"),
        ("key,reply,generated_tokens\n1,12,500\n2,b,", "line 2: '12,500' may be"),
        ("key,reply,generated_tokens\n1,In Paris, 1889\n2,b,3", "line 2: 'In Paris, 1889' may be"),
    ],
)
def test_replies_to_other_words_or_cut_in_two_are_refused(text, cause, tmp_path):
    assert cause in replies_refused(tmp_path, text)


@pytest.mark.parametrize("system", ["", "Be long.", "For all."])
def test_a_reply_needs_its_own_items_system_prompt(system, tmp_path):
    battery = "prompt,gold,system\nFirst?,a,Be brief.\nSecond?,b,For all.\n"
    assert "its `system`" in replies_refused(tmp_path, f"key,reply,system\n1,a,{system}", battery, "For all.")


def test_a_prompt_that_differs_only_in_how_it_was_saved_is_the_same(tmp_path):
    asked = items(saved(tmp_path, 'test,prompt,gold\nown,"Café\nor tea?",a\nmath,Add 2 and 3. Box it.,5'))
    rows = [
        {"key": 1, "prompt": " Cafe\u0301\r\nor\u00a0tea? ", "system": "For all.", "reply": "a"},
        {"key": 2, "prompt": float("nan"), "system": None, "reply": "5"},
    ]
    assert len(read_replies(rows, asked, "For all.").replies) == 2
    assert len(read_replies([{"key": 2, "question": "Add 2 and 3.", "reply": "5"}], asked).replies) == 1


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("b.csv", "prompt,gold\n" + "a,b\n" * (MAX_ROWS + 1), "100,000 rows"),
        ("b.csv", "prompt,gold\n" + f"a,b{',' * 9999}\n" * (MAX_CELLS // 10_000), "2,000,000 cells"),
        ("b.csv", f"prompt,gold{',x' * 9999}\n" + "a,b\n" * (MAX_CELLS // 10_000), "2,000,000 cells"),
        ("b.csv", "prompt,gold\na,b" + "," * MAX_ROW_CHARS, "4,194,304 characters"),
        ("b.jsonl", "{}\n" * (MAX_ROWS + 1), "100,000 rows"),
        ("b.json", '[{"prompt": "' + "x" * 3 * MAX_ROW_CHARS + '"}]', "4,194,304 characters"),
    ],
    ids=["rows", "cells", "headings", "one row", "JSON rows", "one JSON row"],
)
def test_a_text_file_past_a_limit_is_refused(name, text, limit, tmp_path):
    assert f"over the limit of {limit}" in refused(saved(tmp_path, text, name))


def test_empty_rows_at_the_end_count_for_nothing(tmp_path):
    assert pairs(saved(tmp_path, "prompt,gold,group\nq,a,\n" + ",,\n" * 2**20)) == [("q", "a")]


def test_json_rows_are_read_across_the_decoders_windows(tmp_path):
    rows = [{"prompt": letter * (MAX_ROW_CHARS * 3 // 4), "gold": letter} for letter in "abcd"]
    assert pairs(write_rows(tmp_path / "b.jsonl", rows)) == [tuple(row.values()) for row in rows]


def test_replies_and_option_files_have_the_same_limits(tmp_path, monkeypatch):
    monkeypatch.setattr("devicemark.inputs.table.MAX_ROWS", 3)
    monkeypatch.setattr("devicemark.inputs.table.MAX_CELLS", 50)
    assert "limit of 3 rows" in replies_refused(tmp_path, "key,reply\n" + "1,a\n" * 4)
    with pytest.raises(DevicemarkError, match="limit of 3 rows"):
        read_replies(iter(lambda: {"key": 1, "reply": "a"}, None), items(tmp_path / "b.csv"))
    option = {"ctx": "a", "endings": ["b", "c"], "label": 0}
    too_many = {"3 rows": [option] * 4, "50 cells": [option | {"endings": ["b"] * 51}]}
    for limit, rows in too_many.items():
        with pytest.raises(DevicemarkError, match=f"limit of {limit}"):
            read_questions("own", write_rows(tmp_path / "o.jsonl", rows))
    with pytest.raises(DevicemarkError, match="limit of 50 cells"):
        read_questions("own", saved(tmp_path, json.dumps(option | dict.fromkeys(map(str, range(50)))), "o.jsonl"))


def merges(*ranges):
    return b"</sheetData><mergeCells>%s</mergeCells>" % b"".join(b'<mergeCell ref="%s"/>' % one for one in ranges)


@pytest.mark.parametrize(
    ("end", "limit"),
    [
        (merges(b"A2:XFD1048576"), "1,000,000 merged cells"),
        (merges(*[b"A2:A900000"] * 300), "1,000,000 merged cells"),
        (b"<row>%s</row></sheetData>" % (b"<c/>" * MAX_WORKBOOK_CELLS), "1,000,000 cells"),
        (b"<row/>" * 2 * MAX_ROWS + b"</sheetData>", "100,000 rows"),
    ],
    ids=["one merge", "long merges", "cells", "rows"],
)
def test_a_workbook_past_a_limit_is_refused_unparsed(end, limit, tmp_path, monkeypatch):
    path = rewritten(workbook(tmp_path, [["prompt", "gold"], ["q", "a"]]), SHEET, b"</sheetData>", end)
    monkeypatch.delattr("openpyxl.load_workbook")
    assert f"over the limit of {limit}" in refused(path)


def test_a_workbooks_far_columns_count_as_cells(tmp_path):
    far = b"".join(b'<row r="%d"><c r="XFD%d"/></row>' % (row, row) for row in range(3, 100))
    path = rewritten(
        workbook(tmp_path, [["prompt", "gold"], ["q", "a"]]), SHEET, b"</sheetData>", far + b"</sheetData>"
    )
    assert "1,000,000 cells" in refused(path)
