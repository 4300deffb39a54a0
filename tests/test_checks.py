"""The seven checks of a user's own questions. The expected verdicts are model-labelled."""

import json
import socket

import pytest

from devicemark.batteries.user_file import read_item
from devicemark.support.errors import DevicemarkError
from devicemark.support.fields import Fields
from devicemark.tasks import question
from devicemark.tasks.scorer import Scorer


def item(check, gold):
    return read_item(Fields("here", {"prompt": "?", "check": check, "gold": gold}), "own", "1")


@pytest.fixture(scope="module")
def scorer():
    with Scorer([item("regex", "a"), item("schema", {})]) as ready:
        yield ready


PRICE = {
    "type": "object",
    "properties": {"price": {"$ref": "#/$defs/cents"}, "count": {"type": "integer"}},
    "required": ["price"],
    "$defs": {"cents": {"type": "number", "multipleOf": 0.01}},
}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 3, "exclusiveMaximum": True}
# A check, its gold, answers that are right, and answers that are wrong.
CASES = [
    ("exact", "Paris", ["paris", " PARIS.\n", "Paris ."], ["Pairs", "Paris!", "Paris..", "**Paris**", "It is Paris"]),
    ("exact", "no", ["No."], ["on", "not"]),
    ("exact", "00731", ["00731."], ["731", "00731.0"]),
    ("exact", "U.S.", ["u.s", "U.S."], ["US"]),
    ("exact", "Café Straße", ["CAFE\u0301 STRASSE"], ["Cafe Straße", "Café  Straße"]),
    ("exact", "do\nnot", ["Do\r\nnot"], ["do not"]),
    ("exact", "New\u00a0York", ["new york"], ["NewYork"]),
    ("exact", "東京", ["東京。"], ["東京都"]),
    ("exact", True, ["True."], ["yes"]),
    ("exact", 1e-7, ["0.0000001"], ["0"]),
    ("contains", "$4.99", ["It is $4.99."], ["$4x99", "4.99"]),
    ("contains", "C++", ["Use C++!"], ["Use C.", "c++"]),
    (
        "number",
        "1234567",
        [
            *("1,234,567", "1 234 567", "1\u202f234\u202f567", "1.234.567", "1'234'567", "12,34,567", "1_234_567"),
            *("\\boxed{1{,}234{,}567}", "1\\,234\\,567", "$1,234,567.00.", "1.234.567,00 €", "**1234567** people"),
            *(
                "First 5, then 1234567.",
                "1.234567e6",
                "1.234567 × 10⁶",
                "1.234567 million",
                "共1234567人",
                "USD1234567",
            ),
        ],
        ["1234567, or 5", "-1234567", "11234567", "1234567.1", "1234567 million", "many"],
    ),
    ("number", "1,234", ["1234", "1 234"], ["1.234", "234", "1, 234"]),
    ("number", "1.234", ["1.2340"], ["1,234", "1234"]),
    ("number", "-5", ["−5", "x = -5.", "-$5", "$-5", "(-5)", "-5°C", "**-5**", "是-5"], ["5", "3-5", "- 5", "10 - 5"]),
    ("number", 5, ["3-5", "- 5", "No.5", "so...5", "005", "５", "5 m^2", "5 m²", "5 kg of CO2", "1,3,5"], ["-5", ".5"]),
    ("number", "2", ["4/2", "2nd"], ["1/2", "\\frac{1}{2}", "3^2", "2^3", "√2", "\\sqrt{2}", "2π", "1.3.2", "two"]),
    ("number", "3.5", ["x\\approx3.5", "3.5 \\text{cm}^2", "3.5 in v1.2", "3.5 for x_{1}"], ["3.5x2"]),
    ("number", "30", ["30%", "30\\%"], ["4:30", "1/2/30"]),
    ("number", "0.5", [".5", "0,5", "1/2", "½", "\\frac{1}{2}", "\\dfrac12", "5e-1"], ["50%", "-\\frac{1}{2}", "1/0"]),
    ("number", "5.5", ["5 1/2", "5½", "5\\frac{1}{2}"], ["51/2"]),
    ("number", "100", ["In 2019 100", "$100/month"], ["1 100", "100 in 2019"]),
    ("number", "$4.99", ["4.99", "4,99 €"], ["4.9900001", "499"]),
    ("number", "9007199254740993", ["9,007,199,254,740,993"], ["9007199254740992", "9" * 5000, "1e999999999"]),
    (
        "choice",
        "(b)",
        [
            *(
                "B",
                "b",
                "(B)",
                "B.",
                "b)",
                "**B**",
                "[B]",
                '"B"',
                "Ｂ",
                "\\boxed{B}",
                "B) Paris",
                "b. Paris",
                "B: Paris",
            ),
            *("B - Paris", "Option B", "The answer is B.", "the answer is b", "The correct option is **B**."),
            *("I think B.", "I choose B because it fits.", "B is correct.", "It is Paris (B).", "It's B, not C."),
            *("B\n\nA) is a river, C) a hill.", "B) Paris. Option A is wrong.", "A fine question.\nB) Paris"),
        ],
        [
            *("C", "Berlin", "A or B", "B or C", "B, C", "(A) or (B)", "B/C", "B\nC", "Not B", "It is not B."),
            *(
                "Option B is wrong.",
                "It cannot be B.",
                "A) x\nB) y\nC) z",
                "B) y C) z",
                "B) y\nC) z",
                "Vitamin B helps.",
            ),
            *("B? No, the answer is C.", "The answer is B or C.", "It is B and C.", "Option B is close. It is C or D."),
        ],
    ),
    ("choice", "A", ["A", "a.", "A) a cat", "It is A."], ["A cat", "It is a cat.", "The answer is a cat.", "N/A"]),
    ("choice", "I", ["I", "(I)"], ["I do not know.", "I think so."]),
    ("regex", r"\b\d{5}\b", ["Code 00731."], ["731", "123456"]),
    ("regex", "^yes$", ["yes", " yes\n"], ["Yes", "yes, no"]),
    ("regex", "x*", ["anything"], [" "]),
    (
        "json",
        {"a": [1, True], "b": None},
        [
            *('{"b":null,"a":[1.0,true]}', '```json\n{"a":[1,true],"b":null}\n```', '```{"a":[1,true],"b":null}```'),
            *('Here:\n```JSON\r\n{"a":[1,true],"b":null}\r\n```\nDone.', '```\n{"a":[1,true],"b":null}'),
        ],
        [
            *('{"a":[1,1],"b":null}', '{"a":[true,true],"b":null}', '{"a":[true,1],"b":null}', '{"a":[1,true]}'),
            *('{"a":["1",true],"b":null}', "{'a':[1,True],'b':None}", 'Sure: {"a":[1,true],"b":null}', "[" * 10**5),
            *('{"a":0,"a":[1,true],"b":null}', '```\n{"a":[1,true],"b":null}\n```\nor\n```\n{}\n```'),
        ],
    ),
    ("json", "null", ["null", "```\nnull\n```", "```null\n```"], ["None", "0"]),
    ("json", '"```"', ['"```"', '```json\n"```"\n```'], ["```"]),
    ("json", "0.1", ["0.10", "1e-1"], ["0.10000000000000001", "NaN", "1e99999999999999999999"]),
    (
        "schema",
        PRICE,
        ['{"price": 19.99}', '```json\n{"price": 3, "count": 2.0}\n```'],
        [
            '{"price": 19.999}',
            '{"price": "3"}',
            '{"price": true}',
            '{"price": NaN}',
            '{"price": 1, "count": 1.5}',
            "{}",
        ],
    ),
    ("schema", json.dumps(DRAFT_4), ["2.5"], ["3", "three"]),
]


@pytest.mark.parametrize(("check", "gold", "right", "wrong"), CASES, ids=lambda value: str(value)[:12])
def test_each_check_gives_its_verdicts(check, gold, right, wrong, scorer):
    asked = item(check, gold)
    assert [answer for answer in [*right, *wrong, ""] if scorer.verdict(asked, answer).correct] == right


def test_an_answer_in_which_nothing_can_be_read_is_unanswered(scorer):
    golds = {"number": "1", "choice": "A", "json": "1", "schema": "{}", "exact": "x", "regex": "x"}
    answered = [check for check, gold in golds.items() if scorer.verdict(item(check, gold), "No idea").answered]
    assert answered == ["exact", "regex"]


@pytest.mark.parametrize(
    ("check", "gold", "cause"),
    [
        ("equals", "x", "Use one of exact, contains, number, choice, regex, json, schema"),
        ("exact", " ", "`gold` is missing"),
        ("exact", ["a", "b"], "Write it as a string"),
        *(("number", gold, "not a number") for gold in ("five", "5 kg", "1,2,3", "3-5", "1.2.3", "4:30", "1/0")),
        ("number", float("inf"), "not a number"),
        *(("choice", gold, "one letter") for gold in ("Paris", "2", "A, B")),
        *(("regex", gold, "no regular expression") for gold in ("(a", "*", "[[:alpha:]]", "a{99999999999}")),
        ("regex", "\b\\d+", "Double each backslash"),
        *(("json", gold, "not JSON") for gold in ("Paris", "{'a': 1}", "NaN", '{"a": 1, "a": 2}')),
        ("schema", "[1]", "must be an object"),
        ("schema", {"type": "text"}, "at $.type"),
        ("schema", {"pattern": "(a"}, "at $.pattern"),
        ("schema", {"name": "string"}, "any JSON would pass"),
        ("schema", {"items": {"$ref": "#/$defs/none"}}, "not in the schema itself"),
        ("schema", {"$ref": "#"}, "without end"),
    ],
    ids=str,
)
def test_a_gold_that_its_check_cannot_use_is_refused(check, gold, cause):
    with pytest.raises(DevicemarkError) as refused:
        item(check, gold)
    assert cause in str(refused.value)


def test_a_schemas_reference_is_never_fetched(scorer):
    with socket.create_server(("127.0.0.1", 0)) as server:
        schema = json.dumps({"items": {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/a.json"}})
        with pytest.raises(DevicemarkError, match="nothing is fetched"):
            item("schema", schema)
        # As from somebody's folder, whose golds were never read from a battery.
        assert not scorer.verdict(question.QuestionItem("own", "1", "?", "", schema, "schema"), "[1]").correct
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(("check", "gold"), [("regex", "(a+)+$"), ("schema", {"pattern": "(a+)+$"})], ids=str)
def test_a_check_that_would_never_end_is_stopped(check, gold, scorer, monkeypatch):
    monkeypatch.setattr(question, "SECONDS", 0.2)
    verdict = scorer.verdict(item(check, gold), f'"{"a" * 60}!"')
    assert verdict.timed_out and not verdict.correct
