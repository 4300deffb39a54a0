"""Files of contexts and endings: ArithMark, Base Bench, and a user's own."""

import math
from dataclasses import replace
from pathlib import Path

from devicemark.batteries.sources import Source
from devicemark.inputs.fields import Fields
from devicemark.inputs.rows import read_json_rows
from devicemark.inputs.table import check_size
from devicemark.likelihood.question import Question
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError

ARITHMARK_TOKENS = 1024
_SEE_CARD = "as its card states"
SOURCES = {
    "arithmark_2": Source(
        "AxiomicLabs/ArithMark-2.0",
        "arithmark_2.0.jsonl",
        "5bd986c7305dcccec88432d630aae1ac9280a71f",
        _SEE_CARD,
        "c245b4e50e603b32814d4f489f64934f9eeb4488ae29f744d906c8e3f326ebcd",
    ),
    "arithmark_3": Source(
        "AxiomicLabs/Arithmark-3.0",
        "arithmark-3.jsonl",
        "6f6e59dd9b7e2c63455f7af7f838f9ecc3d0a746",
        _SEE_CARD,
        "bf8ab1a5193d52cdf0e05ff0b3ca226bdfcf416cb6e75562dcbe72e7e4559435",
    ),
    "base_bench": Source(
        "BananaMind/BananaMind-Base-Bench-1.1",
        "data/test.jsonl",
        "d4aade51312889e8580963e1ce960c6eaef1a450",
        _SEE_CARD,
        "2f563bb46df778ca494fa20f994a8d3045d4c51fbbffeee433764e2813abea21",
    ),
}
# Each breakdown, and the fields that may hold it, in the row or in its `metadata`.
_FACETS = {
    "operator_count": ("operator_count",),
    "difficulty": ("difficulty",),
    "topic": ("topic", "activity_label"),
    "category": ("category", "category_name", "category_id", "domain"),
}


def read_published(test: str, data_dir: Path | None) -> list[Question]:
    questions = read_questions(test, SOURCES[test].locate(data_dir))
    rules: Json = {} if test == "base_bench" else {"most_tokens": ARITHMARK_TOKENS}
    if test != "arithmark_2":
        rules |= {"metric": "acc_norm", "norm": "tokens"}
    return [replace(question, **rules) for question in questions]


def read_questions(test: str, path: Path) -> list[Question]:
    rows = read_json_rows(path)
    # Each ending is a sequence to score, and counts as a cell.
    lists = (value for row in rows for _, value in row.items() if isinstance(value, list))
    check_size(path, len(rows), sum(map(len, lists)))
    questions = [_question(test, index, row) for index, row in enumerate(rows)]
    if not questions:
        raise DevicemarkError(f"{path} holds no items. Write one JSON object a line, with ctx, endings and label.")
    return questions


def make_question(test: str, key: int, context: str, endings: list[str], label: int, **facets: str) -> Question:
    doc_hash, chars = json_hash([context, endings, label]), tuple(map(len, endings))
    return Question(test, str(key), doc_hash, (context,), tuple(endings), label, chars=chars, facets=facets)


def _question(test: str, index: int, fields: Fields) -> Question:
    names = ("context", "continuations") if test == "base_bench" else ("ctx", "endings")
    context, endings = fields.text(names[0]), fields.list_of(names[1], str, "two or more strings")
    if len(endings) < 2 or not all(endings):
        raise fields.error(f"`{names[1]}` needs two or more endings, none of them empty. Correct it.")
    label = fields.optional_count("label")
    if label is None or label >= len(endings):
        raise fields.error(f"`label` must be the right ending's position, from 0 to {len(endings) - 1}. Correct it.")
    metadata = fields.get("metadata")
    holders = (fields, Fields(fields.place, metadata if isinstance(metadata, dict) else {}))
    facets = {}
    for facet, candidates in _FACETS.items():
        values = (holder.get(name) for holder in holders for name in candidates)
        if (value := next((value for value in values if isinstance(value, str | int)), None)) is not None:
            facets[facet] = str(value)
    question = make_question(test, index, context, endings, label, **facets)
    if test != "base_bench":
        return question
    weight = _number(fields, "category_weight") * _number(fields, "difficulty_weight")
    return replace(question, extra={"weight": weight, "item_elo": _number(fields, "item_elo")})


def _number(fields: Fields, name: str) -> float:
    value = fields.get(name)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise fields.error(f"`{name}` must be a number. Add or correct it.")
    return float(value)
