"""The seven checks of a user's own questions. The expected verdicts are model-labelled."""

import json
import socket

import pytest
from support.commands import CASES, read_rows

from devicemark.batteries.user_file import read_item
from devicemark.chat.split import Splitter
from devicemark.core.messages import conversation
from devicemark.inputs.fields import Fields
from devicemark.inputs.shapes import read_shapes
from devicemark.support.errors import DevicemarkError
from devicemark.tasks import question
from devicemark.tasks.scorer import Scorer


def item(check, gold, **more):
    return read_item(*read_shapes([Fields("here", {"prompt": "?", "check": check, "gold": gold} | more)]), "own", "1")


@pytest.fixture(scope="module")
def scorer():
    with Scorer([item("regex", "a"), item("schema", {})]) as ready:
        yield ready


@pytest.mark.parametrize(
    "case", read_rows(CASES / "verdicts.jsonl"), ids=lambda case: f"{case['check']}-{case['gold']}"[:30]
)
def test_each_check_gives_its_verdicts(case, scorer):
    asked, replies = item(**case), [*case["right"], *case["wrong"], ""]
    assert [reply for reply in replies if scorer.verdict(asked, reply).correct] == case["right"]


@pytest.mark.parametrize(
    "piece", ["[", '{"', "9", "**a", "\\boxed{", "<answer>", "Answer: ", "A or ", "one ", "1 + ", "```"]
)
def test_a_reply_that_repeats_one_thing_is_judged_and_is_wrong(piece, scorer):
    golds = {"exact": "x", "contains": "x", "number": "7", "choice": "C", "regex": "z", "json": "7"}
    assert not any(scorer.verdict(item(*pair), piece * 5000).correct for pair in golds.items())


def test_whole_replies_get_their_verdicts(scorer):
    cases, wrong = read_rows(CASES / "checks.jsonl"), []
    for case in cases:
        answer = Splitter(False).split_text(case["reply"]).answer
        if scorer.verdict(item(**case), answer).correct != case["correct"]:
            wrong.append(case)
    assert len(cases) > 90 and wrong == []


def test_a_wrong_answer_that_holds_the_gold_fails_on_its_form(scorer):
    replies = ["The capital is Paris.", "It is not Paris.", "Paris or Lyon", "Lyon or Paris", "Parisian", "Paris"]
    assert [one for one in replies if scorer.verdict(item("exact", "Paris"), one).wrong_form] == replies[:1]
    bare = item("number", 5, bare=True)
    assert scorer.verdict(bare, "It is 5.").wrong_form and not scorer.verdict(bare, "It is 6.").wrong_form


def test_a_locale_that_is_unknown_or_makes_the_gold_ambiguous_is_refused():
    for more, cause in [({"locale": "German"}, "no locale"), ({"locale": "de"}, "a number of thousands")]:
        with pytest.raises(DevicemarkError, match=cause):
            item("number", "1.250", **more)


def test_an_answer_in_which_nothing_can_be_read_is_unanswered(scorer):
    golds = {"number": "1", "choice": "A", "json": "1", "schema": "{}", "exact": "x", "regex": "x"}
    answered = [check for check, gold in golds.items() if scorer.verdict(item(check, gold), "No idea").answered]
    assert answered == ["exact", "regex"]


@pytest.mark.parametrize(
    ("check", "gold", "cause"),
    [
        ("equals", "x", "Use one of exact, contains, number, choice, regex, json, schema"),
        ("exact", " ", "`gold` is missing"),
        ("exact", {"a": "b"}, "Write it as a string"),
        *(("number", gold, "not a number") for gold in ("five", "5 kg", "1,2,3", "3-5", "1.2.3", "4:30", "1/0")),
        ("number", float("inf"), "not a number"),
        *(("choice", gold, "one letter") for gold in ("Paris", "2", "A, B")),
        *(("regex", gold, "no regular expression") for gold in ("(a", "*", "[[:alpha:]]", "a{99999999999}")),
        *(("regex", gold, "slashes") for gold in ("/yes/i", "/^yes$/")),
        ("regex", "\b\\d+", "Double each backslash"),
        *(("json", gold, "not JSON") for gold in ("Paris", "{'a': 1}", "NaN", '{"a": 1, "a": 2}')),
        ("schema", {"type": "object", "requried": ["a"]}, "looks like `required`"),
        ("schema", {"format": "datetime"}, "looks like `format: date-time`"),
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
        assert not scorer.verdict(
            question.QuestionItem("own", "1", conversation("?"), "", schema, "schema"), "[1]"
        ).correct
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(("check", "gold"), [("regex", "(a+)+$"), ("schema", {"pattern": "(a+)+$"})], ids=str)
def test_a_check_that_would_never_end_is_stopped(check, gold, scorer, monkeypatch):
    monkeypatch.setattr(question, "SECONDS", 0.2)
    verdict = scorer.verdict(item(check, gold), f'"{"a" * 60}!"')
    assert verdict.timed_out and not verdict.correct
