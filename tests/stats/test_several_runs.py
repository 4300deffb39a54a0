import shutil
import sys

import pytest
from support.commands import CASES, as_json, devicemark, edit_json, refusal
from support.verdicts import RIGHT, WRONG, lettered_run


@pytest.fixture
def runs(tmp_path):
    lost = {"f16": 0, "q8": 1, "q2": 10}
    return [lettered_run(tmp_path, name, [WRONG] * n + [RIGHT] * (20 - n)) for name, n in lost.items()]


def cells(markdown):
    return [line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("| ")]


def test_one_table_against_the_first_with_size_speed_and_memory_where_known(runs):
    f16, q8, q2 = runs
    edit_json(f16 / "setup.json", runtime={"bytes_on_disk": 270_900_000})
    devicemark("speed", "--reported-on", "Pixel 9", "--decode", 21.5, "--disk-mb", 145, "--add-to", q8)
    devicemark("speed", "--reported-on", "pixel  9", "--decode", 30, "--memory-mb", 400, "--add-to", q2)
    table = cells(devicemark("compare", *runs, "--markdown").stdout)
    assert [row[:7] + row[8:] for row in table] == [
        [
            "run",
            "disk MB",
            "tok/s on Pixel 9",
            "peak MB on Pixel 9",
            "items",
            "score",
            "difference",
            "retention",
            "is it real?",
        ],
        ["f16", "271", "-", "-", "20", "100.0%", "-", "-", "-"],
        ["q8", "145", "21.5", "-", "20", "95.0%", "-5.0", "95.0%", "not clear"],
        ["q2", "-", "30.0", "400", "20", "50.0%", "-50.0", "50.0%", "worse"],
    ]
    assert " ".join(table[3]) in " ".join(devicemark("compare", *runs).stdout.split())


def test_each_run_in_the_json_holds_what_comparing_two_gives(runs):
    entries = as_json("compare", *runs)["runs"]
    assert [entry["against_first"] for entry in entries] == [
        None,
        *(as_json("compare", runs[0], run) for run in runs[1:]),
    ]
    assert "disk MB" not in devicemark("compare", *runs).stdout


def test_folders_of_one_name_are_told_apart(runs, tmp_path):
    twin = shutil.copytree(runs[2], tmp_path / "friday/f16")
    names = [entry["name"] for entry in as_json("compare", runs[0], twin, runs[1])["runs"]]
    assert names == [f"{tmp_path.name}/f16", "friday/f16", "q8"]


def test_likelihood_runs_line_up_and_are_gated():
    words = ["compare", *[CASES / "release-0.1.0/likelihood"] * 3]
    assert len({entry["name"] for entry in as_json(*words)["runs"]}) == 3
    assert "4 of the shared items right" in refusal(*words, "--fail-if-worse")


@pytest.mark.skipif(sys.platform == "win32", reason="a folder cannot have such a name there")
def test_markdown_keeps_a_name_as_text(runs):
    named = runs[1].rename(runs[1].with_name("a|b <img src=x> @team"))
    for others in ([], [runs[2]]):
        shown = devicemark("compare", runs[0], named, *others, "--markdown").stdout
        assert "a\\|b &lt;img src=x> \\@team" in shown and "<img" not in shown
    assert "Give one" in refusal("compare", *runs, "--markdown", "--json")


def test_a_batterys_system_column_may_differ_between_runs(runs, tmp_path):
    brief = lettered_run(tmp_path, "brief", [RIGHT] * 20, system="Be brief.")
    result = as_json("compare", runs[1], brief)
    assert result["composite"]["difference"] == 0.05 and "A and B had different system prompts." in result["notes"]
    assert not as_json("compare", brief, brief)["other_system_prompt"]
    items = brief / "items.jsonl"
    items.write_text(items.read_text().replace('"n_options": 4', '"n_options": 5', 1))
    assert "different batteries" in refusal("compare", runs[1], brief)
