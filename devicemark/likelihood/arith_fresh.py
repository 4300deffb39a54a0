"""Generated arithmetic in the design of ArithMark 2.0. It is not ArithMark, and shares no item with it on purpose.

Four nearby values are drawn first, and only then which of them is right. So the options alone tell nothing.
"""

import operator
from collections import defaultdict
from random import Random

from devicemark.likelihood.option_files import make_question
from devicemark.likelihood.question import Question

# Topic, number of operators, and items.
DESIGN = (
    ("addition", 1, 538),
    ("subtraction", 1, 438),
    ("multiplication", 1, 144),
    ("division", 1, 130),
    ("mixed", 2, 395),
    ("parentheses", 2, 355),
    ("mixed", 3, 242),
    ("parentheses", 3, 258),
)
_SIGNS = {"addition": "+", "subtraction": "-", "multiplication": "*", "division": "/"}
_APPLY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_POOL, _NEIGHBOURS, _LARGEST = 6000, 12, 400


def arith_fresh(seed: int) -> list[Question]:
    rng = Random(f"arith-fresh-v1:{seed}")
    labels = list(range(4)) * (sum(count for *_, count in DESIGN) // 4)
    rng.shuffle(labels)
    questions: list[Question] = []
    for topic, operators, count in DESIGN:
        pool = _expressions_by_value(rng, topic, operators)
        for _ in range(count):
            label, options = labels[len(questions)], _nearby_values(rng, pool)
            context, endings = f"{pool[options[label]].pop()} =", [f" {value}" for value in options]
            facets = {"operator_count": str(operators), "topic": topic}
            questions.append(make_question("arith_fresh", len(questions), context, endings, label, **facets))
    return questions


def _nearby_values(rng: Random, pool: dict[int, list[str]]) -> list[int]:
    values = sorted(value for value, unused in pool.items() if unused)
    centre = rng.choices(range(len(values)), [len(pool[value]) for value in values])[0]
    first = max(0, min(centre - _NEIGHBOURS // 2, len(values) - _NEIGHBOURS))
    return rng.sample(values[first : first + _NEIGHBOURS], 4)


def _expressions_by_value(rng: Random, topic: str, operators: int) -> dict[int, list[str]]:
    found: dict[str, int] = {}
    for _ in range(_POOL):
        text, value = _single(rng, _SIGNS[topic]) if operators == 1 else _compound(rng, operators, topic)
        if value is not None and 0 <= value <= _LARGEST:
            found[text] = value
    pool = defaultdict(list)
    for text, value in found.items():
        pool[value].append(text)
    return pool


def _single(rng: Random, sign: str) -> tuple[str, int | None]:
    most = 99 if sign in "+-" else 20
    left, right = rng.randint(2, most), rng.randint(2, most)
    left *= right if sign == "/" else 1
    return f"{left} {sign} {right}", _APPLY[sign](left, right)


def _compound(rng: Random, operators: int, topic: str) -> tuple[str, int | None]:
    """The value is None where a step would be negative or a fraction, or where one operator is only repeated."""
    numbers, bracketed = [rng.randint(2, 20) for _ in range(operators + 1)], topic == "parentheses"
    signs = rng.choices("+-*/", k=operators)
    words, inner = [str(number) for number in numbers], rng.randrange(operators)
    if bracketed:
        words[inner], words[inner + 1] = f"({words[inner]}", f"{words[inner + 1]})"
    text = words[0] + "".join(f" {sign} {word}" for sign, word in zip(signs, words[1:], strict=True))
    if len(set(signs)) == 1:
        return text, None
    while signs:
        first = bracketed and len(signs) == operators
        at = inner if first else next((at for at, sign in enumerate(signs) if sign in "*/"), 0)
        sign, (left, right) = signs.pop(at), numbers[at : at + 2]
        if (sign == "/" and (right == 0 or left % right)) or (sign == "-" and left < right):
            return text, None
        numbers[at : at + 2] = [_APPLY[sign](left, right)]
    return text, numbers[0]
