import ast
import random
import sys
from pathlib import Path

import pytest
from scipy import stats
from support.commands import read_rows, recompute, write_rows

from devicemark.store import recompute as arithmetic
from devicemark.store.recompute import FEWEST_TO_RESAMPLE


def test_wilson_is_scipys():
    rng = random.Random(0)
    for n in [1, 2, *(rng.randint(3, 3000) for _ in range(50))]:
        for right in (0, n, rng.randint(0, n)):
            expected = stats.binomtest(right, n).proportion_ci(method="wilson")
            assert arithmetic.wilson(right / n, n) == pytest.approx(expected, abs=5.1e-5)


def test_the_composites_interval_is_close_to_scipys_bootstrap():
    rng = random.Random(0)
    verdicts = {"mmlu_pro": [rng.random() < 0.4 for _ in range(196)], "math": [rng.random() < 0.2 for _ in range(100)]}
    items = [{"test": test, "correct": one, "answered": True} for test in verdicts for one in verdicts[test]]
    expected = stats.bootstrap(
        list(verdicts.values()), lambda a, b, axis: (a.mean(axis) + b.mean(axis)) / 2, method="percentile", rng=0
    )
    ours = arithmetic.compute(items, "any", None)["composite"]["ci"]
    assert ours == pytest.approx(expected.confidence_interval, abs=0.006)


@pytest.mark.parametrize("index", [0, 20, -1], ids=["ifeval", "mmlu_pro", "math"])
def test_one_flipped_verdict_exits_1(index, small_run):
    rows = read_rows(small_run / "items.jsonl")
    rows[index]["correct"] ^= True
    write_rows(small_run / "items.jsonl", rows)
    assert rows[index]["test"] in recompute(small_run, 1).partition("DIFFER")[2]


def test_a_torn_file_exits_2(small_run):
    (small_run / "items.jsonl").write_text('{"test":')
    assert "UNREADABLE" in recompute(small_run, 2)


def test_it_is_python_3_9_and_the_standard_library():
    tree = ast.parse(Path(arithmetic.__file__).read_text(), feature_version=(3, 9))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


@pytest.mark.parametrize(("sizes", "least", "most"), [((3, 2, 1), 0.4, 0.7), ((FEWEST_TO_RESAMPLE,) * 3, 0.88, 0.98)])
@pytest.mark.slow
def test_the_composites_interval_needs_enough_items(sizes, least, most):
    rng, chances, covered = random.Random(0), {"a": 0.7, "b": 0.4, "c": 0.5}, 0
    for _ in range(200):
        items = [
            {"test": test, "key": key, "answered": True, "correct": rng.random() < chance}
            for (test, chance), size in zip(chances.items(), sizes, strict=True)
            for key in range(size)
        ]
        low, high = arithmetic.compute(items, "any", None)["composite"]["ci"]
        covered += low <= round(sum(chances.values()) / 3, 4) <= high
    print(f"coverage: {covered / 200:.1%}")
    assert least <= covered / 200 <= most


@pytest.mark.parametrize("n", [1, 2, 7, 8, 300])
def test_the_bootstrap_draws_as_the_protocols_plain_form_does(n):
    made, quick, plain = (random.Random(seed) for seed in (n, 0, 0))

    def passes():
        return {"prompt": made.randint(0, 1), "instructions": [made.randint(0, 1) for _ in range(3)]}

    rows = [{"test": "ifeval", "ifeval": {"strict": passes(), "loose": passes()}} for _ in range(n)]
    tallies, drawn = list(map(arithmetic.tally, rows)), arithmetic.resampled_accuracies(rows, quick)
    for _ in range(20):
        assert next(drawn) == arithmetic.accuracy([plain.choice(tallies) for _ in tallies])
