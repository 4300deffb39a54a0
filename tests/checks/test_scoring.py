import random
import re

import pytest
from support.commands import CASES, cases, read_rows

from devicemark.batteries.sources import SOURCES
from devicemark.chat.split import Splitter
from devicemark.checks.boxes import last_box
from devicemark.checks.ifeval_arguments import NEEDS_PUNKT
from devicemark.checks.letters import read_letter
from devicemark.core.messages import conversation
from devicemark.tasks.ifeval import IfevalItem
from devicemark.tasks.math import MathItem
from devicemark.tasks.scorer import Scorer

ONCE_MISGRADED = read_rows(CASES / "misgraded.jsonl")


def all_cases(kind):
    return cases(kind) + [case for case in ONCE_MISGRADED if case["kind"] == kind]


@pytest.fixture(scope="module")
def scorer():
    with Scorer([]) as scorer:
        yield scorer


def math_verdict(scorer, gold, answer):
    return scorer.verdict(MathItem("math", "", conversation(""), gold=gold), answer).as_json()


@pytest.mark.parametrize("case", all_cases("mmlu_pro"), ids=lambda case: case["why"][:40])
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
        case
        for case in all_cases("math")
        if math_verdict(scorer, case["gold"], case["answer"])["correct"] != case["expected"]
    ]
    assert wrong == []


def test_each_math_500_gold_equals_its_respellings_and_not_its_neighbours(scorer, data_dir):
    wrong = []
    for gold in sorted({row["answer"] for row in SOURCES["math"].rows(data_dir)}):
        in_unicode = gold.replace("-", "−").replace("\\pi", "π").replace("^\\circ", "°").replace("\\infty", "∞")
        right = {f"{gold}.", f"\\mathbf{{{gold}}}", in_unicode, gold.replace("\\frac", "\\dfrac").replace(", ", ",")}
        one_digit_off = re.sub(r"\d", lambda digit: str(int(digit[0]) % 9 + 1), gold, count=1)
        neighbours = {one_digit_off, gold if re.search(r"\b0$", gold) else f"{gold}t"} - {gold}
        for box in right | neighbours:
            if math_verdict(scorer, gold, f"\\boxed{{{box}}}")["correct"] != (box in right):
                wrong.append((gold, box))
    assert wrong == []


def test_the_references_readings_stay_at_hand(scorer):
    for gold, box, theirs in [("2", "2t", True), ("52_8", "52_9", True), ("12\\pi", "12pi", False)]:
        item, answer = MathItem("math", "", conversation(""), gold=gold), f"\\boxed{{{box}}}"
        assert item.right_without_guards(answer, scorer.workers) is theirs
        assert scorer.verdict(item, answer).as_json()["correct"] is not theirs
    for listed in ("Answer:\nA. an owl\nB. a wren", "Answer: A. 12 or D. 13", "\\boxed{A. owl, B. wren}"):
        assert [read_letter(listed, 4, first_of_a_list=first)[0] for first in (False, True)] == [None, "A"]


@pytest.mark.parametrize("punkt", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ifeval_cases(punkt, request):
    chosen = [case for case in cases("ifeval") if bool(NEEDS_PUNKT & set(case["instruction_id_list"])) == punkt]
    items = [IfevalItem.published(case | {"key": 0}) for case in chosen]
    assert items
    with Scorer(items, request.getfixturevalue("data_dir") if punkt else None) as scorer:
        for item, case in zip(items, chosen, strict=True):
            passes = scorer.verdict(item, case["answer"]).as_json()["ifeval"]
            assert {kind: passes[kind]["instructions"] for kind in passes} == case["expected"], case["why"]


def test_gpt4s_541_ifeval_verdicts(reference, data_dir):
    items = [IfevalItem.published(row) for row in SOURCES["ifeval"].rows(data_dir)]
    replies = read_rows(reference / "replies" / "ifeval_gpt4_original.jsonl")
    expected = {row.pop("key"): row for row in read_rows(reference / "cases" / "ifeval_gpt4_verdicts.jsonl")}
    with Scorer(items, data_dir) as scorer:
        answers = zip(items, (Splitter(False).split_text(row["response"]).answer for row in replies), strict=True)
        assert {item.key: scorer.verdict(item, answer).as_json()["ifeval"] for item, answer in answers} == expected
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
