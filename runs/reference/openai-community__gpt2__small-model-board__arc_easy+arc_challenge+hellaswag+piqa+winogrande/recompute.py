#!/usr/bin/env python3
"""Compute this folder's scores.json again from items.jsonl, and say whether the two agree.

    python recompute.py [FOLDER]

Needs Python 3.9 or later and nothing else. Exit 0: they agree. 1: they differ. 2: the folder is unreadable.
devicemark computes its own figures with this same file.
"""

import sys

# Python looks for modules beside a script first, and nothing in a stranger's folder may run. Even `__future__` could be
# such a module, so it is not used.
if __name__ == "__main__" and not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
    del sys.path[0]

import json
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import Any, Optional

Json = dict[str, Any]

Z = 1.959963984540054
ROUNDS, LOW, HIGH = 2000, 49, 1950
FEWEST_TO_RESAMPLE, AGREEING_ITEMS = 10, 4
BUDGETS = [128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096]
FRONTIER_TESTS = ["mmlu_pro", "math"]
IFEVAL_PARTS = ["prompt_strict", "inst_strict", "prompt_loose", "inst_loose"]
HEADLINES = ["n", "acc", "acc_norm", "acc_per_prompt", "metric", "score", "score_ci"]
AVG5 = ["arc_easy", "arc_challenge", "hellaswag", "piqa", "winogrande"]
# The Intelligence Index: each benchmark's weight and its chance level.
INDEX = {
    "hellaswag": (1.0, 0.25),
    "arc_easy": (0.5, 0.25),
    "arc_challenge": (0.5, 0.25),
    "piqa": (1.0, 0.5),
    "arithmark_3": (0.65, 0.25),
}


def wilson(share: float, n: float) -> list[float]:
    centre = share + Z * Z / (2 * n)
    spread = Z * math.sqrt(share * (1 - share) / n + Z * Z / (4 * n * n))
    return [round(min(1.0, max(0.0, (centre + side * spread) / (1 + Z * Z / n))), 4) for side in (-1, 1)]


def interval(draws: list[float], places: int = 4) -> list[float]:
    ordered = sorted(draws)
    return [round(ordered[LOW], places), round(ordered[HIGH], places)]


def by_test(items: list[Json]) -> dict[str, list[Json]]:
    tests: dict[str, list[Json]] = {}
    for item in items:
        tests.setdefault(item["test"], []).append(item)
    return tests


def by_item(rows: list[Json]) -> list[list[Json]]:
    """Each item's rows. Only a sampled run has several."""
    if "sample" not in rows[0]:
        return [[row] for row in rows]
    items: dict[tuple[str, str], list[Json]] = {}
    for row in rows:
        items.setdefault((row["test"], row["key"]), []).append(row)
    return list(items.values())


def is_likelihood(items: list[Json]) -> bool:
    return "metric" in items[0]


def compute(items: list[Json], version: str, cap: Optional[int]) -> Json:
    figures = likelihood_figures(items, version) if is_likelihood(items) else chat_figures(items, version, cap)
    n = len(by_item(items))
    return {"version": version, "n": n, **({"samples": len(items) // n} if len(items) > n else {}), **figures}


# Chat batteries


def tally(item: Json) -> tuple[int, ...]:
    """An item's four IFEval counts and its number of instructions. Any other item is one instruction."""
    if item["test"] != "ifeval":
        return (*[int(item["correct"])] * 4, 1)
    strict, loose = item["ifeval"]["strict"], item["ifeval"]["loose"]
    counts = strict["prompt"], sum(strict["instructions"]), loose["prompt"], sum(loose["instructions"])
    return (*map(int, counts), len(strict["instructions"]))


def parts(tallies: Sequence[tuple[float, ...]]) -> list[float]:
    return shares(list(map(sum, zip(*tallies))), len(tallies))


def shares(sums: Sequence[float], n: int) -> list[float]:
    prompt_strict, inst_strict, prompt_loose, inst_loose, instructions = sums
    return [prompt_strict / n, inst_strict / instructions, prompt_loose / n, inst_loose / instructions]


def accuracy(tallies: Sequence[tuple[float, ...]]) -> float:
    return math.fsum(parts(tallies)) / 4


def effective_n(items: Sequence[Sequence[tuple[float, ...]]]) -> float:
    """For Wilson's interval, from the tallies of each item's samples: their number over Kish's design effect.

    It is the number of items where the samples of each agree, and never more than the number of samples.
    """
    n, scores = len(items), [[accuracy([one]) for one in samples] for samples in items]
    every = [score for samples in scores for score in samples]
    if len(every) == n or len(set(every)) == 1:
        return n
    between = statistics.pvariance(list(map(statistics.fmean, scores))) / statistics.pvariance(every)
    # A few items estimate that share badly, so it is drawn towards 1.
    return min(len(every), n * (n + AGREEING_ITEMS) / (n * between + AGREEING_ITEMS))


def replied(items: list[Json]) -> list[Json]:
    """An item whose reply is missing counts as wrong, and has no part in the figures on tokens."""
    return [item for item in items if not item.get("missing")]


def token_counts(items: list[Json]) -> Optional[list[int]]:
    counts = [item.get("generated_tokens") for item in replied(items)]
    return None if None in counts else [count or 0 for count in counts]


def median_tokens(items: list[Json]) -> Optional[float]:
    counts = token_counts(items)
    return float(statistics.median(counts)) if counts else None


def chat_test(items: list[Json], version: str, cap: Optional[int]) -> Json:
    n, tallies, counts = len(items), [tally(item) for item in items], token_counts(items)
    answered = sum(item["answered"] for item in items)
    capped = [item.get("capped") for item in replied(items)]
    figures: Json = {
        "n": len(by_item(items)),
        "acc": round(accuracy(tallies), 4),
        "ci": wilson(accuracy(tallies), effective_n([list(map(tally, rows)) for rows in by_item(items)])),
        "answered": answered,
        "answered_pct": round(answered / n, 4),
        "median_tokens": median_tokens(items),
        "capped_count": None if None in capped else capped.count(True),
        "max_tokens": cap if counts else None,
        "mean_generated_tokens": round(sum(counts) / len(counts), 2) if counts else None,
        "total_generated_tokens": sum(counts) if counts else None,
    }
    if items[0]["test"] != "ifeval":
        right = sum(item["correct"] for item in items)
        return {**figures, "acc_answered": round(right / answered, 4) if answered else None}
    figures["parts"] = {name: round(part, 4) for name, part in zip(IFEVAL_PARTS, parts(tallies))}
    if version.startswith("devicemark-v0"):
        figures["acc_per_prompt"] = round(math.fsum(accuracy([one]) for one in tallies) / n, 4)
    return figures


def time_frontier(items: list[Json]) -> Optional[Json]:
    solved = [item for item in items if item["test"] in FRONTIER_TESTS]
    if not token_counts(solved):
        return None
    right = [item["generated_tokens"] for item in solved if item["correct"]]
    return {"b": BUDGETS, "acc": [round(sum(used <= b for used in right) / len(solved), 4) for b in BUDGETS]}


def resampled_accuracies(rows: list[Json], rng: random.Random) -> Iterator[float]:
    """Each is the accuracy of `[rng.choice(items) for _ in items]`, with the same draws in half the time.

    An item is drawn with all its samples.
    """
    # An item's five counts lie 32 bits apart in one number, so that one sum adds up all five.
    packed = [sum(count << 32 * at for row in item for at, count in enumerate(tally(row))) for item in by_item(rows)]
    n = len(packed)
    picks = filter(n.__gt__, map(rng.getrandbits, repeat(n.bit_length())))
    while True:
        total = sum(map(packed.__getitem__, islice(picks, n)))
        yield math.fsum(shares([total >> 32 * place & 0xFFFFFFFF for place in range(5)], len(rows))) / 4


def chat_figures(items: list[Json], version: str, cap: Optional[int]) -> Json:
    tests = {name: chat_test(rows, version, cap) for name, rows in by_test(items).items()}
    rng = random.Random(0)
    resampled = [resampled_accuracies(rows, rng) for rows in by_test(items).values()]
    draws = [math.fsum(map(next, resampled)) / len(resampled) for _ in range(ROUNDS)]
    value = math.fsum(test["acc"] for test in tests.values()) / len(tests)
    return {
        "composite": {"value": round(value, 4), "ci": interval(draws)},
        "tests": tests,
        "answered_pct": round(sum(item["answered"] for item in items) / len(items), 4),
        "median_tokens": median_tokens(items),
        "time_frontier": time_frontier(items),
    }


# Likelihood suites


def pick(item: Json, metric: str) -> int:
    """The likeliest option, the first on a tie. `acc_norm` divides by the length that the item's `norm` names."""
    scores = item["loglikelihoods"]
    if metric == "acc_norm":
        scores = [score / length if length else -math.inf for score, length in zip(scores, item[item["norm"]])]
    return int(scores.index(max(scores)))


def is_right(item: Json, metric: str) -> bool:
    return bool(pick(item, metric) == item["label"] if "loglikelihoods" in item else item["correct"])


def elo(results: list[tuple[float, float, bool]]) -> float:
    """The rating that explains (weight, item rating, right) results, beside four drawn games at 1000."""
    games = [(weight, rating, float(right)) for weight, rating, right in results] + [(4.0, 1000.0, 0.5)]
    low, high = -20000.0, 20000.0
    for _ in range(60):
        middle = (low + high) / 2
        surplus = sum(weight * (won - 1 / (1 + 10 ** ((rating - middle) / 400))) for weight, rating, won in games)
        low, high = (middle, high) if surplus > 0 else (low, middle)
    return low


def accuracies(items: list[Json]) -> Json:
    n, metric = len(items), items[0]["metric"]
    figures: Json = {"n": n}
    for suffix in ["", "_norm"] if items[0].get("norm") else [""]:
        right = sum(is_right(item, "acc" + suffix) for item in items)
        figures.update({"correct" + suffix: right, "acc" + suffix: round(right / n, 4)})
        figures["ci" + suffix] = wilson(right / n, n)
    suffix = "_norm" if metric == "acc_norm" else ""
    figures.update(score=figures["acc" + suffix], score_ci=figures["ci" + suffix])
    if "item_elo" in items[0]:
        results = [(item["weight"], item["item_elo"], is_right(item, metric)) for item in items]
        weighted = sum(weight * right for weight, _, right in results) / sum(item["weight"] for item in items)
        figures.update(weighted_acc=round(weighted, 4), elo=round(elo(results), 1))
    return figures


def likelihood_test(items: list[Json]) -> Json:
    figures = {"metric": items[0]["metric"], **accuracies(items), "truncated": sum(i["truncated"] for i in items)}
    if "loglikelihoods" in items[0]:
        chance = math.fsum(1 / len(item["loglikelihoods"]) for item in items) / len(items)
        majority = max(Counter(item["label"] for item in items).values()) / len(items)
        figures["floor"] = {"chance": round(chance, 4), "majority": round(majority, 4)}
    facets: dict[str, dict[str, list[Json]]] = {}
    for item in items:
        for facet, value in item["facets"].items():
            facets.setdefault(facet, {}).setdefault(value, []).append(item)
    figures["by"] = {facet: {v: accuracies(rows[v]) for v in sorted(rows)} for facet, rows in facets.items()}
    return figures


def composite_terms(version: str, tests: list[str]) -> Optional[tuple[str, dict[str, float], float]]:
    """A suite's headline as its name, each test's weight and a constant. None where a test that it needs is absent."""
    if version.startswith("small-model-board"):
        name, weights, constant = "avg5", dict.fromkeys(AVG5, 0.2), 0.0
    elif version.startswith("open-slm"):
        total = sum(weight for weight, _ in INDEX.values())
        name, weights = "index", {test: weight / (1 - chance) / total for test, (weight, chance) in INDEX.items()}
        constant = -sum(weights[test] * chance for test, (_, chance) in INDEX.items())
    else:
        name, weights, constant = "composite", dict.fromkeys(tests, 1 / len(tests)), 0.0
    return (name, weights, constant) if all(test in tests for test in weights) else None


def resampled_shares(right: int, n: int, rng: random.Random) -> list[float]:
    """Drawing n of n verdicts again gives a binomial count, so each round takes one draw, not n."""
    if right in (0, n):
        return [right / n] * ROUNDS
    hit, miss = math.log(right / n), math.log(1 - right / n)
    logs = [k * hit + (n - k) * miss - math.lgamma(k + 1) - math.lgamma(n - k + 1) for k in range(n + 1)]
    top = max(logs)
    return [count / n for count in rng.choices(range(n + 1), [math.exp(log - top) for log in logs], k=ROUNDS)]


def weighted_sum(
    counts: dict[str, tuple[int, int]], weights: dict[str, float], constant: float, scale: int = 1
) -> Json:
    """From each test's (right, n), with a bootstrap interval."""
    rng = random.Random(0)
    rounds = zip(*(resampled_shares(*counts[test], rng) for test in weights))

    def total(drawn: Any) -> float:
        return scale * (constant + math.fsum(weight * share for weight, share in zip(weights.values(), drawn)))

    value = total(counts[test][0] / counts[test][1] for test in weights)
    return {"value": round(value, 4), "ci": interval([total(drawn) for drawn in rounds])}


def cloze_minus_letter(tests: dict[str, list[Json]]) -> Optional[Json]:
    letter = {item["key"]: is_right(item, "acc") for item in tests.get("mmlu_letter", [])}
    gains = [
        is_right(item, "acc") - letter[item["key"]] for item in tests.get("mmlu_cloze", []) if item["key"] in letter
    ]
    if len(gains) < 2:
        return None
    mean, spread = sum(gains) / len(gains), Z * statistics.stdev(gains) / math.sqrt(len(gains))
    return {"n": len(gains), "value": round(mean, 4), "ci": [round(mean - spread, 4), round(mean + spread, 4)]}


def likelihood_figures(items: list[Json], version: str) -> Json:
    tests = {name: likelihood_test(rows) for name, rows in by_test(items).items()}
    terms = composite_terms(version, list(tests))
    figures: Json = {"composite": None, "tests": tests}

    def counts(field: Optional[str] = None) -> dict[str, tuple[int, int]]:
        fields = {
            name: field or ("correct_norm" if t["metric"] == "acc_norm" else "correct") for name, t in tests.items()
        }
        return {name: (test[fields[name]], test["n"]) for name, test in tests.items()}

    if terms:
        figures["composite"] = {"name": terms[0], **weighted_sum(counts(), *terms[1:])}
    if version.startswith("small-model-board"):
        figures["avg5"] = terms and figures["composite"]["value"]
        figures["cloze_minus_letter"] = cloze_minus_letter(by_test(items))
    if version.startswith("open-slm"):
        quarters = {test: 0.125 if test.startswith("arc_") else 0.25 for test in INDEX}
        figures["index"] = terms and {
            **weighted_sum(counts("correct_norm"), *terms[1:], scale=100),
            "from_acc": weighted_sum(counts("correct"), *terms[1:], scale=100),
            "average": weighted_sum(counts("correct_norm"), quarters, 0.0)["value"],
        }
    return figures


# The check


def wider_interval(scores: Json) -> Optional[list[float]]:
    """The composite's interval from its tests' Wilson intervals (Zou's MOVER), where the bootstrap's is too narrow.

    Resampling sees only the spread that the items show, so it fails for a few items, or for items scored alike.
    """
    terms = composite_terms(scores["version"], list(scores["tests"]))
    if not (terms and scores["composite"]):
        return None
    tests = [(weight, scores["tests"][name]) for name, weight in terms[1].items()]
    fields = ("score", "score_ci") if "metric" in tests[0][1] else ("acc", "ci")
    value = terms[2] + sum(weight * test[fields[0]] for weight, test in tests)
    below, above = (
        math.sqrt(sum((weight * (test[fields[0]] - test[fields[1]][side])) ** 2 for weight, test in tests))
        for side in (0, 1)
    )
    low, high = scores["composite"]["ci"]
    if min(test["n"] for _, test in tests) >= FEWEST_TO_RESAMPLE and high - low >= (below + above) * 2 / 3:
        return None
    return [round(max(terms[2], value - below), 4), round(min(1.0, value + above), 4)]


def contradiction(item: Json) -> Optional[str]:
    """Where one item's verdict fields disagree with each other."""
    if (item.get("generated_tokens") or 0) < 0:
        return "its token count is negative"
    if item.get("missing") and (any(tally(item)[:4]) or item.get("content_chars") or item.get("generated_tokens")):
        return "it is marked as missing, yet has a reply"
    if "loglikelihoods" in item:
        picks = {"pred": pick(item, "acc"), "pred_norm": pick(item, "acc_norm") if item["norm"] else None}
        sound = item["correct"] == is_right(item, item["metric"]) and all(item[name] == picks[name] for name in picks)
        return None if sound else "its picks do not follow from its log-likelihoods"
    if item["test"] == "ifeval":
        passes = item["ifeval"]
        sound = item["correct"] == passes["strict"]["prompt"] and all(
            passes[kind]["prompt"] == all(passes[kind]["instructions"])
            and passes[kind]["instructions"] == [rule[kind] for rule in item["rules"]]
            for kind in ("strict", "loose")
        )
        return None if sound else "`correct`, `ifeval` and `rules` disagree"
    if item["correct"] and not item.get("answered", True):
        return "it is correct but not answered"
    if item["test"] == "mmlu_pro" and "gold" in item and item["correct"] != (item.get("parsed") == item["gold"]):
        return "`correct` does not follow from `parsed` and `gold`"
    return None


def flatten(value: Any, name: str = "") -> Json:
    if not isinstance(value, dict):
        return {name: value}
    return {path: leaf for key in value for path, leaf in flatten(value[key], f"{name}.{key}".lstrip(".")).items()}


def stated_cap(stated: Json, setup: Json) -> Optional[int]:
    caps = [setup.get("max_tokens"), *(test.get("max_tokens") for test in stated["tests"].values())]
    return next((int(cap) for cap in caps if cap and isinstance(cap, (int, float))), None)


def check(items: list[Json], stated: Json, setup: Json) -> tuple[Json, list[str]]:
    """The figures computed again, and every way in which the folder disagrees with them."""
    computed = compute(items, stated["version"], stated_cap(stated, setup))
    theirs, ours = flatten(stated), flatten(computed)

    def is_checked(name: str) -> bool:
        # Another tool may add figures of its own, but none that could pass for a test or a score.
        return name in ours or "format_version" in setup or name.rpartition(".")[2] in HEADLINES

    problems = [
        f"{name}: scores.json has {theirs.get(name, 'nothing')}, the verdicts give {ours.get(name, 'nothing')}"
        for name in {**ours, **theirs}
        if theirs.get(name) != ours.get(name) and is_checked(name)
    ]
    problems += [f"{item['test']} {item['key']}: {why}" for item in items if (why := contradiction(item))]
    if "format_version" in setup and setup.get("n_items", computed["n"]) != computed["n"]:
        problems.append(f"setup.json has {setup['n_items']} items, but items.jsonl has {computed['n']}")
    samples = setup.get("samples", 1)
    for rows in by_item(items):
        if len(rows) != samples or sorted(row.get("sample", 0) for row in rows) != list(range(samples)):
            problems.append(f"{rows[0]['test']} {rows[0]['key']}: it does not have each of {samples} samples once")
    seen = Counter((rows[0]["test"], str(rows[0]["key"])) for rows in by_item(items))
    return computed, problems + [f"{' '.join(name)}: it appears {n} times" for name, n in seen.items() if n > 1]


def printable(text: str) -> str:
    """Names are anybody's text, and must neither steer a terminal nor be beyond its encoding."""
    visible = "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
    encoding = sys.stdout.encoding or "ascii"
    return visible.encode(encoding, "backslashreplace").decode(encoding)


def main() -> int:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).absolute().parent
    try:
        stated = json.loads((folder / "scores.json").read_bytes())
        setup = json.loads((folder / "setup.json").read_bytes()) if (folder / "setup.json").exists() else {}
        items = [json.loads(line) for line in (folder / "items.jsonl").read_bytes().splitlines() if line.strip()]
        computed, problems = check(items, stated, setup)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        print(f"UNREADABLE: {folder} is not a whole run folder ({type(error).__name__}: {error}).", file=sys.stderr)
        return 2
    theirs = flatten(stated)
    print(f"{'figure':40} {'scores.json':24} recomputed")
    for name, value in flatten(computed).items():
        if not (name.startswith("time_frontier") or (".by." in name and is_likelihood(items))):
            print(printable(f"{name:40} {theirs.get(name)!s:24} {value}"))
    if wider := wider_interval(computed):
        print(
            f"\nThese items are too few or too alike for the protocol's bootstrap. The composite's interval is {wider}."
        )
    size = f"{computed['n']} items" + (f", with {computed['samples']} samples each" if "samples" in computed else "")
    print(f"\nDIFFER in {len(problems)} places:" if problems else f"\nAGREE: all figures follow from {size}.")
    for problem in problems:
        print(printable(f"  {problem}"))
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
