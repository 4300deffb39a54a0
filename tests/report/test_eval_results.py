"""What is written is read back by huggingface_hub's own parsers."""

from pathlib import Path

import pytest
import yaml
from huggingface_hub import ModelCard, parse_eval_result_entries
from support.commands import as_json
from support.verdicts import RIGHT, WRONG, lettered_run

import devicemark as api

REFERENCE = Path(__file__).parents[2] / "runs/reference"


def exported(folder, out):
    card, *entries = map(Path, as_json("export", folder, "--eval-results", "--out", out)["written"])
    results = ModelCard(f"---\n{card.read_text('utf-8')}---\n").data.eval_results
    return results, [
        entry for path in entries for entry in parse_eval_result_entries(yaml.safe_load(path.read_bytes()))
    ]


def test_a_published_battery_names_its_data_sets_and_how_much_of_them(tmp_path):
    run = api.load(REFERENCE / "HuggingFaceTB__SmolLM2-135M-Instruct")
    results, entries = exported(run.path, tmp_path)
    shares = [test["acc"] for test in run.scores["tests"].values()]
    percents = pytest.approx([100 * share for share in (*shares, run.scores["composite"]["value"])])
    assert [result.metric_value for result in results] == percents
    assert [entry.value for entry in entries] == [result.metric_value for result in results[:3]]
    assert results[1].dataset_type == entries[1].dataset_id == "TIGER-Lab/MMLU-Pro"
    assert entries[1].dataset_revision == run.setup["data"]["mmlu_pro"]["revision"]
    assert "196 items" in results[1].dataset_name and "196 items" in entries[1].notes


@pytest.mark.slow
def test_a_suite_gives_each_tests_headline_and_says_that_it_is_partial(tmp_path):
    [folder] = REFERENCE.glob("openai-community__gpt2__*")
    (*results, avg5), entries = exported(folder, tmp_path)
    tests = api.load(folder).scores["tests"]
    assert avg5.metric_value == 42.36
    assert [(result.metric_type, result.metric_value) for result in results] == [
        (test["metric"], pytest.approx(100 * test["score"])) for test in tests.values()
    ]
    assert len({result.dataset_name for result in results}) == len(tests)
    assert all("partial run" in entry.notes for entry in entries)


def test_a_users_battery_has_only_the_cards_form(tmp_path):
    results, entries = exported(lettered_run(tmp_path, "mine", [RIGHT, WRONG]), tmp_path / "out")
    assert [result.metric_value for result in results] == [50, 50] and entries == []
    assert "replies made elsewhere" in results[0].dataset_name
