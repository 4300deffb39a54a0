"""Runs as rows of the board, in groups that may be ranked together."""

import json
from pathlib import Path

from devicemark.batteries.published import PER_CATEGORY, REPLICA_CATEGORIES, REPLICA_IDS
from devicemark.batteries.sampling import grouped
from devicemark.folder import recompute
from devicemark.folder.reader import RunFolder, battery_title, read_speed, standing
from devicemark.folder.summary import TEST_TITLES, composite_caution, whose_word
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import read_rows

REFERENCE_CREDIT = (
    "Published by DeviceMark (Daisuke Majima, devicemark.github.io) under CC-BY-4.0. Measured there, on its own "
    "battery and runtime, so these rows are not ranked with the ones above."
)
_REPLICA_CATEGORY = {
    str(key): REPLICA_CATEGORIES[nth // PER_CATEGORY]
    for nth, key in enumerate(json.loads(REPLICA_IDS.read_bytes())["mmlu_pro"])
}


def groups(runs: list[RunFolder]) -> list[Json]:
    """Runs share a table only if they had the same items under the same rules. Full runs come first."""
    standings = [standing(run) for run in runs]
    tables: dict[int, list[int]] = {}
    for index, own in enumerate(standings):
        first = next((other for other in tables if standings[other].shares_a_table_with(own)), index)
        tables.setdefault(first, []).append(index)
    found = []
    for first, indices in tables.items():
        rows = [_row(index, runs[index]) for index in indices]
        caution = " ".join(_cautions([runs[index] for index in indices]))
        found.append(_group(battery_title(runs[first]), "; ".join(runs[first].deviations), rows) | {"caution": caution})
    return sorted(found, key=lambda group: (bool(group["partial"]), group["title"] != "replica-v1", group["title"]))


def _cautions(runs: list[RunFolder]) -> list[str]:
    """Each is said once, with the runs that it concerns unless that is all of them."""
    concerned: dict[str, list[str]] = {}
    for run in runs:
        for caution in composite_caution(run) + standing(run).scoring_caution("The run"):
            concerned.setdefault(caution, []).append(run.name)
    said = [caution if len(names) == len(runs) else f"{some(names)}: {caution}" for caution, names in concerned.items()]
    if reported := [run.name for run in runs if whose_word(run)]:
        said.append(
            f"Scored from replies made elsewhere, on their owner's word for model and decoding: {some(reported)}."
        )
    return said


def _group(title: str, partial: str, rows: list[Json]) -> Json:
    rows.sort(key=lambda row: -(row["composite"] or {"value": 0})["value"])
    intervals = [row["composite"]["ci"] for row in rows if row["composite"]]
    ranks = [1 + sum(other[0] > own[1] for other in intervals) for own in intervals]
    for row, rank in zip(rows, ranks if not partial and len(ranks) == len(rows) else [], strict=False):
        row |= {"rank": rank, "tied": ranks.count(rank) > 1}
    tests = {name: TEST_TITLES.get(name, name) for row in rows for name in row["tests"]}
    return {"title": title, "partial": partial, "tests": tests, "rows": rows}


def _row(index: int, run: RunFolder) -> Json:
    scores = run.scores
    value, ci = ("score", "score_ci") if recompute.is_likelihood(run.items) else ("acc", "ci")
    return {
        "index": index,
        "name": run.name,
        "model": run.model,
        "thinking": run.thinking,
        "runtime": " ".join(
            str(run.setup[name]) for name in ("backend", "quantization", "dtype") if run.setup.get(name)
        ),
        "rank": None,
        "tied": False,
        "n": len(run.items),
        "composite": scores["composite"],
        "tests": {name: {"value": test[value], "ci": test[ci]} for name, test in scores["tests"].items()},
        "answered": _number(scores.get("answered_pct")),
        "median_tokens": _number(scores.get("median_tokens")),
        "frontier": _frontier(scores.get("time_frontier")),
        "speeds": [
            _speed(f"{entry.get('device')}, {entry.get('source')}", rate, entry.get("peak_memory_mb"))
            for entry in read_speed(run.path)
            if (rate := _number(entry.get("decode_tokens_per_second")))
        ],
        "categories": {
            name: [round(recompute.accuracy([recompute.tally(row) for row in rows]), 4), len(rows)]
            for name, rows in grouped(run.items, _category).items()
        },
    }


def _category(row: Json) -> str:
    """The reference format has no `group`, but an item's rules or key tell it."""
    test, facets = row["test"], row.get("facets") or {}
    group = row.get("group") or facets.get("topic") or next(reversed(facets.values()), "")
    if not group and test == "ifeval":
        group = str(row["rules"][0]["id"]).partition(":")[0]
    elif not group and test == "math" and row["key"].count("/") == 2:
        group = row["key"].split("/")[1].title().replace("_And_", " & ")
    elif "group" not in row and test == "mmlu_pro":
        group = _REPLICA_CATEGORY.get(row["key"], "")
    return f"{TEST_TITLES.get(test, test)}: {str(group).replace('_', ' ') or 'all'}"


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) and abs(value) < 1e12 else None


def _frontier(curve: object) -> list[list[float]]:
    points = zip(curve.get("b", ()), curve.get("acc", ()), strict=False) if isinstance(curve, dict) else ()
    return [[budget, share] for budget, share in points if _number(budget) and _number(share) is not None]


def _speed(device: str, rate: float, memory: object) -> Json:
    return {"device": device, "decode": rate, "memory": _number(memory)}


def reference_group(path: Path) -> Json:
    rows = []
    for place, entry in read_rows(path):
        try:
            rows.append(_reference_row(entry))
        except (LookupError, TypeError, ValueError) as error:
            raise DevicemarkError(
                f"{place}: not a row of DeviceMark's board ({error}). Give --reference its site/board.json."
            ) from error
    return _group("DeviceMark's published board", "", rows) | {"credit": REFERENCE_CREDIT}


def _reference_row(entry: Json) -> Json:
    def figure(value: float, ci: list[float]) -> Json:
        return {"value": float(value), "ci": [float(ci[0]), float(ci[1])]}

    quality, phone = entry["quality"], _number(entry.get("iphone_tok_s"))
    names = {
        "ifeval": ("ifeval_mean4", "ifeval_ci"),
        "mmlu_pro": ("mmlu_acc", "mmlu_ci"),
        "math": ("math_acc", "math_ci"),
    }
    return {
        **dict.fromkeys(("index", "rank", "n", "answered", "thinking")),
        **dict.fromkeys(("name", "model"), str(entry["model"])),
        "runtime": str(entry.get("quant") or ""),
        "tied": False,
        "composite": figure(entry["composite"]["value"], entry["composite"]["ci"]),
        "tests": {test: figure(quality[value], quality[ci]) for test, (value, ci) in names.items()},
        "median_tokens": _number(quality.get("gen_tokens_median")),
        "frontier": _frontier(quality.get("time_frontier")),
        "speeds": [_speed("iPhone, reported", phone, entry.get("mem_mb"))] if phone else [],
        "categories": {},
    }
