"""Whether two runs really differ, paired on the items that both have."""

import numpy as np

from devicemark.analysis.paired import mcnemar_p, resampled_differences
from devicemark.folder import recompute
from devicemark.folder.reader import RunFolder, standing
from devicemark.folder.rows import lost_to_thinking, prompt_hash, reply_hash
from devicemark.folder.summary import TEST_TITLES, percent, whose_word
from devicemark.records import label, row_id
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, counted, some

Pairs = list[tuple[Json, Json]]


def compare(a: RunFolder, b: RunFolder) -> Json:
    pairs = _pair(a, b)
    by_test: dict[str, Pairs] = {}
    for pair in pairs:
        by_test.setdefault(pair[0]["test"], []).append(pair)
    rng = np.random.default_rng(0)
    draws = {name: resampled_differences(*_tallies(rows), rng) for name, rows in by_test.items()}
    tests = {name: _line(rows, *_scores(rows), draws[name].tolist()) for name, rows in by_test.items()}
    for name, rows in by_test.items():
        tests[name]["flipped"] = {
            "only_a": [one["key"] for one, other in rows if one["correct"] and not other["correct"]],
            "only_b": [one["key"] for one, other in rows if other["correct"] and not one["correct"]],
        }
    composite, weights = None, dict[str, float]()
    if terms := recompute.composite_terms(a.scores["version"], list(tests)):
        _, weights, constant = terms
        sides = (constant + sum(weight * tests[name][side] for name, weight in weights.items()) for side in "ab")
        summed = np.sum([weight * draws[name] for name, weight in weights.items()], axis=0)
        composite = _line(
            [pair for name in weights for pair in by_test[name]], next(sides), next(sides), summed.tolist()
        )
    result = {
        "a": _side(a, [one for one, _ in pairs]),
        "b": _side(b, [other for _, other in pairs]),
        "battery": a.battery,
        "n": len(pairs),
        "tests": tests,
        "composite": composite,
        "identical_replies": _identical(pairs),
        "both_answered": None if recompute.is_likelihood(a.items) else _both_answered(by_test),
        "capped_thoughts": _capped_thoughts(by_test, weights),
        "verdict": composite["verdict"] if composite else "The suite has no overall figure here: see each test.",
    }
    return result | {"notes": _notes(a, b, result) + _interval_caution(tests)}


def _interval_caution(tests: Json) -> list[str]:
    """Resampling a handful of items hides most of their uncertainty, and resampling equal ones hides all of it."""
    name = min(tests, key=lambda name: tests[name]["n"])
    if tests[name]["n"] < recompute.FEWEST_TO_RESAMPLE:
        few = f"{counted(tests[name]['n'], 'item')} in {TEST_TITLES.get(name, name)}"
        return [f"With only {few}, an interval that includes that test is too narrow to trust."]
    if flat := [TEST_TITLES.get(name, name) for name, test in tests.items() if test["ci"][0] == test["ci"][1]]:
        return [f"In {some(flat)} every item changed alike or not at all, so its interval is too narrow to trust."]
    return []


def _pair(a: RunFolder, b: RunFolder) -> Pairs:
    if standing(a).battery != standing(b).battery:
        raise DevicemarkError(
            f"These are runs of different batteries ({a.scores['version']} and {b.scores['version']}), so their "
            "items cannot be paired. Run both on one battery."
        )
    first, second = ({row_id(row): row for row in run.items} for run in (a, b))
    if len(first) < len(a.items) or len(second) < len(b.items):
        raise DevicemarkError("One of the runs repeats an item. `devicemark verify` names it.")
    pairs = [(row, second[key]) for key, row in first.items() if key in second]
    if not pairs:
        raise DevicemarkError("The runs have no item in common. Give both the same --limit, or none.")
    if changed := [
        label(row_id(one)) for one, other in pairs if len({prompt_hash(one), prompt_hash(other)} - {None}) > 1
    ]:
        raise DevicemarkError(
            f"The runs' batteries differ in the prompts of {some(changed)}. `devicemark verify` says which is wrong."
        )
    return pairs


def _tallies(pairs: Pairs) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    return [recompute.tally(one) for one, _ in pairs], [recompute.tally(other) for _, other in pairs]


def _scores(pairs: Pairs) -> tuple[float, float]:
    one, other = _tallies(pairs)
    return round(recompute.accuracy(one), 4), round(recompute.accuracy(other), 4)


def _levels(a: float, b: float) -> Json:
    a, b = round(a, 4), round(b, 4)
    return {"a": a, "b": b, "difference": round(b - a, 4), "retention": round(b / a, 4) if a > 0 else None}


def _line(pairs: Pairs, a: float, b: float, draws: list[float]) -> Json:
    only_a = sum(one["correct"] and not other["correct"] for one, other in pairs)
    only_b = sum(other["correct"] and not one["correct"] for one, other in pairs)
    (low, high), p = recompute.interval(draws), mcnemar_p(only_a, only_b)
    size = f"{100 * abs(b - a):.1f} points"
    direction = "better" if b > a else "worse"
    tallies_a, tallies_b = _tallies(pairs)
    if tallies_a == tallies_b:
        verdict = "No clear difference: A and B score the same on every item."
    elif low <= 0 <= high:
        verdict = f"No clear difference: B - A is between {100 * low:+.1f} and {100 * high:+.1f} points."
    elif p < 0.05:
        verdict = f"B is {direction} than A by {size}, which is more than chance explains."
    else:
        verdict = f"B may be {direction} than A by {size}, but too few items flipped to be sure."
    mcnemar = {"only_a": only_a, "only_b": only_b, "p": p}
    return {"n": len(pairs), **_levels(a, b), "ci": [low, high], "mcnemar": mcnemar, "verdict": verdict}


def _side(run: RunFolder, rows: list[Json]) -> Json:
    counts = recompute.token_counts(rows)
    return {
        "name": run.name,
        "model": run.model,
        "thinking": run.thinking,
        "deviations": run.deviations,
        "total_tokens": sum(counts) if counts else None,
        "median_tokens": recompute.median_tokens(rows),
        "lost_to_thinking": sum(map(lost_to_thinking, rows)),
    }


def _identical(pairs: Pairs) -> int | None:
    hashes = [(reply_hash(one), reply_hash(other)) for one, other in pairs]
    return None if any(None in pair for pair in hashes) else sum(one == other for one, other in hashes)


def _both_answered(by_test: dict[str, Pairs]) -> Json | None:
    kept = [[pair for pair in pairs if all(row["answered"] for row in pair)] for pairs in by_test.values()]
    scores = [_scores(pairs) for pairs in kept if pairs]
    if not scores:
        return None
    return {"n": sum(map(len, kept)), **_levels(*(sum(side) / len(scores) for side in zip(*scores, strict=True)))}


def _capped_thoughts(by_test: dict[str, Pairs], weights: dict[str, float]) -> Json | None:
    """The composite's change, split between the items on which a thought hit the cap and all the others."""

    def is_capped(pair: tuple[Json, Json]) -> bool:
        return any(lost_to_thinking(row) and row.get("capped") is not False for row in pair)

    count = sum(is_capped(pair) for pairs in by_test.values() for pair in pairs)
    if not count:
        return None
    whole = rest = 0.0
    for name, weight in weights.items():
        a, b = _scores(by_test[name])
        _, level = _scores([(pair[0], pair[0]) if is_capped(pair) else pair for pair in by_test[name]])
        whole, rest = whole + weight * (b - a), rest + weight * (level - a)
    return {"n": count, "difference": round(whole - rest, 4), "difference_elsewhere": round(rest, 4)}


def _notes(a: RunFolder, b: RunFolder, result: Json) -> list[str]:
    notes = [
        f"{side} is a partial run: {'; '.join(run.deviations)}." for side, run in (("A", a), ("B", b)) if run.deviations
    ]
    for side, run in (("A", a), ("B", b)):
        notes += standing(run).scoring_caution(side) + whose_word(run)
    if result["n"] < max(len(a.items), len(b.items)):
        notes.append(f"Only the {result['n']} shared items are used: A has {len(a.items)} and B has {len(b.items)}.")
    if result["identical_replies"] is not None:
        notes.append(f"{result['identical_replies']} of {result['n']} replies are identical.")
    if (both := result["both_answered"]) and both["retention"] is not None:
        answered = counted(both["n"], "item")
        notes.append(f"On the {answered} that both answered, B's retention is {percent(both['retention'])}.")
    spent = result["a"]["total_tokens"], result["b"]["total_tokens"]
    if all(spent):
        notes.append(
            f"Tokens: A spent {spent[0]:,} and B {spent[1]:,}, which is {spent[1] / spent[0]:.1f} times as many."
        )
    if capped := result["capped_thoughts"]:
        notes.append(
            f"On {counted(capped['n'], 'item')} a thought hit the cap. That makes {100 * capped['difference']:+.1f} "
            f"points of the change, and the other items {100 * capped['difference_elsewhere']:+.1f}."
        )
    return notes
