import json
import random

import pytest
from support.commands import cases, read_rows

from devicemark.batteries.published import ifeval_item
from devicemark.batteries.sources import SOURCES
from devicemark.chat.split import Splitter
from devicemark.records import Item
from devicemark.scoring.boxes import last_box
from devicemark.scoring.instructions import NEEDS_PUNKT
from devicemark.scoring.mmlu_pro import read_letter
from devicemark.scoring.scorer import Scorer


@pytest.fixture(scope="module")
def scorer():
    with Scorer([]) as scorer:
        yield scorer


def math_verdict(scorer, gold, answer):
    return scorer.verdict(Item("math", "", "", gold=gold), answer)


@pytest.mark.parametrize("case", cases("mmlu_pro"), ids=lambda case: case["why"][:40])
def test_letter_cases(case):
    assert read_letter(case["answer"], case["n_options"])[0] == case["expected"]


def test_a_letter_whose_bracket_the_cap_cut_off_is_read():
    assert [read_letter(f"The answer is ({tail}", 4)[0] for tail in ("C", "a", "Carbon")] == ["C", None, None]


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("The correct answer is:\n\n- C. a heron", "C"),
        ("The answer is:\n• (B)", "B"),
        ("The answer is -C", None),
        ("The answer is:\n- A heron", None),
        ("Now check each answer:\n- A. an owl\nIt hunts by night.\n- B. a wren", None),
        ("The correct answer is:\n\nA. an owl\nB. a wren\nC. a heron", None),
        ("The correct answer is:\n- Option A: an owl\n- Option B: a wren", None),
        ("Answer:\n(B) a wren\n(C) a heron", None),
        ("The answer is A.\nB. a wren is too small.", "A"),
        ("Answer:\nC. a heron\n\nA. is wrong, since owls do not wade.", "C"),
    ],
)
def test_a_letter_on_its_own_line_is_read_unless_it_heads_a_list_of_the_options(answer, letter):
    assert read_letter(answer, 4)[0] == letter


def test_math_cases(scorer):
    wrong = [
        one for one in cases("math") if math_verdict(scorer, one["gold"], one["answer"])["correct"] != one["expected"]
    ]
    assert wrong == []


@pytest.mark.parametrize("punkt", [False, True])
def test_ifeval_cases(punkt, request):
    chosen = [case for case in cases("ifeval") if bool(NEEDS_PUNKT & set(case["instruction_id_list"])) == punkt]
    items = [ifeval_item(case | {"key": 0}) for case in chosen]
    assert items
    with Scorer(items, request.getfixturevalue("data_dir") if punkt else None) as scorer:
        for item, case in zip(items, chosen, strict=True):
            passes = scorer.verdict(item, case["answer"])["ifeval"]
            assert {kind: passes[kind]["instructions"] for kind in passes} == case["expected"], case["why"]


def test_gpt4s_541_ifeval_verdicts(reference, data_dir):
    items = [ifeval_item(row) for row in SOURCES["ifeval"].rows(data_dir)]
    replies = read_rows(reference / "replies" / "ifeval_gpt4_original.jsonl")
    expected = {row.pop("key"): row for row in read_rows(reference / "cases" / "ifeval_gpt4_verdicts.jsonl")}
    with Scorer(items, data_dir) as scorer:
        answers = zip(items, (Splitter(False).split_text(row["response"]).answer for row in replies), strict=True)
        assert {item.key: scorer.verdict(item, answer)["ifeval"] for item, answer in answers} == expected
    assert len(expected) == 541


def test_the_last_complete_box_is_found_among_any_noise():
    rng = random.Random(0)

    def balanced(depth):
        parts = (f"{{{balanced(depth - 1)}}}" if depth and rng.random() < 0.4 else rng.choice(atoms) for _ in range(3))
        return "".join(parts)

    atoms = ["x", "\\{", "\\}", "\\\\", "\\frac", "7"]
    for _ in range(1000):
        before = "".join(rng.choices(["{", "}", "\\boxed{", "\\boxed{1}", "a "], k=8))
        after = "".join(rng.choices(["{", "\\boxed{", " b"], k=3))
        inside = balanced(3)
        assert last_box(f"{before}\\{rng.choice(['boxed', 'fbox'])}{{{inside}}}{after}") == inside


def test_a_letter_is_never_beyond_the_options_and_never_made_up():
    rng = random.Random(0)
    pieces = ["\\boxed{", "}", "The answer is ", "Answer: ", "(", ")", "$", "**", " ", "\n", "C", "H", "or", "\\text{"]
    texts = ["".join(rng.choices(pieces, k=7)) for _ in range(5000)]
    assert {read_letter(text, 4)[0] for text in texts} == {None, "C"}


WORST = {
    "open braces": "{" * 20000,
    "open boxes": "\\boxed{" * 5000,
    "nested boxes": "\\boxed{" * 3000 + "1" + "}" * 3000,
    "deep braces": "\\boxed{" + "{" * 3000 + "1" + "}" * 3001,
    "a tower": "\\boxed{9^{9^{9^9}}}",
    "a long line": "the answer is " * 7200,
    "brackets and stars": "[" * 50000 + "*" * 50000,
    "surrogates": "\\boxed{\ud800} \udfff\u2028\x00 text",
}


@pytest.mark.parametrize("name", WORST)
def test_the_worst_that_a_loop_writes_is_wrong_and_harms_nothing(name, scorer):
    rules = ["detectable_format:json_format", "detectable_content:number_placeholders", "change_case:english_capital"]
    request = ifeval_item(
        {"key": 0, "prompt": "", "instruction_id_list": rules, "kwargs": [{}, {"num_placeholders": 2}, {}]}
    )
    for item in (request, Item("mmlu_pro", "", "", gold="A", n_options=4), Item("math", "", "", gold="5")):
        verdict = scorer.verdict(item, WORST[name])
        assert json.loads(json.dumps(verdict))["correct"] is False
    assert verdict.get("timed_out") or name != "a tower"
    assert math_verdict(scorer, "5", f"{name} \\boxed{{10/2}}")["correct"]


def test_a_scorer_that_is_killed_is_started_again_and_not_scored_as_wrong(scorer):
    assert math_verdict(scorer, "2", "\\boxed{4/2}")["correct"]
    scorer._math._process.kill()
    assert math_verdict(scorer, "3", "\\boxed{6/2}")["correct"]
