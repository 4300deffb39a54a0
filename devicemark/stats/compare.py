"""Whether two runs really differ, paired on the items that both have."""

import numpy as np

from devicemark.core.result import Result
from devicemark.core.wording import words
from devicemark.stats import pairing
from devicemark.stats.causes import blind_to_loops, losses
from devicemark.stats.comparison import (
    CappedThoughts,
    CauseChange,
    Comparison,
    Levels,
    Line,
    McNemar,
    Side,
    TestLine,
)
from devicemark.stats.losses import FALSE_ALARMS, clear_changes, scored_tests
from devicemark.stats.notes import notes_on
from devicemark.stats.paired import mcnemar_p, resampled_differences
from devicemark.stats.pairing import Pairs
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.items import reply_hash
from devicemark.store.keyed_hashes import are_equal
from devicemark.support.data import text_hash


def paired_lines(a: RunFolder, b: RunFolder) -> tuple[dict[str, TestLine], Line | None]:
    """Each test's line, and the composite's where there is one."""
    return _lines(a.metrics.version, pairing.by_test(pairing.pair(a, b)))


def _lines(battery: str, by_test: dict[str, Pairs], among: int = 1) -> tuple[dict[str, TestLine], Line | None]:
    rng = np.random.default_rng(0)
    draws = {name: resampled_differences(*pairing.tallies(rows), rng) for name, rows in by_test.items()}
    terms = recompute.composite_terms(battery, list(by_test))
    is_clear, clear = clear_changes(scored_tests(by_test), terms[1] if terms else {}, FALSE_ALARMS / among)
    tests = {
        name: TestLine(**vars(_line(rows, *_scores(rows), draws[name].tolist(), clear[name])), flipped=_flipped(rows))
        for name, rows in by_test.items()
    }
    composite = None
    if terms:
        _, weights, constant = terms
        composite = _line(
            [pair for name in weights for pair in by_test[name]],
            constant + sum(weight * tests[name].a for name, weight in weights.items()),
            constant + sum(weight * tests[name].b for name, weight in weights.items()),
            np.sum([weight * draws[name] for name, weight in weights.items()], axis=0).tolist(),
            is_clear,
        )
    return tests, composite


def compare(a: RunFolder, b: RunFolder, *, among: int = 1) -> Comparison:
    """`among` runs are set against A at once, and share the chance of a false alarm."""
    pairs = pairing.pair(a, b)
    by_test = pairing.by_test(pairs)
    tests, composite = _lines(a.metrics.version, by_test, among)
    terms = recompute.composite_terms(a.metrics.version, list(tests))
    weights = terms[1] if terms else {}
    if a.path.resolve() == b.path.resolve() and a.results == b.results:
        # Only here is no difference certain.
        for line in filter(None, (composite, *tests.values())):
            line.ci = [0.0, 0.0]
    of_a, of_b = pairing.sides(pairs)
    loops_known = bool(all(row.loop_is_known for row in of_a + of_b))
    result = Comparison(
        a=_side(a, of_a),
        b=_side(b, of_b),
        battery=a.config.battery,
        n=len(pairs),
        tests=tests,
        composite=composite,
        identical_replies=_identical(pairs),
        both_answered=None if a.is_likelihood else _both_answered(by_test),
        capped_thoughts=_capped_thoughts(by_test, weights),
        verdict=composite.verdict if composite else "The suite has no overall figure here: see each test.",
        causes={} if a.is_likelihood else _causes(of_a, of_b, loops_known),
        other_system_prompt=any(_other_system(a, one, b, other) for one, other in pairs),
    )
    result.notes = notes_on(a, b, result, loops_known)
    return result


def _scores(pairs: Pairs) -> tuple[float, float]:
    one, other = pairing.tallies(pairs)
    return round(recompute.accuracy(one), 4), round(recompute.accuracy(other), 4)


def _levels(n: int, a: float, b: float) -> Levels:
    a, b = round(a, 4), round(b, 4)
    return Levels(n, a, b, difference=round(b - a, 4), retention=round(b / a, 4) if a > 0 else None)


def _flipped(pairs: Pairs) -> dict[str, list[str]]:
    return {
        "only_a": [one.key for one, other in pairs if one.correct and not other.correct],
        "only_b": [one.key for one, other in pairs if other.correct and not one.correct],
    }


def _line(pairs: Pairs, a: float, b: float, draws: list[float], is_clear: bool) -> Line:
    only_a, only_b = map(len, _flipped(pairs).values())
    levels, (low, high) = _levels(len(pairs), a, b), recompute.interval(draws)
    low, high = min(low, levels.difference), max(high, levels.difference)
    size = f"{100 * abs(b - a):.1f} points"
    direction = "better" if b > a else "worse"
    if all(one.tally == other.tally for one, other in pairs):
        verdict = "No clear difference: A and B score the same on every item."
    elif is_clear:
        verdict = f"B is {direction} than A by {size}, which is more than chance explains."
    elif low <= 0 <= high:
        verdict = f"No clear difference: B - A is between {100 * low:+.1f} and {100 * high:+.1f} points."
    else:
        verdict = f"B may be {direction} than A by {size}, but too few items flipped to be sure."
    mcnemar = McNemar(only_a, only_b, mcnemar_p(only_a, only_b))
    return Line(**vars(levels), ci=[low, high], mcnemar=mcnemar, verdict=verdict, is_clear=is_clear)


def _side(run: RunFolder, rows: list[Result]) -> Side:
    items = list(map(run.line, rows))
    counts = recompute.token_counts(items)
    return Side(
        name=run.name,
        model=run.config.model,
        thinking=run.config.thinking,
        deviations=list(map(words, run.deviations)),
        total_tokens=sum(counts) if counts else None,
        median_tokens=recompute.median_tokens(items),
        lost_to_thinking=sum(row.thought_unclosed for row in rows),
    )


def _causes(of_a: list[Result], of_b: list[Result], loops_known: bool) -> dict[str, CauseChange]:
    # Loops that only one side can tell would look like a change.
    a, b = (losses(rows if loops_known else list(map(blind_to_loops, rows))) for rows in (of_a, of_b))
    return {
        cause: CauseChange(a[cause].items, b[cause].items, round(a[cause].points - b[cause].points, 4)) for cause in a
    }


def _other_system(a: RunFolder, one: Result, b: RunFolder, other: Result) -> bool:
    first, second = _system_hash(a, one), _system_hash(b, other)
    return (
        are_equal(first, a.config.hash_key, second, b.config.hash_key) is False if first and second else first != second
    )


def _system_hash(run: RunFolder, row: Result) -> str | None:
    """Of the item's own system prompt, or else the run's."""
    for holder in (row, run.config):
        if holder.system or holder.system_sha256:
            return text_hash(holder.system) if holder.system else holder.system_sha256
    return None


def _identical(pairs: Pairs) -> int | None:
    hashes = [(reply_hash(one), reply_hash(other)) for one, other in pairs]
    return None if any(None in pair for pair in hashes) else sum(one == other for one, other in hashes)


def _both_answered(by_test: dict[str, Pairs]) -> Levels | None:
    kept = [[pair for pair in pairs if all(row.verdict.answered for row in pair)] for pairs in by_test.values()]
    scores = [_scores(pairs) for pairs in kept if pairs]
    if not scores:
        return None
    return _levels(sum(map(len, kept)), *(sum(side) / len(scores) for side in zip(*scores, strict=True)))


def _capped_thoughts(by_test: dict[str, Pairs], weights: dict[str, float]) -> CappedThoughts | None:
    def is_capped(pair: tuple[Result, Result]) -> bool:
        return any(row.thought_unclosed and row.capped is not False for row in pair)

    count = sum(is_capped(pair) for pairs in by_test.values() for pair in pairs)
    if not count:
        return None
    whole = rest = 0.0
    for name, weight in weights.items():
        a, b = _scores(by_test[name])
        _, level = _scores([(pair[0], pair[0]) if is_capped(pair) else pair for pair in by_test[name]])
        whole, rest = whole + weight * (b - a), rest + weight * (level - a)
    return CappedThoughts(count, difference=round(whole - rest, 4), difference_elsewhere=round(rest, 4))
